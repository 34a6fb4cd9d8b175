#include "ptl_shm/store_choice.h"

enum {
    /* Until the pool has gone round once, the caches still show the other way's effects. */
    SETTLING_SAMPLES = 28,
    FIRST_TRIAL_SAMPLES = 48,
    /* Scaled by how much worse the other way was, this keeps trials near 2% of the time. */
    TRIAL_SPACING = 1024,
};

static void change_way(struct store_choice *choice, bool on_trial)
{
    choice->streaming = !choice->streaming;
    choice->on_trial = on_trial;
    choice->samples = 0;
}

void store_choice_sample(struct store_choice *choice, uint64_t write_time, uint32_t read_cost)
{
    choice->write_cost = store_cost_smooth(choice->write_cost, write_time);
    if (++choice->samples < SETTLING_SAMPLES)
        return;
    uint32_t cost = MAX(MAX(choice->write_cost, read_cost), 1);
    uint32_t other = choice->cost[!choice->streaming];

    choice->cost[choice->streaming] = cost;
    if (choice->on_trial) {
        choice->trial_at = TRIAL_SPACING * MIN(MAX(cost, other) / MIN(cost, other), 8);
        choice->on_trial = false;
        if (other < cost)
            change_way(choice, false);
    } else if (other ? cost > other + other / 4 || choice->samples >= choice->trial_at
                     : choice->samples >= FIRST_TRIAL_SAMPLES) {
        change_way(choice, true);
    }
}
