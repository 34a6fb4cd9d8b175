/* The cushion: a window that senders in rounds keep, although the delay would have it shrink.
 *
 * A round lasts until its last sender is done, so a queue costs it nothing and an idle link does.
 * A short queue runs empty whenever a process waits for a CPU.  The cushion starts the same for all
 * the senders, since one that had less would finish alone. */
#pragma once

#include "ptl_ips/path/delay.h"

struct cushion {
    float window;           /* in bytes; or 0 */
    uint32_t longest_queue; /* that the path has held without a loss, in nanoseconds */
    bool has_met_loss;      /* or a mark */
};

/* @mean_rate is in bytes for each nanosecond, or 0 if it is not known. */
void cushion_size(struct cushion *cushion, const struct delay *delay, uint32_t senders,
                  float mean_rate);

/* A packet was lost or marked while the queue was @queued long. */
void cushion_note_loss(struct cushion *cushion, uint32_t queued);

/* The queue that a sender may meet because of the others' cushions. */
uint32_t cushion_queue(const struct cushion *cushion, float mean_rate);
