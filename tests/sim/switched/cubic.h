/* The congestion window of RFC 9438, in segments, with a slow start that ends when delay rises. */
#pragma once

#include "base/timer.h"

struct cubic {
    double window, threshold;
    double w_max, w_est, prior, k; /* as in the RFC; `k` is in seconds */
    uint64_t epoch;                /* when congestion avoidance began, or NEVER */
    uint64_t smoothed_rtt, least_rtt;
    uint64_t round_rtt; /* the least in this round of slow start */
    unsigned round_samples;
};

void cubic_init(struct cubic *cubic);
void cubic_sample(struct cubic *cubic, uint64_t rtt, bool begins_round);
void cubic_grow(struct cubic *cubic, unsigned acknowledged, uint64_t now);
void cubic_reduce(struct cubic *cubic);
void cubic_time_out(struct cubic *cubic);
