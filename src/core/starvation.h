/* Telling a caller who is away from one who only waits for a CPU.  To stand in for the second would
 * take yet more of the CPU from it, and from the ranks that it shares that with. */
#pragma once

#include "base/compiler.h"

#include <time.h>

struct starvation {
    long thread; /* that opened the endpoint, and is taken to be the caller */
    clockid_t cpu_clock;
    uint64_t seen_at;  /* when the caller was last found to have made a pass */
    uint64_t cpu_time; /* of that thread, then */
};

/* In the caller's thread. */
void starvation_init(struct starvation *starvation);

void starvation_note_pass(struct starvation *starvation);

/* Whether the thread has hardly run since then, although it wants to.  After a quarter of a second
 * the answer is no, so that peers on the network do not take us for silent. */
bool starvation_explains_absence(const struct starvation *starvation);
