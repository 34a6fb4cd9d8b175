/* Senders to one receiver that are not alike. */
#include "switched/cases.h"
#include "switched/stream.h"

#include <math.h>

enum { SENDERS = 8, LIGHT_SENDERS = 3, LIGHT_LENGTH = 16 * KIB };

#define LONGEST_STALL (10 * MILLISECOND)
#define LONGEST_HICCUP (2 * MILLISECOND)

/* The switch stops now and then, as one in software does, which overflows a short queue. */
static void run_with_hiccup(struct bed *bed, uint64_t duration, uint64_t *random)
{
    struct fabric *fabric = &bed->fabric;
    uint64_t *free_at = &fabric->free_at[ROOT_HOST];
    uint64_t hiccup = (uint64_t)(random_fraction(random) * LONGEST_HICCUP);

    if (random_fraction(random) < 0.2)
        *free_at = MAX(*free_at, 1000 * (fabric->world.now + hiccup));
    world_run(&fabric->world, duration);
}

/* All nodes but the first sender wait for one CPU, so that sender is the quickest. */
static void run_with_stalls(struct bed *bed, uint64_t duration, uint64_t *random)
{
    const struct world *world = &bed->fabric.world;

    for (uint64_t end = world->now + duration; world->now < end;) {
        uint64_t stall = (uint64_t)(random_fraction(random) * LONGEST_STALL);

        for (unsigned i = 0; i < bed->count; i++)
            bed->nodes[i]->away_until = i == 1 ? 0 : world->now + stall;
        run_with_hiccup(bed, 2 * LONGEST_STALL, random);
    }
}

/* The shares count from the start, where the quickest sender is also the first. */
void case_busy_hosts(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    struct stream *streams[SENDERS];
    double least = INFINITY, greatest = 0, total = 0;
    uint64_t random = point->network.seed;

    bed_add_hosts(bed, 1 + SENDERS);
    bed_connect_root(bed);
    bed_start(bed);
    for (unsigned i = 0; i < SENDERS; i++) {
        node_poll(bed->nodes[1 + i]);
        streams[i] = stream_open(bed->nodes[1 + i], bed->nodes[0]);
        world_run(&bed->fabric.world, i ? 0 : 2 * point->network.round_trip);
    }
    run_with_stalls(bed, MEASURED, &random);
    for (unsigned i = 0; i < SENDERS; i++) {
        double mbit = mbit_of(stream_delivered(streams[i]), MEASURED);

        least = fmin(least, mbit);
        greatest = fmax(greatest, mbit);
        total += mbit;
    }
    double part = total / point->network.mbit;

    /* The receiver is away for a quarter of the time. */
    report(point, bed, least / greatest >= 0.7 && part >= 0.65,
           "least/greatest=%.2f (>=0.7) of_link=%.2f (>=0.65)", least / greatest, part);
    bed_close(bed);
    for (unsigned i = 0; i < SENDERS; i++)
        stream_free(streams[i]);
}

/* It wants a twentieth of the link at most, and has one message on its way at a time. */
struct light_sender {
    struct message message;
    bool is_waiting;
    uint64_t delivered, longest_wait;
};

static void note_arrival(struct message *message)
{
    struct light_sender *sender = container_of(message, struct light_sender, message);

    sender->is_waiting = false;
    sender->delivered += message->length;
    sender->longest_wait = MAX(sender->longest_wait, message_age(message));
}

static void run_with_light_senders(struct bed *bed, struct light_sender *senders, uint64_t duration)
{
    const struct world *world = &bed->fabric.world;
    uint64_t interval =
        fabric_time_for(&bed->fabric.spec, UINT64_C(20) * LIGHT_LENGTH) / LIGHT_SENDERS;

    for (uint64_t end = world->now + duration, turn = 0; world->now < end; turn++) {
        struct light_sender *sender = &senders[turn % LIGHT_SENDERS];

        if (!sender->is_waiting) {
            sender->is_waiting = true;
            node_poll(sender->message.from);
            message_send(&sender->message);
        }
        world_run(&bed->fabric.world, interval);
    }
}

static uint64_t delivered_by_all(struct stream *const *streams, unsigned count,
                                 const struct light_sender *senders)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < count; i++)
        bytes += stream_delivered(streams[i]);
    for (unsigned i = 0; i < LIGHT_SENDERS; i++)
        bytes += senders[i].delivered;
    return bytes;
}

/* The streams must take what the others leave, and hold none of those up. */
static void stream_beside_light_senders(const struct point *point, unsigned count)
{
    struct bed *bed = bed_open(&point->network);
    struct light_sender senders[LIGHT_SENDERS];
    struct stream *streams[SENDERS];
    uint64_t longest_wait = 0;

    bed_add_hosts(bed, 1 + count + LIGHT_SENDERS);
    bed_connect_root(bed);
    bed_start(bed);
    for (unsigned i = 0; i < count; i++)
        streams[i] = stream_open(bed->nodes[1 + i], bed->nodes[0]);
    for (unsigned i = 0; i < LIGHT_SENDERS; i++)
        senders[i] = (struct light_sender){ .message = { .arrived = note_arrival,
                                                         .from = bed->nodes[1 + count + i],
                                                         .to = bed->nodes[0],
                                                         .length = LIGHT_LENGTH } };
    run_with_light_senders(bed, senders, SECOND);
    uint64_t before = delivered_by_all(streams, count, senders);

    run_with_light_senders(bed, senders, MEASURED);
    double part =
        mbit_of(delivered_by_all(streams, count, senders) - before, MEASURED) / point->network.mbit;

    for (unsigned i = 0; i < LIGHT_SENDERS; i++) {
        uint64_t pending_for = senders[i].is_waiting ? message_age(&senders[i].message) : 0;

        longest_wait = MAX(longest_wait, MAX(senders[i].longest_wait, pending_for));
    }
    report(point, bed, part >= 0.7 && longest_wait < 100 * MILLISECOND,
           "%u_streams of_link=%.2f (>=0.7) longest_wait=%.0fms (<100)", count, part,
           (double)longest_wait / MILLISECOND);
    bed_close(bed);
    for (unsigned i = 0; i < count; i++)
        stream_free(streams[i]);
}

void case_light_company(const struct point *point)
{
    stream_beside_light_senders(point, 1);
    stream_beside_light_senders(point, 3);
}
