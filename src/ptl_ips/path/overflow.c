#include "ptl_ips/path/overflow.h"

enum {
    PACKETS_IN_LOSS_RATE = 256,
    PACKETS_IN_LIGHT_RATE = 1024,
    LONGEST_LIGHT_RUN = 2,
    LONGEST_CHANCE_RUN = 6,
    MOST_UNCONFIRMED = 4,
};

#define NEARLY_FULL 0.7F
#define HEAVY_RATE 0.04F
#define MOST_CHANCE_RATE 0.08F
#define HEAVY_RATE_WITHOUT_QUEUE 0.2F

/* No loss counts as light while the queue is nearly full, though a lossy path is as lossy then.  So
 * the packets of such times count for less. */
void overflow_delivered(struct overflow *overflow, float packets)
{
    bool hides_losses = overflow_loses_at_random(overflow) && overflow->full > 0 &&
                        overflow->peak > NEARLY_FULL * overflow->full;

    overflow->loss_rate /= 1 + packets / PACKETS_IN_LOSS_RATE;
    overflow->light_rate /= 1 + packets / PACKETS_IN_LIGHT_RATE / (hides_losses ? 8 : 1);
}

void overflow_answered(struct overflow *overflow)
{
    overflow->loss_rate = MIN(overflow->loss_rate, HEAVY_RATE / 2);
}

bool overflow_loses_at_random(const struct overflow *overflow)
{
    return overflow->light_rate > 0.004F;
}

/* A queue that grows far past `full` without a loss shows that the last was not an overflow.  So do
 * several returns to it. */
bool overflow_sample(struct overflow *overflow, uint32_t queued, float round_trips, bool is_drained)
{
    overflow->peak = MAX((float)queued, overflow->peak * (1 - round_trips / 2));
    if (overflow->peak > 1.5F * overflow->full || overflow->unconfirmed == MOST_UNCONFIRMED)
        overflow->full = 0;
    overflow->has_receded |= !is_drained && overflow->peak < 0.6F * overflow->full;
    if (overflow->full <= 0 || is_drained || !overflow->has_receded ||
        (float)queued < 0.85F * overflow->full)
        return false;
    overflow->has_receded = false;
    overflow->unconfirmed++;
    return true;
}

void overflow_forget_stall(struct overflow *overflow, float own_queue)
{
    if (overflow->peak > own_queue && overflow->peak < NEARLY_FULL * overflow->full)
        overflow->full = overflow->peak;
}

bool overflow_may_be_chance(const struct overflow *overflow, uint32_t count)
{
    return overflow_loses_at_random(overflow) && count <= LONGEST_CHANCE_RUN &&
           overflow->loss_rate <= MOST_CHANCE_RATE;
}

enum loss_cause overflow_lost(struct overflow *overflow, uint32_t count, bool has_queue,
                              float own_queue)
{
    overflow->loss_rate = MIN(overflow->loss_rate + (float)count / PACKETS_IN_LOSS_RATE, 1);
    bool is_heavy = count > LONGEST_LIGHT_RUN ||
                    overflow->loss_rate > (has_queue ? HEAVY_RATE : HEAVY_RATE_WITHOUT_QUEUE);

    if (is_heavy)
        overflow_forget_stall(overflow, own_queue);
    bool is_full = overflow->peak > MAX(own_queue, NEARLY_FULL * overflow->full);

    if (is_full) {
        overflow->full = MAX(overflow->full, overflow->peak);
        overflow->has_receded = false;
        overflow->unconfirmed = 0;
    }
    if (is_heavy)
        return LOSS_HEAVY;
    if (!is_full)
        overflow->light_rate += (float)count / PACKETS_IN_LIGHT_RATE;
    return is_full ? LOSS_BY_OTHERS : LOSS_AT_RANDOM;
}

void overflow_lost_beside_others(struct overflow *overflow, float own_queue)
{
    if (overflow->peak > own_queue)
        overflow->full -= MAX(overflow->full - overflow->peak, 0) / 8;
}
