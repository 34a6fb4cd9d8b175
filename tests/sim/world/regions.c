/* A device's TIDs and TID flows. */
#include "world/device.h"
#include "world/memory.h"

#include <stdlib.h>
#include <string.h>

enum { TID_INDEX_SHIFT = 22, SEQUENCES = 1 << HEADER_SEQUENCE_BITS };

/* It is also how many there are. */
static uint32_t parked_generation(const struct device *device)
{
    return (UINT32_C(1) << (device->hal.caps.psn_bits - HEADER_SEQUENCE_BITS)) - 1;
}

static struct tid_flow *flow_of(struct device *device, const struct hal_region *region)
{
    struct tid_flow *flow = &device->regions->flows[region->flow % DEVICE_MAX_FLOWS];

    if (!flow->owner || flow->owner != region->registration)
        world_fail("%c used a region that is not open", device->name);
    device->calls++;
    return flow;
}

static void device_region_rearm(struct hal *hal, struct hal_region *region)
{
    struct tid_flow *flow = flow_of(device_of(hal), region);

    flow->generation = (flow->generation + 1) % parked_generation(device_of(hal));
    flow->progress = 0;
    flow->out_of_sequence = false;
    region->generation = flow->generation;
}

/* Where flows protect them, TIDs are used again at once, which is the harder case. */
static bool map_run(struct device *device, struct hal_region *region, uint8_t *pages,
                    uint32_t count)
{
    struct regions *regions = device->regions;
    uint32_t total = device->personality.tids;

    for (uint32_t i = 0; i < total; i++) {
        uint32_t index = (regions->next_tid + i) % total;

        if (regions->tids[index].pages)
            continue;
        regions->tids[index] = (struct tid){ pages + region->length, count * HAL_PAGE };
        regions->next_tid = device->personality.checks_flows ? 0 : index + 1;
        region->tids[region->count++] = index << TID_INDEX_SHIFT | count;
        region->length += count * HAL_PAGE;
        return true;
    }
    return false;
}

static bool device_region_open(struct hal *hal, void *pages, uint32_t length,
                               struct hal_region *region)
{
    struct device *device = device_of(hal);
    const struct personality *personality = &device->personality;
    uint32_t flow = 0, left = MIN(length / HAL_PAGE, personality->region_pages);

    if (!length || ((uintptr_t)pages | length) % HAL_PAGE)
        world_fail("region_open() of %u bytes that are not whole pages", length);
    left = MIN(left, hal->caps.grant_size / HAL_PAGE);
    while (flow < personality->flows && device->regions->flows[flow].owner)
        flow++;
    if (flow == personality->flows || device->refuses_regions || device->is_dead)
        return false;
    region->length = region->count = 0;
    while (left && region->count < HAL_REGION_TIDS) {
        uint32_t count = MIN(left, personality->tid_pages - region->count % personality->tid_pages);

        if (!map_run(device, region, pages, count))
            break;
        left -= count;
    }
    if (!region->count)
        return false;
    region->flow = flow;
    device->regions->flows[flow].owner = region->registration = pages;
    device->regions->open++;
    device_region_rearm(hal, region);
    return true;
}

static void device_region_close(struct hal *hal, struct hal_region *region)
{
    struct device *device = device_of(hal);

    flow_of(device, region)->owner = NULL;
    for (uint32_t i = 0; i < region->count; i++)
        device->regions->tids[region->tids[i] >> TID_INDEX_SHIFT].pages = NULL;
    device->regions->open--;
    region->mark = device->arrivals;
}

static bool device_region_is_drained(struct hal *hal, const struct hal_region *region)
{
    const struct device *device = device_of(hal);

    return device->arrivals - device->queued_packets >= region->mark;
}

static uint32_t device_region_progress(struct hal *hal, const struct hal_region *region)
{
    return flow_of(device_of(hal), region)->progress;
}

static enum hal_status judge(const struct device *device, const struct packet *packet)
{
    const struct tid_flow *flow = &device->regions->flows[packet->flow % DEVICE_MAX_FLOWS];
    const struct tid *tid = &device->regions->tids[packet->tid >> TID_INDEX_SHIFT];
    uint32_t psn = header_psn(&packet->header);
    bool checks = device->personality.checks_flows;

    if (checks && (!flow->owner ||
                   (psn >> HEADER_SEQUENCE_BITS & parked_generation(device)) != flow->generation))
        return HAL_GENERATION_ERROR;
    if (packet->status == HAL_BAD_TID || !tid->pages ||
        packet->tid_offset + packet->length > tid->bytes)
        return HAL_BAD_TID;
    if (checks && (flow->out_of_sequence || psn % SEQUENCES != flow->progress))
        return HAL_SEQUENCE_ERROR;
    return HAL_PLACED;
}

/* The damage in a packet is found only when it has been stored, even over good bytes. */
bool device_regions_place(struct device *device, struct packet *packet)
{
    const struct personality *personality = &device->personality;

    if (!device->regions)
        world_fail("%c was sent an expected packet, but has no TIDs", device->name);
    struct tid_flow *flow = &device->regions->flows[packet->flow % DEVICE_MAX_FLOWS];
    const struct tid *tid = &device->regions->tids[packet->tid >> TID_INDEX_SHIFT];
    enum hal_status status = judge(device, packet);
    bool is_damaged = packet->status == HAL_DAMAGED;
    bool is_in_sequence = status == HAL_PLACED && personality->checks_flows;

    if (status == HAL_PLACED || status == HAL_SEQUENCE_ERROR)
        memcpy(tid->pages + packet->tid_offset, packet->payload, packet->length);
    if (!is_damaged || personality->damage_advances) {
        flow->progress += is_in_sequence;
        flow->out_of_sequence |= status == HAL_SEQUENCE_ERROR;
    }
    if (is_damaged)
        return true;
    packet->status = status;
    return !(is_in_sequence && packet->may_suppress);
}

/* The first generations soon wrap.  Those of a device that is opened again are far from the last
 * owner's, as src/hal_gen1/flows.c has them, so that its late packets are not placed. */
void device_regions_init(struct device *device)
{
    uint32_t parked = parked_generation(device);

    device->regions = memset(memory_take(sizeof(struct regions)), 0, sizeof(struct regions));
    for (unsigned i = 0; i < DEVICE_MAX_FLOWS; i++)
        device->regions->flows[i].generation =
            (parked - 3 + 1021 * device->world->devices_closed) % parked;
    device->ops.region_open = device_region_open;
    device->ops.region_close = device_region_close;
    device->ops.region_is_drained = device_region_is_drained;
    device->ops.region_rearm = device_region_rearm;
    device->ops.region_progress = device_region_progress;
}

void device_regions_fini(struct device *device)
{
    if (device->regions && device->regions->open)
        world_fail("%c left %u regions open", device->name, device->regions->open);
    device->world->devices_closed++;
    free(device->regions);
}
