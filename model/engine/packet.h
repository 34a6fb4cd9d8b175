/* A packet, and the fields of its header and PBC. */
#ifndef MODEL_PACKET_H
#define MODEL_PACKET_H

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { PBC_BYTES = 8, HEADER_BYTES = 56, ICRC_BYTES = 4, KDETH_QP = 0x80, NEXT_IS_BTH = 2 };
enum { SEQUENCE_BITS = 11, SOFTWARE_WORDS_AT = 28 };

struct packet {
    uint8_t header[PBC_BYTES + HEADER_BYTES]; /* with the PBC in front */
    const uint8_t *payload;
    unsigned length; /* of the payload, in whole dwords */
};

/* Some bits of a 32-bit word. */
struct field {
    uint8_t at, high, low;
    bool big_endian;
};

#define PBC_FIELD(at, high, low) ((struct field){ (at), (high), (low), false })
#define BE_FIELD(at, high, low) ((struct field){ PBC_BYTES + (at), (high), (low), true })
#define LE_FIELD(at, high, low) ((struct field){ PBC_BYTES + (at), (high), (low), false })

#define PBC_DWORDS PBC_FIELD(0, 11, 0)
#define PBC_VL PBC_FIELD(0, 15, 12)
#define PBC_FECN PBC_FIELD(0, 22, 22)
#define PBC_BAD_ICRC PBC_FIELD(0, 23, 23)
#define PBC_RETURN_CREDITS PBC_FIELD(0, 25, 25)
#define PBC_HCRC PBC_FIELD(0, 27, 26)
#define PBC_BYPASS PBC_FIELD(0, 28, 28)
#define PBC_BAD_END PBC_FIELD(0, 29, 29)
#define PBC_SC4 PBC_FIELD(0, 30, 30)
#define PBC_PACING PBC_FIELD(4, 15, 0)
#define LRH_SC BE_FIELD(0, 31, 28)
#define LRH_NEXT BE_FIELD(0, 17, 16)
#define LRH_DLID BE_FIELD(0, 15, 0)
#define LRH_DWORDS BE_FIELD(4, 27, 16)
#define LRH_SLID BE_FIELD(4, 15, 0)
#define BTH_OPCODE BE_FIELD(8, 31, 24)
#define BTH_PKEY BE_FIELD(8, 15, 0)
#define BTH_FECN BE_FIELD(12, 31, 31)
#define BTH_BECN BE_FIELD(12, 30, 30)
#define BTH_QP BE_FIELD(12, 23, 16)
#define BTH_FLOW BE_FIELD(12, 15, 11)
#define BTH_CONTEXT BE_FIELD(12, 7, 0)
#define BTH_ACK BE_FIELD(16, 31, 31)
#define BTH_PSN BE_FIELD(16, 30, 0)
#define BTH_SHORT_PSN BE_FIELD(16, 23, 0)
#define BTH_GENERATION BE_FIELD(16, 30, 11)
#define BTH_SEQUENCE BE_FIELD(16, 10, 0)
#define KDETH_VERSION LE_FIELD(20, 31, 30)
#define KDETH_SUPPRESS LE_FIELD(20, 29, 29)
#define KDETH_URGENT LE_FIELD(20, 28, 28)
#define KDETH_TID_CONTROL LE_FIELD(20, 27, 26)
#define KDETH_TID_PAIR LE_FIELD(20, 25, 16)
#define KDETH_LARGE_OFFSET LE_FIELD(20, 15, 15)
#define KDETH_OFFSET LE_FIELD(20, 14, 0)
#define KDETH_JOB_KEY LE_FIELD(24, 15, 0)
#define KDETH_HCRC LE_FIELD(24, 31, 16)
#define KDETH_LAST_WORD LE_FIELD(52, 31, 0)

static inline uint32_t field_mask(struct field field)
{
    return UINT32_MAX >> (31 - field.high + field.low);
}

static inline uint32_t field_word(const struct packet *packet, struct field field)
{
    uint32_t word;

    memcpy(&word, packet->header + field.at, sizeof(word));
    return field.big_endian ? be32toh(word) : le32toh(word);
}

static inline uint32_t packet_get(const struct packet *packet, struct field field)
{
    return field_word(packet, field) >> field.low & field_mask(field);
}

/* Cuts @value to the width of the field. */
static inline void packet_set(struct packet *packet, struct field field, uint32_t value)
{
    uint32_t mask = field_mask(field) << field.low;
    uint32_t word = (field_word(packet, field) & ~mask) | (value << field.low & mask);

    word = field.big_endian ? htobe32(word) : htole32(word);
    memcpy(packet->header + field.at, &word, sizeof(word));
}

static inline bool packet_is_expected(const struct packet *packet)
{
    return packet_get(packet, KDETH_TID_CONTROL) != 0;
}

static inline unsigned packet_offset_unit(const struct packet *packet)
{
    return packet_get(packet, KDETH_LARGE_OFFSET) ? 64 : 4;
}

static inline unsigned packet_tid_offset(const struct packet *packet)
{
    return packet_get(packet, KDETH_OFFSET) * packet_offset_unit(packet);
}

/* The fields of a tidinfo word. */

static inline unsigned tidinfo_pair(uint32_t word)
{
    return word >> 22;
}

static inline unsigned tidinfo_control(uint32_t word)
{
    return word >> 20 & 3;
}

static inline unsigned tidinfo_pages(uint32_t word)
{
    return word & 0x7ff;
}

#endif
