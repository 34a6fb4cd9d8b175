/* The interface between the message queue and the transports.  Callers hold the endpoint's lock.
 *
 * A transport carries messages to a peer reliably and in order, in one of two ways.  An eager
 * message takes its data along.  A rendezvous is offered, and its transfer moves the data once the
 * receiver has accepted it. */
#pragma once

#include "base/copy.h"
#include "base/timer.h"
#include "ptl/transfer.h"

#define PTL_TIME_TO_CONFIRM_DEATH (3 * SECOND)

struct ptl_ops {
    /* Sends an eager message and is done with @data, or does nothing and returns false. */
    bool (*try_send)(struct peer *peer, struct envelope envelope, const void *data,
                     enum message_kind kind);

    /* Queues a message, which is a rendezvous if it has a transfer.  It is done at its level. */
    void (*send)(struct ptl_msg *msg);

    /* Fetches the wanted bytes of an offered message, or declines it. */
    void (*accept)(struct transfer *transfer);

    /* The highest enum completion_level that try_send() reaches. */
    uint8_t immediate_level;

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
 * ptl_up_offer(), which may call accept().  False or NULL means that there is no room for the
 * message, and that it must be presented again later. */

/* An eager message, whole. */
bool ptl_up_message(struct peer *peer, struct envelope envelope, const void *data,
                    enum message_kind kind);

/* A run of whole tagged messages, each for the oldest posted receive.  It does what
 * ptl_up_message() would for each, but completes them together.  No other call may come between. */
struct ptl_run {
    struct peer *peer;
    struct list *next, *end; /* receives */
    uint32_t count;
    uint32_t wildcards;
    uint64_t bytes;
};

struct ptl_run ptl_up_begin_run(struct peer *peer);

/* False if the message needs ptl_up_message(). */
bool ptl_up_continue_run(struct ptl_run *run, struct envelope envelope, const void *data);
void ptl_up_end_run(const struct ptl_run *run);

/* An eager message whose data will follow, by ptl_append(). */
struct ptl_msg *ptl_up_begin(struct peer *peer, struct envelope envelope, enum message_kind kind);

/* Whether a message would only be stored: no receive is posted for it, and nobody is probing. */
bool ptl_up_is_unawaited(struct peer *peer, struct envelope envelope, enum message_kind kind);

/* Whether a send is the library's own copy, of a message that counts as sent already. */
bool ptl_up_is_copy(struct ptl_msg *send);

bool ptl_up_offer(struct peer *peer, const struct offer *offer);

/* A staged message's buffer is host memory that stands in for the user's; see mq/stage.h.  Of a
 * staged rendezvous send, only the bytes that ptl_up_read() has covered are there. */
bool ptl_up_is_staged(struct ptl_msg *send);
void ptl_up_export(struct ptl_msg *staged_send, struct ptl_export *handle);

enum ptl_read {
    PTL_READ,
    PTL_READING,    /* ask again in every pass */
    PTL_UNREADABLE, /* the send will fail however it ends, and the receiver must be told */
};

/* Readies a rendezvous send's buffer up to @end, without waiting.  On the network, bytes that
 * are PTL_UNREADABLE may be sent all the same. */
enum ptl_read ptl_up_read(struct ptl_msg *send, uint64_t end);

/* Gives back a receive that accept() cannot serve yet.  The next pass presents it again. */
void ptl_up_postpone(struct ptl_msg *receive);

/* Optional: these bytes of a rendezvous receive are final.  No byte may be named twice. */
void ptl_up_stored(struct ptl_msg *receive, uint64_t offset, uint64_t length);

/* Ends the transport's part in @msg and its transfer, which must be in none of its lists. */
void ptl_up_done(struct ptl_msg *msg, enum status error);

/* A peer that something depends on has not answered for another second. */
void ptl_up_silent(struct peer *peer, unsigned seconds);

struct path_change {
    uint64_t link;          /* tells apart this endpoint's links */
    const char *path;       /* for people */
    const char *substitute; /* that its traffic takes instead; NULL if it works again */
};

/* One of several paths to a peer has failed, or is back. */
void ptl_up_path_changed(struct peer *peer, const struct path_change *change);

/* Whether the peer has been told that it may stop reading.  No send can succeed after that. */
bool ptl_up_has_said_break(const struct peer *peer);

/* A connect has ended, and the peer is up or down. */
void ptl_up_connected(struct peer *peer);
void ptl_up_connect_failed(struct peer *peer);

/* A link that is up is about to end: before its messages are failed, and then after. */
void ptl_up_losing(struct peer *peer, enum loss loss);
void ptl_up_peer_lost(struct peer *peer);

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

/* The same two for transfers. */
static inline void transfer_finish(struct transfer *transfer, enum status error)
{
    list_remove(&transfer->link);
    ptl_up_done(transfer->msg, error);
}

static inline void transfer_fail_all(struct list *list)
{
    list_for_each_safe(at, list)
        transfer_finish(transfer_at(at), STATUS_UNREACHABLE);
}

/* Stores a part of an arriving eager message, as far as the receiver wants it. */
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
