/* Chooses between plain and non-temporal stores for a link's payloads, by timing both.
 *
 * Plain stores win when the two cores share a cache, and lose up to fivefold when they do not; and
 * the scheduler or a hypervisor may move the cores at any time.  The cost of a kind of store is the
 * time that both ends together take to copy a KiB.  The other kind gets a trial when the cost rises
 * above the other's last cost, and periodically besides.  The cost also moves with the traffic, so
 * non-temporal stores must clearly beat plain ones both before and after their trial. */
#pragma once

#include "base/compiler.h"

enum {
    STORE_LEAST_BYTES = 2 * KIB, /* shorter copies are plain, and not timed */
    STORE_SAMPLE_SPACING = 64 * KIB,
};

/* One end's time to copy a KiB, in nanoseconds. */
struct copy_cost {
    uint32_t smoothed;
    uint32_t bytes_since_sample;
};

struct store_choice {
    bool non_temporal;
    bool on_trial;
    uint32_t cost[2];  /* by `non_temporal`; 0 if never tried */
    uint32_t samples;  /* since the last switch */
    uint32_t trial_at; /* in samples */
};

/* Counts a copy of @bytes, and tells whether to time it. */
static inline bool copy_cost_is_due(struct copy_cost *cost, uint32_t bytes)
{
    return bytes >= STORE_LEAST_BYTES &&
           (cost->bytes_since_sample += bytes) >= STORE_SAMPLE_SPACING;
}

/* Returns the new smoothed cost. */
uint32_t copy_cost_sample(struct copy_cost *cost, uint32_t bytes, uint64_t time);

/* Takes the sum of both ends' costs, at each of the writer's samples. */
void store_choice_sample(struct store_choice *choice, uint32_t cost);
