#include "core/disconnect.h"

#include "core/delivery.h"
#include "core/wait.h"

struct breaking {
    const struct peer *peer;
    uint32_t session;
};

static bool is_broken(void *subject)
{
    const struct breaking *breaking = subject;

    return breaking->peer->state != PEER_UP || breaking->peer->session != breaking->session;
}

static bool is_broken_or_dead(void *subject)
{
    return is_broken(subject) || mq_may_be_dead(((const struct breaking *)subject)->peer);
}

/* A number that changes while the peer's messages keep coming. */
static uint32_t count_arrivals(const struct peer *peer)
{
    return peer->backlog - peer->awaited;
}

/* The peer ends the link when both have delivered their completed sends.  If it does not, we do. */
static void break_link(struct endpoint *ep, struct peer *peer, uint64_t *moved_at)
{
    struct breaking breaking = { peer, peer->session };
    uint32_t arrivals;

    mq_begin_breaking(peer);
    if (delivery_await(ep, peer, OWED_MESSAGES, moved_at, FORCED_TIMEOUT)) {
        do
            arrivals = count_arrivals(peer);
        while (!ep_wait(ep, &(struct wait){ is_broken_or_dead, &breaking,
                                            clock_now() + FORCED_TIMEOUT, .visiting = true }) &&
               arrivals != count_arrivals(peer));
    }
    if (!is_broken(&breaking))
        peer->ops->reset(peer);
}

static void release_address(struct peer *peer)
{
    mq_withdraw_from(peer);
    peer_release(peer);
}

static enum status disconnect_by_force(struct endpoint *ep, struct peer *peer, uint64_t *moved_at)
{
    uint32_t drops = ep->mq.drops;

    mq_fail_held(peer);
    if (peer->sends && peer->ops->reset)
        break_link(ep, peer, moved_at);
    release_address(peer);
    return ep->mq.drops == drops ? STATUS_OK : STATUS_TIMED_OUT;
}

static enum status disconnect_gracefully(struct endpoint *ep, struct peer *peer, uint64_t *moved_at,
                                         uint64_t timeout)
{
    uint32_t drops = ep->mq.drops;

    if (!delivery_await(ep, peer, OWED_SENDS, moved_at, timeout) || ep->mq.drops != drops)
        return STATUS_TIMED_OUT;
    release_address(peer);
    return STATUS_OK;
}

/* A message that is received from now on pins the peer again, as its status will name it. */
void disconnect_begin(struct peer *peer)
{
    peer->callers++;
    peer->pinned = peer->active_backlog != 0; /* another thread may be waiting for that to fall */
    mq_begin_leaving(peer);
}

enum status disconnect_await(struct disconnect *call, struct peer *peer)
{
    struct endpoint *ep = ep_of_peer(peer);

    return call->force ? disconnect_by_force(ep, peer, &call->moved_at)
                       : disconnect_gracefully(ep, peer, &call->moved_at, call->timeout);
}

void disconnect_end(struct peer *peer)
{
    peer->callers--;
    peer_collect(peer);
}
