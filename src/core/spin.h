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

/* Part of housekeeping. */
void spin_review(struct endpoint *ep);

/* Unlocks after a pass that did nothing, and yields if the budget is spent. */
void ep_unlock_idle(struct endpoint *ep);
