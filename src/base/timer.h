/* Deadlines in a pairing heap, which allocates nothing.  The owner supplies the time. */
#pragma once

#include "base/compiler.h"

#define NEVER UINT64_MAX

/* Times are in nanoseconds. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

struct timer {
    uint64_t due; /* NEVER while in no heap */
    struct timer *child, *sibling;
    struct timer **owner; /* the pointer that leads here */
};

struct timers {
    struct timer *first;
};

static inline void timer_init(struct timer *timer)
{
    timer->due = NEVER;
}

/* Starts or moves @timer; a @due of NEVER stops it. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t due);

static inline uint64_t timers_next_due(const struct timers *timers)
{
    return timers->first ? timers->first->due : NEVER;
}

/* Stops and returns the earliest timer that is due at @now, or returns NULL. */
static inline struct timer *timers_take_due(struct timers *timers, uint64_t now)
{
    struct timer *timer = timers->first;

    if (!timer || timer->due > now)
        return NULL;
    timer_set(timers, timer, NEVER);
    return timer;
}
