#include "switched/samples.h"

#include "world/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void samples_add(struct samples *samples, double value)
{
    if (samples->count == samples->room) {
        samples->room = MAX(2 * samples->room, 64);
        double *values = memory_take(samples->room * sizeof(*values));

        if (samples->count)
            memcpy(values, samples->values, samples->count * sizeof(*values));
        free(samples->values);
        samples->values = values;
    }
    samples->values[samples->count++] = value;
}

void samples_free(struct samples *samples)
{
    free(samples->values);
    *samples = (struct samples){ 0 };
}

static int compare_values(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;

    return (x > y) - (x < y);
}

double samples_percentile(struct samples *samples, unsigned percent)
{
    if (!samples->count)
        return INFINITY;
    qsort(samples->values, samples->count, sizeof(double), compare_values);
    return samples->values[MIN(samples->count * percent / 100, samples->count - 1)];
}
