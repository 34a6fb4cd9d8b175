/* How the provider's traffic appears in the core's messages.  Any change here is a new
 * WIRE_VERSION and SHM_VERSION. */
#pragma once

#include "fabric/fabric.h"
#include "mq/mq.h"

/* The high word of a message's tag is its CQ data, or this if it has none.  A tagged message whose
 * data happens to be this is KIND_MARKED. */
#define NO_CQ_DATA UINT32_C(0xa5c3f00d)

/* The low word of an untagged message's tag. */
enum untagged_bits {
    UNTAGGED_HAS_DATA = 1,
    UNTAGGED_WRITTEN = 2, /* the bytes of a large write, whose id is in the upper half */
    UNTAGGED_READ = 4,    /* those of a large read */
};

static ALWAYS_INLINE bool wire_has_cq_data(const struct ptl_msg *msg)
{
    if (msg->kind == KIND_UNTAGGED)
        return msg->tag.low & UNTAGGED_HAS_DATA;
    return msg->tag.high != NO_CQ_DATA || msg->kind == KIND_MARKED;
}

/* The user's untagged receives take no bytes of a one-sided operation. */
static inline struct pattern wire_untagged_pattern(struct peer *source)
{
    return (struct pattern){ source, .low_mask = UNTAGGED_WRITTEN | UNTAGGED_READ,
                             .kind = KIND_UNTAGGED };
}

static inline uint64_t wire_bulk_tag(enum untagged_bits direction, uint32_t id)
{
    return (uint64_t)id << 32 | direction;
}

static inline struct pattern wire_bulk_pattern(struct peer *source, enum untagged_bits direction,
                                               uint32_t id)
{
    return (struct pattern){ source, wire_bulk_tag(direction, id), UINT64_MAX,
                             .kind = KIND_UNTAGGED };
}

/* A message of KIND_RMA is a request, which begins with a struct rma_target, or its reply.  Up to
 * INJECT_BYTES travel in these.  More go as an untagged message, for which the end that is to get
 * them posts a receive. */
enum rma_opcode {
    RMA_WRITE,
    RMA_READ,
    RMA_ATOMIC,
    RMA_FETCH,
    RMA_COMPARE,
    RMA_REPLY,
    RMA_ABANDON, /* the bytes of the large write with this id may never come */
};

/* The low word of its tag.  The high word is a request's CQ data, or a reply's error. */
struct rma_header {
    uint32_t id; /* the initiator's */
    uint8_t opcode;
    uint8_t has_cq_data;
    uint8_t datatype, op; /* libfabric's numbers */
};

static_assert(sizeof(struct rma_header) == sizeof(uint64_t), "it travels as a tag");

/* An atomic's operands follow it, and then the values to compare. */
struct rma_target {
    uint64_t address, key, length;
};

static inline bool rma_is_bulk(uint64_t length)
{
    return length > INJECT_BYTES;
}

static inline enum status rma_send(struct peer *peer, struct rma_header header, uint32_t high,
                                   const void *data, uint32_t length)
{
    struct envelope envelope = { .high = high, .length = length };

    memcpy(&envelope.low, &header, sizeof(header));
    return mq_send_one_sided(peer, envelope, data);
}

/* For a message that the peer is waiting for.  Without memory even for that, only the end of the
 * link can tell it. */
static inline void rma_send_or_reset(struct peer *peer, struct rma_header header, uint32_t high,
                                     const void *data, uint32_t length)
{
    if (rma_send(peer, header, high, data, length) == STATUS_NO_MEMORY && peer->ops->reset)
        peer->ops->reset(peer);
}
