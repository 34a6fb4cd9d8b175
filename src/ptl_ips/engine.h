/* What the parts of the engine share. */
#pragma once

#include "base/timer.h"
#include "ptl_ips/chain.h"
#include "ptl_ips/ips.h"
#include "ptl_ips/wire.h"

/* A run of packets that a flow must deliver: one header, and bytes to cut into payloads. */
struct send {
    struct list link;
    struct hal_header header;
    const uint8_t *data;
    struct ptl_msg *msg; /* whose buffer `data` is in; NULL if it is in `copy` */
    uint64_t ticket;     /* the device may read `data` until its `released` reaches this */
    uint32_t length;
    uint32_t capacity; /* of `copy` */
    uint32_t first;    /* PSN */
    uint32_t packets;  /* 0 until the first is sent; until then more may be appended */
    uint8_t rail;
    alignas(WIRE_RECORD_ALIGN) uint8_t copy[];
};

enum { SEND_CLASSES = 4 };

/* A deadline to be counted from the next pass, since the time is known only in passes. */
#define FROM_NEXT_PASS 0

/* A peer that is depended on is probed once a second, and at each look while it does not answer. */
enum { LOOKS_PER_SECOND = 3 };

/* Both directions of one PSN space.  Flow 0 is for small packets; flow 1 + r is for bulk on rail r.
 */
struct flow {
    struct chain queue;  /* sends not yet wholly acknowledged */
    struct send *unsent; /* the first of them with a packet never sent, or NULL */
    uint64_t route;
    uint64_t deadline; /* of the next probe; NEVER while the queue is empty */
    uint32_t acked, sent;

    /* These count packets from `acked`.  One before `lost` that the receiver does not hold is lost,
     * and has been sent again if it is before `repaired`. */
    uint16_t repaired, lost;
    uint16_t repair_mark;   /* where `sent` was at the last resend */
    uint16_t recovery_mark; /* where it was at the last cut of the window */

    uint16_t window, threshold; /* congestion control, in packets */
    uint16_t held_by_peer;
    uint16_t fragment; /* payload bytes in a full packet */
    uint8_t unasked;   /* packets since an acknowledgement was last asked for */
    uint8_t epoch;     /* counts resends */
    uint8_t backoff;
    bool paused : 1;            /* by an RNR, until the deadline */
    bool owes_probe : 1;        /* the device had no room for one, or for a resend */
    unsigned marked_in_gap : 4; /* counts packets received out of order with FECN */
    uint8_t index;

    /* Receiving.  Packets from `expected` up to `seen` are held or missing. */
    uint8_t owed;    /* OP_ACK, OP_NAK, OP_RNR or 0 */
    uint16_t resume; /* if not 0: 1 + the bytes of packet `expected` that were delivered before */
    uint32_t expected, seen;
    struct chain held;
    struct ptl_msg *arriving; /* the eager message that the next EAGER packet continues */
};

enum conn_state { CONN_CONNECTING, CONN_UP, CONN_CLOSING };

struct conn {
    struct ips *ips;
    struct peer *peer; /* NULL once closing */
    uint64_t cookie;   /* while connecting, our nonce */
    uint32_t id, remote_id;
    struct list ready; /* in ips.ready, if the next pass must call conn_push() */
    struct timer timer;
    union {
        uint64_t stamp;     /* while connecting: that of the challenge, or 0 before it */
        uint64_t watch_due; /* then: of the next look at a peer that is depended on, or NEVER */
    };

    struct chain pending;          /* messages that wait for room in a flow's queue */
    struct chain granting;         /* rendezvous receives not yet wholly granted */
    struct chain moving;           /* those that are, and rendezvous sends that have been offered */
    struct chain windows, streams; /* see tid.h */
    uint32_t granted_bytes;        /* asked for as DATA, and not yet arrived */
    uint32_t queued_bytes;         /* of memory, in the flows' queues */

    uint32_t round_trip, round_trip_spread; /* smoothed, in microseconds */
    uint32_t silence;                       /* in looks; while connecting or closing, in tries */
    uint32_t doubted_since; /* unless `heard`: when a probe first went unanswered, in us; or 0 */
    uint16_t order_out, order_in;
    uint16_t mtu;
    uint16_t credits;
    uint8_t psn_bits;
    uint8_t flow_count;
    uint8_t window_granules; /* in an EXPECTED from the peer; 0 if it is granted no windows */
    uint8_t obstacle;        /* enum hal_obstacle: the last that was met */
    bool heard;              /* since the last look */
    unsigned state : 2;      /* enum conn_state */
    bool peer_is_ready : 1;  /* it has been heard since the handshake, so credits may be spent */
    bool sent_this_pass : 1; /* further small messages wait for company */
    bool broken : 1;         /* the peer broke a rule; the next push ends the connection */
    unsigned next_rail : 3;
    unsigned window_limit : 5;
    unsigned look : 2;         /* which of this second's is next */
    bool has_bounced : 1;      /* from a closed port, since it was doubted */
    unsigned rnr_code : 5;     /* that makes the peer pause long enough, by its timer */
    unsigned quiet_rounds : 3; /* since one of our keepalives bounced, with none from the peer */
    struct flow flows[];       /* then the locators of the peer's rails after the first */
};

static_assert(sizeof(struct conn) + 2 * sizeof(struct flow) <= 344,
              "with its peer and two table slots, an idle connection stays under 512 bytes");

/* When the port of a peer on some host was last found closed. */
struct closed_port {
    uint32_t node, at;
};

struct ips {
    struct ptl_host *host;
    struct hal *rails[HAL_MAX_RAILS];
    unsigned rail_count, flow_count;
    uint64_t now; /* as of the last pass */
    bool in_pass;
    bool closing;
    uint8_t dead_rails; /* a bit for each */
    struct list ready;
    struct timers timers;
    struct ids conns;
    uint32_t sweep_slot;
    uint64_t kept_alive_at;
    uint32_t keepalive_slot, keepalive_round;
    uint32_t keepalives_in_pass;
    uint64_t next_hunt;
    uint64_t probed_while_closing;       /* when that last happened */
    uint32_t translated_address;         /* the last that a handshake showed */
    struct closed_port closed_ports[16]; /* by a hash of the node */
    struct pool send_pools[SEND_CLASSES];
    uint64_t queued_bytes;
    uint32_t granting_conns; /* with granted_bytes above 0 */

    struct list lingering; /* sends that are over, whose data the device may still read */
    struct list unread;    /* DATA of staged sends that is in no flow yet, since it is being read */
    struct list orphans;   /* messages of ended connections that wait for those */
    uint64_t stalled_since; /* when a pass first left work that no packet will prompt, or NEVER */
    uint64_t next_service;

    struct list windows[HAL_MAX_RAILS];
    struct pool window_pool;
    uint32_t next_window;
    uint32_t window_fragment;      /* the largest that we can send; 0 without windows */
    uint16_t paths[HAL_MAX_RAILS]; /* counts their uses */

    uint32_t mtu, credits, grant_bytes;
    uint32_t peer_timeout_s;
    bool coalesce_acks;
    uint16_t features;
    uint32_t uid;
    uint64_t random, secret;
    uint64_t first_stamp, last_stamp;
    uint8_t *padded; /* room for a greeting of `mtu` bytes */
    struct ips_counters counters;
};

extern const struct ptl_ops ips_ops;

static inline struct conn *conn_of(struct flow *flow)
{
    return container_of(flow - flow->index, struct conn, flows);
}

/* The connection in a slot of ips.conns, or NULL. */
static inline struct conn *conn_in_slot(const struct ips *ips, uint32_t slot)
{
    uint32_t *id = ips->conns.slots[slot];

    return id ? container_of(id, struct conn, id) : NULL;
}

static inline uint32_t ips_microseconds(const struct ips *ips)
{
    return (uint32_t)(ips->now / MICROSECOND);
}

static inline unsigned flow_rail(const struct flow *flow)
{
    return flow->index ? flow->index - 1 : 0;
}

static inline bool rail_is_dead(const struct ips *ips, unsigned rail)
{
    return ips->dead_rails >> rail & 1;
}

static inline struct hal *flow_hal(struct flow *flow)
{
    return conn_of(flow)->ips->rails[flow_rail(flow)];
}

static inline bool conn_has_transfers(const struct conn *conn)
{
    return unlikely((uintptr_t)conn->granting.first | (uintptr_t)conn->moving.first);
}

static inline unsigned conn_rail_count(const struct conn *conn)
{
    return MAX(conn->flow_count - 1, 1);
}

/* Bulk data takes a rail's paths in turn.  Path 0, between the base LIDs, is for all else. */
static inline unsigned flow_next_path(struct flow *flow)
{
    return 1 + conn_of(flow)->ips->paths[flow_rail(flow)]++ % 0x8000;
}

/* Sends a packet that has no payload and no PSN of its own.  False if the device had no room. */
static inline bool flow_send_header(struct flow *flow, const struct hal_header *header)
{
    struct hal *hal = flow_hal(flow);

    return hal->ops->send(hal, flow->route, header, NULL, 0);
}

static inline void conn_mark_ready(struct conn *conn)
{
    if (list_is_empty(&conn->ready))
        list_append(&conn->ips->ready, &conn->ready);
}

/* Fills in what every packet of a connection has, but for the PSN and the state of the flow. */
static inline void flow_address(struct flow *flow, struct hal_header *header,
                                enum wire_opcode opcode)
{
    const struct conn *conn = conn_of(flow);

    *header = (struct hal_header){ .opcode = opcode,
                                   .kdeth = flow->index << BITS_FLOW_SHIFT,
                                   .sender = conn->id,
                                   .word[WORD_CONN] = conn->remote_id };
    header_set_cookie(header, conn->cookie);
}

/* Fills in the state of the flow's receiving end, which every packet carries as it leaves. */
static inline void flow_stamp(struct flow *flow, struct hal_header *header)
{
    header->word[WORD_ACK] = flow->expected;
}

/* Takes @msg out of @chain, and ends the engine's part in it. */
static inline void chain_finish(struct chain *chain, struct ptl_msg *msg, enum status error)
{
    chain_remove(chain, &msg->link);
    ptl_up_done(msg, error);
}

static inline void chain_fail_all(struct chain *chain)
{
    chain_for_each(at, chain)
        chain_finish(chain, ptl_msg_of(at), STATUS_UNREACHABLE);
}

/* conn.c */

/* The way to the peer on the flow's rail. */
uint64_t flow_route(struct flow *flow, unsigned path);

/* Before a send is queued on a flow for bulk: moves it to its next path, if that reorders nothing.
 */
void flow_vary_path(struct flow *flow);

/* A connection to @peer in CONN_CONNECTING, or NULL. */
struct conn *conn_create(struct ips *ips, struct peer *peer);
struct conn *conn_find(const struct ips *ips, uint32_t id);
void conn_bring_up(struct conn *conn, const struct wire_greeting *theirs, uint64_t cookie);
void conn_reroute(struct conn *conn);

/* Ends a connection that is not up.  If it is a call, its peer goes down with @error. */
void conn_destroy(struct conn *conn, enum status error);

/* Ends any connection without a word.  What depends on it fails, and its peer goes down. */
void conn_drop(struct conn *conn, enum loss loss);

/* The same, but it lives on for a while to tell the peer. */
void conn_close(struct conn *conn, enum loss loss);

/* Sends what can be sent.  False if something must wait for the device or for memory. */
bool conn_push(struct conn *conn);

/* In a pass: starts the deadlines that count from it, and sets the timer. */
void conn_schedule(struct conn *conn);
void conn_expire(struct conn *conn);

/* Makes sure that the peer's death or long silence would be noticed. */
void conn_watch(struct conn *conn);

bool conn_is_depended_on(const struct conn *conn);

/* For each call that is accepted: probes a few idle peers in turn, so that the connections of those
 * that left without a word do not pile up. */
void conn_sweep(struct ips *ips);

void conn_sample_round_trip(struct conn *conn, uint32_t microseconds);
uint64_t conn_timeout(const struct conn *conn, unsigned backoff);
uint64_t conn_probe_delay(struct conn *conn, unsigned backoff);

/* Gives @deadline a time if it is FROM_NEXT_PASS. */
static inline void conn_start_deadline(struct conn *conn, uint64_t *deadline, unsigned backoff)
{
    if (*deadline == FROM_NEXT_PASS)
        *deadline = conn->ips->now + conn_probe_delay(conn, backoff);
}

static inline bool conn_deadline_has_passed(const struct conn *conn, uint64_t deadline)
{
    return deadline != FROM_NEXT_PASS && deadline <= conn->ips->now;
}

/* The peer broke a rule of the protocol. */
void conn_break(struct conn *conn);

/* obstacles.c */

void obstacle_take_bounce(struct ips *ips, const struct hal_packet *packet);
void obstacle_take_keepalive(struct conn *conn);
void obstacle_forget(struct conn *conn);

/* Whether its port seems closed, and it is too soon to tell a death from a firewall. */
bool conn_is_bouncing(const struct conn *conn);

/* Whether that has gone on for so long that the peer must be dead. */
bool conn_has_bounced_for_long(const struct conn *conn);

/* While a silent peer's host is being asked often for its verdict: when next, and the asking. */
uint64_t conn_next_hunt(const struct conn *conn);
void conn_hunt(struct conn *conn);

/* describe.c */

void conn_describe(const struct peer *peer, char *text, size_t size);

/* handshake.c */

void handshake_receive(struct ips *ips, const struct hal_packet *packet);
void handshake_call(struct conn *conn);
uint64_t handshake_next_stamp(struct ips *ips);

/* send_queue.c */

void send_pools_init(struct ips *ips);
void send_pools_fini(struct ips *ips);

/* A send with room for @capacity bytes of copy, and an addressed header.  NULL without memory. */
struct send *send_create(struct flow *flow, enum wire_opcode opcode, uint32_t capacity);

/* The same, at the end of the flow's queue. */
struct send *flow_queue(struct flow *flow, enum wire_opcode opcode, uint32_t capacity);

/* The same for a send from send_create(). */
void flow_append(struct flow *flow, struct send *send);

/* Moves the flow's last send, not yet begun, to where it has room for @capacity bytes; or NULL. */
struct send *flow_enlarge_last(struct flow *flow, uint32_t capacity);

/* Ends a send.  Its message learns of it once the device has let go of the data. */
void send_retire(struct conn *conn, struct send *send);

/* The same for one in the flow's queue. */
void flow_retire(struct flow *flow, struct send *send);
void ips_reap_lingering(struct ips *ips, bool regardless);
bool conn_has_queue_room(const struct conn *conn);

static inline bool send_is_released(const struct ips *ips, const struct send *send)
{
    return send->ticket <= ips->rails[send->rail]->released || rail_is_dead(ips, send->rail);
}

static inline struct send *send_at(struct list *link)
{
    return container_of(link, struct send, link);
}

/* flow_send.c */

void flow_init(struct flow *flow, unsigned index);
void flow_start(struct flow *flow);

/* Sends new packets as far as the window allows.  With @hold_last, a last send that has not begun
 * stays open for more.  False if the device had no room. */
bool flow_transmit(struct flow *flow, bool hold_last);

/* The common case of that, where flow 0 has one fresh send unsent: sends it if it is a single
 * packet.  False if it has done nothing. */
bool flow_transmit_lone(struct flow *flow);

void flow_take_ack(struct flow *flow, uint32_t wire_ack);

/* An ACK, NAK or RNR, after flow_take_ack(). */
void flow_take_report(struct flow *flow, const struct hal_packet *packet);
void flow_take_becn(struct flow *flow, const struct hal_header *becn);

/* False if the device had no room, in which case it is owed. */
bool flow_probe(struct flow *flow);
void flow_expire(struct flow *flow);

/* flow_receive.c */

enum verdict {
    DELIVERED,
    TOO_EARLY, /* a message before it is still on another flow */
    NO_ROOM,
};

void flow_receive(struct flow *flow, const struct hal_packet *packet);
void flow_note_lost_payload(struct flow *flow, const struct hal_header *header);
void flow_answer_probe(struct flow *flow, const struct hal_header *probe);

/* Answers a packet with FECN, before it is received. */
void flow_answer_congestion(struct flow *flow, const struct hal_header *marked);
void flow_owe(struct flow *flow, enum wire_opcode report);

/* Sends the report that is owed.  False if the device had no room. */
bool flow_report(struct flow *flow);
void flow_drop_held(struct flow *flow);

/* eager.c */

/* Queues a copy of the message.  False without memory. */
bool eager_queue(struct conn *conn, struct envelope envelope, const void *data, bool active);

/* Adds to @total the user's messages in a send of the flow's, and their unacknowledged bytes. */
void eager_count(const struct flow *flow, const struct send *send, struct traffic *total);

enum verdict eager_receive_tiny(struct flow *flow, const struct hal_header *header);
enum verdict eager_receive(struct flow *flow, const struct hal_packet *packet);

/* rendezvous.c */

bool rendezvous_offer(struct conn *conn, struct ptl_msg *msg);

/* Queues as many grants as the receive queue can take.  False without memory. */
bool rendezvous_grant(struct conn *conn);

/* Moves what has been read from ips.unread to the flows.  False if more is to come. */
bool rendezvous_queue_read(struct conn *conn);

enum verdict rendezvous_receive_offer(struct conn *conn, const struct hal_header *header);
enum verdict rendezvous_receive_answer(struct conn *conn, const struct hal_packet *packet);
enum verdict rendezvous_receive_data(struct conn *conn, const struct hal_packet *packet);

/* Fills in the words that ask for the next @bytes of @msg, on @flow. */
void rendezvous_describe_grant(struct hal_header *header, const struct ptl_msg *msg,
                               const struct flow *flow, uint32_t bytes);

/* NULL without memory. */
struct send *rendezvous_queue_data(struct flow *flow, struct ptl_msg *msg, uint32_t receive_id,
                                   uint32_t offset, uint32_t bytes);
void rendezvous_end_window(struct conn *conn, struct ptl_msg *msg, uint32_t bytes,
                           enum wire_outcome outcome);

/* @bytes of a receive have arrived, or those of a send are no longer needed.  Completes it if they
 * were the last. */
void rendezvous_settle(struct ptl_msg *msg, uint32_t bytes);

/* Fails the connection's transfers.  A send that has data in a flow's queue becomes an orphan. */
void rendezvous_fail_all(struct conn *conn);
