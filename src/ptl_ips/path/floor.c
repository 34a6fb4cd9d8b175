/* The floor under the window, which keeps us a share beside TCP. */
#include "ptl_ips/path/window.h"

#define FLOOR_PART 0.45F /* of the window; under half, so that two equal flows stay above it */

/* Where the drains show that we have under a third of the link, the floor rises quickly.  Else it
 * rises as CUBIC does, by the clock, which a long queue does not slow. */
static float floor_step(const struct congestion *congestion)
{
    const struct delay *delay = &congestion->delay;
    float floor = congestion->bounds.floor, step = reno_step(congestion, floor);

    if (!delay_is_shared(delay))
        return step;
    if ((floor < congestion->due ||
         2 * (uint64_t)delay->smoothed < (uint64_t)delay->base + delay_shared_target(delay)) &&
        (!congestion->event.end ||
         (float)congestion->delivered > (float)congestion->event.end + 4 * congestion->window))
        return congestion->event.end ? floor / 2 : floor;
    return step * (1 + (float)delay_queued(delay) / (4 * MILLISECOND));
}

/* Longer than we alone would keep it. */
static bool is_queue_long(const struct congestion *congestion)
{
    return delay_queued(&congestion->delay) > delay_least(&congestion->delay) / 16 + MILLISECOND;
}

/* Counts the time for which others press on the window.  TCP would show itself by a loss, or in
 * the drains. */
static bool loses_patience(struct congestion *congestion, bool is_pressed, float round_trips)
{
    float elapsed = round_trips * (float)congestion->delay.smoothed;
    float patience = MAX(0.5F * SECOND, 16 * (float)congestion->delay.smoothed);
    float pressed_for = congestion->pressed_for + (is_pressed ? elapsed : -elapsed / 4);

    congestion->pressed_for =
        delay_is_shared(&congestion->delay) ? 0 : MIN(MAX(pressed_for, 0), 1.5F * patience);
    return congestion->pressed_for > patience;
}

/* Only TCP should fill the queue beyond half.  Else our floors would cause the losses that they
 * take for its.  A flow with a small part of the queue never learns its length, and takes its
 * losses for random. */
static bool may_overflow_queue(const struct congestion *congestion)
{
    const struct overflow *overflow = &congestion->overflow;

    return overflow->full > 0 ? 2 * (float)delay_queued(&congestion->delay) >= overflow->full
                              : overflow_loses_at_random(overflow);
}

/* The floor follows the window from below, and grows while others press on the window, unless they
 * prove not to be TCP.  Several senders press on each other, and floors would make them unequal: so
 * theirs grow only once the drains show other traffic. */
void floor_move(struct congestion *congestion, float window, float alone, float shared,
                float round_trips)
{
    bool is_shared = delay_is_shared(&congestion->delay);
    float *floor = &congestion->bounds.floor;
    float followed = (is_shared ? 1 : FLOOR_PART) * MIN(window, alone);
    bool is_pressed = is_shared || *floor > alone || is_queue_long(congestion);
    bool is_needless = loses_patience(congestion, is_pressed, round_trips) ||
                       (congestion->senders > 1 && !is_shared);

    if (is_needless && *floor > followed)
        *floor -= round_trips * *floor / 8;
    else if (*floor < followed)
        *floor += round_trips * (followed - *floor) / 4;
    if (is_pressed && !is_needless && *floor < shared &&
        (is_shared || !may_overflow_queue(congestion)))
        *floor += round_trips * MAX(floor_step(congestion), congestion->to_mean);
}

/* The base is out of date while TCP's queue grows.  So a drain that shows our share to be small
 * also says which window would make it two fifths.  In case it is wrong, the round trip may grow
 * only two and a half times.  A queue that outlasts the drain has not overflowed by our doing, so a
 * lone sender's ceiling gives way. */
void floor_reckon_due(struct congestion *congestion)
{
    const struct delay *delay = &congestion->delay;

    if (delay->drains == 1 && !delay_is_shared(delay))
        congestion->bounds.floor = MIN(congestion->bounds.floor, FLOOR_PART * congestion->window);
    congestion->due = delay_is_shared(delay) && delay->own_part < 0.3F
                          ? congestion->window * 0.4F / MAX(delay->own_part, 0.06F)
                          : 0;
    if (congestion->senders == 1 && delay->may_have_left_queue)
        congestion->bounds.ceiling =
            MIN(MAX(congestion->bounds.ceiling, congestion->due), congestion->limit);
}
