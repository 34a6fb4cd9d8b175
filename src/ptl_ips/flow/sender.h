/* The state of a connection that is sending more than lone packets: its congestion control, and
 * what the receiver's budget lets it send.  It is freed when the connection has been idle for a
 * while, so that an idle peer costs little. */
#pragma once

#include "ptl_ips/flow/flow.h"

enum { TIMED_PACKETS = 48 };

/* A packet that asked for a report, as it left. */
struct timed_packet {
    uint64_t sent_at; /* 0 if the entry is free */
    uint32_t psn;
    uint32_t window, in_flight;
    uint8_t flow;
    bool is_resent;
};

/* The packets in the receiver's reorder buffer: bit i is for PSN `from` + i. */
struct reported {
    const uint8_t *bitmap;
    uint32_t from, bits;
};

struct flow_sender {
    uint32_t unacked_bytes;  /* on the wire */
    uint32_t buffered;       /* packets in the peer's reorder buffer, and so no longer in flight */
    uint32_t granted;        /* the PSN up to which the peer has granted packets */
    uint32_t asked;          /* the PSN at which a grant was last asked for */
    uint32_t suspect;        /* packets before this PSN are missing since `suspected_at` */
    uint64_t suspected_at;   /* or 0 */
    uint64_t probed_silence; /* the sender's `used_at`, at the last early probe */
    bool has_asked;
    struct {
        uint32_t repaired, sent; /* PSNs, as they were at the last */
        bool is_pending;
    } review;
    struct reported reported; /* last, for the resends that pacing puts off */
    uint8_t bitmap[WIRE_MAX_WINDOW / 8];
};

struct lane {
    struct congestion congestion;
    uint64_t timed_at;
    unsigned next_timed;
    struct timed_packet timed[TIMED_PACKETS];
};

struct sender {
    uint64_t wake_at;      /* when pacing lets more go, or NEVER */
    uint64_t used_at;      /* when it last sent or heard anything */
    uint64_t heard_at;     /* when it last had a report, or began to wait for one */
    uint64_t reorder_time; /* for which a missing packet may be only late */
    uint32_t senders;      /* of the peer, for our share of its budget; a guess until it says */
    bool has_resent;       /* since it last heard of a duplicate */

    /* For the layer above. */
    uint8_t heads_wasted; /* in a row */
    uint8_t heads_to_skip;
    struct chain unstriped; /* sends that are in no flow yet */

    struct flow_sender flows[WIRE_MAX_FLOWS];
    struct lane lanes[];
};

/* The connection's, made if need be.  NULL without memory. */
struct sender *sender_get(struct flow_conn *conn);
void sender_destroy(struct flow_conn *conn);

/* Frees it if it has been idle for long.  Returns when it next needs a pass, or NEVER. */
uint64_t sender_schedule(struct flow_conn *conn);

/* Takes the answer to a probe of a connection that has none. */
void flow_time_idle_path(struct flow *flow, const struct hal_packet *answer);

/* The rest need a connection that has one. */

static inline struct flow_sender *flow_sender_of(struct flow *flow)
{
    return &flow_conn_of(flow)->sender->flows[flow->index];
}

static inline struct lane *lane_of(struct flow *flow)
{
    return &flow_conn_of(flow)->sender->lanes[flow_lane(flow)];
}

static inline struct congestion *flow_congestion(struct flow *flow)
{
    return &lane_of(flow)->congestion;
}

/* Whether the flow is to probe now, ahead of its timeout.  It says so once in each silence. */
bool sender_take_early_probe(struct flow *flow);

/* The flow's lane has another packet size, or with @is_new a path of which nothing is known. */
void sender_follow_path(struct flow *flow, bool is_new);

/* The bytes on the wire of @count packets of @send, from @psn on. */
uint32_t send_wire_bytes(const struct send *send, uint32_t psn, uint32_t count);

/* Of all flows in this one's lane. */
uint32_t sender_in_flight(struct flow *flow);

/* In packets. */
struct room {
    uint32_t now;     /* that may go at once */
    uint32_t unacked; /* that may go before a report must come */
    bool needs_grant; /* nothing may go until the peer grants it */
};

/* If pacing holds packets back, it arranges for a later pass. */
struct room sender_room(struct flow *flow);

/* The same for resends.  The @missing packets have left the network, and make room. */
uint32_t sender_room_to_resend(struct flow *flow, uint32_t missing);

/* @bytes have left for the first time, up to flow->sent.  With @is_timed the last asks for a
 * report. */
void sender_note_sent(struct flow *flow, uint32_t bytes, bool is_timed);
void sender_note_resent(struct flow *flow, uint32_t psn, uint32_t count, uint32_t bytes);

/* Before flow->acked moves on to @upto. */
void sender_note_acked(struct flow *flow, uint32_t upto);

void sender_note_buffered(struct flow *flow, const struct reported *reported);

/* Takes a report's word on the budget, on duplicates and on the round trip. */
void sender_take_report(struct flow *flow, const struct hal_packet *report);
