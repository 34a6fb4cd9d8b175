/* The rules for the window that the files of congestion control share. */
#pragma once

#include "ptl_ips/path/congestion.h"

#define BETA 0.8F      /* what an event leaves */
#define RENO_STEP 0.4F /* the packets that a round trip adds, for a window like TCP's */
#define LEAST_SAFE_GROWTH 0.04F

/* A window below one packet is kept by pacing, which needs a round trip. */
static inline float least_window(const struct congestion *congestion)
{
    return congestion->packet * (congestion_has_round_trip(congestion) ? 0.125F : 2);
}

static inline void set_window(struct congestion *congestion, float window)
{
    if (congestion->share.held_window > 0)
        window = MIN(window, congestion->share.held_window);
    congestion->window = MAX(MIN(window, congestion->bounds.ceiling), least_window(congestion));
}

/* Until all that was in flight at a timeout has been delivered. */
static inline bool is_after_outage(const struct congestion *congestion)
{
    return congestion->event.is_outage && congestion->delivered < congestion->event.end;
}

/* Whether the queue has ever set a ceiling, by losses or by marks. */
static inline bool has_overflowed(const struct congestion *congestion)
{
    return congestion->bounds.capacity > 0;
}

static inline float reno_step(const struct congestion *congestion, float window)
{
    return RENO_STEP * MIN(congestion->packet, window) / (float)congestion->senders;
}

/* Growth goes on for about two round trips before the queue shows, and must fit into that. */
static inline float growth_within_peak(const struct congestion *congestion)
{
    float room = congestion->overflow.peak / (float)delay_least(&congestion->delay);

    return MIN(MAX(room / 2, LEAST_SAFE_GROWTH), 1);
}

/* Under 1 for a tiny queue, which holds less than a fifth of the round trip. */
static inline float queue_depth(const struct congestion *congestion)
{
    return 5 * congestion->overflow.full / (float)delay_least(&congestion->delay);
}

/* Several senders have lost packets while the queue was under a fifth of the round trip.  If that
 * is all it holds, it is full before its delay can bring them back. */
static inline bool shares_tiny_queue(const struct congestion *congestion)
{
    return congestion->delay.company == COMPANY_SENDERS && congestion->safe_growth < 0.1F;
}

/* Many senders overshoot together. */
static inline float most_eagerness(const struct congestion *congestion)
{
    return MIN(congestion->safe_growth, congestion->senders > 1 ? 0.2F : 1);
}

/* The drains show other traffic, and the queue can hold our share beside it.  In a shorter one
 * the round trip would never reach its target, even with the whole link ours. */
static inline bool delay_limits_share(const struct congestion *congestion)
{
    const struct delay *delay = &congestion->delay;
    float full = congestion->overflow.full;

    return delay_is_shared(delay) &&
           (full <= 0 || (float)delay_least(delay) + full >= (float)delay_shared_target(delay));
}

/* TCP cannot grow in a short queue that we keep busy.  So when others overflow it, we give way as
 * TCP would, unless the delay makes us give way. */
static inline bool must_yield(const struct congestion *congestion)
{
    return congestion->senders == 1 && !delay_limits_share(congestion) &&
           !overflow_loses_at_random(&congestion->overflow);
}

/* Once the link has been measured, our share of it decides instead. */
static inline bool yields_to_overflow(const struct congestion *congestion)
{
    return must_yield(congestion) && congestion->share.link <= 0 &&
           congestion->share.spared_for <= 0;
}

/* Flows of separate jobs cannot count each other, so their backlogs shrink if together they
 * overflow the queue.  Those with the smaller windows meet more of the losses, and mind them less.
 */
static inline float backlog_left_by_losses(const struct congestion *congestion)
{
    float rate = congestion->overflow.loss_rate;
    float most_packets = 36 * MAX(rate / 0.015F, 1); /* spares a large window at light loss */

    return 1 / (1 + (8 + 2 * MIN(congestion->window / congestion->packet, most_packets)) * rate);
}

/* What each sender keeps in the queue beyond the target.  It is equal for all, which makes their
 * rates equal in the end.  Between a pair that both send, the round trip has two queues.  In an
 * exchange it has four, and each link must stay busy while its flows wait for the others. */
static inline float own_backlog(const struct congestion *congestion)
{
    float packets = congestion_is_in_exchange(congestion) ? 28 : congestion->is_two_way ? 8 : 4;

    if (congestion->senders == 1)
        packets *= backlog_left_by_losses(congestion);
    return congestion->packet * (0.5F + packets / (float)congestion->senders);
}

/* Whether we keep enough in the queue for the link to be full.  A lone sender's bursts lengthen
 * its round trips long before that. */
static inline bool fills_link(const struct congestion *congestion)
{
    const struct delay *delay = &congestion->delay;
    float queued_part = 1 - (float)delay_target(delay) / (float)MIN(delay->recent, delay->smoothed);

    return congestion->window * queued_part >
           (congestion->senders > 1 ? 0 : 0.3F * own_backlog(congestion));
}

/* The window that would have given a round trip of @target. */
static inline float window_for(const struct congestion *congestion, float window, uint32_t target)
{
    return window * MIN((float)target / (float)congestion->delay.recent, 2) +
           own_backlog(congestion) + MAX(congestion->to_mean, -own_backlog(congestion) / 2);
}

/* floor.c.  @alone and @shared are the windows for the two targets of delay.h. */
void floor_move(struct congestion *congestion, float window, float alone, float shared,
                float round_trips);

/* After a drain has been judged. */
void floor_reckon_due(struct congestion *congestion);

/* share.c.  The event is a yield. */
void share_note_yield(struct congestion *congestion);

void share_sample(struct congestion *congestion, const struct congestion_sample *sample,
                  float round_trips, uint64_t now);

/* The pace has changed, and the next packet need not wait out the old one. */
void congestion_repace(struct congestion *congestion, uint64_t now);

/* Others have filled the queue.  This counts as a loss, though none of ours was dropped. */
void congestion_yield(struct congestion *congestion, uint32_t in_flight);
