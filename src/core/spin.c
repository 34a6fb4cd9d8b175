#include "core/spin.h"

#include "base/system.h"
#include "core/crowding.h"

#include <sched.h>
#include <sys/resource.h>

enum { YIELDS_PER_SAMPLE = 8 };

static _Thread_local struct crowding crowding;

void spin_init(struct endpoint *ep)
{
    store_relaxed(&ep->spin_budget, SPIN_BUDGET);
}

bool spin_budget_is_spent(struct endpoint *ep)
{
    if (likely(ep->idle_time < load_relaxed(&ep->spin_budget)))
        return false;
    ep->idle_time = 0;
    return true;
}

/* How often this thread has had to give up its CPU.  Timing a yield would not tell: on some
 * machines one that switches to nobody takes longer than a switch does on others. */
static long count_preemptions(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
}

static void yield_and_time(void)
{
    uint64_t start = clock_now();
    struct timespec tick;

    sched_yield();
    uint64_t now = clock_now();

    if (now - start >= LONG_YIELD && !clock_getres(CLOCK_MONOTONIC_COARSE, &tick))
        crowding_note_long_yield(&crowding, now, from_timespec(tick));
}

/* Where another thread wants this CPU, it may well be the peer, and spinning only delays it. */
NOINLINE void spin_yield(struct endpoint *ep)
{
    static _Thread_local long preemptions;
    static _Thread_local unsigned yields;
    bool was_oversubscribed = load_relaxed(&ep->spin_budget) == SPIN_BUDGET_OVERSUBSCRIBED;
    long before = was_oversubscribed ? preemptions : count_preemptions();

    yield_and_time();
    store_relaxed(&ep->has_yielded, true);
    if (was_oversubscribed && ++yields % YIELDS_PER_SAMPLE)
        return;
    preemptions = count_preemptions();
    store_relaxed(&ep->spin_budget,
                  preemptions != before ? SPIN_BUDGET_OVERSUBSCRIBED : SPIN_BUDGET);
}

/* A nap counts as a yield, so that the spin budget stays small. */
uint64_t spin_choose_nap(struct endpoint *ep)
{
    uint64_t nap = crowding.spell ? crowding_nap(&crowding, clock_now()) : 0;

    if (nap)
        store_relaxed(&ep->has_yielded, true);
    return nap;
}

/* Restores the full spin budget if there has been no yield since the last review: only a yield
 * detects the end of oversubscription, and none is made while answers come fast. */
void spin_review(struct endpoint *ep)
{
    if (!load_relaxed(&ep->has_yielded))
        store_relaxed(&ep->spin_budget, SPIN_BUDGET);
    store_relaxed(&ep->has_yielded, false);
}
