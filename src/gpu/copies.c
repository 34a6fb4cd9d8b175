/* Copies are followed by an event, which is polled.  Only if that fails is a stream waited for. */
#include "gpu/parts.h"

void stream_wait(struct stream *stream)
{
    stream->failures += !cu_check(cu.wait_for_stream(stream->handle), "finish a copy");
}

static void drop_event(struct copies *copies)
{
    if (copies->event)
        cu_check(cu.destroy_event(copies->event), "destroy an event");
    copies->event = NULL;
}

static bool record_event(struct copies *copies)
{
    cu_event event = copies->event;

    if (!event && !cu_check(cu.create_event(&event, CU_UNTIMED), "create an event"))
        return false;
    copies->event = event;
    return cu_check(cu.record_event(event, copies->stream->handle), "record an event");
}

void copies_add(struct copies *copies, struct stream *stream)
{
    if (!copies->stream)
        copies->failures = stream->failures;
    copies->stream = stream;
    if (!record_event(copies)) {
        drop_event(copies);
        stream_wait(stream);
    }
}

enum copies_state copies_poll(struct copies *copies)
{
    struct stream *stream = copies->stream;

    if (!stream)
        return COPIES_DONE;
    cu_result result = copies->event ? cu.query_event(copies->event) : CU_OK;

    if (result == CU_NOT_READY)
        return COPIES_RUNNING;
    /* A failed query does not prove that the copies have stopped using their memory. */
    if (!cu_check(result, "finish a copy")) {
        stream->failures++;
        stream_wait(stream);
    }
    drop_event(copies);
    copies->stream = NULL;
    return stream->failures == copies->failures ? COPIES_DONE : COPIES_FAILED;
}
