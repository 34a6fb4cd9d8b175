/* Flow control, which bounds what both ends hold for messages that nobody has asked for.
 *
 * A sender spends a quota on each tagged message.  It has a window and a reserve, and asks for a
 * new reserve when it starts on the old one.  Without quota its sends are held: they stay in the
 * user's buffers, and do not complete.  The receiver grants while it is under its budget, or is
 * taking this sender's messages.
 *
 * Holding alone would deadlock a receiver that needs a later message first.  Such a receiver lets
 * the sender buffer instead: the sends complete, their envelopes go, and their payloads wait at the
 * sender until there is quota for them, or a receive fetches them.
 *
 * An eager send from a GPU is held too until its data is on the host, so that none overtakes it.
 * The receiver is not told of that.
 *
 * All of it travels as active messages with PTL_CONTROL, which are never held.  A transport's call
 * only records what has come; the answers leave from mq_progress(). */
#pragma once

#include "mq/mq.h"

enum { QUOTA_GRANT = MIB };

/* envelope.high of a control message, and what its envelope.low holds. */
#define CONTROL_ASK (PTL_CONTROL | 1)   /* an urgency, and peer.grants_heard in bit 2 */
#define CONTROL_GRANT (PTL_CONTROL | 2) /* GRANT_ bits, and further bytes of quota above them */
#define CONTROL_ENVELOPE                                                                       \
    (PTL_CONTROL | 3)                   /* a buffered message's number; the data, its envelope \
                                         */
#define CONTROL_FETCH (PTL_CONTROL | 4) /* the number of a payload that a receive waits for */
#define CONTROL_BREAK                                                           \
    (PTL_CONTROL | 5) /* its sender has delivered all, and wants the link ended \
                       */
#define CONTROL_PAYLOAD \
    (PTL_CONTROL | PTL_CONTROL_WITH_DATA) /* the number; the data, the payload */

enum urgency { ASKED_NOTHING, ASKED_AHEAD, ASKED_HELD, ASKED_LEAVING };

enum { ASK_URGENCY = 3, ASK_PARITY_SHIFT = 2 };
enum { GRANT_RESERVE = 1, GRANT_BUFFERING = 2, GRANT_EXTRA_SHIFT = 32 };

struct throttle {
    struct peer *peer;
    struct list busy; /* in mq.throttles */

    /* As the sender. */
    struct list held;     /* sends, in order; peer.quota is 0 while there are any */
    struct list buffered; /* copies whose envelopes have gone, in order */
    struct list due;      /* copies that are to go whatever the quota */
    struct map buffered_by_number;
    uint64_t next_number;
    uint32_t extra; /* granted, and not yet added to peer.quota */
    uint32_t held_count;
    uint32_t set_aside;      /* peer.quota, while `awaits_copy` */
    bool awaits_copy;        /* the first held send does, and none counts in mq.held_sends */
    uint32_t buffering;      /* the quota for sends that are buffered */
    uint32_t last_buffering; /* as granted; each such grant in a row is worth twice the last */
    bool is_leaving;
    bool is_breaking, has_sent_break, has_heard_break;

    /* As the receiver. */
    struct map awaited_by_number; /* the requests with awaits_payload */
    struct list to_fetch;         /* matched ones that have yet to ask */
    uint32_t fetching;            /* all matched ones; they count in peer.awaited too */
    bool is_receiving_envelope;   /* for which the map has room */
    uint8_t urgency;              /* of the ask that has yet to be answered */
    bool is_overdue;              /* that ask has waited for too long */
    bool is_stalled;              /* the peer is leaving, and we are too slow to make room */
    uint64_t taken;               /* the cost of its messages taken since we last had room */
    uint64_t taken_at_tick;       /* mq.ticks when one last was */
    uint64_t waiting_since;       /* by the ticks; NEVER until the next */
};

/* What a message with @length bytes of data takes of a quota, and of a budget. */
static ALWAYS_INLINE uint64_t throttle_cost(uint32_t length)
{
    return sizeof(struct request) + (uint64_t)length;
}

/* Spends the quota on such a message, if there is enough. */
static ALWAYS_INLINE bool throttle_spend(struct peer *peer, uint32_t length)
{
    int64_t left = (int64_t)peer->quota - (int64_t)throttle_cost(length);

    if (unlikely(left < 0))
        return false;
    peer->quota = left;
    return true;
}

/* If so the peer may stop reading at any moment, and no further send can be promised. */
static inline bool throttle_has_said_break(const struct peer *peer)
{
    return peer->throttle && peer->throttle->has_sent_break;
}

/* throttle.c */

/* The peer's, made if need be, and due to be served.  NULL when memory has run out. */
struct throttle *throttle_get(struct peer *peer);

/* Sends a control message that has no data.  False when memory has run out. */
bool throttle_tell(struct peer *peer, uint32_t control, uint64_t argument);

/* ptl_up_message() and ptl_up_begin() for control messages. */
bool throttle_receive(struct peer *peer, struct envelope envelope, const void *data);
struct request *throttle_begin_receive(struct peer *peer, struct envelope envelope);

/* A receive has taken an unexpected message of the peer's. */
void throttle_note_taken(struct throttle *throttle, uint64_t cost);

/* The link has ended: fails all that waits. */
void throttle_end(struct peer *peer);

/* quota.c: the sender's part */

/* Passes a send on to its transport, now or when the quota allows. */
void throttle_send(struct request *send);

void quota_take_grant(struct throttle *throttle, uint64_t grant);

/* Sends what may go, and asks for more.  Adds to @done.  False if it must be called again. */
bool quota_serve(struct throttle *throttle, unsigned *done);

/* budget.c: the receiver's part */

void budget_take_ask(struct throttle *throttle, uint64_t ask);

/* Answers the peer's ask if the rules allow, and returns whether it did. */
bool budget_serve(struct throttle *throttle, bool caller_is_waiting);

/* buffered.c: messages whose payloads wait at their sender */

/* Copies an eager send, and sends its envelope.  False, having done nothing, without memory. */
bool buffered_keep(struct throttle *throttle, const struct request *send);

/* Moves a copy from `buffered` to `due`. */
void buffered_make_due(struct throttle *throttle, struct request *copy);
void buffered_take_fetch(struct throttle *throttle, uint64_t number);

/* The requests to store a CONTROL_ENVELOPE or a CONTROL_PAYLOAD in.  NULL without memory. */
struct request *buffered_begin_envelope(struct throttle *throttle, struct envelope control);
struct request *buffered_begin_payload(struct throttle *throttle, struct envelope control);

/* Ends a request from buffered_begin_envelope() that has all its data. */
void buffered_take_envelope(struct request *control);

/* A request with awaits_payload has been matched; or its payload will never come. */
void buffered_want(struct request *receive);
void buffered_fail(struct request *request);

/* Asks for the payloads that are wanted.  Adds to @done.  False if it must be called again. */
bool buffered_serve(struct throttle *throttle, unsigned *done);

/* send.c */

/* False while a staged eager send's data is on its way to host memory, which the first call starts.
 * A send must be ready before the next two are called. */
bool send_is_ready(struct request *send);

/* Starts to read a staged rendezvous if its transport needs that.  False if the stage has failed.
 */
bool send_read_stage(struct request *send);

/* Gives a send to its transport, and returns whether that was done with it at once. */
bool send_transmit(struct request *send);

/* An active message that owns a copy of its data, or NULL. */
struct request *send_new_copy(struct peer *peer, struct envelope envelope, const void *data);

/* mq_send_active(), less the statistics. */
enum status send_unmatched(struct peer *peer, struct envelope envelope, const void *data);

/* receive.c */

/* A request with room for the data of a control message, or NULL. */
struct request *receive_new_control(struct peer *peer, struct envelope envelope);

/* The posted receive that a message is for, ready for its data to follow; or NULL. */
struct request *receive_match_envelope(struct peer *peer, struct envelope envelope);

/* Turns a request from receive_new_control() into an unexpected message that has no data. */
void receive_queue_envelope(struct request *control, struct envelope envelope);

/* Gives such a message room for its data.  False when memory has run out. */
bool receive_make_room(struct request *message);
