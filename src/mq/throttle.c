/* The life of a throttle, and the control messages that come to it. */
#include "mq/throttle.h"

#include "mq/stage.h"

#include <stdlib.h>

struct throttle *throttle_get(struct peer *peer)
{
    struct throttle *throttle = peer->throttle;

    if (!throttle) {
        throttle = peer->throttle = malloc(sizeof(*throttle));
        if (!throttle)
            return NULL;
        *throttle = (struct throttle){ .peer = peer };
        list_init(&throttle->busy);
        list_init(&throttle->held);
        list_init(&throttle->buffered);
        list_init(&throttle->due);
        list_init(&throttle->to_fetch);
    }
    if (list_is_empty(&throttle->busy))
        list_append(&mq_of(peer)->throttles, &throttle->busy);
    return throttle;
}

static void throttle_destroy(struct throttle *throttle)
{
    throttle->peer->throttle = NULL;
    list_remove(&throttle->busy);
    map_fini(&throttle->buffered_by_number);
    map_fini(&throttle->awaited_by_number);
    free(throttle);
}

void throttle_end(struct peer *peer)
{
    struct throttle *throttle = peer->throttle;

    if (!throttle)
        return;
    const struct map *awaited = &throttle->awaited_by_number;

    mq_fail_held(peer);
    ptl_fail_all(&throttle->due);
    ptl_fail_all(&throttle->buffered);
    for (uint32_t slot = 0; awaited->count; slot = (slot + 1) % awaited->size) {
        while (awaited->slots[slot])
            buffered_fail(container_of(awaited->slots[slot], struct request, number));
    }
    throttle_destroy(throttle);
}

bool throttle_tell(struct peer *peer, uint32_t control, uint64_t argument)
{
    return send_unmatched(peer, (struct envelope){ argument, control, 0 }, NULL) == STATUS_OK;
}

struct request *throttle_begin_receive(struct peer *peer, struct envelope envelope)
{
    struct throttle *throttle = throttle_get(peer);

    if (!throttle)
        return NULL;
    return envelope.high == CONTROL_PAYLOAD ? buffered_begin_payload(throttle, envelope)
                                            : buffered_begin_envelope(throttle, envelope);
}

static void start_breaking(struct throttle *throttle)
{
    throttle->is_breaking = true;
    throttle->peer->quota = 0;
}

bool throttle_receive(struct peer *peer, struct envelope envelope, const void *data)
{
    if (envelope.length) {
        struct request *request = throttle_begin_receive(peer, envelope);

        if (request)
            ptl_append(&(struct ptl_msg *){ &request->msg }, data, envelope.length);
        return request;
    }
    struct throttle *throttle = throttle_get(peer);

    if (!throttle)
        return false;
    if (envelope.high == CONTROL_ASK) {
        budget_take_ask(throttle, envelope.low);
    } else if (envelope.high == CONTROL_GRANT) {
        quota_take_grant(throttle, envelope.low);
    } else if (envelope.high == CONTROL_FETCH) {
        buffered_take_fetch(throttle, envelope.low);
    } else if (envelope.high == CONTROL_BREAK) {
        throttle->has_heard_break = true;
        start_breaking(throttle);
    }
    return true;
}

/* A receiver that finds all its messages waiting makes no pass, so it answers from here. */
void throttle_note_taken(struct throttle *throttle, uint64_t cost)
{
    unsigned done = 0;

    throttle->taken += cost;
    throttle->taken_at_tick = mq_of(throttle->peer)->ticks;
    throttle_get(throttle->peer);
    buffered_serve(throttle, &done);
    budget_serve(throttle, false);
}

void mq_begin_leaving(struct peer *peer)
{
    if (peer->throttle)
        throttle_get(peer)->is_leaving = true;
}

void mq_begin_breaking(struct peer *peer)
{
    if (peer->ops->reset && throttle_get(peer))
        start_breaking(peer->throttle);
}

/* An end says BREAK once it has delivered all, and the other resets the link once it has too. */
static unsigned go_on_breaking(struct throttle *throttle)
{
    struct peer *peer = throttle->peer;

    if (mq_undelivered(peer).messages || mq_is_importing(mq_of(peer), peer))
        return 0;
    if (throttle->has_heard_break) {
        peer->ops->reset(peer);
        return 1;
    }
    if (throttle->has_sent_break)
        return 0;
    throttle->has_sent_break = throttle_tell(peer, CONTROL_BREAK, 0);
    return throttle->has_sent_break;
}

static bool has_memories(const struct throttle *throttle)
{
    return !list_is_empty(&throttle->held) || !list_is_empty(&throttle->buffered) ||
           throttle->last_buffering || throttle->awaited_by_number.count ||
           throttle->is_receiving_envelope || throttle->is_stalled;
}

static unsigned throttle_serve(struct throttle *throttle, bool caller_is_away)
{
    unsigned done = 0;
    bool is_served = quota_serve(throttle, &done);

    is_served &= buffered_serve(throttle, &done);
    done += budget_serve(throttle, !caller_is_away);
    if (throttle->is_breaking)
        return done + go_on_breaking(throttle);
    if (!is_served || throttle->urgency)
        return done;
    if (has_memories(throttle))
        list_detach(&throttle->busy);
    else
        throttle_destroy(throttle);
    return done;
}

NOINLINE unsigned mq_progress(struct mq *mq, bool caller_is_away)
{
    unsigned done = list_is_empty(&mq->copying) ? 0 : mq_poll_copies(mq);

    list_for_each_safe(at, &mq->throttles) {
        if (at != &mq->copying)
            done += throttle_serve(container_of(at, struct throttle, busy), caller_is_away);
    }
    return done;
}

const char *mq_describe_flow_control(const struct peer *peer)
{
    const struct throttle *throttle = peer->throttle;

    if (throttle && throttle->awaits_copy)
        return "; a send to it waits for a copy from the GPU";
    if (throttle && !(list_is_empty(&throttle->held) && list_is_empty(&throttle->buffered)))
        return "; it holds too many unexpected messages";
    return "";
}
