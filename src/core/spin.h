/* How long a caller who finds nothing to do keeps the CPU. */
#pragma once

#include "core/endpoint.h"

/* In the units of endpoint.idle_time. */
enum { SPIN_BUDGET = 2048, SPIN_BUDGET_OVERSUBSCRIBED = 16 };

void spin_init(struct endpoint *ep);

/* With the lock: whether it is time to yield.  If so, a new budget begins. */
bool spin_budget_is_spent(struct endpoint *ep);

/* Without the lock: yields the CPU, and learns whether another thread wants it. */
void spin_yield(struct endpoint *ep);

/* If this thread should sleep rather than yield, the longest for a poll; or 0. */
uint64_t spin_choose_nap(struct endpoint *ep);

/* Part of housekeeping. */
void spin_review(struct endpoint *ep);
