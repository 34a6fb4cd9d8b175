/* The cushion: what senders that work in rounds keep queued besides, if their hosts are crowded.
 *
 * A process that waits for a CPU sends and acknowledges nothing, so a short queue runs empty, and a
 * round lasts until its last sender is done.  A short message would wait for that CPU too, so a
 * queue of a few such waits costs it little. */
#pragma once

#include "base/compiler.h"

/* Times are in nanoseconds. */
struct cushion {
    float usual_wait;       /* of a packet and its report, in the two hosts */
    uint32_t longest_queue; /* that the path has held */
};

void cushion_sample(struct cushion *cushion, uint32_t waited, uint32_t queued);

/* The queue to keep. */
uint32_t cushion_time(const struct cushion *cushion);
