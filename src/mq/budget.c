/* The receiver's part in flow control: when a sender gets more quota, and when it may buffer. */
#include "mq/parts.h"

#include "base/timer.h"

enum { MOST_EXTRA = 1024 * MIB };

#define LONGEST_HOLD (10 * SECOND)
#define LONGEST_HOLD_OF_A_LEAVER (50 * MILLISECOND)

/* An ask that crossed our last grant will be made again if it is still needed. */
void budget_take_ask(struct throttle *throttle, uint64_t ask)
{
    if ((ask >> ASK_PARITY_SHIFT & 1) != throttle->peer->grants_given)
        return;
    throttle->urgency = ask & ASK_URGENCY;
    throttle->waiting_since = NEVER;
}

/* Past the budget a sender is not made to pay for the messages of others, and gets one grant for
 * every two that are taken from it. */
static bool has_room_for(const struct throttle *throttle)
{
    const struct mq *mq = mq_of(throttle->peer);
    uint32_t grant_size = mq->host.quota_grant;

    return mq->unexpected_bytes <= mq->unexpected_budget ||
           throttle->peer->backlog < grant_size / 2 || throttle->taken >= 2 * (uint64_t)grant_size;
}

/* A send is held; or a rendezvous has lasted from one tick to the next, and the peer's messages are
 * not being taken. */
static bool is_stuck_sending(const struct throttle *throttle)
{
    const struct mq *mq = mq_of(throttle->peer);
    bool is_taking = throttle->taken && mq->ticks - throttle->taken_at_tick < 2;

    return mq->held_sends ||
           (mq->rendezvous_sends > mq->young_sends[0] + mq->young_sends[1] && !is_taking);
}

/* Whether we may be waiting for something that comes only after the peer's held sends. */
static bool may_depend_on(const struct throttle *throttle, bool caller_is_waiting)
{
    const struct peer *peer = throttle->peer;
    const struct mq *mq = mq_of(peer);
    const struct pattern *probe = mq->failed_probe;

    return mq->wildcards || peer->awaited > throttle->fetching ||
           (probe && (!probe->source || probe->source == peer)) ||
           (caller_is_waiting && is_stuck_sending(throttle));
}

static uint64_t choose_grant(const struct throttle *throttle, bool caller_is_waiting)
{
    const struct mq *mq = mq_of(throttle->peer);
    uint64_t extra = MIN(MAX(mq->unexpected_budget, mq->host.quota_grant), MOST_EXTRA);
    uint64_t grant = 0;

    if (has_room_for(throttle) || (throttle->urgency == ASKED_LEAVING && throttle->is_stalled))
        grant = GRANT_RESERVE;
    /* A reserve goes to buffered payloads first, and may leave nothing for the sends behind. */
    if (throttle->urgency == ASKED_HELD && (!grant || throttle->awaited_by_number.count) &&
        may_depend_on(throttle, caller_is_waiting))
        grant |= GRANT_BUFFERING;
    return !grant && throttle->is_overdue ? extra << GRANT_EXTRA_SHIFT : grant;
}

bool budget_serve(struct throttle *throttle, bool caller_is_waiting)
{
    uint64_t grant = throttle->urgency ? choose_grant(throttle, caller_is_waiting) : 0;

    if (!grant || !send_control(throttle->peer, CONTROL_GRANT, grant))
        return false;
    throttle->peer->grants_given++;
    throttle->urgency = ASKED_NOTHING;
    throttle->is_overdue = false;
    if (has_room_for(throttle)) {
        throttle->taken = 0;
        throttle->is_stalled = false;
    }
    return true;
}

void mq_tick(struct mq *mq, uint64_t now)
{
    mq->ticks++;
    mq->young_sends[1] = mq->young_sends[0];
    mq->young_sends[0] = 0;
    list_for_each(at, &mq->throttles) {
        struct throttle *throttle = container_of(at, struct throttle, busy);

        throttle->waiting_since = MIN(throttle->waiting_since, now);
        uint64_t waited = now - throttle->waiting_since;

        if (throttle->urgency == ASKED_HELD)
            throttle->is_overdue = waited >= LONGEST_HOLD;
        else if (throttle->urgency == ASKED_LEAVING)
            throttle->is_stalled |= waited >= LONGEST_HOLD_OF_A_LEAVER;
    }
}
