/* The lowest layer of the engine: the rails, the routes to a peer over them, and the round trip
 * with the timeouts that follow from it.  It knows packets, but no sequence of them. */
#pragma once

#include "base/config.h"
#include "base/timer.h"
#include "hal/hal.h"
#include "ptl_ips/path/counters.h"

/* A deadline that is to be counted from the next pass, since the time is known only in passes. */
#define FROM_NEXT_PASS 0

/* This layer's part of the engine.  It also has what every layer needs: the time, the random
 * numbers and the counters. */
struct path_engine {
    struct hal *rails[HAL_MAX_RAILS]; /* the devices, each behind its filters */
    unsigned rail_count;
    uint8_t dead_rails; /* a bit for each */
    uint64_t now;       /* as of the last pass, or of path_read_clock() */
    uint64_t random;
    uint32_t mtu;                      /* the largest payload that any packet may have */
    uint16_t path_uses[HAL_MAX_RAILS]; /* see path_next_number() */
    uint32_t overruns;                 /* as rails_were_overrun() last found them */
    uint64_t overrun_until;
    struct ips_counters counters;
};

enum { ROUND_TRIP_BITS = 19 };

/* This layer's part of a connection. */
struct path {
    struct path_engine *engine;
    unsigned round_trip : ROUND_TRIP_BITS; /* smoothed, in microseconds; 0 before any sample */
    unsigned last_lane : 3;                /* see path_next_lane() */
    uint8_t psn_bits;                      /* that the devices at both ends carry */
    unsigned round_trip_spread : ROUND_TRIP_BITS; /* its mean deviation */
    unsigned region_limit : 5; /* TID regions open to the peer at once; see congestion.h */
    uint8_t region_granules;   /* in an EXPECTED from the peer; 0 if it is granted no regions */
};

struct path_address {
    uint64_t locator;
    uint8_t rail;
    uint8_t service_level;
};

/* The call up, which the connection answers: by which rail and address @lane reaches the peer. */
struct path_address path_up_address(const struct path *path, unsigned lane);

/* rails.c */

struct sealer;

/* Puts the filters that @config asks for in front of @devices, and with a @sealer the one that
 * seals.  False without memory. */
bool path_engine_init(struct path_engine *engine, struct hal *const *devices, unsigned count,
                      const struct config *config, struct sealer *sealer, uint64_t seed,
                      uint64_t now);

/* Frees the filters, and leaves the devices open.  It may be called again. */
void path_engine_fini(struct path_engine *engine);

/* The route to the peer for @lane, by the pair of LIDs with @number.  Pair 0 is the base LIDs. */
uint64_t path_route(const struct path *path, unsigned lane, unsigned number);

/* To be asked when packets are missing: whether our own queues have lately dropped any. */
bool rails_were_overrun(struct path_engine *engine);

/* Bulk data takes a rail's paths in turn.  This is never 0, which is for all other packets. */
static inline unsigned path_next_number(struct path_engine *engine, unsigned rail)
{
    return 1 + engine->path_uses[rail]++ % 0x8000;
}

/* Takes the first @lane_count lanes in turn. */
static inline unsigned path_next_lane(struct path *path, unsigned lane_count)
{
    path->last_lane = (path->last_lane + 1) % lane_count;
    return path->last_lane;
}

static inline bool rail_is_dead(const struct path_engine *engine, unsigned rail)
{
    return engine->dead_rails >> rail & 1;
}

/* Whether the devices stamp packets as they arrive, so that the network's delay can be measured. */
static inline bool path_has_clock(const struct path_engine *engine)
{
    return engine->rails[0]->ops->clock;
}

/* Brings `now` up to date if the device can, and returns the wall clock, or else 0. */
static inline uint64_t path_read_clock(struct path_engine *engine)
{
    if (!path_has_clock(engine))
        return 0;
    struct hal_time time = engine->rails[0]->ops->clock(engine->rails[0]);

    engine->now = time.now;
    return time.wall;
}

/* The time as packets carry it. */
static inline uint32_t path_microseconds(const struct path_engine *engine)
{
    return (uint32_t)(engine->now / MICROSECOND);
}

/* round_trip.c */

void path_sample_round_trip(struct path *path, uint32_t microseconds);

/* How long to wait for an answer, after @backoff timeouts in a row. */
uint64_t path_timeout(const struct path *path, unsigned backoff);

/* The same, with jitter once it has stopped doubling. */
uint64_t path_probe_delay(struct path *path, unsigned backoff);

/* Gives @deadline a time if it is FROM_NEXT_PASS. */
static inline void path_start_deadline(struct path *path, uint64_t *deadline, unsigned backoff)
{
    if (*deadline == FROM_NEXT_PASS)
        *deadline = path->engine->now + path_probe_delay(path, backoff);
}

static inline bool path_deadline_has_passed(const struct path *path, uint64_t deadline)
{
    return deadline != FROM_NEXT_PASS && deadline <= path->engine->now;
}
