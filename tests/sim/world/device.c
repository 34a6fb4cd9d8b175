/* A device's life, and its receiving side. */
#include "world/device.h"

#include "base/random.h"
#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

#define WALL_CLOCK_AT_START (UINT64_C(1700000000) * SECOND)

struct personality personality_udp(void)
{
    return (struct personality){
        .is_udp = true,
        .caps = { .mtu = 1408,
                  .short_mtu = 1408,
                  .granule = 16,
                  .burst = 60 * KIB,
                  .psn_bits = 31,
                  .grant_size = 960 * KIB,
                  .queue_bytes = 128 * KIB,
                  .queue_packets = UINT32_MAX,
                  .first_window = 24 * KIB,
                  .min_timeout = 200 * MICROSECOND,
                  .timer_scale = 1,
                  .has_cookies = true,
                  .has_costly_sends = true,
                  .has_bounces = true,
                  .has_firewalls = true,
                  .has_short_headers = true,
                  .has_unknown_path = true },
        .padding = 8,
        .bytes_per_us = 1250,
        .send_room = 208 * KIB,
        .receive_room = 208 * KIB,
        .receive_headers = 256,
        .paths = 1,
        .bounces = true,
    };
}

struct personality personality_adapter(void)
{
    return (struct personality){
        .caps = { .mtu = 8 * KIB,
                  .short_mtu = 4 * KIB,
                  .granule = 64,
                  .burst = 128 * KIB,
                  .psn_bits = 31,
                  .dma_threshold = 16 * KIB,
                  .grant_size = 128 * KIB,
                  .queue_bytes = MIB,
                  .queue_packets = 128,
                  .first_window = 512 * KIB,
                  .min_timeout = 200 * MICROSECOND,
                  .timer_scale = 1,
                  .link_gbps = 100,
                  .has_dma = true },
        .padding = 4,
        .bytes_per_us = 12500,
        .send_room = 64 * KIB,
        .receive_room = 2 * MIB,
        .receive_headers = 2048,
        .paths = 1,
        .dma_slots = 16,
        .dma_read_delay = 3 * MICROSECOND,
        .dma_release_delay = 2 * MICROSECOND,
    };
}

struct personality personality_tids(void)
{
    struct personality personality = personality_adapter();

    personality.caps.has_regions = true;
    personality.flows = DEVICE_MAX_FLOWS;
    personality.tids = DEVICE_MAX_TIDS;
    personality.tid_pages = 4;
    personality.region_pages = HAL_REGION_TIDS;
    personality.checks_flows = true;
    return personality;
}

static void scramble(void *bytes, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)bytes)[i] ^= (uint8_t)random_next(&seed);
}

/* Damage to one word is the harder case, since the rest still looks right. */
static void damage_header(struct packet *packet, uint64_t seed)
{
    size_t word = mix64(seed) % (sizeof(packet->header) / sizeof(uint32_t));

    scramble((uint32_t *)&packet->header + word, sizeof(uint32_t), seed);
}

static bool has_payload_for_queue(const struct packet *packet)
{
    return !packet->is_expected || (packet->congested && packet->may_suppress);
}

/* False if the packet is not to be reported. */
static bool admit(struct device *device, struct packet *packet)
{
    const struct personality *personality = &device->personality;

    if (packet->status == HAL_DAMAGED)
        scramble(packet->payload, MIN(packet->length, 16), device->world->now);
    if (packet->status == HAL_BAD_HEADER)
        packet->length = 0;
    else if (!has_payload_for_queue(packet))
        return device_regions_place(device, packet);
    if (packet->status == HAL_BAD_TID)
        packet->status = HAL_RECEIVED;
    if (device->queued_bytes + packet->length > personality->receive_room) {
        device->overflows++;
        if (personality->is_udp || packet->status == HAL_DAMAGED)
            return false;
        packet->status = HAL_PAYLOAD_LOST;
    }
    if (packet->status == HAL_PAYLOAD_LOST && !packet->length)
        packet->status = HAL_RECEIVED;
    if (packet->status == HAL_PAYLOAD_LOST)
        packet->length = 0;
    device->queued_bytes += packet->length;
    return true;
}

static struct hal_time device_clock(struct hal *hal)
{
    const struct device *device = device_of(hal);

    return (struct hal_time){ device->world->now + WALL_CLOCK_AT_START, device->world->now };
}

static uint32_t device_overruns(struct hal *hal)
{
    return (uint32_t)device_of(hal)->overflows;
}

void device_take(struct device *device, struct packet *packet)
{
    bool is_full = device->queued_packets >= device->personality.receive_headers;

    device->overflows += is_full;
    if (is_full || device->is_dead || !admit(device, packet)) {
        free(packet);
        return;
    }
    if (packet->status == HAL_DAMAGED)
        damage_header(packet, device->world->now);
    device->queued_packets++;
    device->arrivals++;
    packet->arrived = device->ops.clock ? device_clock(&device->hal).wall : 0;
    list_append(&device->queue, &packet->link);
    device->wake(device->owner);
}

static struct hal_packet to_hal_packet(struct device *device, struct packet *packet)
{
    bool has_payload = has_payload_for_queue(packet);

    device->queued_packets--;
    device->queued_bytes -= has_payload ? packet->length : 0;
    list_append(&device->received, &packet->link);
    return (struct hal_packet){
        .header = &packet->header,
        .payload = has_payload && packet->length ? packet->payload : NULL,
        .length = packet->length,
        .source = packet->from >> 16,
        .status = packet->status,
        .net_error = packet->status == HAL_BOUNCED ? NET_ERROR_CLOSED_PORT : NET_ERROR_NONE,
        .congested = packet->congested,
        .arrived = packet->arrived,
        .source_port = (uint16_t)packet->from,
    };
}

static unsigned device_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    struct device *device = device_of(hal);
    unsigned count = 0;

    device->calls++;
    packets_free(&device->received);
    hal->released = device->finished;
    if (device->personality.most_at_once)
        max = MIN(max, device->personality.most_at_once);
    while (count < max && !list_is_empty(&device->queue))
        packets[count++] = to_hal_packet(device, packet_at(list_pop(&device->queue)));
    return count;
}

static unsigned device_service(struct hal *hal, uint64_t now)
{
    struct device *device = device_of(hal);
    unsigned events = device->events;

    (void)now;
    device->calls++;
    packets_free(&device->received);
    device->events = 0;
    hal->needs_service = false;
    return events;
}

static uint64_t device_prepare_sleep(struct hal *hal)
{
    struct device *device = device_of(hal);

    packets_free(&device->received);
    return list_is_empty(&device->queue) ? NEVER : 0;
}

static bool device_is_from(struct hal *hal, const struct hal_packet *packet, uint64_t locator)
{
    (void)hal;
    return packet->source == locator >> 16;
}

/* Each rail is a subnet.  The faster is the better, and another rail's is the last resort. */
static uint64_t device_locate(struct hal *hal, const struct hal_address *address,
                              struct hal_link *link)
{
    uint64_t locator = hal_address_is_mapped(address) ? hal_address_bits(address) : 0;

    if (rail_of_locator(locator) == rail_of_locator(hal->locator))
        link->rating = device_of(hal)->personality.bytes_per_us;
    return locator;
}

static uint64_t device_source(struct hal *hal, const struct hal_packet *packet)
{
    (void)hal;
    return (uint64_t)packet->source << 16 | packet->source_port;
}

static void device_close(struct hal *hal)
{
    struct device *device = device_of(hal);

    transmit_abort_dma(device);
    device_regions_fini(device);
    packets_free(&device->queue);
    packets_free(&device->received);
    map_remove(&device->world->devices, &hal->locator);
    free(device);
}

struct device *device_open(struct world *world, const struct personality *personality,
                           uint64_t locator)
{
    struct device *device = memory_take(sizeof(*device));

    *device = (struct device){
        .hal = { .ops = &device->ops, .fd = -1, .locator = locator, .caps = personality->caps },
        .ops = { .close = device_close,
                 .is_from = device_is_from,
                 .locate = personality->is_udp ? device_locate : NULL,
                 .source = personality->is_udp ? device_source : NULL,
                 .receive = device_receive,
                 .service = device_service,
                 .clock = personality->is_udp ? device_clock : NULL,
                 .overruns = personality->is_udp ? device_overruns : NULL,
                 .prepare_sleep = device_prepare_sleep },
        .personality = *personality,
        .world = world,
    };
    list_init(&device->queue);
    list_init(&device->received);
    transmit_init(device);
    if (personality->caps.has_regions)
        device_regions_init(device);
    if (device_find(world, locator) || !map_add(&world->devices, &device->hal.locator))
        world_fail("cannot add a device at %#lx", locator);
    return device;
}

struct device *device_find(const struct world *world, uint64_t locator)
{
    uint64_t *found = map_find(&world->devices, locator);

    return found ? container_of(found, struct device, hal.locator) : NULL;
}

void device_raise(struct device *device, unsigned events)
{
    if (device->is_dead)
        return;
    if (events & (HAL_EVENT_RESET | HAL_EVENT_DEAD))
        transmit_abort_dma(device);
    device->is_dead |= events & HAL_EVENT_DEAD;
    device->events |= events;
    device->hal.needs_service = true;
    device->wake(device->owner);
}
