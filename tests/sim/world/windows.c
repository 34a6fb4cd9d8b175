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

static struct tid_flow *flow_of(struct device *device, const struct hal_window *window)
{
    struct tid_flow *flow = &device->windows->flows[window->flow % DEVICE_MAX_FLOWS];

    if (!flow->owner || flow->owner != window->registration)
        world_fail("%c used a window that is not open", device->name);
    device->calls++;
    return flow;
}

static void device_window_rearm(struct hal *hal, struct hal_window *window)
{
    struct tid_flow *flow = flow_of(device_of(hal), window);

    flow->generation = (flow->generation + 1) % parked_generation(device_of(hal));
    flow->progress = 0;
    flow->out_of_sequence = false;
    window->generation = flow->generation;
}

/* Where flows protect them, TIDs are used again at once, which is the harder case. */
static bool map_run(struct device *device, struct hal_window *window, uint8_t *pages,
                    uint32_t count)
{
    struct windows *windows = device->windows;
    uint32_t total = device->personality.tids;

    for (uint32_t i = 0; i < total; i++) {
        uint32_t index = (windows->next_tid + i) % total;

        if (windows->tids[index].pages)
            continue;
        windows->tids[index] = (struct tid){ pages + window->length, count * HAL_PAGE };
        windows->next_tid = device->personality.checks_flows ? 0 : index + 1;
        window->tids[window->count++] = index << TID_INDEX_SHIFT | count;
        window->length += count * HAL_PAGE;
        return true;
    }
    return false;
}

static bool device_window_open(struct hal *hal, void *pages, uint32_t length,
                               struct hal_window *window)
{
    struct device *device = device_of(hal);
    const struct personality *personality = &device->personality;
    uint32_t flow = 0, left = MIN(length / HAL_PAGE, personality->window_pages);

    if (!length || ((uintptr_t)pages | length) % HAL_PAGE)
        world_fail("window_open() of %u bytes that are not whole pages", length);
    left = MIN(left, hal->caps.window / HAL_PAGE);
    while (flow < personality->flows && device->windows->flows[flow].owner)
        flow++;
    if (flow == personality->flows || device->refuses_windows || device->is_dead)
        return false;
    window->length = window->count = 0;
    while (left && window->count < HAL_WINDOW_TIDS) {
        uint32_t count = MIN(left, personality->tid_pages - window->count % personality->tid_pages);

        if (!map_run(device, window, pages, count))
            break;
        left -= count;
    }
    if (!window->count)
        return false;
    window->flow = flow;
    device->windows->flows[flow].owner = window->registration = pages;
    device->windows->open++;
    device_window_rearm(hal, window);
    return true;
}

static void device_window_close(struct hal *hal, struct hal_window *window)
{
    struct device *device = device_of(hal);

    flow_of(device, window)->owner = NULL;
    for (uint32_t i = 0; i < window->count; i++)
        device->windows->tids[window->tids[i] >> TID_INDEX_SHIFT].pages = NULL;
    device->windows->open--;
    window->mark = device->arrivals;
}

static bool device_window_is_settled(struct hal *hal, const struct hal_window *window)
{
    const struct device *device = device_of(hal);

    return device->arrivals - device->queued_packets >= window->mark;
}

static uint32_t device_window_progress(struct hal *hal, const struct hal_window *window)
{
    return flow_of(device_of(hal), window)->progress;
}

static enum hal_status judge(const struct device *device, const struct packet *packet)
{
    const struct tid_flow *flow = &device->windows->flows[packet->flow % DEVICE_MAX_FLOWS];
    const struct tid *tid = &device->windows->tids[packet->tid >> TID_INDEX_SHIFT];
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
bool windows_place(struct device *device, struct packet *packet)
{
    const struct personality *personality = &device->personality;

    if (!device->windows)
        world_fail("%c was sent an expected packet, but has no TIDs", device->name);
    struct tid_flow *flow = &device->windows->flows[packet->flow % DEVICE_MAX_FLOWS];
    const struct tid *tid = &device->windows->tids[packet->tid >> TID_INDEX_SHIFT];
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

void windows_init(struct device *device)
{
    device->windows = memset(memory_take(sizeof(struct windows)), 0, sizeof(struct windows));
    for (unsigned i = 0; i < DEVICE_MAX_FLOWS; i++)
        device->windows->flows[i].generation = parked_generation(device) - 3;
    device->ops.window_open = device_window_open;
    device->ops.window_close = device_window_close;
    device->ops.window_is_settled = device_window_is_settled;
    device->ops.window_rearm = device_window_rearm;
    device->ops.window_progress = device_window_progress;
}

void windows_fini(struct device *device)
{
    if (device->windows && device->windows->open)
        world_fail("%c left %u windows open", device->name, device->windows->open);
    free(device->windows);
}
