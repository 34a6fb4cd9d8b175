#include "plan.h"

#include <string.h>

#include "buffer.h"
#include "check.h"

struct program program;

static struct {
    uint64_t random;
    const char *scene;
    int endpoints[MAX_RANKS];
    bool addresses[MAX_RANKS][MAX_ENDPOINTS];
} plan;

int below(int limit)
{
    return (int)(next_random(&plan.random) % (unsigned)limit);
}

int between(int least, int most)
{
    return least + below(most - least + 1);
}

bool one_in(int count)
{
    return !below(count);
}

int other_rank(int rank)
{
    return (rank + between(1, program.rank_count - 1)) % program.rank_count;
}

void add_step(int rank, struct step step)
{
    CHECK(program.step_counts[rank] < MAX_STEPS);
    step.scene = plan.scene;
    program.steps[rank][program.step_counts[rank]++] = step;
}

void add_range_step(int rank, enum action action, struct range range)
{
    if (range.first < range.end)
        add_step(rank, (struct step){ action, .range = range });
}

static struct step await_step(enum action action, unsigned ranks)
{
    struct step step = { .action = action };

    for (int rank = 0; rank < program.rank_count; rank++)
        step.until[rank] = ranks & RANK_BIT(rank) ? program.step_counts[rank] : 0;
    return step;
}

void add_await(int rank, unsigned others)
{
    if (others & ~RANK_BIT(rank))
        add_step(rank, await_step(PICK(AWAIT_OUTSIDE, AWAIT_POLLING), others & ~RANK_BIT(rank)));
}

void add_barrier(void)
{
    struct step step = await_step(AWAIT_OUTSIDE, ALL_RANKS);

    for (int rank = 0; rank < program.rank_count; rank++) {
        step.action = PICK(AWAIT_OUTSIDE, AWAIT_POLLING);
        add_step(rank, step);
    }
}

int endpoint_of(int rank)
{
    return plan.endpoints[rank];
}

bool has_address(int rank, int endpoint)
{
    return plan.addresses[rank][endpoint];
}

int pick_source(int rank, int endpoint)
{
    return has_address(rank, endpoint) && one_in(2) ? endpoint : ANY_SOURCE;
}

void ensure_connected(int rank, int peer)
{
    if (!has_address(rank, endpoint_of(peer)) || one_in(8))
        add_step(rank, (struct step){ CONNECT, .endpoint = endpoint_of(peer) });
    plan.addresses[rank][endpoint_of(peer)] = true;
}

void add_disconnect(int rank, int endpoint, enum action how)
{
    if (has_address(rank, endpoint))
        add_step(rank, (struct step){ how, .endpoint = endpoint });
    plan.addresses[rank][endpoint] = false;
}

void note_broken_link(int rank, int peer)
{
    plan.addresses[rank][endpoint_of(peer)] = plan.addresses[peer][endpoint_of(rank)] = false;
}

static void add_open(int rank)
{
    CHECK(program.endpoint_count < MAX_ENDPOINTS);
    plan.endpoints[rank] = program.endpoint_count++;
    program.owners[endpoint_of(rank)] = rank;
    memset(plan.addresses[rank], 0, sizeof(plan.addresses[rank]));
    add_step(rank, (struct step){ OPEN, .endpoint = endpoint_of(rank) });
}

void add_restart(int rank, enum action how)
{
    add_step(rank, (struct step){ .action = how });
    add_open(rank);
}

/* Gives up some addresses, of peers that are there and of peers that have gone. */
static void add_idle_disconnects(void)
{
    for (int rank = 0; rank < program.rank_count; rank++) {
        for (int endpoint = 0; endpoint < program.endpoint_count; endpoint++) {
            if (one_in(5))
                add_disconnect(rank, endpoint, PICK(DISCONNECT, FORCE_DISCONNECT));
        }
    }
}

static void add_scene(void)
{
    static const struct {
        const char *name;
        void (*add)(void);
    } scenes[] = { { "chatter", add_chatter },
                   { "flood", add_flood },
                   { "stream", add_stream },
                   { "late reaping", add_late_reaping } };
    int scene = PICK(0, 0, 1, 1, 1, 1, 2, 3, 3);

    plan.scene = scenes[scene].name;
    scenes[scene].add();
    add_barrier();
    add_idle_disconnects();
}

void program_generate(uint64_t seed)
{
    memset(&plan, 0, sizeof(plan));
    plan.random = program.seed = seed;
    program.rank_count = between(2, MAX_RANKS);
    program.unexpected_mb = between(0, 2);
    program.loss = PICK(0, 0, 0, 0, 50, 500);
    program.reads_peer = !one_in(4);
    program.endpoint_count = program.message_count = program.receive_count = 0;
    program.group_count = UNUSED_GROUP + 1;
    memset(program.step_counts, 0, sizeof(program.step_counts));

    plan.scene = "start";
    for (int rank = 0; rank < program.rank_count; rank++)
        add_open(rank);
    for (int scenes = between(2, 4); scenes > 0; scenes--)
        add_scene();
    plan.scene = "end";
    for (int rank = 0; rank < program.rank_count; rank++)
        add_step(rank, (struct step){ .action = PICK(CLOSE, FORCE_CLOSE, FINALIZE, EXIT) });
}
