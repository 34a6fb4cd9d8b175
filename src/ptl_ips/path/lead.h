/* How far a sender is ahead of the others that send to its receiver.
 *
 * Senders do not meet the same delays and losses, least of all on busy hosts.  So those cannot keep
 * them even, but the mean rate that the receiver reports can. */
#pragma once

#include "base/timer.h"

/* Rates are in bytes for each nanosecond. */
struct lead {
    float rate;          /* ours, over about as long as the receiver takes for its mean */
    float over_mean;     /* that over the mean, smoothed; 1 if no mean is known */
    float far_ahead_for; /* nanoseconds */
    uint64_t sampled_at;
};

/* @bytes have been delivered since the last sample.  @mean_rate is 0 if it is not known. */
void lead_sample(struct lead *lead, uint64_t bytes, float mean_rate, uint32_t senders,
                 uint64_t now);

/* Whether the others have long stayed far behind.  They then want no more, and the mean says
 * nothing of our share. */
bool lead_has_light_company(const struct lead *lead);

/* Our rate over the mean; 1 in light company. */
float lead_ratio(const struct lead *lead);
