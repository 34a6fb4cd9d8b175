/* Many messages and many ranks at once. */
#include <stdlib.h>
#include <unistd.h>

#include "transfer.h"

enum { MANY_RANKS = 5 };

static struct transfer **new_list(int count)
{
    struct transfer **list = calloc(count, sizeof(*list));

    CHECK(list);
    return list;
}

/* Rank 0 starts every send before rank 1 asks for any, and then it asks for the last first. */
static void flood_then_reverse(struct rank *rank, int count, uint32_t length)
{
    struct transfer **sends = new_list(count);

    for (int i = 0; rank->index == 0 && i < count; i++)
        sends[i] = start_send(rank, 1, numbered(i, length));
    barrier(rank);
    for (int i = count - 1; i >= 0; i--) {
        if (rank->index == 0)
            finish_send(sends[i]);
        else
            receive_blocking(rank, 0, numbered(i, length));
    }
    free(sends);
}

CASE(traffic_many_small_messages_wait, 2, 0)
{
    flood_then_reverse(rank, 10000, 24);
}

CASE(traffic_many_pages_wait, 2, DATA)
{
    flood_then_reverse(rank, 2000, 4096);
}

CASE(traffic_many_rendezvous_wait, 2, DATA)
{
    flood_then_reverse(rank, 150, 140001);
}

static void post_then_flood(struct rank *rank, int count, uint32_t length)
{
    struct transfer **transfers = new_list(count);

    for (int i = count - 1; rank->index == 1 && i >= 0; i--)
        transfers[i] = post_for(rank, i % 2 ? 0 : ANY_RANK, numbered(i, length));
    barrier(rank);
    for (int i = 0; rank->index == 0 && i < count; i++)
        transfers[i] = start_send(rank, 1, numbered(i, length));
    for (int i = 0; i < count; i++) {
        if (rank->index == 0)
            finish_send(transfers[i]);
        else
            finish_receive(rank, transfers[i], 0, numbered(i, length));
    }
    free(transfers);
}

CASE(traffic_many_receives_posted, 2, 0)
{
    post_then_flood(rank, 10000, 8);
}

CASE(traffic_many_rendezvous_in_flight, 2, DATA)
{
    post_then_flood(rank, 150, 140001);
}

static struct message in_stream(int from, int i)
{
    return tagged(TAG(from, 0, 0), 2 * i + from, i % 4 ? i % 97 : i * 7 % 3000);
}

/* Neither side asks for anything until it has sent all, so full rings must not stop either. */
CASE(traffic_blocking_floods_cross, 2, 0)
{
    enum { MESSAGES = 4000 };

    for (int i = 0; i < MESSAGES; i++)
        send_blocking(rank, !rank->index, in_stream(rank->index, i));
    for (int i = 0; i < MESSAGES; i++)
        receive_blocking(rank, !rank->index, in_stream(!rank->index, i));
}

CASE(traffic_receiver_keeps_leaving, 2, 0)
{
    for (int i = 0; i < 6000; i++) {
        if (rank->index == 0) {
            send_blocking(rank, 1, in_stream(0, i));
            continue;
        }
        if (i % 2000 == 0)
            usleep(20000);
        receive_blocking(rank, 0, in_stream(0, i));
    }
}

CASE(traffic_ping_pong, 2, 0)
{
    for (int i = 0; i < 1000; i++) {
        if (rank->index == i % 2)
            send_blocking(rank, !rank->index, numbered(i, i % 70));
        else
            receive_blocking(rank, !rank->index, numbered(i, i % 70));
    }
}

static struct message between(int from, int to, int kind)
{
    return numbered(from << 16 | to << 8 | kind, kind_lengths[kind]);
}

CASE(traffic_all_to_all, MANY_RANKS, DATA)
{
    const int me = rank->index;
    struct transfer *sends[MANY_RANKS], *receives[MANY_RANKS];

    for (int kind = 0; kind < KINDS; kind++) {
        for (int peer = 0; peer < MANY_RANKS; peer++) {
            sends[peer] = start_send(rank, peer, between(me, peer, kind));
            receives[peer] = post_for(rank, kind % 2 ? peer : ANY_RANK, between(peer, me, kind));
        }
        for (int peer = 0; peer < MANY_RANKS; peer++) {
            finish_receive(rank, receives[peer], peer, between(peer, me, kind));
            finish_send(sends[peer]);
        }
    }
}

/* Senders compete for wildcard receives, and each one's messages stay in order. */
CASE(traffic_many_to_one, MANY_RANKS, DATA)
{
    enum { EACH = 60, ROOM = 200003 };
    int next[MANY_RANKS] = { 0 };

    for (int i = 0; rank->index != 0 && i < EACH; i++)
        send_blocking(rank, 0, numbered(rank->index << 16 | i, kind_lengths[i % (KINDS - 1)]));
    for (int left = EACH * (MANY_RANKS - 1); rank->index == 0 && left > 0; left--) {
        struct transfer *receive = post_receive(rank, ANY_RANK, NO_BITS, NO_BITS, ROOM);
        psm2_mq_status2_t status;

        OK(psm2_mq_wait2(&receive->req, &status));
        const uint32_t from = status.msg_tag.tag0 >> 16;

        CHECK(from > 0 && from < MANY_RANKS);
        const int i = next[from]++;

        verify_receive(receive, &status, rank->peers[from],
                       numbered(from << 16 | i, kind_lengths[i % (KINDS - 1)]));
    }
}

/* Random traffic. Every rank draws the same plan. Word 1 of a tag names a channel between two
 * ranks, and every receive selects it, so order alone decides which message a wildcard gets.
 */
enum { MIX_RANKS = 3, MIX_ROUNDS = 12, MIX_STEPS = 120 };

struct step {
    int from, to;
    struct message message;
    uint32_t room;
    bool directed, exact, claimed;
    struct transfer *send, *receive;
};

static uint32_t draw(uint64_t *random, uint32_t limit)
{
    return next_random(random) % limit;
}

static struct step draw_step(uint64_t *random, uint32_t id)
{
    struct step step = { 0 };

    step.from = draw(random, MIX_RANKS);
    step.to = draw(random, MIX_RANKS);

    const uint32_t channel = draw(random, 3), length = draw(random, 2U << draw(random, 18));

    step.message = tagged(
        TAG(id, step.from << 16 | step.to << 8 | channel, draw(random, UINT32_MAX)), id, length);
    step.message.flags = draw(random, 6) ? 0 : PSM2_MQ_FLAG_SENDSYNC;
    step.room = draw(random, 5) ? length : draw(random, 2 * length + 1);
    step.directed = draw(random, 2);
    step.exact = draw(random, 2);
    step.claimed = channel == 0;
    return step;
}

/* Starts this rank's sends and posts its receives, each in plan order, at a random pace. */
static void start_steps(struct rank *rank, struct step *steps, uint64_t *pace)
{
    for (int sent = 0, posted = 0; sent < MIX_STEPS || posted < MIX_STEPS;) {
        if (sent < MIX_STEPS && draw(pace, 2)) {
            struct step *step = &steps[sent++];

            if (step->from == rank->index)
                step->send = start_send(rank, step->to, step->message);
        } else if (posted < MIX_STEPS) {
            struct step *step = &steps[posted++];

            if (step->to == rank->index && !step->claimed)
                step->receive =
                    post_receive(rank, step->directed ? step->from : ANY_RANK, step->message.tag,
                                 step->exact ? ALL_BITS : TAG(0, UINT32_MAX, 0), step->room);
        }
        if (!draw(pace, 8))
            progress(rank);
    }
}

static void finish_steps(struct rank *rank, struct step *steps)
{
    for (struct step *step = steps + MIX_STEPS; step-- > steps;) {
        if (step->to != rank->index)
            continue;
        if (step->claimed)
            step->receive = claim_message(rank, step->from, step->message, step->room);
        finish_receive(rank, step->receive, step->from, step->message);
    }
    for (struct step *step = steps; step < steps + MIX_STEPS; step++) {
        if (step->send)
            finish_send(step->send);
    }
}

CASE(traffic_random_mix, MIX_RANKS, DATA)
{
    uint64_t plan = settings.seed, pace = ~settings.seed + rank->index;
    struct step steps[MIX_STEPS];

    for (int round = 0; round < MIX_ROUNDS; round++) {
        note("round %d of --seed %llu", round, (unsigned long long)settings.seed);
        for (int i = 0; i < MIX_STEPS; i++)
            steps[i] = draw_step(&plan, round * MIX_STEPS + i);
        start_steps(rank, steps, &pace);
        finish_steps(rank, steps);
    }
    barrier(rank);
    check_nothing_waits(rank);
}
