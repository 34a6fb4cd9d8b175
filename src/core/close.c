#include "core/close.h"

#include "core/connector.h"
#include "core/counters.h"
#include "core/delivery.h"
#include "core/registry.h"
#include "core/wait.h"
#include "crypto/keyring.h"
#include "gpu/gpu.h"

#include <stdlib.h>

#define DEFAULT_TIMEOUT (10 * SECOND)
#define BRIEF_GRACE (250 * MILLISECOND)
#define UNBOUNDED_GRACE (2 * SECOND) /* for sends not seen complete, when there is no timeout */

/* Waits for sends to be delivered.  False if any is left that the user has seen complete.  Other
 * sends get only the grace period. */
static bool drain_sends(struct endpoint *ep, struct closing *closing)
{
    struct peer *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));) {
        if ((peer->sends || peer->copies) && peer->ops->watch)
            peer->ops->watch(peer);
        if (!closing->grace)
            mq_fail_held(peer);
    }
    delivery_begin(ep);
    if (closing->grace && delivery_await(ep, NULL, OWED_SENDS, &closing->moved_at, closing->grace))
        return true;
    return delivery_await(ep, NULL, OWED_MESSAGES, &closing->moved_at, closing->timeout);
}

static void depart_from_peers(struct endpoint *ep, const struct closing *closing)
{
    uint64_t spent = MIN(clock_now() - closing->moved_at, closing->timeout);

    delivery_depart(ep, closing->grace ? DEPARTURE_GRACEFUL : DEPARTURE_FORCED,
                    closing->timeout - spent);
}

/* A peer may reuse the buffers that it has exported once its link ends, so a close first waits for
 * our copies from them. */
static bool imports_nothing(void *mq)
{
    return !mq_is_importing(mq, NULL);
}

void ep_destroy(struct endpoint *ep)
{
    background_stop(ep);
    connector_abandon_all(ep);
    for (unsigned kind = PTL_KINDS; kind--;) {
        struct transport *transport = ep->transports[kind];

        if (transport && transport->ops->close)
            transport->ops->close(transport);
        ep->transports[kind] = NULL;
    }
    while (ep->gpu && !mq_wind_up_copies(&ep->mq))
        fd_wait(NULL, 0, 100 * MICROSECOND);
    if (ep->front_end)
        ep->front_end->fini(ep);
    keyring_destroy(ep->mq.host.keyring);
    am_fini(&ep->am);
    mq_fini(&ep->mq);
    if (ep->gpu)
        gpu_destroy(ep->gpu);
    fd_close(ep->leader_wakeup_fd);
    lock_fini(&ep->lock);
    free(ep);
}

enum status ep_close(struct endpoint *ep, struct closing *closing)
{
    int cancel_state = cancel_disable();

    lock_visit(&ep->lock);
    uint32_t drops = ep->mq.drops;

    mq_begin_closing(&ep->mq);
    bool is_whole = drain_sends(ep, closing) && ep->mq.drops == drops;
    bool may_go = is_whole || closing->may_drop;

    if (may_go)
        ep_wait(ep, &(struct wait){ imports_nothing, &ep->mq, NEVER, .visiting = true });
    if (may_go)
        depart_from_peers(ep, closing);
    if (may_go && ep->config.print_counters)
        counters_print(ep);
    ep_unlock(ep);
    if (may_go) {
        registry_remove(ep);
        ep_destroy(ep);
    }
    cancel_restore(cancel_state);
    return is_whole ? STATUS_OK : STATUS_UNDELIVERED;
}

struct closing closing_by_force(void)
{
    return (struct closing){ clock_now(), 0, FORCED_TIMEOUT, true };
}

struct closing closing_gracefully(const struct endpoint *ep, int64_t timeout)
{
    uint64_t now = clock_now();
    uint64_t deadline = deadline_after(timeout < 0 ? DEFAULT_TIMEOUT : (uint64_t)timeout,
                                       ep->config.close_timeout_s);

    if (deadline == NEVER)
        return (struct closing){ now, UNBOUNDED_GRACE, NEVER, false };
    return (struct closing){ now, deadline - now, MAX(deadline - now, FORCED_TIMEOUT), false };
}

struct closing closing_for_good(const struct endpoint *ep)
{
    struct closing closing = closing_gracefully(ep, -1);

    closing.grace = BRIEF_GRACE;
    closing.may_drop = true;
    return closing;
}
