/* Telling the user that something has ended: by a counter, and by a completion queue.  Callers hold
 * the endpoint's lock. */
#pragma once

#include "fabric/objects.h"

/* Adds to @counter, or to its errors, and wakes those who wait. */
void counter_add(struct counter *counter, bool is_error, uint64_t amount);

static ALWAYS_INLINE void report_count(struct fabric_ep *ep, enum counted what, int error)
{
    if (unlikely(ep->counters[what]))
        counter_add(ep->counters[what], error != 0, 1);
}

/* Makes sure that the next report_queue() has memory. */
bool report_reserve(struct fabric_ep *ep);

/* Queues a copy of @completion, if it is an error or its flags have FI_COMPLETION.  @source is the
 * peer that it came from, or NULL. */
void report_queue(struct fabric_ep *ep, struct cq *cq, struct completion completion,
                  const struct peer *source);

/* FI_ADDR_NOTAVAIL if @peer is NULL, or is not in the address vector. */
fi_addr_t report_source(struct fabric_ep *ep, const struct peer *peer);
