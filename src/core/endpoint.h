/* An endpoint: the layers put together under one lock.  A front end may extend the struct. */
#pragma once

#include "am/am.h"
#include "base/lock.h"
#include "core/background.h"
#include "core/burst.h"
#include "core/watchdog.h"
#include "ptl/transport.h"

struct endpoint;

/* The part that a front end may have in an endpoint's life. */
struct front_end {
    /* Ends each pass that finds mq.has_work set, and every thorough one.  It sets that again to be
     * called in the next pass.  Returns how much it has done. */
    unsigned (*serve)(struct endpoint *ep);

    /* The transports have closed, and no request is under way. */
    void (*fini)(struct endpoint *ep);

    struct request *(*divide)(struct request *receive, uint64_t length); /* see struct mq */
};

struct endpoint {
    struct lock lock;
    struct transport *transports[PTL_KINDS]; /* NULL where not enabled */
    struct gpu *gpu;                         /* NULL without PSM2_CUDA or a usable driver */

    /* Progress.  The background thread reads and writes the atomic ones without the lock. */
    _Atomic uint32_t passes;
    _Atomic bool housekeeping_due;
    _Atomic bool has_yielded;     /* since the last housekeeping */
    _Atomic bool has_leader;      /* a waiter is asleep on the descriptors */
    bool has_sleepers;            /* a waiter has gone to sleep since the last wake-up */
    bool caller_is_away;          /* this pass is the background thread's */
    uint32_t network_backoff;     /* passes for which an idle network is not polled */
    uint32_t network_activity;    /* polls until the network counts as idle */
    uint32_t idle_time;           /* of the passes since the last work or yield, in about 10 ns */
    _Atomic uint32_t spin_budget; /* the idle_time at which to yield */
    _Atomic uint32_t wakeups;     /* a futex, for sleepers other than the leader */
    uint64_t next_housekeeping;
    int leader_wakeup_fd;
    struct watchdog watchdog;
    struct burst burst;

    struct mq mq;
    struct background background;
    struct list connects;              /* connects that no caller waits for; see core/connector.h */
    const struct front_end *front_end; /* or NULL */
    uint32_t watchers; /* callers who wait for the background thread; see ep_hand_over() */
    struct config config;
    struct list in_registry;
    struct am am;
};

static inline struct endpoint *ep_of_mq(struct mq *mq)
{
    return container_of(mq, struct endpoint, mq);
}

static inline struct endpoint *ep_of_peer(const struct peer *peer)
{
    return ep_of_mq(mq_of(peer));
}

/* The transport that has, or last had, a link to @peer. */
static inline struct transport *transport_of(const struct peer *peer)
{
    return ep_of_peer(peer)->transports[peer->kind];
}

/* Runs the body with @transport set to each of the endpoint's that has the @operation, in the order
 * in which they are preferred. */
#define ep_for_each_transport(transport, ep, operation)                            \
    for (struct transport *const *transport##_at = (ep)->transports, *(transport); \
         transport##_at < (ep)->transports + PTL_KINDS; transport##_at++)          \
        if (((transport) = *transport##_at) && (transport)->ops->operation)

/* wakeup.c */

/* Wakes the threads that sleep in a wait, and alerts the background thread to deferred work. */
void ep_wake_others(struct endpoint *ep);

/* Has the background thread step in within a millisecond or two, unless a caller makes a pass. */
void ep_alert_background(struct endpoint *ep);

/* Has it step in at once, for a caller who will sleep outside the library. */
void ep_hand_over(struct endpoint *ep);

/* Releases the lock after a change that another thread may need to know of. */
static ALWAYS_INLINE void ep_unlock(struct endpoint *ep)
{
    if (unlikely(ep->has_sleepers | ep->mq.host.deferred))
        ep_wake_others(ep);
    lock_release(&ep->lock);
}

/* The same after lock_enter_fast(). */
static ALWAYS_INLINE void ep_unlock_fast(struct endpoint *ep)
{
    if (unlikely(ep->has_sleepers | ep->mq.host.deferred))
        ep_wake_others(ep);
    lock_leave_fast(&ep->lock);
}
