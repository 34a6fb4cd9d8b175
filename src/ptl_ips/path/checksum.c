/* A filter that ends every packet with its CRC-32, twice, and reports a mismatch as damage.  Every
 * byte must pass through the CPU at both ends, so the filter offers neither DMA nor regions. */
#include "base/copy.h"
#include "ptl_ips/path/filter.h"
#include "ptl_ips/path/wire.h"

enum { SLICE = 8 };

#define POLYNOMIAL UINT32_C(0xedb88320)

struct checksum {
    struct filter filter;
    uint32_t tables[SLICE][256]; /* [n][b] is for byte b followed by n zeroes */
    uint8_t staging[];
};

static struct checksum *checksum_of(struct hal *hal)
{
    return container_of(hal, struct checksum, filter.hal);
}

static void fill_tables(uint32_t tables[SLICE][256])
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;

        for (unsigned bit = 0; bit < SLICE * 8; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            tables[bit / 8][byte] = crc;
        }
    }
}

/* @length is a multiple of SLICE. */
static uint32_t extend_crc(const struct checksum *checksum, uint32_t crc, const void *bytes,
                           uint32_t length)
{
    for (uint32_t at = 0; at < length; at += SLICE) {
        uint64_t slice;

        memcpy(&slice, (const uint8_t *)bytes + at, sizeof(slice));
        slice ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (unsigned i = 0; i < SLICE; i++)
            crc ^= checksum->tables[SLICE - 1 - i][slice >> 8 * i & 0xff];
    }
    return crc;
}

/* What the device writes in a header counts as zeroes. */
static uint32_t crc_of(const struct checksum *checksum, const struct hal_header *header,
                       const uint8_t *payload, uint32_t length)
{
    struct hal_header ours = *header;

    memset(ours.device, 0, sizeof(ours.device));
    ours.kdeth &= KDETH_SOFTWARE;
    if (!checksum->filter.hal.caps.has_cookies)
        ours.cookie[0] = ours.cookie[1] = ours.sender = 0;
    return ~extend_crc(checksum, extend_crc(checksum, UINT32_MAX, &ours, sizeof(ours)), payload,
                       length);
}

static bool checksum_send(struct hal *hal, uint64_t route, const struct hal_header *header,
                          const void *payload, uint32_t length)
{
    struct checksum *checksum = checksum_of(hal);
    uint32_t padded = ALIGN_UP(length, SLICE), trailer[2];

    copy_bytes(checksum->staging, payload, length);
    memset(checksum->staging + length, 0, padded - length);
    trailer[0] = trailer[1] = crc_of(checksum, header, checksum->staging, padded);
    memcpy(checksum->staging + padded, trailer, sizeof(trailer));
    return filter_send(hal, route, header, checksum->staging, padded + sizeof(trailer));
}

/* If room runs out after the first packet, the rest count as lost. */
static bool checksum_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk)
{
    uint32_t start = 0;

    do {
        struct hal_header header;
        struct hal_bulk one =
            filter_cut(bulk, start, MIN(start + bulk->fragment, bulk->length), &header);

        if (!checksum_send(hal, route, &header, one.data, one.length))
            return start > 0;
        start += bulk->fragment;
    } while (start < bulk->length);
    return true;
}

/* A hello that has no checksum at all is let through, to be refused with a reason. */
static bool verify_checksum(const struct checksum *checksum, struct hal_packet *packet)
{
    uint32_t trailer[2];

    if (packet->length < sizeof(trailer) || packet->length % SLICE)
        return false;
    uint32_t length = packet->length - sizeof(trailer);

    memcpy(trailer, packet->payload + length, sizeof(trailer));
    if (opcode_is_handshake(packet->header->opcode) && (trailer[0] != trailer[1] || !trailer[0]))
        return true;
    packet->length = length;
    return trailer[0] == trailer[1] &&
           trailer[0] == crc_of(checksum, packet->header, packet->payload, length);
}

static unsigned checksum_receive(struct hal *hal, struct hal_packet *packets, unsigned max)
{
    unsigned count = filter_receive(hal, packets, max);

    for (struct hal_packet *packet = packets; packet < packets + count; packet++) {
        if (packet->status != HAL_BOUNCED &&
            (packet->status != HAL_RECEIVED || !verify_checksum(checksum_of(hal), packet)))
            packet->status = HAL_DAMAGED;
    }
    return count;
}

struct hal *checksum_wrap(struct hal *inner)
{
    uint32_t room = inner->caps.short_mtu / SLICE * SLICE;
    struct checksum *checksum = filter_create(inner, sizeof(*checksum) + room);

    if (!checksum)
        return NULL;
    struct hal_caps *caps = &checksum->filter.hal.caps;

    fill_tables(checksum->tables);
    caps->mtu = caps->short_mtu = room - 2 * sizeof(uint32_t);
    caps->has_dma = caps->has_regions = caps->has_short_headers = false;
    checksum->filter.ops.send = checksum_send;
    checksum->filter.ops.send_bulk = checksum_send_bulk;
    checksum->filter.ops.receive = checksum_receive;
    return &checksum->filter.hal;
}
