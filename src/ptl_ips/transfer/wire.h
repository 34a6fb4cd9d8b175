/* How messages and TID regions appear in packets.  Any change here is a new WIRE_VERSION. */
#pragma once

#include "ptl/ptl.h"
#include "ptl_ips/path/wire.h"

static inline struct envelope wire_envelope(const struct hal_header *header)
{
    return (struct envelope){ wire_get64(header, WORD_TAG), header->word[WORD_TAG + 2],
                              header->word[WORD_LENGTH] };
}

static inline enum message_kind wire_kind(const struct hal_header *header)
{
    return header->kdeth >> BITS_KIND_SHIFT & KIND_MASK;
}

static inline void wire_set_envelope(struct hal_header *header, struct envelope envelope)
{
    wire_set64(header, WORD_TAG, envelope.low);
    header->word[WORD_TAG + 2] = envelope.high;
    header->word[WORD_LENGTH] = envelope.length;
}

/* In a run of eager messages, the first one's envelope is in the header.  Each later one has it in
 * the payload, at the next multiple of WIRE_RECORD_ALIGN, with its kind in the top of its length.
 */
enum { WIRE_RECORD_KIND_SHIFT = 32 - KIND_BITS };

/* Reads the envelope at @record, and returns the kind of its message. */
static inline enum message_kind wire_read_record(const uint8_t *record, struct envelope *envelope)
{
    memcpy(envelope, record, sizeof(*envelope));
    enum message_kind kind = envelope->length >> WIRE_RECORD_KIND_SHIFT;

    envelope->length &= (1U << WIRE_RECORD_KIND_SHIFT) - 1;
    return kind;
}

static_assert(sizeof(struct envelope) == WIRE_RECORD_ALIGN, "an envelope never straddles packets");

/* The payload of an OFFER that has BIT_HEAD, or whose WORD_LENGTH is UINT32_MAX. */
struct wire_offer {
    uint64_t length;
    uint32_t head;     /* the bytes that follow on flow 1, before any grant */
    uint32_t head_psn; /* of their first packet */
};

static inline struct wire_offer wire_read_offer(const struct hal_packet *packet)
{
    struct wire_offer offer;

    memcpy(&offer, packet->payload, sizeof(offer));
    return offer;
}

/* The payload of REGION, followed by `count` TIDs of 32 bits. */
struct wire_region {
    uint32_t fragment, flow, generation, count;
};

enum wire_outcome {
    OUTCOME_PLACED,
    OUTCOME_REVOKED, /* its bytes are to be sent as DATA */
    OUTCOME_FAILED,  /* the message fails, and no more of it will be granted */
};
