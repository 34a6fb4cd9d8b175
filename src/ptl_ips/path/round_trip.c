/* The round trip to a peer, smoothed as TCP does, and the timeouts that follow from it. */
#include "base/random.h"
#include "ptl_ips/path/path.h"

enum { MOST_BACKOFF = 20 };

#define LONGEST_TIMEOUT (250 * MILLISECOND)

static_assert(2 * LONGEST_TIMEOUT / MICROSECOND < 1 << ROUND_TRIP_BITS, "every sample must fit");

void path_sample_round_trip(struct path *path, uint32_t microseconds)
{
    uint32_t mean = path->round_trip;
    /* A peer that was not polling answers late, which predicts little: so samples are capped. */
    uint32_t sample = MIN(microseconds, 2 * path_timeout(path, 0) / MICROSECOND);
    uint32_t deviation = sample > mean ? sample - mean : mean - sample;

    path->round_trip = mean ? (7 * mean + sample) / 8 : sample;
    path->round_trip_spread = mean ? (3 * path->round_trip_spread + deviation) / 4 : sample / 4;
}

/* A short timeout is safe, since it sends only a probe and never resends data. */
uint64_t path_timeout(const struct path *path, unsigned backoff)
{
    uint64_t measured = (path->round_trip + 4 * (uint64_t)path->round_trip_spread) * MICROSECOND;
    uint64_t timeout = MAX(measured, path->engine->rails[0]->caps.min_timeout);

    return MIN(timeout << MIN(backoff, MOST_BACKOFF), LONGEST_TIMEOUT);
}

/* Without jitter, flows at the longest timeout would keep in step, and a device with room for one
 * packet would refuse the same flow's probe, or its answer, every time. */
uint64_t path_probe_delay(struct path *path, unsigned backoff)
{
    uint64_t timeout = path_timeout(path, backoff);

    if (timeout < LONGEST_TIMEOUT)
        return timeout;
    return timeout - random_next(&path->engine->random) % (timeout / 4);
}
