#include "ptl_ips/path/train.h"

enum { LEAST_PACKETS = 2, MOST_TIMED = 3 * TRAINS_IN_ROUND };

#define LEAST_FULL (600.0F * MICROSECOND) /* below that, the hosts' noise would hide them */
#define GROWTH 1.5F
#define PART_OF_QUEUE 0.4F /* so that a train which is longer by GROWTH still fits */

static void set_length(struct train *train, float bytes)
{
    uint32_t packets = (uint32_t)(bytes / train->packet + 0.5F);

    train->current = (struct train_point){ (float)MAX(packets, LEAST_PACKETS) * train->packet, 0 };
    train->sent = train->timed = 0;
    train->unsent = train->next_least = 0;
}

void train_begin(struct train *train, float least_rate, float full, float packet)
{
    if (train_is_wanted(train) || full < LEAST_FULL)
        return;
    *train = (struct train){ .packet = packet, .enough = PART_OF_QUEUE * full };
    set_length(train, least_rate * train->enough / GROWTH);
}

/* It would then measure the sender. */
static bool is_slow(const struct train *train, uint64_t now)
{
    uint64_t began_at = train->departures[train->sent].began_at;

    return began_at && (float)(now - began_at) > train->enough / 2;
}

/* Others' packets come in clumps, or in trains of their own, so ours go at uneven intervals. */
void train_release(struct train *train, bool is_room, uint32_t round_trip, uint64_t now)
{
    if (train_is_leaving(train) && is_slow(train, now)) {
        train->unsent = 0;
        train->last_ended_at = now;
    }
    uint64_t interval = round_trip / 8 + train->last_ended_at * 2654435761U % (round_trip / 4 + 1);

    if (!is_room || !train_is_wanted(train) || train_is_leaving(train) ||
        train->sent == TRAINS_IN_ROUND || now < train->last_ended_at + interval)
        return;
    train->unsent = train->current.length - train->packet / 2;
    train->departures[train->sent].began_at = 0;
}

void train_sent(struct train *train, uint32_t bytes, uint64_t now)
{
    if (!train_is_leaving(train))
        return;
    if (!train->departures[train->sent].began_at)
        train->departures[train->sent].began_at = now;
    train->unsent -= (float)bytes;
    if (!train_is_leaving(train))
        train->departures[train->sent++].ended_at = train->last_ended_at = now;
}

static float rate_between(struct train_point shorter, struct train_point longer)
{
    return (longer.length - shorter.length) / (longer.delay - shorter.delay);
}

/* A shorter train that hardly waited may have left some of a shaper's allowance unused, and one
 * that waited nearly as long has met something else.  Either would overstate the rate. */
static float reckon_rate(const struct train *train)
{
    struct train_point last = train->current;
    float part = train->shorter[0].delay / last.delay;

    if (part < 1.0F / 3 || part > 0.8F)
        return 0;
    return MIN(rate_between(train->shorter[0], last), rate_between(train->shorter[1], last));
}

static void note_delay(struct train *train, float delay)
{
    float least = train->timed++ ? train->current.delay : delay, greater = MAX(least, delay);

    if (train->timed > 1)
        train->next_least = train->timed > 2 ? MIN(train->next_least, greater) : greater;
    train->current.delay = MIN(least, delay);
}

/* Noise only adds to a delay, so the least counts, once another agrees with it. */
static bool knows_delay(const struct train *train)
{
    return train->timed >= MOST_TIMED ||
           (train->timed > 1 && train->next_least < train->current.delay + train->enough / 8);
}

/* A length that has only just begun to wait would be of no use beside the next. */
static void lengthen(struct train *train)
{
    float part = train->current.delay / train->enough;
    float growth = part > 0.2F && part < 0.6F ? 1.25F : GROWTH;

    train->shorter[1] = train->shorter[0];
    train->shorter[0] = train->current;
    set_length(train, MAX(growth * train->current.length, train->current.length + train->packet));
}

/* A delay that is too short to be used needs no second opinion.  A round ends with a sample
 * of its last train or of a later packet, since a report that covers both times only the later. */
float train_sample(struct train *train, uint64_t sent_at, uint32_t queued)
{
    if (!train_is_wanted(train))
        return 0;
    for (unsigned i = 0; i < train->sent; i++) {
        if (train->departures[i].ended_at == sent_at)
            note_delay(train, (float)(sent_at - train->departures[i].began_at + queued));
    }
    if (train->timed && train->current.delay < train->enough / 4) {
        lengthen(train);
    } else if (train->sent == TRAINS_IN_ROUND && sent_at >= train->last_ended_at) {
        if (!knows_delay(train)) {
            train->sent = 0;
        } else if (train->current.delay < train->enough) {
            lengthen(train);
        } else {
            float rate = reckon_rate(train);

            train_cancel(train);
            return rate;
        }
    }
    return 0;
}
