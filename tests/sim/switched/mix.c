#include "switched/mix.h"

#include "base/random.h"
#include "world/memory.h"

#include <math.h>
#include <stdlib.h>

enum { SHORTEST = 8, SHORT = KIB, QUANTILES = 10000 };

#define DRAIN_LIMIT (5 * SECOND)

struct mix {
    struct bed *bed;
    struct list parcels;
    unsigned pending;
    double idle_shortest, idle_short; /* latencies; 0 until measured */
    struct samples slowdowns;
};

struct parcel {
    struct message message;
    struct list link;
    struct mix *mix;
};

static uint32_t length_at(double quantile)
{
    return (uint32_t)(SHORTEST * pow((double)LONGEST_MESSAGE / SHORTEST, quantile));
}

static uint64_t mean_wire_bytes(void)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < QUANTILES; i++)
        total += message_wire_bytes(length_at((i + 0.5) / QUANTILES));
    return total / QUANTILES;
}

static double idle_latency(const struct mix *mix, uint32_t length)
{
    return mix->idle_shortest +
           (mix->idle_short - mix->idle_shortest) * (length - SHORTEST) / (SHORT - SHORTEST);
}

static void take_parcel(struct message *message)
{
    struct parcel *parcel = container_of(message, struct parcel, message);
    struct mix *mix = parcel->mix;

    if (mix->idle_short > 0 && message->length <= SHORT)
        samples_add(&mix->slowdowns,
                    (double)message_age(message) / idle_latency(mix, message->length));
    mix->pending--;
    list_remove(&parcel->link);
    free(parcel);
}

static void send_parcel(struct mix *mix, unsigned from, unsigned to, uint32_t length)
{
    struct parcel *parcel = memory_take(sizeof(*parcel));

    *parcel = (struct parcel){ .message = { .arrived = take_parcel,
                                            .from = mix->bed->nodes[from],
                                            .to = mix->bed->nodes[to],
                                            .length = length },
                               .mix = mix };
    list_append(&mix->parcels, &parcel->link);
    mix->pending++;
    /* A sender that has been idle must know the time, as a process that polls would. */
    node_poll(parcel->message.from);
    message_send(&parcel->message);
}

static double measure_idle(struct mix *mix, uint32_t length)
{
    struct world *world = &mix->bed->fabric.world;
    uint64_t start = world->now;

    send_parcel(mix, 0, 1, length);
    if (!bed_await(mix->bed, &mix->pending, DRAIN_LIMIT))
        world_fail("a message is stuck on an idle network");
    uint64_t latency = world->now - start;

    world_run(world, MILLISECOND);
    return (double)latency;
}

struct samples mix_run(struct bed *bed, double load, uint64_t duration)
{
    struct fabric *fabric = &bed->fabric;
    struct mix mix = { .bed = bed };
    double gap = (double)fabric_time_for(&fabric->spec, mean_wire_bytes()) / load / bed->count;
    uint64_t random = fabric->spec.seed;

    list_init(&mix.parcels);
    mix.idle_shortest = measure_idle(&mix, SHORTEST);
    mix.idle_short = measure_idle(&mix, SHORT);
    for (uint64_t end = fabric->world.now + duration; fabric->world.now < end;) {
        unsigned from = random_next(&random) % bed->count;
        unsigned to = (from + 1 + random_next(&random) % (bed->count - 1)) % bed->count;

        send_parcel(&mix, from, to, length_at(random_fraction(&random)));
        world_run(&fabric->world, (uint64_t)(-gap * log1p(-random_fraction(&random))));
    }
    if (!bed_await(bed, &mix.pending, DRAIN_LIMIT))
        samples_free(&mix.slowdowns);
    list_for_each_safe(at, &mix.parcels)
        free(container_of(at, struct parcel, link));
    return mix.slowdowns;
}
