#include "switched/rounds.h"

#include "world/memory.h"

#include <math.h>
#include <stdlib.h>

enum { REQUEST_LENGTH = 8 };

#define ROUND_LIMIT (20 * SECOND)

struct errand {
    struct message message;
    unsigned *pending;
    uint32_t reply_length;
};

static void finish_errand(struct message *message)
{
    --*container_of(message, struct errand, message)->pending;
}

static void reply(struct message *message)
{
    *message = (struct message){
        .arrived = finish_errand,
        .from = message->to,
        .to = message->from,
        .length = container_of(message, struct errand, message)->reply_length,
    };
    message_send(message);
}

static unsigned count_starters(const struct rounds *rounds)
{
    return rounds->kind == ROUND_GATHER ? 1 : rounds->nodes;
}

static bool run_round(struct bed *bed, const struct rounds *rounds, struct errand *errands)
{
    bool gathers = rounds->kind == ROUND_GATHER;
    unsigned pending = 0;

    for (unsigned step = 1; step < rounds->nodes; step++) {
        for (unsigned i = 0; i < count_starters(rounds); i++) {
            struct errand *errand = &errands[pending++];

            *errand = (struct errand){
                .message = { .arrived = gathers ? reply : finish_errand,
                             .from = bed->nodes[i],
                             .to = bed->nodes[(i + step) % rounds->nodes],
                             .length = gathers ? REQUEST_LENGTH : rounds->length },
                .pending = &pending,
                .reply_length = rounds->length,
            };
            message_send(&errand->message);
        }
    }
    return bed_await(bed, &pending, ROUND_LIMIT);
}

struct samples rounds_run(struct bed *bed, const struct rounds *rounds)
{
    const struct world *world = &bed->fabric.world;
    struct errand *errands =
        memory_take(sizeof(*errands) * count_starters(rounds) * (rounds->nodes - 1));
    uint64_t end = world->now + rounds->duration;
    struct samples times = { 0 };

    while (times.count < rounds->count || world->now < end) {
        uint64_t start = world->now;

        if (!run_round(bed, rounds, errands)) {
            samples_add(&times, INFINITY);
            break;
        }
        samples_add(&times, (double)(world->now - start) / MILLISECOND);
    }
    free(errands);
    return times;
}
