/* Disconnecting gives up our address for a peer.  It is one-sided, like connecting: the link stays,
 * since the peer may still be using its address for us.  Only force breaks it, to fail sends. */
#include "api/progress.h"

static bool is_drained(void *subject)
{
    const struct psm2_epaddr *peer = subject;

    return !peer->sends && peer_is_owed_nothing(peer);
}

static psm2_error_t disconnect(struct psm2_ep *ep, struct psm2_epaddr *peer, bool force,
                               uint64_t deadline)
{
    if (!force && !ep_wait(ep, &(struct wait){ is_drained, peer, deadline, .visiting = true }))
        return PSM2_TIMEOUT;
    if ((peer->sends || peer->copies) && peer->ops->reset)
        peer->ops->reset(peer);
    mq_withdraw_from(peer);
    peer->claimed = peer->released = true;
    peer->context = NULL;
    peer->label = NULL;
    return PSM2_OK;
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
    uint64_t deadline = deadline_after(MAX(timeout, 0), CONFIG_UNSET);
    psm2_error_t worst = PSM2_OK;

    lock_visit(&ep->lock);
    for (int i = 0; i < num_of_epaddr; i++) {
        if (is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            array_of_epaddr[i]->callers++;
    }
    for (int i = 0; i < num_of_epaddr; i++) {
        array_of_errors[i] = PSM2_OK;
        if (!is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            continue;
        struct psm2_epaddr *peer = array_of_epaddr[i];

        array_of_errors[i] = disconnect(ep, peer, force, deadline);
        if (array_of_errors[i])
            worst = array_of_errors[i];
        else
            array_of_epaddr[i] = NULL;
        peer->callers--;
        peer_collect(peer);
    }
    ep_unlock(ep);
    return worst ? error_raise(ep, worst, "sends were still under way when disconnecting timed out")
                 : PSM2_OK;
}

psm2_error_t psm2_ep_disconnect(psm2_ep_t ep, int num_of_epaddr, psm2_epaddr_t *array_of_epaddr,
                                const int *array_of_epaddr_mask, psm2_error_t *array_of_errors,
                                int64_t timeout)
{
    return psm2_ep_disconnect2(ep, num_of_epaddr, array_of_epaddr, array_of_epaddr_mask,
                               array_of_errors, PSM2_EP_DISCONNECT_GRACEFUL, timeout);
}
