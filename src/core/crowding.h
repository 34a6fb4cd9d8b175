/* Telling when to nap instead of yielding.  A yield to a program that computes loses the CPU for a
 * whole time slice, and nothing that arrives cuts that short.  A sleeper is woken at once.
 *
 * Yields are long too where many ranks take turns on a CPU.  There a turn serves many messages, and
 * a wake-up for each would be far slower.  But those ranks give the CPU back at any time, and a
 * program that computes only when the scheduler's tick takes it away. */
#pragma once

#include "base/timer.h"

#define LONG_YIELD MILLISECOND

/* All zero at first. */
struct crowding {
    uint64_t returned_at; /* from the last long yield */
    uint64_t spell;       /* of naps; it grows with each long yield that ends on a tick */
    uint64_t until;       /* then a yield is tried again, to see whether the CPU is still taken */
};

/* A yield of LONG_YIELD or more has just returned.  @tick is the scheduler's period. */
void crowding_note_long_yield(struct crowding *crowding, uint64_t now, uint64_t tick);

/* The longest to nap in place of a yield, or 0 to yield. */
uint64_t crowding_nap(const struct crowding *crowding, uint64_t now);
