#include "world/world.h"

#include "world/device.h"
#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

void world_init(struct world *world)
{
    *world = (struct world){
        .now = SECOND, .latency = 5 * MICROSECOND, .path_mtu = UINT32_MAX, .link = world_carry
    };
    list_init(&world->in_flight);
}

void world_fini(struct world *world)
{
    packets_free(&world->in_flight);
    map_fini(&world->devices);
}

bool world_step(struct world *world, uint64_t limit)
{
    uint64_t due = timers_next_due(&world->events);

    if (due == NEVER || due > limit)
        return false;
    struct event *event = container_of(timers_take_due(&world->events, due), struct event, timer);

    world->now = MAX(world->now, due);
    event->fire(event);
    return true;
}

void world_run(struct world *world, uint64_t duration)
{
    uint64_t end = world->now + duration;

    while (world_step(world, end))
        continue;
    world->now = end;
}

void world_bounce(struct world *world, struct packet *packet)
{
    if (packet->is_short) {
        free(packet);
        return;
    }
    packet->to = packet->from;
    packet->status = HAL_BOUNCED;
    packet->bounces = false;
    packet->length = 0;
    world_carry(world, packet, 0);
}

static void arrive(struct event *event)
{
    struct packet *packet = container_of(event, struct packet, arrival);
    struct device *device = device_find(packet->world, packet->to);

    list_remove(&packet->link);
    if (device)
        device_take(device, packet);
    else if (packet->bounces)
        world_bounce(packet->world, packet);
    else
        free(packet);
}

void world_carry(struct world *world, struct packet *packet, uint64_t delay)
{
    if (packet_width(packet) > world->path_mtu) {
        free(packet);
        return;
    }
    packet->world = world;
    list_append(&world->in_flight, &packet->link);
    event_init(&packet->arrival, arrive);
    event_set(world, &packet->arrival, world->now + world->latency + delay);
}

void event_init(struct event *event, void (*fire)(struct event *event))
{
    timer_init(&event->timer);
    event->fire = fire;
}

void event_set(struct world *world, struct event *event, uint64_t due)
{
    timer_set(&world->events, &event->timer, due);
}

struct packet *packet_create(uint32_t length)
{
    struct packet *packet = memory_take(offsetof(struct packet, payload) + length);

    memset(packet, 0, offsetof(struct packet, payload));
    packet->length = length;
    return packet;
}

struct packet *packet_copy(const struct packet *packet)
{
    return memcpy(packet_create(packet->length), packet,
                  offsetof(struct packet, payload) + packet->length);
}

void packets_free(struct list *packets)
{
    list_for_each_safe(at, packets)
        free(packet_at(at));
    list_init(packets);
}
