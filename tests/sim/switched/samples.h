/* Measurements, kept for their percentiles. */
#pragma once

#include "base/compiler.h"

/* Empty when zeroed. */
struct samples {
    double *values;
    size_t count, room;
};

void samples_add(struct samples *samples, double value);
void samples_free(struct samples *samples);

/* 50 gives the median, and 100 the greatest.  Infinite if there are none. */
double samples_percentile(struct samples *samples, unsigned percent);
