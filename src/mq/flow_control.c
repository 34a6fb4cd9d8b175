/* Flow control as a whole: the control messages that arrive, and its part of a pass. */
#include "mq/parts.h"

static void fail_copies(struct list *copies)
{
    while (!list_is_empty(copies))
        send_finish(request_at(list_pop(copies)), STATUS_UNREACHABLE);
}

void flow_control_end(struct peer *peer)
{
    struct throttle *throttle = peer->throttle;

    if (!throttle)
        return;
    const struct map *awaited = &throttle->awaited_by_number;

    mq_fail_held(peer);
    fail_copies(&throttle->due);
    fail_copies(&throttle->buffered);
    for (uint32_t slot = 0; awaited->count; slot = (slot + 1) % awaited->size) {
        while (awaited->slots[slot])
            payload_fail(container_of(awaited->slots[slot], struct request, number));
    }
    throttle_destroy(throttle);
}

struct request *flow_control_begin_receive(struct peer *peer, struct envelope envelope,
                                           enum message_kind kind)
{
    struct throttle *throttle = throttle_get(peer);

    if (!throttle)
        return NULL;
    return kind == KIND_PAYLOAD ? buffered_begin_payload(throttle, envelope)
                                : buffered_begin_envelope(throttle, envelope);
}

static void start_breaking(struct throttle *throttle)
{
    throttle->is_breaking = true;
    throttle->peer->quota = 0;
}

bool flow_control_receive(struct peer *peer, struct envelope control)
{
    struct throttle *throttle = throttle_get(peer);

    if (!throttle)
        return false;
    if (control.high == CONTROL_ASK) {
        budget_take_ask(throttle, control.low);
    } else if (control.high == CONTROL_GRANT) {
        quota_take_grant(throttle, control.low);
    } else if (control.high == CONTROL_FETCH) {
        buffered_take_fetch(throttle, control.low);
    } else if (control.high == CONTROL_BREAK) {
        throttle->has_heard_break = true;
        start_breaking(throttle);
    }
    return true;
}

/* A receiver that finds all its messages waiting makes no pass, so it answers from here. */
void flow_control_note_taken(struct throttle *throttle, uint64_t cost)
{
    unsigned done = 0;

    if (throttle->peer->state != PEER_UP)
        return;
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

/* One end sends BREAK once it has delivered all.  The other resets the link once it has too. */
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
    throttle->has_sent_break = send_control(peer, CONTROL_BREAK, 0);
    return throttle->has_sent_break;
}

static bool has_state_to_keep(const struct throttle *throttle)
{
    return !list_is_empty(&throttle->held) || !list_is_empty(&throttle->buffered) ||
           throttle->last_buffering || throttle->awaited_by_number.count ||
           throttle->is_receiving_envelope || throttle->is_stalled;
}

static unsigned throttle_serve(struct throttle *throttle, bool caller_is_away)
{
    unsigned done = 0;

    if (throttle->peer->state != PEER_UP) {
        list_detach(&throttle->busy); /* until its connect ends */
        return 0;
    }
    bool is_served = quota_serve(throttle, &done);

    is_served &= buffered_serve(throttle, &done);
    done += budget_serve(throttle, !caller_is_away);
    if (throttle->is_breaking)
        return done + go_on_breaking(throttle);
    if (!is_served || throttle->urgency)
        return done;
    if (has_state_to_keep(throttle))
        list_detach(&throttle->busy);
    else
        throttle_destroy(throttle);
    return done;
}

static bool has_copies(const struct mq *mq)
{
    return !list_is_empty(&mq->postponed) || !list_is_empty(&mq->ending);
}

NOINLINE unsigned mq_progress(struct mq *mq, bool caller_is_away)
{
    unsigned done = has_copies(mq) ? poll_copies(mq) : 0;

    list_for_each_safe(at, &mq->throttles)
        done += throttle_serve(container_of(at, struct throttle, busy), caller_is_away);
    mq->has_work = !list_is_empty(&mq->throttles) || has_copies(mq);
    return done;
}

const char *mq_describe_flow_control(const struct peer *peer)
{
    const struct throttle *throttle = peer->throttle;

    if (peer->state != PEER_UP)
        return "";
    if (throttle && throttle->awaits_copy)
        return "; a send to it waits for a copy from the GPU";
    if (throttle && !(list_is_empty(&throttle->held) && list_is_empty(&throttle->buffered)))
        return "; it holds too many unexpected messages";
    return "";
}

/* The link to oneself never ends, so nothing else fails the sends that are held for it. */
bool mq_wind_up_copies(struct mq *mq)
{
    struct peer *self = peer_find(&mq->host, mq->host.epid);

    if (self)
        flow_control_end(self);
    poll_copies(mq);
    return !has_copies(mq);
}
