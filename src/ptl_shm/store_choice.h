/* Chooses between plain and streaming stores for a link's chunks, by timing both.
 *
 * Plain stores win when the two cores share a cache, and lose up to fivefold when they do not; and
 * the scheduler or a hypervisor may move the cores at any time.  The cost of a way is the time that
 * the slower end takes to copy one block.  The other way is tried when the cost rises above what it
 * last had, and now and then besides. */
#pragma once

#include "base/compiler.h"

enum { STORE_SAMPLE_INTERVAL = 4 }; /* both ends time one block in this many */

struct store_choice {
    bool streaming;
    bool on_trial;
    uint32_t cost[2];  /* by `streaming`, in nanoseconds; 0 if never tried */
    uint32_t samples;  /* since the last change of way */
    uint32_t trial_at; /* in samples */
    uint32_t write_cost;
};

/* Follows a falling cost at once, and a rising one slowly, since an interruption only adds. */
static inline uint32_t store_cost_smooth(uint32_t cost, uint64_t sample)
{
    if (!cost)
        return MIN(sample, UINT32_MAX / 4);
    return sample < cost ? (cost + sample) / 2
                         : cost + (MIN(sample, 3 * (uint64_t)cost) - cost) / 8;
}

void store_choice_sample(struct store_choice *choice, uint64_t write_time, uint32_t read_cost);
