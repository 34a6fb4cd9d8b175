/* What round trips say of a path's queue, and whose it is.
 *
 * A sender cannot tell its own share of a queue from the delay alone.  So all senders to a host
 * pause together now and then, by that host's clock, until their packets have left the queue.  The
 * round trip at the end of such a drain is the base: what the path and other traffic take. */
#pragma once

#include "base/timer.h"

/* A delay up to this may be the hosts' own, and says nothing of a queue. */
#define DELAY_NOISE (100 * MICROSECOND)

/* Which of our own flows share the path. */
enum company {
    COMPANY_NONE,
    COMPANY_SENDERS,  /* to the same receiver */
    COMPANY_EXCHANGE, /* those, and the receiver sends to us too */
};

/* Round trips are in nanoseconds, and 0 until one is known. */
struct delay {
    uint32_t last, recent; /* the last sample; the lesser of the last two */
    uint32_t smoothed;
    uint32_t least[2]; /* in this half minute and the one before */
    uint32_t base;
    uint32_t judged_least; /* the least round trip as the last drain was judged */
    uint32_t emptied;      /* the least round trip since the last drain's probe */
    uint32_t lowest;       /* the least since the last drain was judged */
    uint32_t drains;       /* that have been judged */
    uint32_t before_drain; /* the round trip as the last of them began */
    float own_part;        /* of that */
    uint32_t drained;      /* the queue as the last drain began */
    uint32_t cushion;      /* the queue that senders in rounds keep on purpose; see cushion.h */
    float others_part;     /* of the queue, that the last few drains left */
    enum company company;
    uint64_t least_since;
    uint64_t resumed_at; /* the end of its last pause beside other senders */
    uint64_t settled_at; /* until then, the queue in company is that of the first windows */

    uint64_t drain_start; /* of the next drain, or of this one; NEVER if none is planned */
    uint64_t drain_end;   /* of the last that has begun */
    uint64_t probe_due;   /* at which that is to be measured, or NEVER once it has been asked */
    uint64_t probed_at;
    bool may_have_left_queue; /* the last drain */
    bool is_measured;         /* that probe has been answered, and the drain is yet to be judged */
};

void delay_init(struct delay *delay);

/* The least round trip from before.  It paces the first window, and counts for half a minute. */
void delay_recall_least(struct delay *delay, uint32_t least, uint64_t now);

/* @their_clock is the receiver's wall clock, in microseconds. */
void delay_sample(struct delay *delay, uint32_t round_trip, uint32_t their_clock, uint64_t now);

/* The round trip of a probe that left at @sent_at, which is known to a microsecond. */
void delay_sample_probe(struct delay *delay, uint32_t round_trip, uint64_t sent_at, uint64_t now);

static inline uint32_t delay_least(const struct delay *delay)
{
    return MIN(delay->least[0], delay->least[1]);
}

static inline uint32_t delay_queued(const struct delay *delay)
{
    return delay->smoothed - MIN(delay->smoothed, delay_least(delay));
}

/* The round trip to aim for: on a path that is ours alone, and at most beside other traffic. */
uint32_t delay_target(const struct delay *delay);
uint32_t delay_shared_target(const struct delay *delay);

bool delay_has_queue(const struct delay *delay);

/* Whether the last few drains left a queue, which is then another's. */
bool delay_is_shared(const struct delay *delay);

/* Begins a drain if one is due, and returns whether one is under way. */
bool delay_is_draining(struct delay *delay, uint64_t now);

/* Whether a drain has emptied a queue in the last @round_trips. */
bool delay_follows_drain(const struct delay *delay, unsigned round_trips, uint64_t now);

/* Whether the drain is to be measured now, by a probe.  It says so once. */
bool delay_take_probe(struct delay *delay, uint64_t now);
