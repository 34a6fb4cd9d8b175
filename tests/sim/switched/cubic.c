#include "switched/cubic.h"

#include <math.h>

#define CUBIC_C 0.4
#define BETA 0.7
#define ALPHA (3 * (1 - BETA) / (1 + BETA))

enum { FIRST_WINDOW = 10, LEAST_WINDOW = 2, EXIT_WINDOW = 16, EXIT_SAMPLES = 8 };

void cubic_init(struct cubic *cubic)
{
    *cubic = (struct cubic){ .window = FIRST_WINDOW,
                             .threshold = INFINITY,
                             .epoch = NEVER,
                             .least_rtt = NEVER,
                             .round_rtt = NEVER };
}

static bool has_delay_risen(const struct cubic *cubic)
{
    uint64_t margin = MIN(MAX(cubic->least_rtt / 8, 4 * MILLISECOND), 16 * MILLISECOND);

    return cubic->round_samples >= EXIT_SAMPLES && cubic->round_rtt > cubic->least_rtt + margin;
}

void cubic_sample(struct cubic *cubic, uint64_t rtt, bool begins_round)
{
    cubic->smoothed_rtt = cubic->smoothed_rtt ? (7 * cubic->smoothed_rtt + rtt) / 8 : rtt;
    cubic->least_rtt = MIN(cubic->least_rtt, rtt);
    cubic->round_rtt = begins_round ? rtt : MIN(cubic->round_rtt, rtt);
    cubic->round_samples = begins_round ? 1 : cubic->round_samples + 1;
    if (cubic->window < cubic->threshold && cubic->window >= EXIT_WINDOW && has_delay_risen(cubic))
        cubic->threshold = cubic->prior = cubic->window;
}

static void begin_epoch(struct cubic *cubic, uint64_t now)
{
    cubic->epoch = now;
    cubic->w_est = cubic->window;
    cubic->w_max = fmax(cubic->w_max, cubic->window);
    cubic->k = cbrt((cubic->w_max - cubic->window) / CUBIC_C);
}

static double curve_at(const struct cubic *cubic, uint64_t time)
{
    double t = (double)(time - cubic->epoch) / SECOND - cubic->k;

    return CUBIC_C * t * t * t + cubic->w_max;
}

void cubic_grow(struct cubic *cubic, unsigned acknowledged, uint64_t now)
{
    double window = cubic->window;

    if (window < cubic->threshold) {
        cubic->window = fmin(window + acknowledged, cubic->threshold);
        return;
    }
    if (cubic->epoch == NEVER)
        begin_epoch(cubic, now);
    double target = fmin(fmax(curve_at(cubic, now + cubic->smoothed_rtt), window), 1.5 * window);

    cubic->w_est += (cubic->w_est < cubic->prior ? ALPHA : 1) * acknowledged / window;
    if (curve_at(cubic, now) < cubic->w_est)
        cubic->window = fmax(window, cubic->w_est);
    else
        cubic->window += (target - window) * acknowledged / window;
}

void cubic_reduce(struct cubic *cubic)
{
    bool is_yielding = cubic->window < cubic->w_max; /* fast convergence */

    cubic->w_max = is_yielding ? cubic->window * (1 + BETA) / 2 : cubic->window;
    cubic->prior = cubic->window;
    cubic->window = cubic->threshold = fmax(cubic->window * BETA, LEAST_WINDOW);
    cubic->epoch = NEVER;
}

void cubic_time_out(struct cubic *cubic)
{
    cubic_reduce(cubic);
    cubic->window = 1;
    cubic->w_max = 0;
}
