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
    report(point, bed, least / greatest >= 0.7, "least/greatest=%.2f (>=0.7) total=%.1f",
           least / greatest, total);
    bed_close(bed);
    for (unsigned i = 0; i < SENDERS; i++)
        stream_free(streams[i]);
}

static void note_arrival(struct message *message)
{
    message->to = NULL;
}

/* Each light sender wants a twentieth of the link at most. */
static void run_with_light_senders(struct bed *bed, struct message *messages, uint64_t duration)
{
    const struct world *world = &bed->fabric.world;
    uint64_t interval = fabric_time_for(&bed->fabric.spec, 20 * LIGHT_LENGTH) / LIGHT_SENDERS;

    for (uint64_t end = world->now + duration, turn = 0; world->now < end; turn++) {
        unsigned i = turn % LIGHT_SENDERS;

        if (!messages[i].to) {
            messages[i] = (struct message){ .arrived = note_arrival,
                                            .from = bed->nodes[2 + i],
                                            .to = bed->nodes[0],
                                            .length = LIGHT_LENGTH };
            node_poll(messages[i].from);
            message_send(&messages[i]);
        }
        world_run(&bed->fabric.world, interval);
    }
}

/* A stream is far ahead of the mean, and must take what the others leave all the same. */
void case_light_company(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    struct message messages[LIGHT_SENDERS] = { 0 };

    bed_add_hosts(bed, 2 + LIGHT_SENDERS);
    bed_connect_root(bed);
    bed_start(bed);
    struct stream *stream = stream_open(bed->nodes[1], bed->nodes[0]);

    run_with_light_senders(bed, messages, SECOND);
    uint64_t before = stream_delivered(stream);

    run_with_light_senders(bed, messages, MEASURED);
    double part = mbit_of(stream_delivered(stream) - before, MEASURED) / point->network.mbit;

    report(point, bed, part >= 0.6, "of_link=%.2f (>=0.6)", part);
    bed_close(bed);
    stream_free(stream);
}
