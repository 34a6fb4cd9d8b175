/* What losses, marks and timeouts do to the window. */
#include "ptl_ips/path/window.h"

enum { ROUND_TRIPS_PER_YIELD = 16, WINDOWS_BETWEEN_OVERRUNS = 4 };

#define YIELD_BETA 0.7F /* what is left for ourselves when others fill the queue: TCP's */

/* TCP's bursts overflow a queue that is tiny for its path, unless the link has much room to spare.
 * The first yield makes most of that room, since TCP may be too slow to call for a second. */
static float yield_beta(const struct congestion *congestion)
{
    float depth = queue_depth(congestion);

    if (depth >= 1)
        return YIELD_BETA;
    return congestion->event.bounds.is_contested ? 0.6F : YIELD_BETA * (1 + depth) / 2;
}

/* TCP takes long to use what it is given.  Until then, only a loss in a full queue shows that it
 * needs more. */
static bool has_just_yielded(const struct congestion *congestion)
{
    return congestion->bounds.is_contested && congestion->bounds.age < ROUND_TRIPS_PER_YIELD;
}

/* A stray loss has begun the event while the window was doubling.  If the queue overflows now, the
 * window then says nothing of what the path carries. */
static bool has_outgrown_event(const struct congestion *congestion)
{
    return !congestion->event.has_set_ceiling &&
           congestion->window > 1.2F * congestion->event.window;
}

/* A loss may be a random one, so it cuts only a window that the floor holds up. */
static void join_event(struct congestion *congestion, uint32_t in_flight)
{
    float window = congestion->window;

    if (congestion->delivered < congestion->event.end && !has_outgrown_event(congestion))
        return;
    if (congestion->event.has_set_ceiling)
        overflow_answered(&congestion->overflow);
    congestion->event = (struct congestion_event){
        .end = congestion->delivered + MAX(in_flight, 1),
        .was_at_height =
            window >= 0.85F * congestion->height &&
            (window <= 1.1F * congestion->usual_window || congestion->bounds.is_contested),
        .tried_cushion =
            !congestion->cushion.has_met_loss && window < 1.25F * congestion->cushion.window,
        .may_undo = true,
        .window = window,
        .safe_growth = congestion->safe_growth,
        .full_queue = congestion->overflow.full,
        .bounds = congestion->bounds,
        .cushion = congestion->cushion,
    };
    cushion_note_loss(&congestion->cushion, (uint32_t)congestion->overflow.peak);
    congestion->height = 0;
    congestion->due = 0;
    congestion->pressed_for = 0;
    congestion->bounds.floor = BETA * MIN(congestion->bounds.floor, window);
    if (congestion_has_round_trip(congestion)) {
        float alone = window_for(congestion, window, delay_target(&congestion->delay));

        set_window(congestion, MIN(window, MAX(alone, BETA * window)));
    }
}

static void set_ceiling(struct congestion *congestion, float capacity, bool is_contested)
{
    struct congestion_bounds *bounds = &congestion->bounds;
    bool has_yielded = congestion->event.has_set_ceiling && bounds->is_contested;

    congestion->event.has_set_ceiling = true;
    bounds->capacity = capacity;
    bounds->age = bounds->calm_for = 0;
    bounds->is_contested = is_contested;
    congestion->standing.round_trips = 0;
    bounds->ceiling =
        MAX((is_contested ? yield_beta(congestion) : BETA) * capacity, least_window(congestion));
    set_window(congestion, congestion->window);
    bounds->floor = MIN(bounds->floor, congestion->window);
    if (is_contested && !has_yielded)
        share_note_yield(congestion);
}

/* The window was not of the delay's choosing, so its losses say nothing of those that are. */
static bool was_window_a_guess(const struct congestion *congestion)
{
    return congestion_is_in_first_window(congestion) || congestion->event.tried_cushion;
}

/* The path carried the window less what it lost.  Of several senders, each takes the part of that
 * which would have given it the mean rate. */
static void cut_to_capacity(struct congestion *congestion)
{
    float before = congestion->event.window;
    float carried = MAX(before - congestion->event.lost, before / 2);

    if (was_window_a_guess(congestion)) {
        set_window(congestion, MIN(congestion->window, BETA * carried));
        return;
    }
    set_ceiling(congestion, carried / MAX(MIN(congestion->lead.ratio, 1.6F), 0.9F), false);
    if (congestion->senders > 1 && congestion_has_round_trip(congestion) &&
        (congestion->shared_window <= 0 || carried < congestion->shared_window))
        congestion->shared_window = carried;
}

/* Which senders meet the losses of a tiny queue, and which see it full, is chance.  So it is those
 * ahead of the mean that answer them. */
static bool must_give_way(const struct congestion *congestion, enum loss_cause cause)
{
    float lead = congestion->lead.ratio;

    return shares_tiny_queue(congestion) &&
           (cause == LOSS_BY_OTHERS ? lead >= 1
                                    : lead > 1 && has_overflowed(congestion) &&
                                          !overflow_loses_at_random(&congestion->overflow));
}

/* Separate jobs then take long to make up for a cut that has fallen on one of them. */
static bool is_slow_to_even(const struct congestion *congestion)
{
    return congestion->senders == 1 &&
           5 * (uint64_t)delay_queued(&congestion->delay) < delay_least(&congestion->delay);
}

/* A lone flow's random losses would bring the noted length of the queue down to the hosts' noise.
 * In a tiny queue that is risked, since too long a one would hide TCP's few signs. */
static enum loss_cause judge_loss(struct congestion *congestion, uint32_t count)
{
    const struct delay *delay = &congestion->delay;
    struct overflow *overflow = &congestion->overflow;
    float margin = (float)(delay_target(delay) - delay_least(delay));
    float own_queue =
        margin + 2 * own_backlog(congestion) / congestion->event.window * (float)delay->smoothed;

    if (delay_is_shared(delay))
        overflow_lost_beside_others(overflow, own_queue);
    else if (queue_depth(congestion) < 1 && must_yield(congestion))
        overflow_forget_stall(overflow, own_queue);
    enum loss_cause cause = overflow_lost(overflow, count, delay_has_queue(delay), own_queue);

    if (fills_link(congestion) || (cause != LOSS_AT_RANDOM && overflow->peak > margin)) {
        congestion->safe_growth = growth_within_peak(congestion);
        congestion->eagerness = MIN(congestion->eagerness, most_eagerness(congestion));
    }
    if (cause == LOSS_HEAVY && is_slow_to_even(congestion) &&
        overflow_may_be_chance(overflow, count))
        return LOSS_AT_RANDOM;
    return cause;
}

void congestion_lost(struct congestion *congestion, uint32_t count, uint32_t in_flight)
{
    enum loss_cause cause = count > 1 ? LOSS_HEAVY : LOSS_AT_RANDOM;
    bool may_be_of_train =
        train_is_wanted(&congestion->share.train) && congestion->delivered >= congestion->event.end;

    if (is_after_outage(congestion))
        return;
    join_event(congestion, in_flight);
    congestion->event.lost += (float)count * congestion->packet;
    if (congestion_has_round_trip(congestion) && !was_window_a_guess(congestion))
        cause = judge_loss(congestion, count);
    bool is_sign_of_others = cause != LOSS_AT_RANDOM ||
                             (congestion->bounds.is_contested && !has_just_yielded(congestion));

    if (is_sign_of_others && congestion->event.was_at_height && congestion->overflow.full > 0 &&
        yields_to_overflow(congestion))
        set_ceiling(congestion, congestion->event.window, true);
    else if (cause == LOSS_HEAVY || must_give_way(congestion, cause))
        cut_to_capacity(congestion);
    if (may_be_of_train)
        train_cancel(&congestion->share.train);
}

void congestion_undo(struct congestion *congestion)
{
    if (!congestion->event.may_undo)
        return;
    congestion->event.may_undo = false;
    congestion->bounds = congestion->event.bounds;
    set_window(congestion, MAX(congestion->window, congestion->event.window));
    congestion->cushion = congestion->event.cushion;
    congestion->overflow.full = congestion->event.full_queue;
    congestion->safe_growth = congestion->event.safe_growth;
}

void congestion_marked(struct congestion *congestion, uint32_t in_flight)
{
    if (is_after_outage(congestion))
        return;
    join_event(congestion, in_flight);
    congestion->event.may_undo = false;
    cut_to_capacity(congestion);
}

/* On a long path any short absence of the receiver causes one, which says nothing of the network.
 * But if they come close together, the receiver cannot take this window. */
void congestion_overran(struct congestion *congestion, uint32_t in_flight)
{
    uint64_t last_end = congestion->overrun_end;

    if (congestion->delivered < last_end)
        return;
    congestion->overrun_end = congestion->delivered + MAX(in_flight, 1);
    if (last_end &&
        (float)(congestion->delivered - last_end) < WINDOWS_BETWEEN_OVERRUNS * congestion->window)
        congestion_marked(congestion, in_flight);
}

/* What was in flight is then lost to the outage, and says nothing of the path's capacity. */
void congestion_timed_out(struct congestion *congestion, uint32_t in_flight)
{
    congestion->event =
        (struct congestion_event){ .end = congestion->delivered + in_flight,
                                   .is_outage = true,
                                   .window = is_after_outage(congestion) ? congestion->event.window
                                                                         : congestion->window };
    congestion->window = MIN(congestion->window, 2 * congestion->packet);
    congestion->due = 0;
    congestion->eagerness = most_eagerness(congestion);
    train_cancel(&congestion->share.train);
}

void congestion_yield(struct congestion *congestion, uint32_t in_flight)
{
    if (has_just_yielded(congestion))
        return;
    join_event(congestion, in_flight);
    if (congestion->event.was_at_height)
        set_ceiling(congestion, congestion->event.window, true);
}
