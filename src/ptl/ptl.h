/* The interface between the message queue and the transports.  Callers hold the endpoint's lock.
 *
 * A transport carries messages to a peer reliably and in order, in one of two ways.  An eager
 * message takes its data along.  A rendezvous message is offered, and its data moves only once the
 * receiver has accepted it.  An active message is an eager one with a flag: it bypasses matching.
 */
#pragma once

#include "base/copy.h"
#include "base/list.h"
#include "base/timer.h"
#include "ptl/peer.h"

/* A message's 96-bit tag and length, in two registers. */
struct envelope {
    uint64_t low;
    uint32_t high;
    uint32_t length;
};

/* An active message with the first bit in envelope.high is the message queue's own; see
 * mq/throttle.h.  Only with the second does it carry any of the user's data. */
#define PTL_CONTROL (UINT32_C(1) << 31)
#define PTL_CONTROL_WITH_DATA (UINT32_C(1) << 30)

static inline bool ptl_has_user_data(struct envelope envelope, bool active)
{
    return !active || (envelope.high & (PTL_CONTROL | PTL_CONTROL_WITH_DATA)) != PTL_CONTROL;
}

struct traffic {
    uint64_t messages, bytes;
};

static inline void traffic_add(struct traffic *traffic, uint32_t bytes)
{
    traffic->messages++;
    traffic->bytes += bytes;
}

struct tag {
    alignas(16) uint64_t low;
    uint32_t high;
    uint32_t unused;
};

/* A message, as a transport and the message queue share it.  PSM2's clients read the members up to
 * `scratch` in place, so their offsets are fixed. */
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

    struct list link; /* the transport's, from send() or accept() until ptl_up_done() */
    bool is_send;
    bool is_active;
    bool is_rendezvous;
    bool is_declined; /* an offer that will never be matched: its send fails */
    uint32_t id;      /* in ptl_host.transfers, or 0 */
    uint32_t remote_id;
    uint32_t moved, granted; /* the transport's; 0 at first */
    uint32_t session;        /* the peer's, when the message arrived */
    uint64_t remote_address; /* as given to ptl_up_offer() */
};

/* Tells a receiver on the same host how to reach a staged buffer.  Transports only carry it. */
struct ptl_export {
    uint64_t words[13];
};

#define PTL_TIME_TO_CONFIRM_DEATH (3 * SECOND)

struct ptl_ops {
    /* Sends an eager message and is done with @data, or does nothing and returns false. */
    bool (*try_send)(struct peer *peer, struct envelope envelope, const void *data, bool active);

    /* Queues a message.  It is done when its buffer is no longer needed. */
    void (*send)(struct ptl_msg *msg);

    /* Fetches the wanted bytes of an offered message, or declines it. */
    void (*accept)(struct ptl_msg *msg);

    /* Optional: something now depends on the peer.  If it was watched already, it is asked now. */
    void (*watch)(struct peer *peer);

    /* Optional: whether all that is done on our side would reach the peer even if we left now. */
    bool (*is_flushed)(const struct peer *peer);

    /* Optional: the user's messages among that, and the bytes of them that have yet to arrive. */
    struct traffic (*unacknowledged)(const struct peer *peer);

    /* Optional: sends at once what has been put off; see ptl_host.deferred. */
    void (*flush)(struct peer *peer);

    /* With flush(): whether any message that is done on our side has yet to leave this process. */
    bool (*has_unsent)(const struct peer *peer);

    /* Optional: whether the peer seems to be dead, which will be known within
     * PTL_TIME_TO_CONFIRM_DEATH. */
    bool (*may_be_dead)(const struct peer *peer);

    /* Optional: breaks the link at once.  The peer is down on return. */
    void (*reset)(struct peer *peer);

    /* Optional: the state of the link, for people. */
    void (*describe)(const struct peer *peer, char *text, size_t size);
};

/* Calls from a transport, which src/mq answers.  None runs a user's code, and none calls back but
 * the offers, which may call accept().  False or NULL means that there is no room for the
 * message, and that it must be presented again later. */

/* An eager message, whole. */
bool ptl_up_message(struct peer *peer, struct envelope envelope, const void *data, bool active);

/* An eager message whose data will follow, by ptl_append(). */
struct ptl_msg *ptl_up_begin(struct peer *peer, struct envelope envelope, bool active);

bool ptl_up_offer(struct peer *peer, struct envelope envelope, uint32_t remote_id,
                  uint64_t remote_address);

/* The same with a ticket, which may let the receive accept none of the bytes and still get all. */
bool ptl_up_lent_offer(struct peer *peer, struct envelope envelope, uint32_t remote_id,
                       uint64_t remote_address, const struct ptl_export *ticket);

/* A staged message's user.buffer is host memory that stands in for the user's; see mq/stage.h.  Of
 * a staged rendezvous send, only the bytes that ptl_up_read() has covered are there. */
bool ptl_up_is_staged(struct ptl_msg *send);
void ptl_up_export(struct ptl_msg *staged_send, struct ptl_export *ticket);

enum ptl_read {
    PTL_READ,
    PTL_READING,    /* ask again in every pass */
    PTL_UNREADABLE, /* the send will fail however it ends, and the receiver must be told */
};

/* Readies a rendezvous send's user.buffer up to @end, without waiting.  On the network, bytes that
 * are PTL_UNREADABLE may be sent all the same. */
enum ptl_read ptl_up_read(struct ptl_msg *send, uint32_t end);

/* Gives back a receive that accept() cannot serve yet.  The next pass presents it again. */
void ptl_up_postpone(struct ptl_msg *receive);

/* These bytes of a rendezvous receive are final.  It need not be told, and never twice. */
void ptl_up_stored(struct ptl_msg *receive, uint32_t offset, uint32_t length);

/* Ends the transport's part in @msg, which must be in none of its lists. */
void ptl_up_done(struct ptl_msg *msg, enum status error);

/* A peer that something depends on has not answered for another second. */
void ptl_up_silent(struct peer *peer, unsigned seconds);

/* Whether the peer has been told that it may stop reading.  No send can succeed after that. */
bool ptl_up_has_said_break(const struct peer *peer);

/* A link that is up is about to end: before its messages are failed, and then after. */
void ptl_up_losing(struct peer *peer, enum loss loss);
void ptl_up_peer_lost(struct peer *peer);

static inline struct ptl_msg *ptl_msg_of(struct list *link)
{
    return container_of(link, struct ptl_msg, link);
}

/* The first message of @list, or NULL. */
static inline struct ptl_msg *ptl_first(struct list *list)
{
    return list_is_empty(list) ? NULL : ptl_msg_of(list->next);
}

/* The rendezvous that @peer may refer to by @id, or NULL. */
static inline struct ptl_msg *ptl_find(const struct peer *peer, uint32_t id, bool is_send)
{
    uint32_t *found = ids_find(&peer->host->transfers, id);
    struct ptl_msg *msg = found ? container_of(found, struct ptl_msg, id) : NULL;

    return msg && msg->peer == peer && msg->is_send == is_send ? msg : NULL;
}

/* Takes @msg out of the transport's list, and ends the transport's part in it. */
static inline void ptl_finish(struct ptl_msg *msg, enum status error)
{
    list_remove(&msg->link);
    ptl_up_done(msg, error);
}

static inline void ptl_fail_all(struct list *list)
{
    list_for_each_safe(at, list)
        ptl_finish(ptl_msg_of(at), STATUS_UNREACHABLE);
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

/* Stores a part of an arriving message, as far as the receiver wants it. */
static inline void ptl_store(struct ptl_msg *msg, uint32_t offset, const void *data,
                             uint32_t length)
{
    uint32_t wanted = msg->wanted;

    if (offset < wanted)
        copy_long(msg->buffer + offset, data, MIN(length, wanted - offset));
}

/* Stores the next @length bytes of the eager message at @arriving.  After its last byte the message
 * is done, and @arriving is NULL. */
static inline void ptl_append(struct ptl_msg **arriving, const void *data, uint32_t length)
{
    struct ptl_msg *msg = *arriving;

    ptl_store(msg, msg->moved, data, length);
    msg->moved += length;
    if (msg->moved == msg->length) {
        *arriving = NULL;
        ptl_up_done(msg, STATUS_OK);
    }
}

static inline uint32_t ptl_bytes_to_come(const struct ptl_msg *msg)
{
    return msg->length - msg->moved;
}
