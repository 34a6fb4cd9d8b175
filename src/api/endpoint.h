/* An endpoint: the layers put together under one lock. */
#pragma once

#include "am/am.h"
#include "api/background.h"
#include "api/burst.h"
#include "api/diagnosis.h"
#include "api/error.h"
#include "base/lock.h"
#include "gpu/gpu.h"
#include "ptl_ips/ips.h"
#include "ptl_shm/shm.h"

struct psm2_ep {
    struct lock lock;
    struct shm *shm; /* NULL if not enabled */
    struct ips *ips; /* likewise */

    /* Progress.  The background thread reads and writes the atomic ones without the lock. */
    _Atomic uint32_t passes;
    _Atomic bool chores_due;
    _Atomic bool has_yielded;  /* since the last chores */
    _Atomic bool has_lookout;  /* a waiter is asleep on the descriptors */
    bool has_sleepers;         /* a waiter has gone to sleep since the last waking */
    bool caller_is_away;       /* this pass is the background thread's */
    uint32_t network_rest;     /* passes for which an idle network is not polled */
    uint32_t network_heat;     /* polls until the network counts as idle */
    uint32_t idleness;         /* of the passes since the last work or yield, in about 10 ns */
    _Atomic uint32_t patience; /* the idleness at which to yield */
    _Atomic uint32_t wakings;  /* a futex, for sleepers other than the lookout */
    uint64_t next_chores;
    int lookout_bell;
    struct vigil vigil;
    struct burst burst;

    struct psm2_mq mq;
    struct background background;
    struct hal *rails[HAL_MAX_RAILS];
    unsigned rail_count;
    _Atomic bool mq_was_initialised;
    _Atomic(psm2_ep_errhandler_t) error_handler;
    struct config config;
    struct list in_library;
    struct am am;
};

static inline struct psm2_ep *ep_of_mq(struct psm2_mq *mq)
{
    return container_of(mq, struct psm2_ep, mq);
}

static inline struct psm2_ep *ep_of_peer(const struct psm2_epaddr *peer)
{
    return ep_of_mq(mq_of(peer));
}

void ep_tell_others(struct psm2_ep *ep);

/* Releases the lock after a change that a sleeper, or the background thread, may need to know of.
 */
static ALWAYS_INLINE void ep_unlock(struct psm2_ep *ep)
{
    if (unlikely(ep->has_sleepers | ep->mq.host.deferred))
        ep_tell_others(ep);
    lock_release(&ep->lock);
}

/* The same after lock_enter_quickly(). */
static ALWAYS_INLINE void ep_leave_quickly(struct psm2_ep *ep)
{
    if (unlikely(ep->has_sleepers | ep->mq.host.deferred))
        ep_tell_others(ep);
    lock_leave_quickly(&ep->lock);
}

/* close.c */

/* How long a close waits.  Each wait starts over for as long as what it waits for is moving. */
struct closing {
    uint64_t moved_at; /* when that was last seen; at first, now */
    uint64_t grace;    /* for sends that are not complete, and for acknowledgements; may be 0 */
    uint64_t patience; /* for completed sends; may be NEVER */
    bool may_drop;     /* those, when it is over; otherwise the endpoint stays open */
};

/* For an endpoint that is in the library's list.  It still is after an error, unless `may_drop`. */
psm2_error_t ep_close(struct psm2_ep *ep, struct closing *closing);

/* For one that is not, however far it was opened. */
void ep_destroy(struct psm2_ep *ep);

/* network.c */

/* Opens the devices and the engine, and sets the endpoint's epid.  @unit is the open option. */
psm2_error_t network_open(struct psm2_ep *ep, int unit, struct failure *why);
void network_close(struct psm2_ep *ep);

/* Without an adapter, UDP stands in as one unit. */
struct unit_info {
    bool active;
    uint32_t contexts, free_contexts;
};

bool network_uses_adapter(void);
unsigned network_count_units(void);
bool network_query_unit(unsigned unit, struct unit_info *info);
