#include "ptl_ips/path/filter.h"

#include "ptl_ips/path/wire.h"

#include <stdlib.h>

static void mirror_inner(struct hal *hal)
{
    const struct hal *inner = filter_inner(hal);

    hal->issued = inner->issued;
    hal->released = inner->released;
    hal->needs_service = inner->needs_service;
}

bool filter_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                 const void *payload, uint32_t length)
{
    bool sent = filter_inner(hal)->ops->send(filter_inner(hal), route, header, payload, length);

    mirror_inner(hal);
    return sent;
}

bool filter_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    bool sent = filter_inner(hal)->ops->send_bulk(filter_inner(hal), route, bulk);

    mirror_inner(hal);
    return sent;
}

uint32_t filter_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                              const struct hal_region *region, uint32_t offset)
{
    uint32_t taken =
        filter_inner(hal)->ops->send_expected(filter_inner(hal), route, bulk, region, offset);

    mirror_inner(hal);
    return taken;
}

unsigned filter_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    unsigned count = filter_inner(hal)->ops->receive(filter_inner(hal), packets, max);

    mirror_inner(hal);
    return count;
}

unsigned filter_service(struct hal *hal, uint64_t now)
{
    struct hal *inner = filter_inner(hal);
    unsigned events = inner->ops->service ? inner->ops->service(inner, now) : 0;

    mirror_inner(hal);
    return events;
}

static uint64_t filter_route(struct hal *hal, uint64_t locator, unsigned service_level,
                             unsigned path)
{
    return filter_inner(hal)->ops->route(filter_inner(hal), locator, service_level, path);
}

static bool filter_is_from(struct hal *hal, const struct hal_packet *packet, uint64_t locator)
{
    return filter_inner(hal)->ops->is_from(filter_inner(hal), packet, locator);
}

/* What a filter takes from each packet's payload is overhead. */
static uint64_t filter_locate(struct hal *hal, const struct hal_address *address,
                              struct hal_link *link)
{
    struct hal *inner = filter_inner(hal);
    uint64_t locator = hal_locate(inner, address, link);
    uint32_t taken = inner->caps.mtu - hal->caps.mtu;

    link->mtu -= MIN(taken, link->mtu);
    link->overhead += taken;
    return link->mtu >= WIRE_MIN_MTU ? locator : 0;
}

static uint64_t filter_source(struct hal *hal, const struct hal_packet *packet)
{
    return hal_source(filter_inner(hal), packet, 0);
}

static struct hal_time filter_clock(struct hal *hal)
{
    return filter_inner(hal)->ops->clock(filter_inner(hal));
}

static uint32_t filter_overruns(struct hal *hal)
{
    return filter_inner(hal)->ops->overruns(filter_inner(hal));
}

static bool filter_region_open(struct hal *hal, void *pages, uint32_t length,
                               struct hal_region *region)
{
    return filter_inner(hal)->ops->region_open(filter_inner(hal), pages, length, region);
}

static void filter_region_close(struct hal *hal, struct hal_region *region)
{
    filter_inner(hal)->ops->region_close(filter_inner(hal), region);
}

static bool filter_region_is_drained(struct hal *hal, const struct hal_region *region)
{
    return filter_inner(hal)->ops->region_is_drained(filter_inner(hal), region);
}

static void filter_region_rearm(struct hal *hal, struct hal_region *region)
{
    filter_inner(hal)->ops->region_rearm(filter_inner(hal), region);
}

static uint32_t filter_region_progress(struct hal *hal, const struct hal_region *region)
{
    return filter_inner(hal)->ops->region_progress(filter_inner(hal), region);
}

void *filter_create(struct hal *inner, size_t size)
{
    struct filter *filter = calloc(1, size);

    if (!filter)
        return NULL;
    filter->hal = *inner;
    filter->hal.ops = &filter->ops;
    filter->inner = inner;
    filter->ops = (struct hal_ops){
        .route = filter_route,
        .is_from = filter_is_from,
        .locate = inner->ops->locate ? filter_locate : NULL,
        .source = inner->ops->source ? filter_source : NULL,
        .send = filter_send,
        .send_bulk = filter_send_bulk,
        .receive = filter_receive,
        .service = filter_service,
        .clock = inner->ops->clock ? filter_clock : NULL,
        .overruns = inner->ops->overruns ? filter_overruns : NULL,
        .region_open = filter_region_open,
        .region_close = filter_region_close,
        .region_is_drained = filter_region_is_drained,
        .region_rearm = filter_region_rearm,
        .region_progress = filter_region_progress,
        .send_expected = filter_send_expected,
    };
    return filter;
}

void filters_close(struct hal *hal)
{
    while (hal->ops->route == filter_route) {
        struct filter *filter = container_of(hal, struct filter, hal);

        hal = filter->inner;
        free(filter);
    }
}

struct hal_bulk filter_cut(const struct hal_bulk *bulk, uint32_t start, uint32_t end,
                           struct hal_header *header)
{
    uint32_t skipped = (start + bulk->gain) / (bulk->fragment + bulk->gain);

    *header = *bulk->header;
    header_set_psn(header, header_psn(header) + skipped,
                   end == bulk->length && header_wants_ack(header));
    header->word[HAL_OFFSET_WORD] += start;
    if (hal_bulk_is_more(bulk, start))
        header->opcode = HAL_OPCODE_MORE;
    return (struct hal_bulk){ header, start ? bulk->data + start : bulk->data, end - start,
                              bulk->fragment, bulk->gain };
}
