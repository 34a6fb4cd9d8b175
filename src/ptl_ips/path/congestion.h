/* Congestion control: how many bytes may be sent on a path now.  It is pure: the caller reports
 * what became of its packets, and gives the time.  docs/protocol.md explains the rules.
 *
 * The window follows the round trip, to keep a few packets in the queue (delay.h).  That alone
 * would yield everything to TCP, so it has a floor, which behaves as a TCP window does.  A queue
 * that is too short to measure sets a ceiling, by overflowing or by marks.  A device that cannot
 * measure the network's delay reports no round trip, and then only the ceiling applies, with no
 * pacing. */
#pragma once

#include "ptl_ips/path/cushion.h"
#include "ptl_ips/path/delay.h"
#include "ptl_ips/path/lead.h"
#include "ptl_ips/path/overflow.h"
#include "ptl_ips/path/standing.h"
#include "ptl_ips/path/train.h"

/* Sizes are in bytes on the wire. */
struct congestion_bounds {
    float floor, ceiling;
    float capacity;    /* the window that the path carried when the ceiling was last set */
    float age;         /* in round trips */
    float calm_for;    /* the last of those, in a row, with a short queue */
    bool is_contested; /* it was set for the sake of other traffic */
};

/* The losses and marks of one round trip. */
struct congestion_event {
    uint64_t end; /* by `delivered` */
    float lost;
    bool was_at_height; /* the window was steady, and had not given way since the last event */
    bool is_outage;     /* it began with a timeout */
    bool tried_cushion; /* it is the first, and the window was within the cushion */
    bool has_set_ceiling;
    bool may_undo;

    /* As they were before. */
    float window, full_queue, safe_growth;
    struct congestion_bounds bounds;
    struct cushion cushion;
};

/* What share.c knows of a link with a tiny queue.  Sizes are windows, in bytes. */
struct share {
    float link;    /* all of it; 0 if it has not been measured lately */
    float carried; /* ours, before the yield that had it measured */
    float lasting_window;
    float held_part;       /* of the link, that we keep while we give way */
    float held_window;     /* that part, or 0 if we do not */
    bool has_met_others;   /* since we last gave way */
    float outpaced_within; /* round trips, in which TCP could not take what we yielded */
    float spared_for;      /* nanoseconds, in which overflows cause no yield */
    uint64_t measured_at, held_until;
    struct train train;
};

struct congestion {
    float window;
    struct congestion_bounds bounds;
    float eagerness;     /* the part of the window that a round trip with no queue adds */
    float safe_growth;   /* the most of that: what the queue has held since it overflowed */
    float usual_window;  /* of the last few round trips */
    float height;        /* the greatest window since the last event */
    float shared_window; /* that has lately filled the link together with other senders'; or 0 */
    float pressed_for;   /* nanoseconds for which the floor has been needed with no sign of TCP */
    float due;           /* the first window, or what the last drain showed to be our share; or 0 */
    float to_mean;       /* what a round trip adds, to make our rate equal to theirs */
    float on_wire; /* how much of what is in flight is in the network, and not at the receiver */
    float packet;  /* a full one */
    bool is_two_way;
    bool has_run_out; /* of bulk data, and has not asked for room since */
    float limit;
    uint32_t first_window;
    uint32_t senders; /* that the receiver has */
    uint64_t paced_until;
    uint64_t asked_at; /* for room, last */
    uint64_t delivered;
    uint64_t sampled_at;  /* `delivered`, at the last sample */
    uint64_t round_start; /* `delivered`, when there was last nothing to send */
    uint64_t overrun_end; /* by `delivered`, of the last overrun's round trip; or 0 */
    struct congestion_event event;
    struct delay delay;
    struct overflow overflow;
    struct lead lead;
    struct cushion cushion;
    struct standing standing;
    struct share share;
};

/* What it has lately delivered, in bytes for each nanosecond. */
static inline float congestion_rate(const struct congestion *congestion, uint64_t now)
{
    return lead_rate(&congestion->lead, congestion->delivered - congestion->sampled_at, now);
}

static inline bool congestion_has_round_trip(const struct congestion *congestion)
{
    return congestion->delay.smoothed;
}

/* The first window may go unpaced, so what it meets says nothing of the path's capacity. */
static inline bool congestion_is_in_first_window(const struct congestion *congestion)
{
    return congestion->first_window && congestion->delivered <= congestion->first_window;
}

/* As in an all-to-all. */
static inline bool congestion_is_in_exchange(const struct congestion *congestion)
{
    return congestion->is_two_way && congestion->senders > 1;
}

void congestion_init(struct congestion *congestion, uint32_t packet, uint32_t first_window);

/* For a device that will report no round trip.  No more than @limit can be in flight, and a greater
 * window would make a cut of no effect. */
void congestion_never_pace(struct congestion *congestion, uint32_t limit);

/* The receiver has @senders, ourselves among them. */
void congestion_count_senders(struct congestion *congestion, uint32_t senders);

/* All bulk data has been delivered, so the next will begin after a pause. */
void congestion_restart(struct congestion *congestion);

/* Everything has been delivered, and nothing waits to be sent. */
static inline void congestion_end_round(struct congestion *congestion)
{
    congestion->round_start = congestion->delivered;
}

struct congestion_room {
    uint32_t window; /* the bytes that the window has free */
    uint32_t paced;  /* of those, the bytes that may go now */
    uint64_t wait;   /* if `paced` is the less: until more may go */
};

/* Each is a whole number of full packets. */
struct congestion_room congestion_room(struct congestion *congestion, uint32_t in_flight,
                                       uint64_t now);

void congestion_sent(struct congestion *congestion, uint32_t bytes, uint64_t now);

/* It has room for a packet train, of which only the last packet is to be timed. */
static inline bool congestion_is_in_train(const struct congestion *congestion)
{
    return train_is_leaving(&congestion->share.train);
}

/* After how many bytes the sender should ask for a report. */
uint32_t congestion_report_interval(const struct congestion *congestion);

/* The receiver has @bytes more, out of the @in_flight that there were. */
void congestion_delivered(struct congestion *congestion, uint32_t bytes, uint32_t in_flight);

/* What a report says of a packet that asked for it. */
struct congestion_sample {
    uint32_t round_trip;        /* in the network, in nanoseconds */
    uint32_t waited;            /* besides, in the two hosts */
    uint32_t window, in_flight; /* as the packet left */
    uint32_t sending;           /* the length of the message or stripe now under way; or 0 */
    float mean_rate; /* of the receiver's senders, in bytes for each nanosecond; 0 if unknown */
    bool is_two_way; /* the receiver is sending us bulk data too */
    uint32_t their_clock; /* see delay_sample() */
};

void congestion_sample(struct congestion *congestion, const struct congestion_sample *sample,
                       uint64_t now);

/* @count packets in a row are lost. */
void congestion_lost(struct congestion *congestion, uint32_t count, uint32_t in_flight);

/* Packets are lost because the receiver's own queue was full. */
void congestion_overran(struct congestion *congestion, uint32_t in_flight);

/* The last loss was none: the packet was only late. */
void congestion_undo(struct congestion *congestion);

/* A packet has met congestion, by ECN or by Omni-Path's FECN. */
void congestion_marked(struct congestion *congestion, uint32_t in_flight);

/* Nothing has been heard for so long that the path may have changed. */
void congestion_timed_out(struct congestion *congestion, uint32_t in_flight);

/* TID flows have no window; instead their receiver limits the regions that are open at once.
 * Returns that limit, at most @most, after a region has ended. */
unsigned congestion_region_limit(unsigned limit, unsigned most, bool was_marked);
