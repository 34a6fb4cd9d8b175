/* A device's sending side: PIO or a socket, which copy at once, and DMA, which does not. */
#include "world/device.h"
#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

enum { ROUTE_LEVEL_SHIFT = 48, ROUTE_PATH_SHIFT = 56, SEQUENCES = 1 << HEADER_SEQUENCE_BITS };

/* One bulk send by DMA. */
struct transfer {
    struct list link;
    struct event event;
    struct device *device;
    struct list packets;
    uint64_t dma_number;
    const uint8_t *data;
    uint32_t length;
    uint8_t original[];
};

static uint64_t device_route(struct hal *hal, uint64_t locator, unsigned service_level,
                             unsigned path)
{
    return locator | (uint64_t)service_level << ROUTE_LEVEL_SHIFT |
           (uint64_t)(path % device_of(hal)->personality.paths) << ROUTE_PATH_SHIFT;
}

static struct packet *build(struct device *device, uint64_t route, const struct hal_header *header,
                            const void *payload, uint32_t length)
{
    struct packet *packet = packet_create(ALIGN_UP(length, device->personality.padding));

    packet->from = device->hal.locator;
    packet->to = route & ((UINT64_C(1) << ROUTE_LEVEL_SHIFT) - 1);
    packet->path = route >> ROUTE_PATH_SHIFT;
    packet->sender = device->name;
    packet->bounces = device->personality.bounces;
    packet->header = *header;
    if (!device->hal.caps.has_cookies) {
        header_set_cookie(&packet->header, route);
        packet->header.sender = (uint32_t)device->world->now;
        packet->header.kdeth = (header->kdeth & KDETH_SOFTWARE) | UINT32_C(1) << 30;
    }
    packet->is_short = header->opcode == HAL_OPCODE_MORE;
    if (packet->is_short) {
        struct hal_short_header shortened;

        if (!device->hal.caps.has_short_headers)
            world_fail("a MORE, on a device without short headers");
        header_shorten(&shortened, header);
        header_expand(&packet->header, &shortened);
    }
    if (length)
        memcpy(packet->payload, payload, length);
    memset(packet->payload + length, 0, packet->length - length);
    return packet;
}

static void put_on_link(struct device *device, struct packet *packet)
{
    struct world *world = device->world;
    uint64_t bytes = packet_wire_bytes(packet);

    device->link_free_at = MAX(device->link_free_at, world->now) +
                           bytes * MICROSECOND / device->personality.bytes_per_us + 1;
    world->link(world, packet, device->link_free_at - world->now);
}

static void put_all_on_link(struct device *device, struct list *packets)
{
    while (!list_is_empty(packets))
        put_on_link(device, packet_at(list_pop(packets)));
}

static bool is_open(struct device *device)
{
    device->calls++;
    return !device->is_dead && device->world->now >= device->full_until;
}

static bool has_room(struct device *device)
{
    uint64_t busy_for = device->link_free_at - MIN(device->link_free_at, device->world->now);

    return is_open(device) && busy_for * device->personality.bytes_per_us / MICROSECOND <
                                  device->personality.send_room;
}

static bool has_dma_slot(struct device *device)
{
    return is_open(device) &&
           device->hal.issued - device->hal.released < device->personality.dma_slots;
}

static bool device_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                        const void *payload, uint32_t length)
{
    struct device *device = device_of(hal);
    uint32_t gain = header->opcode == HAL_OPCODE_MORE ? HAL_SHORT_SAVING : 0;
    bool is_padded_hello = hal->caps.has_unknown_path && length <= hal->caps.mtu;

    if (length > hal->caps.short_mtu + gain && !is_padded_hello)
        world_fail("send() of %u bytes, above short_mtu", length);
    if (!has_room(device))
        return false;
    put_on_link(device, build(device, route, header, payload, length));
    return true;
}

static void end_transfer(struct transfer *transfer)
{
    struct device *device = transfer->device;

    device->finished = transfer->dma_number;
    event_set(device->world, &transfer->event, NEVER);
    packets_free(&transfer->packets);
    list_remove(&transfer->link);
    free(transfer);
}

static void advance_transfer(struct event *event)
{
    struct transfer *transfer = container_of(event, struct transfer, event);
    struct device *device = transfer->device;

    if (transfer->length && memcmp(transfer->data, transfer->original, transfer->length) != 0)
        world_fail("data changed while %c's DMA could still read it", device->name);
    if (list_is_empty(&transfer->packets)) {
        end_transfer(transfer);
        return;
    }
    put_all_on_link(device, &transfer->packets);
    event_set(device->world, event, device->link_free_at + device->personality.dma_release_delay);
}

static void start_transfer(struct device *device, struct list *packets, const uint8_t *data,
                           uint32_t length)
{
    struct transfer *transfer = memory_take(sizeof(*transfer) + length);

    *transfer = (struct transfer){
        .device = device, .dma_number = ++device->hal.issued, .data = data, .length = length
    };
    if (length)
        memcpy(transfer->original, data, length);
    list_init(&transfer->packets);
    list_splice(&transfer->packets, packets);
    list_append(&device->transfers, &transfer->link);
    device->last_read =
        MAX(device->last_read + 1, device->world->now + device->personality.dma_read_delay);
    event_init(&transfer->event, advance_transfer);
    event_set(device->world, &transfer->event, device->last_read);
}

void transmit_abort_dma(struct device *device)
{
    list_for_each_safe(at, &device->transfers)
        end_transfer(container_of(at, struct transfer, link));
}

static struct packet *cut(struct device *device, uint64_t route, const struct hal_bulk *bulk,
                          uint32_t at, uint32_t length, uint32_t psn)
{
    struct hal_header header = *bulk->header;
    uint32_t psn_mask = (UINT32_C(1) << device->hal.caps.psn_bits) - 1;
    bool is_last = at + length == bulk->length;
    bool asks_unasked = at && device->hal.caps.has_dma;

    header_set_psn(&header, psn & psn_mask,
                   is_last && (header_wants_ack(bulk->header) || asks_unasked));
    header.word[HAL_OFFSET_WORD] += at;
    if (hal_bulk_is_more(bulk, at))
        header.opcode = HAL_OPCODE_MORE;
    struct packet *packet =
        build(device, route, &header, at ? bulk->data + at : bulk->data, length);

    packet->is_bulk = true;
    return packet;
}

static void check_fragment(const struct hal_bulk *bulk, const struct hal_caps *caps, uint32_t most)
{
    if (!bulk->fragment || bulk->fragment > most || bulk->fragment % caps->granule)
        world_fail("a fragment of %u bytes; the most is %u", bulk->fragment, most);
}

static bool device_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct device *device = device_of(hal);
    uint32_t at = 0, psn = header_psn(bulk->header);
    struct list packets;

    check_fragment(bulk, &hal->caps, hal->caps.mtu);
    if (bulk->length > hal->caps.burst + hal->caps.burst / bulk->fragment * bulk->gain)
        world_fail("send_bulk() of %u bytes, above the burst", bulk->length);
    if (hal->caps.has_dma ? !has_dma_slot(device) : !has_room(device))
        return false;
    list_init(&packets);
    do {
        uint32_t length = hal_bulk_payload(bulk, at);

        list_append(&packets, &cut(device, route, bulk, at, length, psn++)->link);
        at += length;
    } while (at < bulk->length);
    if (hal->caps.has_dma)
        start_transfer(device, &packets, bulk->data, bulk->length);
    else
        put_all_on_link(device, &packets);
    return true;
}

/* The packet that takes the bytes of @bulk from @at to byte @offset of the region. */
static struct packet *cut_expected(struct device *device, uint64_t route,
                                   const struct hal_bulk *bulk, const struct hal_region *region,
                                   uint32_t at, uint32_t offset, uint32_t psn)
{
    uint32_t index = 0;

    for (; index < region->count && offset >= hal_tid_bytes(region->tids[index]); index++)
        offset -= hal_tid_bytes(region->tids[index]);
    if (index == region->count || offset % bulk->fragment)
        world_fail("send_expected() past its region, or from within a packet");
    uint32_t length =
        MIN(MIN(bulk->fragment, bulk->length - at), hal_tid_bytes(region->tids[index]) - offset);
    struct packet *packet = cut(device, route, bulk, at, length, psn);

    packet->is_expected = true;
    packet->may_suppress = at + length < bulk->length;
    packet->flow = region->flow;
    packet->tid = region->tids[index];
    packet->tid_offset = offset;
    packet->header.kdeth = packet->tid | offset / 4;
    return packet;
}

static uint32_t device_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                                     const struct hal_region *region, uint32_t offset)
{
    struct device *device = device_of(hal);
    uint32_t at = 0, psn = header_psn(bulk->header);
    bool by_dma = hal->caps.has_dma;
    struct list packets;

    check_fragment(bulk, &hal->caps, by_dma ? hal->caps.mtu : hal->caps.short_mtu);
    if (!bulk->length || bulk->length % device->personality.padding)
        world_fail("send_expected() of %u bytes", bulk->length);
    if (by_dma && !has_dma_slot(device))
        return 0;
    list_init(&packets);
    while (at < bulk->length && (by_dma || has_room(device))) {
        struct packet *packet = cut_expected(device, route, bulk, region, at, offset + at, psn);

        at += packet->length;
        psn = psn - psn % SEQUENCES + (psn + 1) % SEQUENCES;
        list_append(&packets, &packet->link);
        if (!by_dma)
            put_all_on_link(device, &packets);
    }
    if (by_dma)
        start_transfer(device, &packets, bulk->data, bulk->length);
    return at;
}

void transmit_init(struct device *device)
{
    list_init(&device->transfers);
    device->ops.route = device_route;
    device->ops.send = device_send;
    device->ops.send_bulk = device_send_bulk;
    if (device->hal.caps.has_regions)
        device->ops.send_expected = device_send_expected;
}
