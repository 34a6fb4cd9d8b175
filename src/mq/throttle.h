/* Flow control, which bounds what both ends hold for messages that nobody has asked for.
 *
 * A sender spends a quota on each send.  It has one grant in use and another in reserve, and asks
 * for a new reserve when it starts on the old one.  Without quota its sends are held: they stay in
 * the user's buffers, and do not complete.  The receiver grants while it is under its budget, or is
 * taking this sender's messages.
 *
 * Holding alone would deadlock a receiver that needs a later message first.  Such a receiver lets
 * the sender buffer instead: the sends complete, their envelopes go, and their payloads wait at the
 * sender until there is quota for them, or a receive fetches them.
 *
 * Sends are also held while their peer connects, and behind an eager send from a GPU whose data has
 * yet to reach the host.  The receiver is told of neither.
 *
 * Control messages and payloads are never held.  A transport's call only records what has come; the
 * answers leave from mq_progress(). */
#pragma once

#include "mq/mq.h"

enum { QUOTA_GRANT = MIB };

/* envelope.high of a KIND_CONTROL message, and what its envelope.low holds.  That of a KIND_PAYLOAD
 * holds the buffered message's number. */
enum control {
    CONTROL_ASK = 1,  /* an urgency, and peer.grants_heard in bit 2 */
    CONTROL_GRANT,    /* GRANT_ bits, and further bytes of quota above them */
    CONTROL_ENVELOPE, /* a buffered message's number; the data is its envelope */
    CONTROL_FETCH,    /* the number of a payload that a receive waits for */
    CONTROL_BREAK,    /* its sender has delivered all, and wants the link ended */
};

/* Above CONTROL_ENVELOPE is the kind of the buffered message. */
enum { CONTROL_KIND_SHIFT = 8 };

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

/* Whether we have sent CONTROL_BREAK.  The peer may then stop reading at any moment, and no further
 * send can be promised. */
static inline bool throttle_has_said_break(const struct peer *peer)
{
    return peer->throttle && peer->throttle->has_sent_break;
}
