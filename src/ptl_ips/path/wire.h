/* The packet header's opcodes, words and bits, which all layers share.  The payloads are laid out
 * in ptl_ips/transfer/wire.h and ptl_ips/wire.h.  Any change here is a new WIRE_VERSION. */
#pragma once

#include "hal/hal.h"

enum {
    WIRE_MAX_WINDOW = 2048, /* packets in flight on a flow, and so bits in a bitmap */
    WIRE_MAX_FLOWS = 1 + HAL_MAX_RAILS,
    WIRE_MIN_MTU = 256,
    WIRE_TINY_BYTES = 8,
    WIRE_RECORD_ALIGN = 16,
    WIRE_REGION_GRANULE = 64, /* expected packets are multiples of this */
    WIRE_SEAL_BYTES = 48,     /* that sealing adds to a payload */
    WIRE_EPOCH_SHIFT = 22,    /* a key seals at most 2^22 packets */
};

/* PSNs and message orders start just before their wrap, so that every connection crosses it. */
#define WIRE_FIRST_PSN ((uint32_t)-64)
#define WIRE_FIRST_ORDER ((uint16_t)-32)
/* Likewise, sealed packets are counted from just before the end of epoch 1. */
#define WIRE_FIRST_COUNT ((UINT64_C(2) << WIRE_EPOCH_SHIFT) - 64)

#define WIRE_OPCODES(X)                                                                     \
    /* Each takes a PSN of its flow. */                                                     \
    X(MORE, 0xbf)    /* continues the EAGER or DATA before it; see HAL_OPCODE_MORE */       \
    X(TINY, 0xc0)    /* an eager message that fits the header */                            \
    X(EAGER, 0xc1)   /* a part of a run of eager messages */                                \
    X(OFFER, 0xc2)   /* the envelope of a rendezvous */                                     \
    X(GRANT, 0xc3)   /* asks for a part of its data */                                      \
    X(DECLINE, 0xc4) /* says that it will never be matched */                               \
    X(DATA, 0xc5)    /* a part of a grant */                                                \
    X(REGION, 0xc6)  /* a GRANT of pages that the device fills; see struct wire_region */   \
    X(FINISH, 0xc7)  /* says how a region ended */                                          \
    /* These are sent once, and may be lost. */                                             \
    X(EXPECTED, 0xc8)   /* a part of a region */                                            \
    X(PIECE, 0xc9)      /* a part of a packet that its path has become too narrow for */    \
    X(SEALED, 0xcf)     /* another packet, encrypted; see struct wire_sealed */             \
    X(ACK, 0xd0)        /* the state of a flow's receiving end */                           \
    X(NAK, 0xd1)        /* the same, prompted by a gap */                                   \
    X(RNR, 0xd2)        /* the same, with a request to pause */                             \
    X(PROBE, 0xd3)      /* asks for that state (ERR_CHK) */                                 \
    X(CLOSE, 0xd4)      /* ends the connection; the payload acknowledges every flow */      \
    X(RESET, 0xd5)      /* says that a connection does not exist; see wire_draws_reset() */ \
    X(RESUME, 0xd6)     /* a region's NAK: asks for its packets from one on */              \
    X(POLL, 0xd7)       /* a region's PROBE (ERR_CHK_GEN) */                                \
    X(BECN, 0xd8)       /* says that the packet with this PSN met congestion */             \
    X(KEEPALIVE, 0xd9)  /* keeps firewalls open; it has no answer */                        \
    X(PATH_PROBE, 0xda) /* asks whether a path carries a packet of this size */             \
    X(PATH_REPLY, 0xdb) /* says that it has */                                              \
    /* The handshake, each with a struct wire_hello. */                                     \
    X(CONNECT, 0xdc)                                                                        \
    X(CHALLENGE, 0xdd)                                                                      \
    X(ACCEPT, 0xde)                                                                         \
    X(REFUSE, 0xdf)

enum wire_opcode {
#define X(name, value) OP_##name = (value),
    WIRE_OPCODES(X)
#undef X
};

static_assert((int)OP_MORE == (int)HAL_OPCODE_MORE, "the device knows this opcode");

static inline bool opcode_is_sequenced(uint8_t opcode)
{
    return opcode >= OP_MORE && opcode <= OP_FINISH;
}

static inline bool opcode_is_handshake(uint8_t opcode)
{
    return opcode >= OP_CONNECT && opcode <= OP_REFUSE;
}

/* Its sender may share no connection's keys with its receiver, so it is never sealed. */
static inline bool opcode_proves_itself(uint8_t opcode)
{
    return opcode_is_handshake(opcode) || opcode == OP_RESET;
}

/* The header's words, by the packets that have them. */
enum {
    WORD_CONN = 0, /* the receiver's id for the connection */
    WORD_ACK = 1,  /* the first PSN not yet delivered, in the other direction of the same flow */

    WORD_TAG = 2,  /* TINY, EAGER, OFFER: three words */
    WORD_TINY = 5, /* TINY: two words of data */
    WORD_LENGTH =
        5, /* EAGER: of the run's first message.  OFFER: if UINT32_MAX, the payload has it */
    WORD_OFFSET = HAL_OFFSET_WORD, /* EAGER: in the run.  DATA: in the grant */
    WORD_OFFER_ID = 6,

    /* Each grant starts where the last one for its transfer has ended. */
    WORD_SEND_ID = 2,      /* GRANT, DECLINE */
    WORD_RECEIVE_ID = 3,   /* GRANT, DATA; but a head has its WORD_OFFER_ID here */
    WORD_WANTED = 4,       /* GRANT: two words, the bytes that will be granted in all */
    WORD_GRANTED = 6,      /* GRANT: its own bytes */
    WORD_GRANT_LENGTH = 2, /* DATA: those of its grant */
    WORD_GRANT_START = 4,  /* DATA: two words, where in the message that starts */

    /* REGION has the words of a GRANT, but for this one. */
    WORD_REGION = 3,     /* REGION, FINISH, EXPECTED, RESUME, POLL: the receiver's id for it */
    WORD_ROUND = 2,      /* RESUME: counts them.  EXPECTED, POLL: the last that was served */
    WORD_GENERATION = 4, /* RESUME */
    WORD_FIRST = 5,      /* RESUME: the packet that has sequence number 0 in that generation */
    WORD_NEXT = 6,       /* RESUME: the first that is missing */
    WORD_OUTCOME = 4,    /* FINISH */
    WORD_REVOKED_ID = 2, /* FINISH: the WORD_RECEIVE_ID for the DATA of a revoked region */

    WORD_EPOCH = 2,     /* PROBE: counts the flow's resends.  Its answer repeats it */
    WORD_TIME = 3,      /* PROBE, its answer, KEEPALIVE: microseconds by the prober's clock */
    WORD_TIMED_PSN = 2, /* any other report with BIT_TIMED: the last packet that asked for it */
    WORD_CLOCK = 3,     /* the same: its sender's wall clock, in microseconds */
    WORD_SEEN = 4,      /* ACK, NAK, RNR: the PSN after the last that is known to have been sent */
    WORD_BUDGET = 5, /* ACK, NAK, RNR: the receiver's senders, and above them a grant of packets */
    WORD_ACK_DELAY = 6, /* with BIT_TIMED: nanoseconds since that packet, or the probe, arrived */
    WORD_WHOLE_LENGTH = 2, /* PIECE: of its packet, with the header; WORD_OFFSET is in that */

    WORD_PATH = 2,     /* PATH_PROBE, PATH_REPLY: the prober's number for it.  A hello: its `via` */
    WORD_SURVEY = 3,   /* PATH_PROBE, PATH_REPLY: counts the prober's surveys */
    WORD_MOST_MTU = 5, /* PATH_REPLY: the largest payload that its sender wants */

    WORD_FOR_GOOD = 2,  /* CLOSE: 1 if the whole endpoint is closing */
    WORD_SENDER_ID = 4, /* RESET, and what draws one: its sender's id for the connection */
    WORD_EPID = 5,      /* what draws a RESET: two words, its sender's */

    /* A SEALED repeats the two above, if the packet that it holds draws a RESET. */
    WORD_KEY_EPOCH = 1, /* SEALED: the high bits of its count; the PSN has the rest */
    WORD_COOKIE = 2,    /* SEALED: two words */
};

/* The engine's bits of hal_header.kdeth. */
enum {
    BITS_ORDER = 0xffff,    /* TINY, EAGER, OFFER: the order among messages */
    BITS_DATA_FLOW = 0x7,   /* GRANT, REGION: the flow for the data */
    BITS_SENDERS_SHIFT = 3, /* GRANT: the senders that its own has, up to WIRE_MOST_SENDERS */
    WIRE_MOST_SENDERS = 0x1fff,
    BITS_RNR_CODE = 0x1f,     /* RNR */
    BITS_RATE_SHIFT = 5,      /* ACK, NAK, RNR: eleven bits, see census_rate_code() */
    BITS_BACKLOG = 0xffff,    /* PROBE: packets for which it asks a grant */
    BITS_PATH_BYTES = 0xffff, /* PATH_PROBE, PATH_REPLY: the probe's payload */
    BITS_FLOW_SHIFT = 16,     /* three bits */
    BITS_KIND_SHIFT = 19,     /* TINY, EAGER, OFFER: three bits, the first message's kind */
    BITS_TINY_SHIFT = 22,     /* TINY: four bits of length */
    BIT_ANSWER = 1 << 22,     /* ACK, NAK: it answers a PROBE */
    BIT_TIMED = 1 << 23,      /* ACK, NAK, RNR: it has WORD_ACK_DELAY */
    BIT_DUPLICATE = 1 << 24,  /* ACK, NAK, RNR: a packet has come twice since the last */
    BIT_OVERRUN = 1 << 25,    /* ACK, NAK, RNR: the last gap came with a full receive queue */
    BIT_TROUBLED = 1 << 22,   /* PATH_PROBE: its sender's traffic goes unanswered */
    BIT_STAGED = 1 << 22,     /* OFFER: reading it may fail, so its last byte must go as DATA */
    BIT_SPOILED = 1 << 22, /* DATA of the last grant: reading has failed, and so must the receive */
    BIT_HEAD = 1 << 23,    /* OFFER: it has one.  GRANT: of that.  DATA: it is that */
};

static inline unsigned wire_flow(const struct hal_header *header)
{
    return header->kdeth >> BITS_FLOW_SHIFT & 7;
}

/* If its connection does not exist.  A PATH_PROBE may decline that, by giving no id. */
static inline bool wire_draws_reset(const struct hal_header *header)
{
    return header->opcode == OP_PROBE || header->opcode == OP_CLOSE ||
           (header->opcode == OP_PATH_PROBE && header->word[WORD_SENDER_ID]);
}

static inline uint64_t wire_get64(const struct hal_header *header, unsigned word)
{
    return (uint64_t)header->word[word + 1] << 32 | header->word[word];
}

static inline void wire_set64(struct hal_header *header, unsigned word, uint64_t value)
{
    header->word[word] = (uint32_t)value;
    header->word[word + 1] = (uint32_t)(value >> 32);
}

/* The payload of a SEALED is the encryption of this and of the hidden packet's payload, padded with
 * zeroes to a multiple of 8 bytes; and then the tag. */
struct wire_sealed {
    uint32_t psn;
    uint32_t bits;                        /* above KDETH_SOFTWARE, the low six bits of the opcode */
    uint32_t words[HAL_HEADER_WORDS - 1]; /* those after WORD_CONN */
};

enum { SEALED_OPCODE_SHIFT = 26 };

static inline uint64_t wire_sealed_count(const struct hal_header *header)
{
    return (uint64_t)header->word[WORD_KEY_EPOCH] << WIRE_EPOCH_SHIFT | header_psn(header);
}

/* PSNs are counted in 32 bits, of which the wire keeps the low @bits.  This is the count nearest to
 * @near that has those. */
static inline uint32_t psn_expand(uint32_t wire, uint32_t near, unsigned bits)
{
    unsigned lost = 32 - bits;

    return near + (uint32_t)((int32_t)((wire - near) << lost) >> lost);
}
