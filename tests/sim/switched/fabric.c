#include "switched/fabric.h"

#include "base/random.h"

#include <stdlib.h>

enum { PICOSECONDS = 1000 /* in a nanosecond */ };

#define HOLD_BACK (500 * MICROSECOND)

double random_fraction(uint64_t *state)
{
    return (double)(random_next(state) >> 11) * 0x1p-53;
}

static bool happens(struct fabric *fabric, double chance)
{
    return chance > 0 && random_fraction(&fabric->random) < chance;
}

uint64_t fabric_forward(struct fabric *fabric, uint32_t host, uint32_t bytes, bool *marked)
{
    const struct fabric_spec *spec = &fabric->spec;

    if (host >= FABRIC_HOSTS)
        world_fail("the switch has no port for host %u", host);
    struct port_counts *counts = &fabric->counts[host];
    uint64_t now = fabric->world.now * PICOSECONDS, start = MAX(now, fabric->free_at[host]);
    uint64_t queued = (start - now) * spec->mbit / (8 * MICROSECOND * PICOSECONDS);

    counts->frames++;
    counts->queue_sum += queued;
    counts->greatest_queue = MAX(counts->greatest_queue, queued);
    if (queued + bytes > spec->queue) {
        counts->drops++;
        return NEVER;
    }
    if (marked && spec->mark_above && queued > spec->mark_above) {
        counts->marks++;
        *marked = true;
    }
    fabric->free_at[host] = start + fabric_time_for(spec, (uint64_t)bytes * PICOSECONDS);
    if (happens(fabric, spec->loss))
        return NEVER;
    return (fabric->free_at[host] - now) / PICOSECONDS + spec->round_trip / 2 +
           (happens(fabric, spec->reordering) ? HOLD_BACK : 0);
}

void fabric_stall(struct fabric *fabric, uint32_t host, uint64_t duration)
{
    fabric->free_at[host] =
        MAX(fabric->world.now * PICOSECONDS, fabric->free_at[host]) + duration * PICOSECONDS;
}

static void reach_switch(struct event *event)
{
    struct packet *packet = container_of(event, struct packet, arrival);
    struct fabric *fabric = container_of(packet->world, struct fabric, world);
    uint32_t bytes = FRAME_OVERHEAD + packet_wire_bytes(packet);
    uint64_t delay = fabric_forward(fabric, packet->to >> 16, bytes, &packet->congested);

    list_remove(&packet->link);
    if (delay == NEVER)
        free(packet);
    else
        world_carry(&fabric->world, packet, delay);
}

/* A packet joins its port's queue only after @delay, when it has left its adapter. */
static void leave_device(struct world *world, struct packet *packet, uint64_t delay)
{
    packet->world = world;
    list_append(&world->in_flight, &packet->link);
    event_init(&packet->arrival, reach_switch);
    event_set(world, &packet->arrival, world->now + delay);
}

void fabric_init(struct fabric *fabric, const struct fabric_spec *spec)
{
    *fabric = (struct fabric){ .spec = *spec, .random = mix64(spec->seed) };
    world_init(&fabric->world);
    fabric->world.latency = 0;
    fabric->world.link = leave_device;
}
