/* Disconnecting gives up our address for a peer.  It is one-sided, like connecting: the link stays,
 * since the peer may still be using its address for us, and completed sends go on being delivered.
 * Only force breaks it, to fail the sends that a transport has begun. */
#include "api/delivery.h"
#include "api/progress.h"

struct breaking {
    const struct psm2_epaddr *peer;
    uint32_t session;
};

static bool is_broken(void *subject)
{
    const struct breaking *breaking = subject;

    return breaking->peer->state != PEER_UP || breaking->peer->session != breaking->session;
}

static bool is_broken_or_dead(void *subject)
{
    return is_broken(subject) || peer_may_be_dead(((const struct breaking *)subject)->peer);
}

/* A number that changes while the peer's messages keep coming. */
static uint32_t count_arrivals(const struct psm2_epaddr *peer)
{
    return peer->backlog - peer->awaited;
}

/* The peer ends the link when both have delivered their completed sends.  If it does not, we do. */
static void break_link(struct psm2_ep *ep, struct psm2_epaddr *peer, uint64_t *moved_at)
{
    struct breaking breaking = { peer, peer->session };
    uint32_t arrivals;

    mq_begin_breaking(peer);
    if (delivery_await(ep, peer, OWED_MESSAGES, moved_at, FORCED_PATIENCE)) {
        do
            arrivals = count_arrivals(peer);
        while (!ep_wait(ep, &(struct wait){ is_broken_or_dead, &breaking,
                                            clock_now() + FORCED_PATIENCE, .visiting = true }) &&
               arrivals != count_arrivals(peer));
    }
    if (!is_broken(&breaking))
        peer->ops->reset(peer);
}

static void release(struct psm2_epaddr *peer)
{
    mq_withdraw_from(peer);
    peer->claimed = peer->released = true;
    peer->connected = false;
    peer->context = NULL;
    peer->label = NULL;
}

static psm2_error_t disconnect_by_force(struct psm2_ep *ep, struct psm2_epaddr *peer,
                                        uint64_t *moved_at)
{
    uint32_t drops = ep->mq.drops;

    mq_fail_held(peer);
    if (peer->sends && peer->ops->reset)
        break_link(ep, peer, moved_at);
    release(peer);
    return ep->mq.drops == drops ? PSM2_OK : PSM2_TIMEOUT;
}

static psm2_error_t disconnect_gracefully(struct psm2_ep *ep, struct psm2_epaddr *peer,
                                          uint64_t *moved_at, uint64_t patience)
{
    uint32_t drops = ep->mq.drops;

    if (!delivery_await(ep, peer, OWED_SENDS, moved_at, patience) || ep->mq.drops != drops)
        return PSM2_TIMEOUT;
    release(peer);
    return PSM2_OK;
}

/* A message that is received from now on pins the peer again, as its status will name it. */
static void begin_disconnect(struct psm2_epaddr *peer)
{
    peer->callers++;
    peer->pinned = peer->active_backlog != 0; /* another thread may be waiting for that to fall */
    mq_begin_leaving(peer);
}

static bool is_selected(psm2_epaddr_t *peers, const int *mask, int i)
{
    return (!mask || mask[i]) && peers[i];
}

psm2_error_t psm2_ep_disconnect2(psm2_ep_t ep, int num_of_epaddr, psm2_epaddr_t *array_of_epaddr,
                                 const int *array_of_epaddr_mask, psm2_error_t *array_of_errors,
                                 int mode, int64_t timeout)
{
    if (!ep || num_of_epaddr < 0 || !array_of_epaddr || !array_of_errors)
        return BAD_ARGUMENT(ep, "the endpoint or an array is NULL, or the count is negative");
    if (mode != PSM2_EP_DISCONNECT_GRACEFUL && mode != PSM2_EP_DISCONNECT_FORCE)
        return BAD_ARGUMENT(ep, "the mode is neither graceful nor force");
    for (int i = 0; i < num_of_epaddr; i++) {
        if (is_selected(array_of_epaddr, array_of_epaddr_mask, i) &&
            ep_of_peer(array_of_epaddr[i]) != ep)
            return BAD_ARGUMENT(ep, "an address belongs to another endpoint");
    }
    bool force = mode == PSM2_EP_DISCONNECT_FORCE || timeout < 0;
    uint64_t moved_at = clock_now(), patience = timeout > 0 ? (uint64_t)timeout : NEVER;
    psm2_error_t worst = PSM2_OK;

    lock_visit(&ep->lock);
    for (int i = 0; i < num_of_epaddr; i++) {
        if (is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            begin_disconnect(array_of_epaddr[i]);
    }
    for (int i = 0; i < num_of_epaddr; i++) {
        array_of_errors[i] = PSM2_OK;
        if (!is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            continue;
        struct psm2_epaddr *peer = array_of_epaddr[i];

        array_of_errors[i] = force ? disconnect_by_force(ep, peer, &moved_at)
                                   : disconnect_gracefully(ep, peer, &moved_at, patience);
        if (array_of_errors[i])
            worst = array_of_errors[i];
    }
    mq_pin_named_peers(&ep->mq);
    for (int i = 0; i < num_of_epaddr; i++) {
        if (!is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            continue;
        struct psm2_epaddr *peer = array_of_epaddr[i];

        if (force || !array_of_errors[i])
            array_of_epaddr[i] = NULL;
        peer->callers--;
        peer_collect(peer);
    }
    ep_unlock(ep);
    if (!worst)
        return PSM2_OK;
    return error_raise(ep, worst,
                       force ? "completed sends were dropped by a forced disconnect"
                             : "sends were still under way when disconnecting timed out");
}

psm2_error_t psm2_ep_disconnect(psm2_ep_t ep, int num_of_epaddr, psm2_epaddr_t *array_of_epaddr,
                                const int *array_of_epaddr_mask, psm2_error_t *array_of_errors,
                                int64_t timeout)
{
    return psm2_ep_disconnect2(ep, num_of_epaddr, array_of_epaddr, array_of_epaddr_mask,
                               array_of_errors, PSM2_EP_DISCONNECT_GRACEFUL, timeout);
}
