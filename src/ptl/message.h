/* A message, as the message queue and a transport share it. */
#pragma once

#include "base/list.h"
#include "ptl/peer.h"

#include <string.h>

/* What a message is for.  Transports carry it in KIND_BITS, and mq/upcalls.c acts on it.  The
 * numbers are on the wire. */
enum message_kind {
    KIND_TAGGED,
    KIND_UNTAGGED, /* matched like a tagged one, in queues of its own */
    KIND_ACTIVE,   /* runs a handler */
    KIND_RMA,      /* asks for a one-sided operation, or answers; always eager */
    KIND_CONTROL,  /* flow control's own; see mq/throttle.h */
    KIND_PAYLOAD,  /* the data of a message whose envelope flow control has sent ahead */
    KIND_MARKED,   /* a tagged one, with one more bit for the front end that receives it */
};

enum { MATCHED_KINDS = KIND_UNTAGGED + 1, KIND_BITS = 3, KIND_MASK = (1 << KIND_BITS) - 1 };

static inline bool kind_is_matched(unsigned kind)
{
    return kind < MATCHED_KINDS || kind == KIND_MARKED;
}

/* The kind of receive that takes a matched message of @kind. */
static inline enum message_kind kind_of_receive(unsigned kind)
{
    return kind == KIND_UNTAGGED ? KIND_UNTAGGED : KIND_TAGGED;
}

static inline bool kind_has_user_data(unsigned kind)
{
    return kind != KIND_CONTROL;
}

/* How far a message has come when its send completes. */
enum completion_level {
    LEVEL_COPIED,       /* its buffer may be reused */
    LEVEL_ACKNOWLEDGED, /* the peer can read it even if this process is killed */
    LEVEL_ARRIVED,      /* the peer has read it, if only into its queue of unexpected messages */
    LEVEL_MATCHED,      /* a receive has taken it */
    LEVEL_DELIVERED,    /* its data is in that receive's buffer, if that is host memory */
};

/* An eager message's 96-bit tag and length, in two registers. */
struct envelope {
    uint64_t low;
    uint32_t high;
    uint32_t length;
};

struct tag {
    alignas(16) uint64_t low;
    uint32_t high;
    uint32_t unused;
};

/* PSM2's clients read the members up to `scratch` in place, so their offsets are fixed.  The
 * lengths among them stop at UINT32_MAX; a transfer and mq/request.h have the full ones. */
struct ptl_msg {
    struct peer *peer;
    struct tag tag;
    struct tag selector; /* the bits of the tag that a receive compares */
    uint8_t *buffer;
    uint32_t capacity; /* of the buffer */
    uint32_t status;   /* enum status */
    uint32_t wanted;   /* the bytes that the receiver takes */
    uint32_t length;   /* as sent */
    void *context;
    uint64_t scratch[4]; /* the user's while the request is; until then, a buffer for a few bytes */

    struct list link;          /* the transport's, from send() until ptl_up_done() */
    struct transfer *transfer; /* NULL unless it is a rendezvous under way */
    uint32_t moved;            /* the transport's, for an eager message; 0 at first */
    uint8_t kind;              /* enum message_kind */
    uint8_t level;             /* of a send: enum completion_level */
    uint16_t is_send;          /* wide, so that one store clears these three */
};

struct traffic {
    uint64_t messages, bytes;
};

static inline void traffic_add(struct traffic *traffic, uint64_t bytes)
{
    traffic->messages++;
    traffic->bytes += bytes;
}

/* A length for a member of 32 bits. */
static inline uint32_t length_saturate(uint64_t length)
{
    return MIN(length, UINT32_MAX);
}

static inline struct ptl_msg *ptl_msg_of(struct list *link)
{
    return container_of(link, struct ptl_msg, link);
}

/* The first message of @list, or NULL. */
static inline struct ptl_msg *ptl_first(struct list *list)
{
    return list_is_empty(list) ? NULL : ptl_msg_of(list->next);
}

static inline void tag_set(struct tag *tag, uint64_t low, uint32_t high)
{
    uint64_t padded_high = high; /* one store, for two members */

    tag->low = low;
    memcpy((char *)tag + offsetof(struct tag, high), &padded_high, sizeof(padded_high));
}

static inline struct envelope ptl_envelope(const struct ptl_msg *msg)
{
    return (struct envelope){ msg->tag.low, msg->tag.high, msg->length };
}
