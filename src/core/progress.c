#include "core/progress.h"

#include "base/system.h"
#include "core/connector.h"
#include "core/spin.h"
#include "network/network.h"
#include "ptl_shm/shm.h"

enum {
    /* Polling a socket costs more than a message through shared memory.  So while only shared
     * memory is in use, or there is no connection, the network is polled on few passes. */
    NETWORK_BACKOFF = 512,
    NETWORK_LEAST_INTERVAL = 2048,
    NETWORK_ACTIVITY = 4096,

    SYSTEM_CALL_IDLE_TIME = 24,
    DEVICE_POLL_IDLE_TIME = 4,
    BUSY_POLLS = 64,
};

#define HOUSEKEEPING_INTERVAL (10 * MILLISECOND)

static ALWAYS_INLINE struct transport *network_of(const struct endpoint *ep)
{
    return ep->transports[PTL_IPS];
}

static NOINLINE unsigned poll_network(struct endpoint *ep)
{
    bool was_busy = network_is_busy(network_of(ep));
    uint32_t finished = ep->mq.finished;
    unsigned packets = network_progress(network_of(ep));

    if (packets || was_busy)
        ep->network_activity = NETWORK_ACTIVITY;
    else
        ep->network_activity -= ep->network_activity != 0;
    if (!ep->network_activity && !network_has_connections(network_of(ep)))
        ep->network_backoff = NETWORK_BACKOFF;
    ep->idle_time += network_polls_by_system_call(network_of(ep)) ? SYSTEM_CALL_IDLE_TIME
                                                                  : DEVICE_POLL_IDLE_TIME;
    return packets + (ep->mq.finished != finished); /* a timer may end requests too */
}

static COLD unsigned housekeep(struct endpoint *ep)
{
    uint64_t now = clock_now();
    unsigned done = 0;

    store_relaxed(&ep->housekeeping_due, false);
    ep->network_backoff = 0;
    if (now < ep->next_housekeeping)
        return 0;
    ep->next_housekeeping = now + HOUSEKEEPING_INTERVAL;
    spin_review(ep);
    mq_tick(&ep->mq, now);
    ep_for_each_transport(transport, ep, housekeep)
        done += transport->ops->housekeep(transport, now);
    connector_housekeep(ep);
    if (ep->config.stuck_s)
        watchdog_check(ep, now);
    return done;
}

/* Sends what a pass has queued before the caller returns, since this may be its last call. */
static void flush_network(struct endpoint *ep)
{
    if (network_of(ep) && network_is_busy(network_of(ep))) {
        network_flush(network_of(ep));
        ep->network_activity = NETWORK_ACTIVITY;
    }
}

NOINLINE void ep_run_handlers(struct endpoint *ep)
{
    am_run(&ep->am);
    flush_network(ep);
}

static NOINLINE unsigned control_flow(struct endpoint *ep)
{
    unsigned done = mq_progress(&ep->mq, ep->caller_is_away && !ep->watchers);

    if (ep->front_end)
        done += ep->front_end->serve(ep);
    if (done)
        flush_network(ep);
    return done;
}

static ALWAYS_INLINE bool network_is_due(struct endpoint *ep, uint32_t passes)
{
    if (!ep->network_backoff || ep->network_activity || network_is_busy(network_of(ep)))
        return true;
    ep->network_backoff--;
    return passes % NETWORK_LEAST_INTERVAL == 0;
}

static bool may_run_handlers(const struct endpoint *ep)
{
    return !ep->am.running && (!ep->caller_is_away || ep->config.background_handlers);
}

NOINLINE FLATTEN unsigned ep_progress(struct endpoint *ep)
{
    uint32_t passes = load_relaxed(&ep->passes) + 1;
    unsigned done = likely(ep->transports[PTL_SHM]) ? shm_progress(ep->transports[PTL_SHM]) : 0;

    store_relaxed(&ep->passes, passes);
    if (done)
        ep->network_backoff = NETWORK_BACKOFF;
    if (unlikely(load_relaxed(&ep->housekeeping_due)))
        done += housekeep(ep);
    if (network_of(ep) && network_is_due(ep, passes))
        done += poll_network(ep);
    if (unlikely(ep->mq.has_work))
        done += control_flow(ep);
    if (unlikely(am_has_work(&ep->am)) && may_run_handlers(ep)) {
        ep_run_handlers(ep);
        done++;
    }
    ep->idle_time = done ? 0 : ep->idle_time + 1;
    return done;
}

unsigned ep_progress_thoroughly(struct endpoint *ep)
{
    store_relaxed(&ep->housekeeping_due, true);
    ep->mq.has_work |= ep->front_end != NULL;
    return ep_progress(ep);
}

/* True if only shared memory is in use, the caller owns the lock, nobody sleeps, and the CPU is not
 * shared. */
bool ep_may_busy_poll(struct endpoint *ep)
{
    return ep->transports[PTL_SHM] && ep->network_backoff && !ep->network_activity &&
           !ep->has_sleepers && !load_relaxed(&ep->lock.holder) &&
           load_relaxed(&ep->spin_budget) == SPIN_BUDGET;
}

/* A full pass comes first, so that busy-polling starves neither the network nor housekeeping. */
void ep_busy_poll(struct endpoint *ep)
{
    if (!ep_progress(ep) && shm_busy_poll(ep->transports[PTL_SHM], BUSY_POLLS)) {
        ep->idle_time = 0;
        ep->network_backoff = NETWORK_BACKOFF;
    }
}
