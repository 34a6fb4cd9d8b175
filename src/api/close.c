/* Closing an endpoint without losing what it has sent. */
#include "api/library.h"
#include "api/progress.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT (10 * SECOND)
#define UNBOUNDED_GRACE (2 * SECOND) /* for sends not seen complete, when there is no timeout */
#define LEAST_EXTENSION (250 * MILLISECOND)
#define GRACEFUL_LINGER (250 * MILLISECOND)
#define ADAPTER_LINGER (3 * SECOND)
#define FORCED_LINGER (20 * MILLISECOND)

struct settling {
    struct ptl_host *host;
    bool with_unfinished_sends;
    psm2_epid_t laggard; /* asked first, so that a pass seldom walks all peers */
};

bool peer_is_owed_nothing(const struct psm2_epaddr *peer)
{
    return !peer->copies && (!peer->ops->is_flushed || peer->ops->is_flushed(peer));
}

static bool lags(const struct settling *settling, const struct psm2_epaddr *peer)
{
    return !peer_is_owed_nothing(peer) || (settling->with_unfinished_sends && peer->sends);
}

static bool is_settled(void *subject)
{
    struct settling *settling = subject;
    const struct psm2_epaddr *peer = peer_find(settling->host, settling->laggard);

    if (peer && lags(settling, peer))
        return false;
    for (uint32_t cursor = 0; (peer = peer_next(settling->host, &cursor));) {
        settling->laggard = peer->epid;
        if (lags(settling, peer))
            return false;
    }
    return true;
}

static uint64_t count_copies(const struct ptl_host *host)
{
    const struct psm2_epaddr *peer;
    uint64_t copies = 0;

    for (uint32_t cursor = 0; (peer = peer_next(host, &cursor));)
        copies += peer->copies;
    return copies;
}

/* The user cannot know how many of its completed sends were kept back, and so how long to allow.
 * The wait therefore starts over for as long as their number falls. */
static bool settle(struct psm2_ep *ep, bool with_unfinished_sends, uint64_t deadline)
{
    struct settling settling = { &ep->mq.host, with_unfinished_sends, 0 };
    struct wait wait = { is_settled, &settling, deadline, .visiting = true };
    uint64_t start = clock_now(), copies = count_copies(settling.host);

    while (!ep_wait(ep, &wait)) {
        uint64_t before = copies;

        copies = count_copies(settling.host);
        if (copies >= before)
            return false;
        wait.deadline = clock_now() + (MAX(deadline, start + LEAST_EXTENSION) - start);
    }
    return true;
}

bool ep_settle(struct psm2_ep *ep, uint64_t deadline)
{
    return settle(ep, false, deadline);
}

/* Sends that the user never saw complete get their chance too, but are not missed if it passes. */
static bool drain(struct psm2_ep *ep, uint64_t deadline)
{
    struct psm2_epaddr *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));) {
        if ((peer->sends || peer->copies) && peer->ops->watch)
            peer->ops->watch(peer);
    }
    settle(ep, true, deadline == NEVER ? clock_now() + UNBOUNDED_GRACE : deadline);
    return ep_settle(ep, deadline);
}

static bool network_is_closed(void *ips)
{
    return ips_is_closed(ips);
}

/* An adapter bounces nothing, so a peer that misses the farewell in a reset or an outage would wait
 * for us until its timeout. */
static uint64_t graceful_linger(const struct psm2_ep *ep, uint64_t deadline)
{
    uint64_t now = clock_now(), allowed = deadline - MIN(now, deadline);

    if (ep->rails[0]->caps.kind != HAL_GEN1)
        return GRACEFUL_LINGER;
    return MAX(GRACEFUL_LINGER, MIN(allowed, ADAPTER_LINGER));
}

/* Our last acknowledgements travel with the farewell, so it is worth repeating for a little while.
 */
static void say_farewell(struct psm2_ep *ep, uint64_t linger)
{
    uint64_t now = clock_now();

    ips_flush(ep->ips, now);
    ips_begin_closing(ep->ips, now);
    ep_wait(ep, &(struct wait){ network_is_closed, ep->ips, now + linger, .visiting = true });
}

void ep_destroy(struct psm2_ep *ep)
{
    background_stop(ep);
    network_close(ep);
    if (ep->shm)
        shm_destroy(ep->shm);
    ep->shm = NULL;
    am_fini(&ep->am);
    mq_fini(&ep->mq);
    if (ep->mq.gpu)
        gpu_destroy(ep->mq.gpu);
    fd_close(ep->lookout_bell);
    lock_fini(&ep->lock);
    free(ep);
}

psm2_error_t ep_close(struct psm2_ep *ep, int mode, uint64_t deadline)
{
    bool graceful = mode == PSM2_EP_CLOSE_GRACEFUL;
    int cancel_state = cancel_disable();

    lock_visit(&ep->lock);
    mq_begin_closing(&ep->mq);
    bool may_go = !graceful || drain(ep, deadline);

    if (may_go && ep->ips)
        say_farewell(ep, graceful ? graceful_linger(ep, deadline) : FORCED_LINGER);
    if (may_go && ep->config.print_counters)
        diagnose_counters(ep);
    ep_unlock(ep);
    if (may_go) {
        library_remove(ep);
        ep_destroy(ep);
    }
    cancel_restore(cancel_state);
    return may_go ? PSM2_OK : PSM2_EP_CLOSE_TIMEOUT;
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
    return ep_close(ep, mode,
                    deadline_after(timeout < 0 ? DEFAULT_TIMEOUT : (uint64_t)timeout,
                                   ep->config.close_timeout_s));
}
