/* How far a sender is ahead of the others that send to its receiver.
 *
 * Senders do not meet the same delays and losses, least of all on busy hosts.  So those cannot keep
 * them even, but the mean rate that the receiver reports can. */
#pragma once

#include "base/timer.h"

/* Rates are in bytes for each nanosecond. */
struct lead {
    float rate;  /* ours, over about as long as the receiver takes for its mean */
    float ratio; /* that over the mean, smoothed; 1 if no mean is known */
    uint64_t sampled_at;
};

/* Our rate, with the @bytes that have been delivered since the last sample. */
float lead_rate(const struct lead *lead, uint64_t bytes, uint64_t now);

/* @mean_rate is 0 if it is not known.  A sender that joins a known mean starts far behind it. */
void lead_sample(struct lead *lead, uint64_t bytes, float mean_rate, uint64_t now);
