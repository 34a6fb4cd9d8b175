/* The packet header: Omni-Path's 56 bytes on every device, and a short form on some. */
#pragma once

#include "base/compiler.h"

#include <endian.h>
#include <string.h>

enum { HAL_HEADER_WORDS = 7, HAL_OFFSET_WORD = 6 };

struct hal_header {
    /* The engine puts the connection's cookie here, and its own id for it in `sender`.  A device
     * without hal_caps.has_cookies writes its routing there instead: the LRH, job key and HCRC. */
    uint32_t cookie[2];
    uint8_t opcode;    /* 0xc0 and up, or HAL_OPCODE_MORE */
    uint8_t device[7]; /* the rest of BTH words 0 and 1 */
    uint32_t psn;      /* big-endian: bit 31 asks for an acknowledgement */
    uint32_t kdeth;    /* KDETH_SOFTWARE is the engine's, except in an expected packet */
    uint32_t sender;
    uint32_t word[HAL_HEADER_WORDS]; /* the engine's */
};

static_assert(sizeof(struct hal_header) == 56, "the adapter splits a packet after 56 bytes");
static_assert(offsetof(struct hal_header, opcode) == 8, "the BTH follows an 8-byte LRH");
static_assert(offsetof(struct hal_header, kdeth) == 20, "the KDETH follows a 12-byte BTH");
static_assert(offsetof(struct hal_header, word[HAL_OFFSET_WORD]) == 52, "SDMA rewrites byte 52");

enum {
    KDETH_SOFTWARE = (1 << 26) - 1,
    HEADER_PSN_MASK = 0x7fffffff,
    /* The PSN of an expected packet is a generation above a sequence number of this many bits. */
    HEADER_SEQUENCE_BITS = 11,
};

/* With hal_caps.has_short_headers, a packet with this opcode travels with the short header below.
 * It arrives with a whole one, whose other fields are zeroes, and the network's bounces of it are
 * not reported. */
enum { HAL_OPCODE_MORE = 0xbf };

struct hal_short_header {
    uint32_t cookie[2];
    uint8_t opcode;
    uint8_t zeroes[2];
    uint8_t kdeth; /* bits 23:16 */
    uint32_t psn;
    uint32_t word[2];
};

enum { HAL_SHORT_SAVING = sizeof(struct hal_header) - sizeof(struct hal_short_header) };

static_assert(offsetof(struct hal_short_header, opcode) == offsetof(struct hal_header, opcode),
              "the opcode tells the two forms apart");

/* These two write field by field: to build a header and then copy it would stall the CPU. */

static inline void header_shorten(struct hal_short_header *shortened,
                                  const struct hal_header *header)
{
    memcpy(shortened->cookie, header->cookie, sizeof(shortened->cookie));
    shortened->opcode = HAL_OPCODE_MORE;
    memset(shortened->zeroes, 0, sizeof(shortened->zeroes));
    shortened->kdeth = (uint8_t)(header->kdeth >> 16);
    shortened->psn = header->psn;
    memcpy(shortened->word, header->word, sizeof(shortened->word));
}

static inline void header_expand(struct hal_header *whole, const struct hal_short_header *header)
{
    memset(whole, 0, sizeof(*whole));
    memcpy(whole->cookie, header->cookie, sizeof(header->cookie));
    whole->opcode = HAL_OPCODE_MORE;
    whole->psn = header->psn;
    whole->kdeth = (uint32_t)header->kdeth << 16;
    memcpy(whole->word, header->word, sizeof(header->word));
}

static inline uint32_t header_psn(const struct hal_header *header)
{
    return be32toh(header->psn) & HEADER_PSN_MASK;
}

static inline bool header_wants_ack(const struct hal_header *header)
{
    return be32toh(header->psn) >> 31;
}

static inline uint32_t psn_word(uint32_t psn, bool wants_ack)
{
    return htobe32((psn & HEADER_PSN_MASK) | (uint32_t)wants_ack << 31);
}

static inline void header_set_psn(struct hal_header *header, uint32_t psn, bool wants_ack)
{
    header->psn = psn_word(psn, wants_ack);
}

static inline uint64_t header_cookie(const struct hal_header *header)
{
    return (uint64_t)header->cookie[1] << 32 | header->cookie[0];
}

static inline void header_set_cookie(struct hal_header *header, uint64_t cookie)
{
    header->cookie[0] = (uint32_t)cookie;
    header->cookie[1] = (uint32_t)(cookie >> 32);
}
