/* The calls that connect and disconnect. */
#include "core/connect.h"
#include "base/system.h"
#include "core/disconnect.h"
#include "psm2/error.h"

#include <stdlib.h>

static psm2_error_t fail_for_memory(psm2_ep_t ep, int count, const int *mask, psm2_error_t *errors)
{
    struct failure why;

    for (int i = 0; i < count; i++)
        errors[i] = !mask || mask[i] ? PSM2_NO_MEMORY : PSM2_OK;
    fail(&why, STATUS_NO_MEMORY, "cannot connect: %s", status_text(STATUS_NO_MEMORY));
    return error_explain(ep, PSM2_NO_MEMORY, &why, ep->core.config.quiet_errors);
}

psm2_error_t psm2_ep_connect(psm2_ep_t ep, int num_of_epid, const psm2_epid_t *array_of_epid,
                             const int *array_of_epid_mask, psm2_error_t *array_of_errors,
                             psm2_epaddr_t *array_of_epaddr, int64_t timeout)
{
    if (!ep || num_of_epid < 0 || !array_of_epid || !array_of_errors || !array_of_epaddr)
        return BAD_ARGUMENT(ep, "the endpoint or an array is NULL, or the count is negative");
    struct connect *connect =
        connector_create(&ep->core, num_of_epid, connect_deadline(&ep->core, timeout));

    if (!connect)
        return fail_for_memory(ep, num_of_epid, array_of_epid_mask, array_of_errors);
    for (int i = 0; i < num_of_epid; i++) {
        if (!array_of_epid_mask || array_of_epid_mask[i])
            connect->targets[i] =
                (struct connect_target){ .epid = array_of_epid[i], .is_wanted = true };
    }
    enum status error = ep_connect(connect);
    struct failure why = connect->failure;

    for (int i = 0; i < num_of_epid; i++) {
        array_of_errors[i] = to_error(connect->targets[i].result);
        if (connect->targets[i].peer)
            array_of_epaddr[i] = to_epaddr(connect->targets[i].peer);
    }
    free(connect);
    return error ? error_explain(ep, to_error(error), &why, ep->core.config.quiet_errors) : PSM2_OK;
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
            ep_of_peer(from_epaddr(array_of_epaddr[i])) != &ep->core)
            return BAD_ARGUMENT(ep, "an address belongs to another endpoint");
    }
    bool force = mode == PSM2_EP_DISCONNECT_FORCE || timeout < 0;
    struct disconnect call = { force, timeout > 0 ? (uint64_t)timeout : NEVER, clock_now() };
    psm2_error_t worst = PSM2_OK;

    lock_visit(&ep->core.lock);
    for (int i = 0; i < num_of_epaddr; i++) {
        if (is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            disconnect_begin(from_epaddr(array_of_epaddr[i]));
    }
    for (int i = 0; i < num_of_epaddr; i++) {
        array_of_errors[i] = PSM2_OK;
        if (is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            array_of_errors[i] = to_error(disconnect_await(&call, from_epaddr(array_of_epaddr[i])));
        if (array_of_errors[i])
            worst = array_of_errors[i];
    }
    mq_pin_named_peers(&ep->core.mq);
    for (int i = 0; i < num_of_epaddr; i++) {
        if (!is_selected(array_of_epaddr, array_of_epaddr_mask, i))
            continue;
        disconnect_end(from_epaddr(array_of_epaddr[i]));
        if (force || !array_of_errors[i])
            array_of_epaddr[i] = NULL;
    }
    ep_unlock(&ep->core);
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
