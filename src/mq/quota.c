/* The sender's part in flow control: spending the quota, holding sends, and asking for more. */
#include "mq/parts.h"

#include "base/system.h"

enum {
    MOST_BUFFERING_GRANTS = 16,
    LONGEST_UNBUFFERED = 256, /* buffering a message this short would save its receiver nothing */
};

static uint32_t eager_bytes(const struct ptl_msg *msg)
{
    return msg->transfer ? 0 : msg->length;
}

static uint64_t cost_of(const struct ptl_msg *msg)
{
    return throttle_cost(eager_bytes(msg));
}

/* A message that starts on the reserve goes, however long it is. */
static bool spend(struct peer *peer, uint64_t cost)
{
    uint64_t quota = peer->kind == PTL_SELF ? UINT32_MAX + cost : peer->quota;

    if (quota < cost) {
        peer->quota = 0;
        if (!peer->has_reserve)
            return false;
        peer->has_reserve = false;
        quota += peer->host->quota_grant;
    }
    peer->quota = quota - MIN(quota, cost);
    return true;
}

/* A send that waits for an acknowledgement cannot complete in a copy, and is offered instead.
 * Without memory for either, the receiver has to hold the message after all. */
static void send_buffered(struct throttle *throttle, struct request *send)
{
    const struct ptl_msg *msg = &send->msg;

    throttle->buffering -= MIN(throttle->buffering, cost_of(msg));
    if (eager_bytes(msg) > LONGEST_UNBUFFERED && msg->level != LEVEL_COPIED)
        request_begin_rendezvous(send);
    if (eager_bytes(msg) > LONGEST_UNBUFFERED && msg->level == LEVEL_COPIED &&
        send_read_stage(send) && buffered_keep(throttle, send))
        send_finish(send, STATUS_OK);
    else
        send_transmit(send);
}

/* Payloads that were buffered are older than all that is held, and so come first. */
static unsigned send_payloads(struct throttle *throttle)
{
    struct ptl_msg *copy;
    unsigned count = 0;

    while ((copy = ptl_first(&throttle->buffered)) &&
           (throttle->is_breaking || spend(throttle->peer, cost_of(copy))))
        buffered_make_due(throttle, request_of(copy));
    for (; !list_is_empty(&throttle->due); count++)
        send_transmit(request_at(list_pop(&throttle->due)));
    return count;
}

static void count_held(struct throttle *throttle, int sign)
{
    throttle->held_count += sign;
    if (!throttle->awaits_copy)
        mq_of(throttle->peer)->held_sends += sign;
}

/* The quota is set aside meanwhile, which closes the fast path to later sends. */
static void begin_awaiting_copy(struct throttle *throttle)
{
    throttle->awaits_copy = true;
    mq_of(throttle->peer)->held_sends -= throttle->held_count;
    throttle->set_aside = throttle->peer->quota;
    throttle->peer->quota = 0;
}

/* Returns the quota that was set aside. */
static uint32_t end_awaiting_copy(struct throttle *throttle)
{
    if (!throttle->awaits_copy)
        return 0;
    throttle->awaits_copy = false;
    mq_of(throttle->peer)->held_sends += throttle->held_count;
    return throttle->set_aside;
}

static unsigned send_held(struct throttle *throttle)
{
    struct ptl_msg *msg;
    unsigned count = 0;
    bool has_room = true; /* in the transport; asking again in vain would double the cost */

    for (; !throttle->is_breaking && (msg = ptl_first(&throttle->held)); count++) {
        if (!send_is_ready(request_of(msg))) {
            begin_awaiting_copy(throttle);
            break;
        }
        bool has_quota = spend(throttle->peer, cost_of(msg));

        if (!has_quota && !throttle->buffering)
            break;
        list_remove(&msg->link);
        count_held(throttle, -1);
        if (!has_quota)
            send_buffered(throttle, request_of(msg));
        else if (msg->transfer || request_of(msg)->stage)
            send_transmit(request_of(msg));
        else if (has_room)
            has_room = send_transmit(request_of(msg));
        else
            send_enqueue(request_of(msg));
    }
    return count;
}

static enum urgency urgency_of(const struct throttle *throttle)
{
    if (throttle->peer->has_reserve || throttle->is_breaking)
        return ASKED_NOTHING;
    if (throttle->is_leaving)
        return ASKED_LEAVING;
    return list_is_empty(&throttle->held) || throttle->awaits_copy ? ASKED_AHEAD : ASKED_HELD;
}

bool quota_serve(struct throttle *throttle, unsigned *done)
{
    struct peer *peer = throttle->peer;
    uint64_t added = (uint64_t)throttle->extra + end_awaiting_copy(throttle);

    if (!throttle->is_breaking)
        peer->quota = MIN(peer->quota + added, UINT32_MAX);
    throttle->extra = 0;
    *done += send_payloads(throttle);
    *done += send_held(throttle);
    bool waits = !list_is_empty(&throttle->held) || !list_is_empty(&throttle->buffered);

    throttle->is_leaving &= waits;
    if ((waits || peer->awaited) && peer->unwatched)
        peer->ops->watch(peer);
    enum urgency urgency = urgency_of(throttle);

    if (urgency <= peer->asked)
        return !throttle->awaits_copy;
    if (!send_control(peer, CONTROL_ASK, urgency | peer->grants_heard << ASK_PARITY_SHIFT))
        return false;
    peer->asked = urgency;
    ++*done;
    return !throttle->awaits_copy;
}

static void hold(struct throttle *throttle, struct request *send)
{
    list_append(&throttle->held, &send->msg.link);
    count_held(throttle, +1);
}

static NOINLINE void send_or_begin_holding(struct request *send)
{
    struct peer *peer = send->msg.peer;
    unsigned done = 0;

    /* No quota is needed for oneself, whose receiver is in this very send; nor without memory. */
    if (peer->kind == PTL_SELF && peer->state == PEER_UP)
        peer->quota = UINT32_MAX;
    if (throttle_spend(peer, eager_bytes(&send->msg)) || peer->kind == PTL_SELF ||
        peer->state != PEER_UP || !throttle_get(peer)) {
        send_transmit(send);
        return;
    }
    hold(peer->throttle, send);
    quota_serve(peer->throttle, &done);
}

static bool is_ready_soon(struct request *send)
{
    uint64_t deadline = clock_now() + COPY_POLL_TIME;

    while (!send_is_ready(send)) {
        if (clock_now() > deadline)
            return false;
    }
    return true;
}

static NOINLINE void send_or_await_copy(struct request *send)
{
    struct peer *peer = send->msg.peer;
    unsigned done = 0;

    if (peer->state != PEER_UP) {
        send_finish(send, STATUS_UNREACHABLE);
    } else if (is_ready_soon(send)) {
        send_or_begin_holding(send);
    } else if (!throttle_get(peer)) {
        send_finish(send, STATUS_NO_MEMORY);
    } else {
        hold(peer->throttle, send);
        quota_serve(peer->throttle, &done);
    }
}

static void hold_until_connected(struct request *send)
{
    struct throttle *throttle = throttle_get(send->msg.peer);

    if (throttle)
        hold(throttle, send);
    else
        send_finish(send, STATUS_NO_MEMORY);
}

void quota_send(struct request *send)
{
    struct peer *peer = send->msg.peer;

    if (mq_holds_sends(peer))
        hold(peer->throttle, send);
    else if (unlikely(peer_is_connecting(peer)))
        hold_until_connected(send);
    else if (unlikely(send->stage))
        send_or_await_copy(send);
    else
        send_or_begin_holding(send);
}

/* It leaves peer.quota at 0 while sends are held, so that none can overtake them. */
void quota_take_grant(struct throttle *throttle, uint64_t grant)
{
    struct peer *peer = throttle->peer;
    const struct mq_reports *reports = &mq_of(peer)->reports;
    uint32_t grant_size = peer->host->quota_grant, extra = grant >> GRANT_EXTRA_SHIFT;

    peer->grants_heard++;
    peer->asked = ASKED_NOTHING;
    peer->has_reserve |= grant & GRANT_RESERVE;
    throttle->extra = extra;
    throttle->last_buffering =
        grant & GRANT_BUFFERING
            ? MIN(MAX(2 * throttle->last_buffering, grant_size), MOST_BUFFERING_GRANTS * grant_size)
            : 0;
    throttle->buffering = throttle->last_buffering;
    if (extra && !list_is_empty(&throttle->held) && reports->held_for_long)
        reports->held_for_long(peer);
}

bool mq_holds_sends(const struct peer *peer)
{
    return peer->throttle && !list_is_empty(&peer->throttle->held);
}

uint32_t mq_unsent_copies(const struct peer *peer)
{
    return peer->copies - (peer->throttle ? peer->throttle->buffered_by_number.count : 0);
}

void mq_fail_held(struct peer *peer)
{
    struct list *held = peer->throttle ? &peer->throttle->held : NULL;

    for (; held && !list_is_empty(held); count_held(peer->throttle, -1))
        send_finish(request_at(list_pop(held)), STATUS_UNREACHABLE);
}
