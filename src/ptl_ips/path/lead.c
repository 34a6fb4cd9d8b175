#include "ptl_ips/path/lead.h"

#define SMOOTHING_TIME (100.0F * MILLISECOND)
#define GREATEST_RATIO 4 /* so that one odd mean is soon forgotten */

/* What the time since the last sample counts for, in a smoothed value. */
static float weight_since_sample(const struct lead *lead, uint64_t now)
{
    float elapsed = (float)(now - MIN(now, lead->sampled_at));

    return elapsed / (SMOOTHING_TIME + elapsed);
}

float lead_rate(const struct lead *lead, uint64_t bytes, uint64_t now)
{
    return (lead->rate + (float)bytes / SMOOTHING_TIME) * (1 - weight_since_sample(lead, now));
}

void lead_sample(struct lead *lead, uint64_t bytes, float mean_rate, uint64_t now)
{
    float weight = weight_since_sample(lead, now);

    lead->rate = lead_rate(lead, bytes, now);
    lead->sampled_at = now;
    if (mean_rate > 0)
        lead->ratio += (MIN(lead->rate / mean_rate, GREATEST_RATIO) - lead->ratio) * weight;
    else
        lead->ratio = 1;
}
