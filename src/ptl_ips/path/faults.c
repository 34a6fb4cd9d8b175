/* A filter that loses packets and refuses sends on purpose, at named points.  Each point draws from
 * a generator of its own, so the same traffic meets the same faults whatever else is switched on.
 */
#include "base/random.h"
#include "ptl_ips/path/expected.h"
#include "ptl_ips/path/filter.h"

struct faults {
    struct filter filter;
    uint32_t one_in[FAULT_POINTS];
    uint64_t random[FAULT_POINTS];
    uint64_t *count;
};

static bool fault_strikes(struct hal *hal, enum fault_point point)
{
    struct faults *faults = container_of(hal, struct faults, filter.hal);
    bool struck =
        faults->one_in[point] && random_next(&faults->random[point]) % faults->one_in[point] == 0;

    *faults->count += struck;
    return struck;
}

static bool faults_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                        const void *payload, uint32_t length)
{
    return !fault_strikes(hal, POINT_PIO_BUSY) &&
           (fault_strikes(hal, POINT_PIO_SEND) || filter_send(hal, route, header, payload, length));
}

/* Sends the runs between the packets that are lost.  Only the first may report a lack of room. */
static bool faults_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    struct hal_header header;
    uint32_t start = 0;

    if (fault_strikes(hal, POINT_DMA_BUSY))
        return false;
    if (!bulk->length)
        return fault_strikes(hal, POINT_DMA_SEND) || filter_send_bulk(hal, route, bulk);
    while (start < bulk->length) {
        uint32_t end = start;

        while (end < bulk->length && !fault_strikes(hal, POINT_DMA_SEND))
            end += hal_bulk_payload(bulk, end);
        struct hal_bulk run = filter_cut(bulk, start, end, &header);

        if (run.length && !filter_send_bulk(hal, route, &run))
            return start > 0;
        start = end + hal_bulk_payload(bulk, end);
    }
    return true;
}

/* Sends the packets before the first that is lost, and counts that one as taken too. */
static uint32_t faults_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                                     const struct hal_region *region, uint32_t offset)
{
    uint32_t number = packets_before(region, bulk->fragment, offset);
    uint32_t end = packets_before(region, bulk->fragment, offset + bulk->length);
    struct hal_header header;

    if (fault_strikes(hal, POINT_DMA_BUSY))
        return 0;
    while (number < end && !fault_strikes(hal, POINT_DMA_SEND))
        number++;
    struct hal_bulk run =
        filter_cut(bulk, 0, packet_offset(region, bulk->fragment, number) - offset, &header);
    uint32_t taken = run.length ? filter_send_expected(hal, route, &run, region, offset) : 0;

    if (taken < run.length || number == end)
        return taken;
    return packet_offset(region, bulk->fragment, number + 1) - offset;
}

/* A report of damage is never dropped, or the bytes that its packet overwrote would be accepted. */
static unsigned faults_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    unsigned count = filter_receive(hal, packets, max), kept = 0;

    for (unsigned i = 0; i < count; i++) {
        if (packets[i].status == HAL_DAMAGED || !fault_strikes(hal, POINT_RECEIVE))
            packets[kept++] = packets[i];
    }
    return kept;
}

bool faults_are_wanted(const struct config *config)
{
    for (unsigned point = 0; point < FAULT_POINTS; point++) {
        if (config->fault_one_in[point])
            return true;
    }
    return false;
}

struct hal *faults_wrap(struct hal *inner, const struct config *config, unsigned rail,
                        uint64_t *count)
{
    struct faults *faults = filter_create(inner, sizeof(*faults));
    uint64_t seeds = (uint64_t)rail << 32 | config->fault_seed;

    if (!faults)
        return NULL;
    for (unsigned point = 0; point < FAULT_POINTS; point++) {
        faults->one_in[point] = config->fault_one_in[point];
        faults->random[point] = random_next(&seeds);
    }
    faults->count = count;
    faults->filter.ops.send = faults_send;
    faults->filter.ops.send_bulk = faults_send_bulk;
    faults->filter.ops.send_expected = faults_send_expected;
    faults->filter.ops.receive = faults_receive;
    return &faults->filter.hal;
}
