#include "ptl_ips/path/lead.h"

#define SMOOTHING_TIME (100.0F * MILLISECOND)
#define TIME_TO_CATCH_UP (400.0F * MILLISECOND)
#define FAR_AHEAD 3 /* times the rate of the others */

void lead_sample(struct lead *lead, uint64_t bytes, float mean_rate, uint32_t senders, uint64_t now)
{
    float elapsed = (float)(now - lead->sampled_at), span = SMOOTHING_TIME + elapsed;
    float count = (float)senders;

    lead->sampled_at = now;
    lead->rate += ((float)bytes - lead->rate * elapsed) / span;
    if (senders == 1 || mean_rate <= 0) {
        lead->over_mean = 1;
        lead->far_ahead_for = 0;
        return;
    }
    lead->over_mean += (MIN(lead->rate / mean_rate, count) - lead->over_mean) * elapsed / span;
    float others = (count - lead->over_mean) / (count - 1);

    lead->far_ahead_for = lead->over_mean > FAR_AHEAD * others ? lead->far_ahead_for + elapsed : 0;
}

bool lead_has_light_company(const struct lead *lead)
{
    return lead->far_ahead_for > TIME_TO_CATCH_UP;
}

float lead_ratio(const struct lead *lead)
{
    return lead_has_light_company(lead) ? 1 : lead->over_mean;
}
