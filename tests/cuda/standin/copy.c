/* Copies, streams and events. */
#include "standin.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_STREAMS = 256, SLOW_EVENT_NS = 100 * 1000 };

/* One end of a copy. */
struct place {
    uint8_t *bytes;                      /* NULL for a bad device address */
    const struct allocation *allocation; /* NULL on the host */
    unsigned long long id;
};

struct copy {
    struct place to, from;
    size_t size;
    struct copy *next;
};

/* A handle is never reused, so that a stale one shows. */
static struct CUstream_st {
    bool is_alive;
    struct copy *first, **end;
    uint64_t started, ended; /* copies */
} streams[MAX_STREAMS];
static unsigned stream_count;

struct CUevent_st {
    cu_stream stream; /* NULL until it is recorded */
    uint64_t copies;  /* that must have ended in the stream */
    uint64_t due;
    bool was_queried;
};

static struct copy straggler;
static atomic_bool is_held;

_Thread_local bool has_seen_an_end;

void standin_hold(bool hold)
{
    is_held = hold;
}

static struct place on_host(const void *host)
{
    if (allocation_at((uintptr_t)host, 1))
        undefined("device memory was passed as host memory");
    return (struct place){ .bytes = (uint8_t *)host };
}

static struct place on_device(cu_address address, size_t size)
{
    const struct allocation *found = allocation_at(address, size);

    return found ? (struct place){ found->bytes + (address - found->base), found, found->id }
                 : (struct place){ 0 };
}

static bool was_freed(const struct place *place)
{
    return place->allocation && place->allocation->id != place->id;
}

static void perform(const struct copy *copy)
{
    if (was_freed(&copy->to) || was_freed(&copy->from))
        undefined("a copy has outlived its device memory");
    memmove(copy->to.bytes, copy->from.bytes, copy->size);
}

static void check_alive(cu_stream stream)
{
    if (!stream || !stream->is_alive)
        undefined("a stream was used that does not exist");
}

static void drain(cu_stream stream, uint64_t copies, bool is_lost)
{
    check_alive(stream);
    for (; stream->first && stream->ended < copies; stream->ended++) {
        struct copy *copy = stream->first;

        if (!is_lost)
            perform(copy);
        stream->first = copy->next;
        counts.waiting--;
        free(copy);
    }
    if (!stream->first)
        stream->end = &stream->first;
}

static cu_result start(cu_stream stream, struct place to, struct place from, size_t size,
                       uint64_t *counter)
{
    check_alive(stream);
    if (!to.bytes || !from.bytes)
        return CU_INVALID_VALUE;
    struct copy *copy = malloc(sizeof(*copy));

    if (!copy)
        return CU_OUT_OF_MEMORY;
    *copy = (struct copy){ to, from, size, NULL };
    *stream->end = copy;
    stream->end = &copy->next;
    stream->started++;
    counts.waiting++;
    counts.pipelined += to.allocation || has_seen_an_end;
    *counter += size;
    if (!(to.allocation && from.allocation) &&
        !is_pinned(to.allocation ? from.bytes : to.bytes, size))
        counts.unpinned += size;
    return CU_OK;
}

cu_result cuMemcpyDtoHAsync_v2(void *to, cu_address from, size_t size, cu_stream stream)
{
    CALL(true);
    return start(stream, on_host(to), on_device(from, size), size, &counts.to_host);
}

cu_result cuMemcpyHtoDAsync_v2(cu_address to, const void *from, size_t size, cu_stream stream)
{
    CALL(true);
    return start(stream, on_device(to, size), on_host(from), size, &counts.to_device);
}

cu_result cuMemcpyDtoDAsync_v2(cu_address to, cu_address from, size_t size, cu_stream stream)
{
    CALL(true);
    return start(stream, on_device(to, size), on_device(from, size), size, &counts.on_device);
}

cu_result cuStreamCreate(cu_stream *stream, unsigned flags)
{
    CALL(true);
    if (flags != CU_NON_BLOCKING || stream_count == MAX_STREAMS)
        return CU_INVALID_VALUE;
    *stream = &streams[stream_count++];
    **stream = (struct CUstream_st){ .is_alive = true, .end = &(*stream)->first };
    counts.streams++;
    return CU_OK;
}

cu_result cuStreamSynchronize(cu_stream stream)
{
    while (is_held)
        usleep(100);
    cu_result result = begin_call(__func__, true);

    if (result == CU_OK || result == CU_UNKNOWN)
        drain(stream, UINT64_MAX, result != CU_OK);
    end_call(NULL);
    return result;
}

cu_result cuEventCreate(cu_event *event, unsigned flags)
{
    CALL(true);
    if (flags != CU_UNTIMED)
        return CU_INVALID_VALUE;
    *event = calloc(1, sizeof(**event));
    counts.events += *event != NULL;
    return *event ? CU_OK : CU_OUT_OF_MEMORY;
}

cu_result cuEventDestroy_v2(cu_event event)
{
    CALL(true);
    free(event);
    counts.events--;
    return CU_OK;
}

static uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

/* One in three is slow, so that a caller who spins for a moment takes both of its paths. */
cu_result cuEventRecord(cu_event event, cu_stream stream)
{
    static unsigned recorded;

    CALL(true);
    check_alive(stream);
    *event = (struct CUevent_st){ stream, stream->started,
                                  .due = ++recorded % 3 ? 0 : now_ns() + SLOW_EVENT_NS };
    return CU_OK;
}

/* The first query never finds it ready, unless its copies have ended for another reason. */
static cu_result query(cu_event event)
{
    bool is_first = !event->was_queried;

    event->was_queried = true;
    if (event->stream->ended < event->copies && (is_first || is_held || now_ns() < event->due))
        return CU_NOT_READY;
    drain(event->stream, event->copies, false);
    has_seen_an_end = true;
    return CU_OK;
}

cu_result cuEventQuery(cu_event event)
{
    cu_result result = begin_call(__func__, true);

    if (result == CU_UNKNOWN && event->stream)
        drain(event->stream, UINT64_MAX, true);
    else if (result == CU_OK && event->stream)
        result = query(event);
    end_call(NULL);
    return result;
}

static void destroy(cu_stream stream)
{
    check_alive(stream);
    if (stream->first)
        undefined("a copy was never waited for");
    stream->is_alive = false;
    counts.streams--;
}

cu_result cuStreamDestroy_v2(cu_stream stream)
{
    CALL(true);
    destroy(stream);
    return CU_OK;
}

void reset_streams(void)
{
    finish_straggler();
    for (unsigned i = 0; i < stream_count; i++) {
        if (streams[i].is_alive)
            destroy(&streams[i]);
    }
}

void finish_straggler(void)
{
    if (straggler.size) {
        perform(&straggler);
        free(straggler.from.bytes);
    }
    straggler.size = 0;
}

/* It leaves other streams alone, so that one test thread does not hurry another's copies. */
cu_result cuCtxSynchronize(void)
{
    CALL(true);
    finish_straggler();
    return CU_OK;
}

/* Unless the memory has SYNC_MEMOPS, this returns as soon as it has taken the data. */
cu_result cuMemcpyHtoD_v2(cu_address to, const void *from, size_t size)
{
    CALL(true);
    struct copy copy = { on_device(to, size), on_host(from), size, NULL };

    finish_straggler();
    if (!copy.to.bytes)
        return CU_INVALID_VALUE;
    if (copy.to.allocation->has_sync_memops || !size) {
        perform(&copy);
        return CU_OK;
    }
    copy.from.bytes = malloc(size);
    if (!copy.from.bytes)
        return CU_OUT_OF_MEMORY;
    memcpy(copy.from.bytes, from, size);
    straggler = copy;
    return CU_OK;
}

cu_result cuMemcpyDtoH_v2(void *to, cu_address from, size_t size)
{
    CALL(true);
    struct copy copy = { on_host(to), on_device(from, size), size, NULL };

    finish_straggler();
    if (!copy.from.bytes)
        return CU_INVALID_VALUE;
    perform(&copy);
    return CU_OK;
}
