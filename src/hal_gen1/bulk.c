/* Runs of packets, eager or expected: one SDMA request, or the same packets one by one by PIO. */
#include "hal_gen1/route.h"

enum { SEQUENCE_MASK = (1 << HEADER_SEQUENCE_BITS) - 1 };

static bool goes_by_sdma(const struct gen1 *gen1)
{
    return gen1->hal.caps.has_dma || gen1->pio.bypassed;
}

/* The first block of packet @number of @bulk, with @length bytes after the @sent before it. */
static void write_lead(const struct gen1 *gen1, union gen1_lead *lead, uint64_t route,
                       const struct hal_bulk *bulk, uint32_t number, uint32_t sent, uint32_t length)
{
    gen1_write_lead(lead->qwords, &gen1->stamp, route, bulk->header, length);
    header_set_psn(&lead->header, header_psn(bulk->header) + number,
                   sent + length == bulk->length && header_wants_ack(bulk->header));
    lead->header.word[HAL_OFFSET_WORD] += sent;
}

static bool send_eager_by_pio(struct gen1 *gen1, uint64_t route, const struct hal_bulk *bulk,
                              uint32_t packets)
{
    uint32_t blocks = packets + ALIGN_UP(bulk->length, BLOCK) / BLOCK;

    if (!gen1_pio_has_room(gen1, MIN(blocks, gen1->pio.blocks / 2)))
        return false;
    for (uint32_t number = 0; number < packets; number++) {
        uint32_t sent = number * bulk->fragment, length = MIN(bulk->length - sent, bulk->fragment);
        union gen1_lead lead;

        write_lead(gen1, &lead, route, bulk, number, sent, length);
        /* If a halt or a sharer takes the room after the first packet, the rest count as lost. */
        if (!gen1_pio_send(gen1, &lead, length ? bulk->data + sent : NULL, length))
            return number > 0;
    }
    return true;
}

bool gen1_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct gen1 *gen1 = gen1_of(hal);
    struct gen1_request request = {
        .data = bulk->data,
        .length = bulk->length,
        .fragment = bulk->fragment,
        .packets = bulk->length ? (bulk->length - 1) / bulk->fragment + 1 : 1,
    };

    if (!goes_by_sdma(gen1))
        return send_eager_by_pio(gen1, route, bulk, request.packets);
    write_lead(gen1, &request.lead, route, bulk, 0, 0, MIN(bulk->length, bulk->fragment));
    return gen1_sdma_send(gen1, &request, !hal->caps.has_dma);
}

/* A packet of a run that goes to a region. */
struct walk {
    const struct hal_bulk *bulk;
    const struct hal_region *region;
    const uint32_t *tid;
    uint32_t within; /* the TID */
    uint32_t number, sent, length;
};

/* Finds the TID and the length of the packet.  False at the end of the run or of the region. */
static bool walk_locate(struct walk *walk)
{
    const uint32_t *end = walk->region->tids + MIN(walk->region->count, HAL_REGION_TIDS);
    uint32_t wanted = MIN(walk->bulk->length - walk->sent, walk->bulk->fragment);

    if (!wanted)
        return false;
    while (walk->tid < end && walk->within >= hal_tid_bytes(*walk->tid))
        walk->within -= hal_tid_bytes(*walk->tid++);
    if (walk->tid == end)
        return false;
    walk->length = MIN(wanted, hal_tid_bytes(*walk->tid) - walk->within);
    return true;
}

static bool walk_on(struct walk *walk)
{
    walk->number++;
    walk->sent += walk->length;
    walk->within += walk->length;
    return walk_locate(walk);
}

static uint32_t expected_kdeth(const struct gen1 *gen1, const struct walk *walk)
{
    uint32_t tid = *walk->tid;
    uint32_t kdeth =
        KDETH_VERSION | tid_control(tid) << KDETH_CONTROL_SHIFT | tid_pair(tid) << KDETH_PAIR_SHIFT;

    if (gen1->flows.suppress && walk->length > KDETH_UNSAFE_TO_SUPPRESS &&
        walk->sent + walk->length < walk->bulk->length)
        kdeth |= KDETH_SUPPRESS;
    if (hal_tid_bytes(tid) >= KDETH_LARGE_TID)
        return kdeth | KDETH_LARGE_OFFSET | walk->within / BLOCK;
    return kdeth | walk->within / 4;
}

static void write_expected_lead(const struct gen1 *gen1, union gen1_lead *lead, uint64_t route,
                                const struct walk *walk)
{
    struct hal_header *header = &lead->header;

    write_lead(gen1, lead, route, walk->bulk, walk->number, walk->sent, walk->length);
    header_set_psn(header,
                   walk->region->generation << HEADER_SEQUENCE_BITS |
                       (header_psn(header) & SEQUENCE_MASK),
                   header_wants_ack(header));
    header->device[BTH_FLOW_AND_SUBCONTEXT] |= walk->region->flow % TID_FLOWS << BTH_FLOW_SHIFT;
    header->kdeth = expected_kdeth(gen1, walk);
}

static bool send_expected_by_sdma(struct gen1 *gen1, uint64_t route, struct walk *walk)
{
    struct gen1_request request = { .data = walk->bulk->data,
                                    .fragment = walk->bulk->fragment,
                                    .tids = walk->tid };

    write_expected_lead(gen1, &request.lead, route, walk);
    do
        request.tid_count = walk->tid - request.tids + 1;
    while (walk_on(walk));
    request.packets = walk->number;
    request.length = walk->sent;
    return gen1_sdma_send(gen1, &request, !gen1->hal.caps.has_dma);
}

/* A peer described the region, so it may be wrong.  Bytes that have no TID are taken and dropped.
 */
uint32_t gen1_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                            const struct hal_region *region, uint32_t offset)
{
    struct gen1 *gen1 = gen1_of(hal);
    struct walk walk = { .bulk = bulk, .region = region, .tid = region->tids, .within = offset };

    if (!walk_locate(&walk))
        return bulk->length;
    if (goes_by_sdma(gen1))
        return send_expected_by_sdma(gen1, route, &walk) ? bulk->length : 0;
    do {
        union gen1_lead lead;

        write_expected_lead(gen1, &lead, route, &walk);
        if (!gen1_pio_send(gen1, &lead, bulk->data + walk.sent, walk.length))
            return walk.sent;
    } while (walk_on(&walk));
    return bulk->length;
}
