#include "ptl_ips/flow/flow.h"

#include <stdlib.h>

/* Pieces begin and end at these, so that those of different tries and sizes add up. */
enum { UNIT = 128, MOST_UNITS = 320, LARGEST_PIECE = 4 * KIB };

#define ASSEMBLY_LIFE (10 * SECOND) /* less than the PSNs take to wrap */

struct assembly {
    uint64_t cookie, begun_at;
    uint32_t conn, psn, length;
    uint16_t flow, missing;
    bool has_unit[MOST_UNITS];
    alignas(WIRE_RECORD_ALIGN) uint8_t bytes[]; /* the header, and then the payload */
};

void assemblies_fini(struct assemblies *assemblies)
{
    for (unsigned i = 0; i < ASSEMBLIES; i++)
        free(assemblies->slots[i]);
}

/* A short queue drops the end of every burst.  So each resend starts elsewhere, by steps of the
 * golden ratio, which soon leave no wide gap. */
static uint32_t first_piece(const struct flow *flow, uint32_t count)
{
    return (uint8_t)(flow->epoch * 159) * count / 256;
}

bool pieces_send(struct flow *flow, const struct hal_header *header, const uint8_t *payload,
                 uint32_t length)
{
    struct hal *hal = flow_hal(flow);
    uint32_t total = sizeof(*header) + length,
             size = MIN(flow->fragment, LARGEST_PIECE) / UNIT * UNIT;
    uint32_t count = (total + size - 1) / size;
    uint8_t first[LARGEST_PIECE];
    struct hal_header piece;

    memcpy(first, header, sizeof(*header));
    memcpy(first + sizeof(*header), payload, size - sizeof(*header));
    flow_address(flow, &piece, OP_PIECE);
    header_set_psn(&piece, header_psn(header), false);
    piece.word[WORD_WHOLE_LENGTH] = total;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t at = (first_piece(flow, count) + i) % count * size;

        piece.word[WORD_OFFSET] = at;
        if (!hal->ops->send(hal, flow->route, &piece, at ? payload + at - sizeof(*header) : first,
                            MIN(size, total - at)))
            return i > 0;
    }
    return true;
}

static uint32_t units_in(uint32_t bytes)
{
    return (bytes + UNIT - 1) / UNIT;
}

static struct assembly **find_assembly(struct flow *flow, uint32_t psn, uint32_t length)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    struct assemblies *all = &flow_engine_of(conn)->assemblies;
    struct assembly **slot;

    for (slot = all->slots; slot < all->slots + ASSEMBLIES; slot++) {
        const struct assembly *known = *slot;

        if (known && known->conn == conn->id && known->cookie == conn->cookie &&
            known->flow == flow->index && known->psn == psn && known->length == length &&
            flow_conn_now(conn) < known->begun_at + ASSEMBLY_LIFE)
            return slot;
    }
    slot = &all->slots[all->next++ % ASSEMBLIES];
    free(*slot);
    *slot = malloc(sizeof(**slot) + length);
    if (*slot)
        **slot = (struct assembly){ conn->cookie, flow_conn_now(conn), conn->id,         psn,
                                    length,       flow->index,         units_in(length), { 0 } };
    return slot;
}

void *pieces_receive(struct flow *flow, const struct hal_packet *piece, struct hal_packet *whole)
{
    uint32_t length = piece->header->word[WORD_WHOLE_LENGTH], at = piece->header->word[WORD_OFFSET];

    if (length <= sizeof(struct hal_header) || length > MOST_UNITS * UNIT || at >= length ||
        at % UNIT || !piece->length)
        return NULL;
    uint32_t bytes = MIN(piece->length, length - at);
    struct assembly **slot = find_assembly(flow, header_psn(piece->header), length),
                    *assembly = *slot;

    if (!assembly || (bytes % UNIT && at + bytes != length))
        return NULL;
    memcpy(assembly->bytes + at, piece->payload, bytes);
    for (uint32_t unit = at / UNIT; unit < units_in(at + bytes); unit++) {
        assembly->missing -= !assembly->has_unit[unit];
        assembly->has_unit[unit] = true;
    }
    if (assembly->missing)
        return NULL;
    *slot = NULL;
    *whole = *piece;
    whole->header = (const void *)assembly->bytes;
    whole->payload = assembly->bytes + sizeof(struct hal_header);
    whole->length = length - sizeof(struct hal_header);
    return assembly;
}
