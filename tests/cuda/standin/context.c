/* Starting the driver, its one context, and the faults and counters that tests ask for. */
#include "standin.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct CUctx_st {
    unsigned long long id;
};

struct standin_counts counts;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primary = { 1 };
static bool is_initialised;
static _Thread_local unsigned depth; /* of the thread's stack of contexts */

static struct {
    const char *symbol;
    unsigned skip, count;
} fault;

_Noreturn void undefined(const char *what)
{
    fprintf(stderr, "stand-in driver: %s\n", what);
    abort();
}

cu_context primary_context(void)
{
    return &primary;
}

static bool must_fail(const char *symbol)
{
    if (!fault.count || strcmp(symbol, fault.symbol) != 0)
        return false;
    if (fault.skip) {
        fault.skip--;
        return false;
    }
    fault.count--;
    return true;
}

cu_result begin_call(const char *symbol, bool needs_context)
{
    pthread_mutex_lock(&mutex);
    if (!is_initialised && strcmp(symbol, "cuInit") != 0)
        return CU_NOT_INITIALIZED;
    if (needs_context && !depth)
        return CU_INVALID_CONTEXT;
    if (!capture_admits(symbol))
        return CU_CAPTURE_UNSUPPORTED;
    return must_fail(symbol) ? CU_UNKNOWN : CU_OK;
}

void end_call(const cu_result *unused)
{
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

void standin_fail(const char *symbol, unsigned skip, unsigned count)
{
    pthread_mutex_lock(&mutex);
    fault.symbol = symbol;
    fault.skip = skip;
    fault.count = count;
    pthread_mutex_unlock(&mutex);
}

struct standin_counts standin_counts(void)
{
    pthread_mutex_lock(&mutex);
    struct standin_counts now = counts;

    pthread_mutex_unlock(&mutex);
    return now;
}

/* CUDA_VISIBLE_DEVICES hides the device unless it begins with its number. STANDIN_INIT_ERROR is
 * the number of an error to fail with, as a stub or a broken installation does. */
cu_result cuInit(unsigned flags)
{
    CALL(false);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES"), *error = getenv("STANDIN_INIT_ERROR");

    if (error)
        return strtoul(error, NULL, 10);
    if (visible && *visible != '0')
        return CU_NO_DEVICE;
    is_initialised |= !flags;
    return flags ? CU_INVALID_VALUE : CU_OK;
}

cu_result cuGetErrorName(cu_result result, const char **name)
{
    switch (result) {
    case CU_INVALID_VALUE:
        *name = "CUDA_ERROR_INVALID_VALUE";
        return CU_OK;
    case CU_UNKNOWN:
        *name = "CUDA_ERROR_UNKNOWN";
        return CU_OK;
    default:
        *name = NULL;
        return CU_INVALID_VALUE;
    }
}

cu_result cuDeviceGet(int *device, int ordinal)
{
    CALL(false);
    *device = 0;
    return ordinal ? CU_INVALID_DEVICE : CU_OK;
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, int device)
{
    CALL(false);
    if (device)
        return CU_INVALID_DEVICE;
    counts.retains++;
    *context = &primary;
    return CU_OK;
}

cu_result cuDevicePrimaryCtxRelease_v2(int device)
{
    CALL(false);
    if (device || !counts.retains)
        undefined("a context was released that was not retained");
    counts.retains--;
    return CU_OK;
}

cu_result cuDevicePrimaryCtxReset_v2(int device)
{
    CALL(false);
    if (device)
        return CU_INVALID_DEVICE;
    reset_streams();
    reset_memory();
    primary.id++;
    return CU_OK;
}

cu_result cuCtxGetId(cu_context context, unsigned long long *id)
{
    CALL(!context);
    *id = primary.id;
    return CU_OK;
}

cu_result cuCtxGetCurrent(cu_context *context)
{
    CALL(false);
    *context = depth ? &primary : NULL;
    return CU_OK;
}

cu_result cuCtxPushCurrent_v2(cu_context context)
{
    CALL(false);
    if (context != &primary)
        return CU_INVALID_CONTEXT;
    depth++;
    return CU_OK;
}

cu_result cuCtxPopCurrent_v2(cu_context *context)
{
    CALL(true);
    depth--;
    has_seen_an_end = false;
    if (context)
        *context = &primary;
    return CU_OK;
}
