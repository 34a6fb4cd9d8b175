#include "ptl_ips/path/standing.h"

#define ROUND_TRIPS_TO_EVEN 8.0F
#define LONGEST_SMOOTHING 8.0F /* round trips */

static float beyond_target(const struct delay *delay)
{
    return (float)(delay->smoothed - MIN(delay->smoothed, delay_target(delay)));
}

/* A drain does not end it, but a round trip with no queue does. */
void standing_sample(struct standing *standing, const struct delay *delay, float round_trips,
                     uint64_t now)
{
    if (delay_follows_drain(delay, 2, now))
        return;
    float queue = beyond_target(delay);
    float stood = standing->round_trips;

    stood = queue > 0 ? stood + round_trips
                      : MAX(MIN(stood, LONGEST_SMOOTHING) - LONGEST_SMOOTHING * round_trips, 0);
    float smoothing = MAX(MIN(stood / 2, LONGEST_SMOOTHING), 0.5F);

    standing->round_trips = stood;
    standing->queue += (queue - standing->queue) * MIN(round_trips / smoothing, 1);
}

/* The backlog alone closes the gap by the queue's part of the round trip, which is slow on a long
 * path. */
static float step_at(float queue, const struct delay *delay, float window, float backlog)
{
    float queued_part = MAX(queue, 1) / (float)delay->smoothed;

    return (backlog / queued_part - window) * MAX(1 / ROUND_TRIPS_TO_EVEN - queued_part, 0);
}

/* All may err the same way, and would then swing the queue.  So the step is small, and goes only as
 * far as the present queue agrees. */
float standing_step(const struct standing *standing, const struct delay *delay, float window,
                    float backlog)
{
    if (!standing_is_steady(standing))
        return 0;
    float lasting = step_at(standing->queue, delay, window, backlog);
    float present = step_at(beyond_target(delay), delay, window, backlog);

    return lasting > 0 ? MAX(MIN(MIN(lasting, present), backlog), 0)
                       : MIN(MAX(MAX(lasting, present), -backlog), 0);
}
