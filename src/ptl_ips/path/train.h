/* Packet trains, which measure the rate of a path's slowest link.
 *
 * A train leaves at once, so little other traffic comes between its packets, and the last waits for
 * the link to carry the rest.  A shaper lets some through at no cost.  So the trains grow until
 * they fill a good part of the queue, and the rate is their gain in length over that in delay. */
#pragma once

#include "base/timer.h"

/* Lengths are in bytes, and delays in nanoseconds. */
struct train_point {
    float length, delay;
};

enum { TRAINS_IN_ROUND = 3 };

struct train {
    struct train_point current;    /* with the least delay so far; its length is 0 if none is due */
    struct train_point shorter[2]; /* the last, and the one before */
    float packet;
    float enough; /* the delay at which they stop growing */
    float unsent;
    float next_least; /* delay of the current length; 0 until there are two */
    unsigned sent;    /* in this round */
    unsigned timed;   /* of the current length */
    struct {
        uint64_t began_at, ended_at;
    } departures[TRAINS_IN_ROUND];
    uint64_t last_ended_at;
};

/* Does nothing if a measurement is under way.  The link is known to carry @least_rate, in bytes for
 * each nanosecond, and its queue overflows at a delay of @full. */
void train_begin(struct train *train, float least_rate, float full, float packet);

static inline void train_cancel(struct train *train)
{
    train->current.length = train->unsent = 0;
}

static inline bool train_is_leaving(const struct train *train)
{
    return train->unsent > 0;
}

static inline bool train_is_wanted(const struct train *train)
{
    return train->current.length > 0;
}

/* Lets a train leave if one is due and there @is_room, and gives up one that is slow to leave. */
void train_release(struct train *train, bool is_room, uint32_t round_trip, uint64_t now);

/* No packet of a train but its last may be timed.  If that is not, the train goes again. */
void train_sent(struct train *train, uint32_t bytes, uint64_t now);

/* A packet that left at @sent_at has met a delay of @queued.  Returns the link's rate, in bytes for
 * each nanosecond, if it has just been found; else 0. */
float train_sample(struct train *train, uint64_t sent_at, uint32_t queued);
