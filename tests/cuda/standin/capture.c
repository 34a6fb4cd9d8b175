/* Graph capture, one at a time: which calls it forbids to which threads. It records nothing. */
#include "standin.h"

#include <pthread.h>
#include <string.h>

static struct CUgraph_st {
    cu_stream stream; /* NULL unless it is being captured */
    pthread_t thread;
    unsigned mode;
    bool is_invalid;
} capture;

static _Thread_local unsigned thread_mode = CU_CAPTURE_GLOBAL;

/* NVIDIA does not list the "potentially unsafe" calls, so this is all but those that only look
 * something up or set the thread's state. */
static bool is_unsafe(const char *symbol)
{
    static const char *const safe[] = { "cuInit",
                                        "cuDeviceGet",
                                        "cuCtxGetId",
                                        "cuCtxGetCurrent",
                                        "cuCtxPushCurrent_v2",
                                        "cuCtxPopCurrent_v2",
                                        "cuPointerGetAttributes",
                                        "cuThreadExchangeStreamCaptureMode",
                                        "cuStreamEndCapture" };

    for (size_t i = 0; i < ARRAY_SIZE(safe); i++) {
        if (!strcmp(symbol, safe[i]))
            return false;
    }
    return true;
}

static bool binds_this_thread(void)
{
    if (!capture.stream || capture.mode == CU_CAPTURE_RELAXED || thread_mode == CU_CAPTURE_RELAXED)
        return false;
    return pthread_equal(capture.thread, pthread_self()) ||
           (capture.mode == CU_CAPTURE_GLOBAL && thread_mode == CU_CAPTURE_GLOBAL);
}

bool capture_admits(const char *symbol)
{
    bool is_forbidden = binds_this_thread() && is_unsafe(symbol);

    capture.is_invalid |= is_forbidden;
    return !is_forbidden;
}

cu_result cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    CALL(false);
    unsigned before = thread_mode;

    if (*mode > CU_CAPTURE_RELAXED)
        return CU_INVALID_VALUE;
    thread_mode = *mode;
    *mode = before;
    return CU_OK;
}

cu_result cuStreamBeginCapture_v2(cu_stream stream, unsigned mode)
{
    CALL(true);
    if (!stream || capture.stream)
        return CU_INVALID_VALUE;
    capture = (struct CUgraph_st){ stream, pthread_self(), mode, false };
    return CU_OK;
}

cu_result cuStreamEndCapture(cu_stream stream, cu_graph *graph)
{
    CALL(true);
    if (!stream || stream != capture.stream)
        return CU_INVALID_VALUE;
    capture.stream = NULL;
    *graph = capture.is_invalid ? NULL : &capture;
    return capture.is_invalid ? CU_CAPTURE_INVALIDATED : CU_OK;
}

cu_result cuGraphDestroy(cu_graph graph)
{
    CALL(false);
    return graph == &capture ? CU_OK : CU_INVALID_VALUE;
}
