/* Giving way in a tiny queue, by our measured share of the link.
 *
 * An overflow there may come of TCP, of flows like ours, or of a host that stalled, and they all
 * look alike.  So the first yield is used to measure the link.  From then on we give way only with
 * most of it, and after a sign of other traffic.  That overflow counts as one. */
#include "ptl_ips/path/window.h"

#define MOST_FAIR_SHARE 0.65F
#define WHOLE_LINK 0.92F
#define MEASUREMENT_LIFE (16 * SECOND)
#define HOLD_TIME (4 * SECOND) /* in which CUBIC regains a window */
#define SPARED_TIME (6.0F * SECOND)
#define ROUND_TRIPS_TO_LAST 32

/* The shorter the queue, the more room TCP's bursts need. */
void share_note_yield(struct congestion *congestion)
{
    struct share *share = &congestion->share;
    float least = (float)delay_least(&congestion->delay), full = congestion->overflow.full;

    if (queue_depth(congestion) >= 1)
        return;
    if (!congestion->event.bounds.is_contested || share->carried <= 0)
        share->carried = congestion->event.window * least / (least + full);
    share->outpaced_within = (congestion->event.window - congestion->window) / congestion->packet;
    share->held_part = 0.3F + 0.2F * queue_depth(congestion);
    train_begin(&share->train, share->carried / least, full, congestion->packet);
}

static void hold_back(struct congestion *congestion, uint64_t now)
{
    struct share *share = &congestion->share;

    share->held_window = share->held_part * share->link;
    share->held_until = now + HOLD_TIME;
    share->has_met_others = false;
    set_window(congestion, congestion->window);
    congestion->bounds.floor = MIN(congestion->bounds.floor, congestion->window);
    congestion->standing.round_trips = 0;
}

/* The ceiling may come back, and a hold takes its place if the yield was needed. */
static void take_link_rate(struct congestion *congestion, float rate, uint64_t now)
{
    struct share *share = &congestion->share;

    share->link = MAX(rate * (float)delay_least(&congestion->delay), share->carried);
    share->measured_at = now;
    share->has_met_others = true;
    congestion->bounds.is_contested = false;
    congestion->bounds.capacity = share->carried;
    congestion->event.may_undo = false;
    if (share->carried > MOST_FAIR_SHARE * share->link)
        hold_back(congestion, now);
}

static bool fills_link_with_others(const struct congestion *congestion)
{
    return congestion->standing.round_trips > 2 &&
           MAX(congestion->window, congestion->usual_window) < WHOLE_LINK * congestion->share.link;
}

/* It must have lasted, since we may only have taken up what a flow like ours has yielded.  By then
 * TCP may have too little left to show. */
static bool squeezes_others(const struct congestion *congestion)
{
    const struct share *share = &congestion->share;

    return share->link > 0 && share->has_met_others && delay_has_queue(&congestion->delay) &&
           MIN(congestion->window, share->lasting_window) > MOST_FAIR_SHARE * share->link;
}

/* Others that fill what we yielded by over a packet each round trip are flows like ours.  They may
 * leave us no time to measure the link, and we would be the only one to yield again. */
static void watch_refill(struct congestion *congestion, float round_trips)
{
    struct share *share = &congestion->share;

    share->outpaced_within = MAX(share->outpaced_within - round_trips, 0);
    share->spared_for = MAX(share->spared_for - round_trips * (float)congestion->delay.smoothed, 0);
    if (share->outpaced_within > 0 && standing_is_steady(&congestion->standing) &&
        congestion->window < share->carried)
        share->spared_for = SPARED_TIME;
}

/* A hold ends early once the others have filled the link.  It may then have come of a measurement
 * that was too low. */
void share_sample(struct congestion *congestion, const struct congestion_sample *sample,
                  float round_trips, uint64_t now)
{
    struct share *share = &congestion->share;
    uint32_t queued = sample->round_trip - delay_least(&congestion->delay);

    share->lasting_window +=
        round_trips * (congestion->window - share->lasting_window) / ROUND_TRIPS_TO_LAST;
    if (!congestion->bounds.is_contested)
        train_cancel(&share->train);
    float rate = train_sample(&share->train, now - sample->round_trip - sample->waited, queued);

    if (rate > 0)
        take_link_rate(congestion, rate, now);
    else if (now > share->measured_at + MEASUREMENT_LIFE)
        share->link = 0;
    watch_refill(congestion, round_trips);
    share->has_met_others |= fills_link_with_others(congestion);
    if (share->held_window > 0) {
        if (standing_is_steady(&congestion->standing))
            share->held_window = share->link = 0;
        else if (now > share->held_until || !must_yield(congestion))
            share->held_window = 0;
    } else if (must_yield(congestion) && squeezes_others(congestion)) {
        hold_back(congestion, now);
    }
}
