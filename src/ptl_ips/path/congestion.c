/* How the window follows deliveries and round trips. */
#include "ptl_ips/path/window.h"

enum { MOST_WINDOW = 64 * MIB, SHORT_ROUND = 256 * KIB };
enum { CALM_ROUND_TRIPS = 4, FIRST_WINDOWS_IN_START = 16 };

#define LEAST_EAGERNESS (1.0F / 128)
#define LONGEST_YIELD (16.0F * SECOND)
#define TIME_TO_LOSE_LEAD (200.0F * MILLISECOND)

void congestion_init(struct congestion *congestion, uint32_t packet, uint32_t first_window)
{
    *congestion =
        (struct congestion){ .window = (float)first_window,
                             .bounds = { .floor = (float)first_window, .ceiling = MOST_WINDOW },
                             .due = (float)first_window,
                             .limit = MOST_WINDOW,
                             .eagerness = 1,
                             .safe_growth = 1,
                             .packet = (float)packet,
                             .senders = 1,
                             .lead = { .ratio = 1 },
                             .first_window = first_window };
    delay_init(&congestion->delay);
}

void congestion_never_pace(struct congestion *congestion, uint32_t limit)
{
    congestion->limit = congestion->bounds.ceiling = (float)limit;
    congestion->window = MIN(congestion->window, congestion->limit);
    congestion->first_window = 0;
}

static enum company company_of(const struct congestion *congestion)
{
    if (congestion_is_in_exchange(congestion))
        return COMPANY_EXCHANGE;
    return congestion->senders > 1 ? COMPANY_SENDERS : COMPANY_NONE;
}

/* It has grown beyond the first window, and has not gone far yet. */
static bool has_head_start(const struct congestion *congestion)
{
    return !congestion_is_in_first_window(congestion) &&
           congestion->delivered <= FIRST_WINDOWS_IN_START * (uint64_t)congestion->first_window;
}

/* Senders to one receiver share the first window, the floor and the steps of a single one.  One
 * that began a little sooner gives back what it has gained. */
void congestion_count_senders(struct congestion *congestion, uint32_t senders)
{
    float part = MIN((float)congestion->senders / (float)senders, 1);

    if (!congestion->delivered)
        set_window(congestion, congestion->window * part);
    else if (has_head_start(congestion) && congestion->window > (float)congestion->first_window)
        set_window(congestion, MAX(congestion->window * part, (float)congestion->first_window));
    congestion->bounds.floor *= part;
    congestion->due *= part;
    congestion->senders = senders;
    congestion->delay.company = company_of(congestion);
    congestion->eagerness = MIN(congestion->eagerness, most_eagerness(congestion));
}

/* The last to finish had the link to itself, but the others may well start again too.  In a
 * queue that has overflowed, they leave room for starting at once. */
void congestion_restart(struct congestion *congestion)
{
    float window = MAX((has_overflowed(congestion) ? BETA : 1) * congestion->shared_window,
                       (float)congestion->first_window / (float)congestion->senders);

    congestion->has_run_out = true;
    if (congestion->shared_window <= 0 || congestion->window <= window)
        return;
    set_window(congestion, window);
    congestion->eagerness = 4 * LEAST_EAGERNESS;
}

/* A queue stands without overflowing, as flows like ours keep it. */
static bool is_calm(const struct congestion *congestion)
{
    float full = congestion->overflow.full;

    return delay_has_queue(&congestion->delay) &&
           (full <= 0 || (float)delay_queued(&congestion->delay) < 0.9F * full);
}

/* The factor on a sender's growth, by which those that are behind catch up. */
static float growth_for_lead(const struct congestion *congestion)
{
    return MAX(MIN(1 + 3 * (1 - congestion->lead.ratio), 1.5F), 0.2F);
}

/* TCP seldom keeps a tiny queue standing.  So flows like ours are taken to fill it, and only a real
 * loss is to make us yield again. */
static void end_needless_yield(struct congestion *congestion)
{
    congestion->bounds.is_contested = false;
    if (queue_depth(congestion) < 1)
        congestion->overflow.full = 0;
}

/* It rises quickly to the last capacity, slowly near it, and ever faster beyond.  What was given up
 * to others comes back only as TCP would take it, unless they keep the link calm: by the round
 * trip, or for a large window by the clock, as CUBIC does. */
static void raise_ceiling(struct congestion *congestion, float round_trips)
{
    struct congestion_bounds *bounds = &congestion->bounds;
    float step = reno_step(congestion, bounds->ceiling) + MAX(congestion->to_mean, 0);

    bounds->age += round_trips;
    bounds->calm_for = is_calm(congestion) ? bounds->calm_for + round_trips : 0;
    if (bounds->is_contested && bounds->calm_for > CALM_ROUND_TRIPS)
        end_needless_yield(congestion);
    if (bounds->ceiling >= bounds->capacity || !must_yield(congestion))
        bounds->is_contested = false;
    if (!bounds->is_contested)
        step += MAX((bounds->ceiling - bounds->capacity) / 4,
                    (bounds->capacity - bounds->ceiling) / 8) +
                bounds->ceiling * LEAST_EAGERNESS;
    else
        step = MAX(step, bounds->capacity * (float)congestion->delay.smoothed / LONGEST_YIELD);
    step *= growth_for_lead(congestion);
    bounds->ceiling = MIN(bounds->ceiling + round_trips * step, congestion->limit);
}

void congestion_delivered(struct congestion *congestion, uint32_t bytes, uint32_t in_flight)
{
    bool is_resuming = is_after_outage(congestion); /* resends give no samples to grow by */

    congestion->delivered += bytes;
    if (is_resuming && congestion->window < congestion->event.window / 2)
        set_window(congestion,
                   MIN(congestion->window + (float)bytes, congestion->event.window / 2));
    overflow_delivered(&congestion->overflow, (float)bytes / congestion->packet);
    if (2 * (float)in_flight < congestion->window)
        return; /* a window that is not used proves nothing */
    if ((congestion->delivered > congestion->event.end || !congestion->event.has_set_ceiling) &&
        congestion->window > BETA * congestion->bounds.ceiling)
        raise_ceiling(congestion, MIN((float)bytes / congestion->window, 1));
    /* The first window waits for its sample.  Else only those senders would double whose probes
     * have had no answer yet, and the others would finish alone, on an idle link. */
    if (!congestion_has_round_trip(congestion) && !is_resuming &&
        !congestion_is_in_first_window(congestion))
        set_window(congestion, congestion->window + (float)bytes / (float)congestion->senders);
}

/* The step of a round trip towards the mean rate.  What is on the wire tells at once, but overrates
 * a sender that often stalls; the lead is late, but true. */
static float step_to_mean(const struct congestion *congestion, float mean_rate)
{
    float round_trip = (float)congestion->delay.smoothed;
    float step = (mean_rate * round_trip - congestion->on_wire) / 4 +
                 congestion->window * (1 - congestion->lead.ratio) *
                     MIN(round_trip / TIME_TO_LOSE_LEAD, 0.25F);
    float most = congestion->window / 8 + congestion->packet / 2;

    return mean_rate > 0 ? MAX(MIN(step, most), -most) : 0;
}

/* No receiver reports their mean, but the queue shows it, unless that is another's. */
static float step_to_other_jobs(const struct congestion *congestion)
{
    if (delay_is_shared(&congestion->delay))
        return 0;
    return standing_step(&congestion->standing, &congestion->delay, congestion->window,
                         own_backlog(congestion));
}

/* Senders to one receiver seldom see an empty path, and each errs by its own amount on the least
 * round trip.  So in a long queue none may run far ahead of the mean.
 * The mean counts pauses too, and so takes only a little off the window at a time. */
static float most_in_company(const struct congestion *congestion,
                             const struct congestion_sample *sample)
{
    const struct delay *delay = &congestion->delay;

    if (congestion->senders == 1 || sample->mean_rate <= 0 ||
        2 * delay_queued(delay) <= delay_least(delay))
        return MOST_WINDOW;
    float at_mean = sample->mean_rate * ((float)delay->smoothed + (float)sample->waited);

    return MAX(MAX(1.2F * at_mean, BETA * (float)sample->window), own_backlog(congestion));
}

/* The floor holds the window above what we would take alone, but at half of the link at most.  Only
 * a busy link moves it far down to the mean, since the others may be slow for reasons of their own.
 */
static float choose_aim(struct congestion *congestion, const struct congestion_sample *sample,
                        float round_trips)
{
    const struct delay *delay = &congestion->delay;
    float window = (float)sample->window;
    float alone = window_for(congestion, window, delay_target(delay));
    float shared = window_for(congestion, window, delay_shared_target(delay));
    float due = delay->drains ? MIN(congestion->due,
                                    window_for(congestion, window, delay->before_drain / 2 * 5))
                              : congestion->due;

    shared = MAX(shared, due);

    floor_move(congestion, window, alone, shared, round_trips);
    if (fills_link(congestion))
        alone = MIN(alone + MIN(congestion->to_mean + own_backlog(congestion) / 2, 0),
                    most_in_company(congestion, sample));
    else
        alone += window * congestion->eagerness;
    return MAX(MAX(alone, congestion->cushion.window), MIN(shared, congestion->bounds.floor));
}

/* Only a window that is used shows what the path has room for. */
static void learn_from_window(struct congestion *congestion, float window, float round_trips)
{
    float *shared = &congestion->shared_window;

    if (!fills_link(congestion) || congestion_is_in_first_window(congestion))
        congestion->eagerness =
            MIN(congestion->eagerness * (1 + round_trips), most_eagerness(congestion));
    if (*shared <= 0)
        *shared = congestion->senders > 1 ? window : 0;
    else if (window > *shared)
        *shared += round_trips * (window - *shared) / 8;
    else if (delay_has_queue(&congestion->delay))
        *shared += round_trips * (window - *shared) / 2;
}

static void size_cushion(struct congestion *congestion, const struct congestion_sample *sample)
{
    struct cushion *cushion = &congestion->cushion;
    uint64_t round = MAX(congestion->delivered - congestion->round_start, sample->sending);

    if (congestion->delay.company == COMPANY_SENDERS && round < SHORT_ROUND)
        cushion_size(cushion, &congestion->delay, congestion->senders, sample->mean_rate);
    else
        cushion->window = 0;
    congestion->delay.cushion = cushion_queue(cushion, sample->mean_rate);
}

/* The queue is short only because of a drain.  Flows that cannot count each other would all grow
 * into it, and overflow it. */
static bool is_refilling(const struct congestion *congestion, uint64_t now)
{
    return congestion->senders == 1 && !delay_is_shared(&congestion->delay) &&
           delay_follows_drain(&congestion->delay, 2, now);
}

/* Each sample moves the window towards its aim by the part of a round trip that it stands for. */
void congestion_sample(struct congestion *congestion, const struct congestion_sample *sample,
                       uint64_t now)
{
    struct delay *delay = &congestion->delay;
    float round_trips =
        MIN((float)(congestion->delivered - congestion->sampled_at) / congestion->window, 1);
    float on_wire = (float)sample->in_flight * (float)sample->round_trip /
                    ((float)sample->round_trip + (float)sample->waited);
    bool is_used = 2 * sample->in_flight >= sample->window;
    bool precedes_cut = (float)sample->window >= 2 * congestion->window;
    uint32_t drains = delay->drains;

    congestion->is_two_way = sample->is_two_way;
    delay->company = company_of(congestion);
    delay_sample(delay, sample->round_trip, sample->their_clock, now);
    if (delay->drains != drains)
        floor_reckon_due(congestion);
    /* In an exchange, each sender has other receivers to serve too. */
    lead_sample(&congestion->lead, congestion->delivered - congestion->sampled_at,
                delay->company == COMPANY_SENDERS ? sample->mean_rate : 0, now);
    congestion->sampled_at = congestion->delivered;
    size_cushion(congestion, sample);
    congestion->on_wire += (on_wire - congestion->on_wire) / 4;
    standing_sample(&congestion->standing, delay, round_trips, now);
    congestion->to_mean = congestion->senders > 1 ? step_to_mean(congestion, sample->mean_rate)
                                                  : step_to_other_jobs(congestion);
    congestion->usual_window += round_trips * (congestion->window - congestion->usual_window) / 3;
    congestion->height = MAX(congestion->height, congestion->window);
    bool has_queue = delay_has_queue(delay) && !congestion_is_in_first_window(congestion);

    if (has_queue && fills_link(congestion))
        congestion->eagerness = MAX(congestion->eagerness * (1 - round_trips), LEAST_EAGERNESS);
    if (is_used)
        learn_from_window(congestion, (float)sample->window, round_trips);
    if (overflow_sample(&congestion->overflow, sample->round_trip - delay_least(delay), round_trips,
                        delay_follows_drain(delay, 4, now)) &&
        yields_to_overflow(congestion))
        congestion_yield(congestion, sample->in_flight);
    share_sample(congestion, sample, round_trips, now);
    congestion->safe_growth = MAX(congestion->safe_growth, growth_within_peak(congestion));
    float change = choose_aim(congestion, sample, is_used ? round_trips : 0) - congestion->window;

    if (change > 0)
        change *= MIN(growth_for_lead(congestion), 1);
    if (change < 0 && has_queue)
        set_window(congestion, congestion->window + round_trips * change);
    else if (change > 0 && is_used && !precedes_cut && !is_refilling(congestion, now))
        set_window(congestion,
                   congestion->window + MIN(round_trips * (1 + congestion->eagerness), 1) * change);
    congestion_repace(congestion, now);
}

unsigned congestion_region_limit(unsigned limit, unsigned most, bool was_marked)
{
    return was_marked ? MAX(limit / 2, 1) : MIN(limit + 1, most);
}
