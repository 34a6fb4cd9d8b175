/* Closing an endpoint without losing what it has sent. */
#include "api/delivery.h"
#include "api/library.h"
#include "api/progress.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT (10 * SECOND)
#define UNBOUNDED_GRACE (2 * SECOND) /* for sends not seen complete, when there is no timeout */
#define GRACEFUL_LINGER (300 * MILLISECOND) /* longer than a waiting peer leaves between probes */
#define LONGEST_LINGER (3 * SECOND)
#define FORCED_LINGER (20 * MILLISECOND)

/* Sends that the user never saw complete get their chance too, but are not missed if it passes. */
static bool drain(struct psm2_ep *ep, struct closing *closing)
{
    struct psm2_epaddr *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));) {
        if ((peer->sends || peer->copies) && peer->ops->watch)
            peer->ops->watch(peer);
        if (!closing->grace)
            mq_fail_held(peer);
    }
    delivery_begin(ep);
    if (closing->grace && delivery_await(ep, NULL, OWED_SENDS, &closing->moved_at, closing->grace))
        return true;
    return delivery_await(ep, NULL, OWED_MESSAGES, &closing->moved_at, closing->patience);
}

static bool network_is_closed(void *ips)
{
    return ips_is_closed(ips);
}

/* An adapter bounces nothing, so a peer that misses the farewell in a reset or an outage would wait
 * for us until its timeout. */
static uint64_t linger_for(const struct psm2_ep *ep, struct closing *closing)
{
    uint64_t spent = clock_now() - closing->moved_at;
    uint64_t allowed = closing->patience - MIN(spent, closing->patience);

    if (!closing->grace)
        return FORCED_LINGER;
    if (ep->rails[0]->caps.kind != HAL_GEN1)
        return GRACEFUL_LINGER;
    return MAX(GRACEFUL_LINGER, MIN(allowed, LONGEST_LINGER));
}

/* Our last acknowledgements travel with the farewell, so it is worth repeating for a little while.
 */
static void say_farewell(struct psm2_ep *ep, uint64_t linger)
{
    uint64_t now = clock_now();

    ips_flush(ep->ips, now);
    ips_begin_closing(ep->ips, now);
    struct wait wait = { network_is_closed, ep->ips, now + linger, .visiting = true };

    /* A peer that goes on probing cannot hear us just now, and would count its last sends as lost.
     */
    while (!ep_wait(ep, &wait) && wait.deadline < now + LONGEST_LINGER &&
           ips_probed_while_closing(ep->ips) + linger > wait.deadline)
        wait.deadline = ips_probed_while_closing(ep->ips) + linger;
}

/* A peer takes back the buffers that it has lent when its link ends. */
static bool borrows_nothing(void *mq)
{
    return !mq_is_borrowing(mq, NULL);
}

void ep_destroy(struct psm2_ep *ep)
{
    background_stop(ep);
    network_close(ep);
    if (ep->shm)
        shm_destroy(ep->shm);
    ep->shm = NULL;
    while (ep->mq.gpu && !mq_wind_up_copies(&ep->mq))
        fd_wait(NULL, 0, 100 * MICROSECOND);
    am_fini(&ep->am);
    mq_fini(&ep->mq);
    if (ep->mq.gpu)
        gpu_destroy(ep->mq.gpu);
    fd_close(ep->lookout_bell);
    lock_fini(&ep->lock);
    free(ep);
}

psm2_error_t ep_close(struct psm2_ep *ep, struct closing *closing)
{
    int cancel_state = cancel_disable();

    lock_visit(&ep->lock);
    uint32_t drops = ep->mq.drops;

    mq_begin_closing(&ep->mq);
    bool is_whole = drain(ep, closing) && ep->mq.drops == drops;
    bool may_go = is_whole || closing->may_drop;

    if (may_go)
        ep_wait(ep, &(struct wait){ borrows_nothing, &ep->mq, NEVER, .visiting = true });
    if (may_go && ep->ips)
        say_farewell(ep, linger_for(ep, closing));
    if (may_go && ep->config.print_counters)
        diagnose_counters(ep);
    ep_unlock(ep);
    if (may_go) {
        library_remove(ep);
        ep_destroy(ep);
    }
    cancel_restore(cancel_state);
    return is_whole ? PSM2_OK : PSM2_EP_CLOSE_TIMEOUT;
}

static struct closing graceful_closing(const struct psm2_ep *ep, int64_t timeout)
{
    uint64_t now = clock_now();
    uint64_t deadline = deadline_after(timeout < 0 ? DEFAULT_TIMEOUT : (uint64_t)timeout,
                                       ep->config.close_timeout_s);

    if (deadline == NEVER)
        return (struct closing){ now, UNBOUNDED_GRACE, NEVER, false };
    return (struct closing){ now, deadline - now, MAX(deadline - now, FORCED_PATIENCE), false };
}

psm2_error_t psm2_ep_close(psm2_ep_t ep, int mode, int64_t timeout)
{
    if (!ep)
        return BAD_ARGUMENT(NULL, "the endpoint is NULL");
    if (!library_has(ep))
        return error_raise(NULL, PSM2_EP_WAS_CLOSED,
                           "psm2_ep_close: the endpoint is not open in this process");
    if (mode != PSM2_EP_CLOSE_GRACEFUL && mode != PSM2_EP_CLOSE_FORCE)
        return BAD_ARGUMENT(ep, "the mode is neither graceful nor force");
    if (lock_is_held_by_me(&ep->lock))
        return BAD_ARGUMENT(ep, "an endpoint cannot be closed from its own handler");
    struct closing closing = mode == PSM2_EP_CLOSE_FORCE
                                 ? (struct closing){ clock_now(), 0, FORCED_PATIENCE, true }
                                 : graceful_closing(ep, timeout);

    return ep_close(ep, &closing);
}
