#include "ptl_shm/store_choice.h"

enum {
    /* Samples ignored after a switch: until the pool has been reused once, the caches still show
     * the effects of the other kind of store. */
    SETTLING_SAMPLES = 48,
    FIRST_TRIAL_SAMPLES = 64,
    /* Samples between trials.  Scaled by how much worse the other kind was, this keeps trials near
     * 3% of the time. */
    TRIAL_SPACING = 1536,
    HIGHEST_COST = 1 << 24,
};

/* Follows a falling cost quickly and a rising one slowly, since an interrupt only ever adds
 * time. */
uint32_t copy_cost_sample(struct copy_cost *cost, uint32_t bytes, uint64_t time)
{
    uint32_t sample = MIN(time * KIB / bytes + 1, HIGHEST_COST), old = cost->smoothed;

    cost->bytes_since_sample = 0;
    if (!old)
        cost->smoothed = sample;
    else if (sample < old)
        cost->smoothed = (old + sample) / 2;
    else
        cost->smoothed = old + (MIN(sample, 2 * old) - old + 3) / 4;
    return cost->smoothed;
}

static void switch_stores(struct store_choice *choice, bool on_trial)
{
    choice->non_temporal = !choice->non_temporal;
    choice->on_trial = on_trial;
    choice->samples = 0;
}

void store_choice_sample(struct store_choice *choice, uint32_t cost)
{
    uint32_t other = choice->cost[!choice->non_temporal];

    if (++choice->samples < SETTLING_SAMPLES)
        return;
    choice->cost[choice->non_temporal] = cost;
    if (choice->on_trial) {
        uint32_t plain = choice->cost[false], non_temporal = choice->cost[true];
        bool non_temporal_wins = non_temporal + non_temporal / 8 < plain;

        choice->trial_at = TRIAL_SPACING * MIN(MAX(cost, other) / MAX(MIN(cost, other), 1), 8);
        choice->on_trial = false;
        if (choice->non_temporal || non_temporal_wins)
            switch_stores(choice, choice->non_temporal && non_temporal_wins);
    } else if (other ? cost > other + other / 4 || choice->samples >= choice->trial_at
                     : choice->samples >= FIRST_TRIAL_SAMPLES) {
        switch_stores(choice, true);
    }
}
