/* Telling a caller who is away from one who only waits for a CPU.  To stand in for the second would
 * take yet more of the CPU from it, and from the ranks that it shares that with. */
#pragma once

#include "base/compiler.h"

struct starvation {
    uint64_t seen_at;  /* when the caller was last found to have made a pass */
    uint64_t cpu_time; /* of the process, then */
};

void starvation_note_pass(struct starvation *starvation);

/* Whether the process has hardly run since, although its main thread wants to.  It is not so for
 * long, so that peers on the network do not take us for silent. */
bool starvation_explains_absence(const struct starvation *starvation);
