/* Reliable packets.  A flow delivers the packets of its sends once and in order, and resends those
 * that the receiver reports missing.
 *
 * It knows no message, peer or request.  It makes two calls up: one to deliver a packet, and one to
 * retire a send. */
#pragma once

#include "base/spares.h"
#include "ptl_ips/flow/budget.h"
#include "ptl_ips/flow/census.h"
#include "ptl_ips/flow/pieces.h"
#include "ptl_ips/flow/reorder.h"
#include "ptl_ips/path/congestion.h"
#include "ptl_ips/path/path.h"

/* A run of packets that a flow must deliver: one header, and bytes to cut into payloads. */
struct send {
    struct list link;
    struct hal_header header;
    const uint8_t *data;
    void *owner; /* what waits for its acknowledgement, for flow_up_retire(); or NULL */
    uint64_t dma_numbers[HAL_MAX_RAILS]; /* see `dma_rails` */
    uint32_t length;
    uint32_t capacity; /* of `copy` */
    uint32_t first;    /* PSN */
    uint32_t packets;  /* 0 until the first is sent; until then more may be appended */
    uint16_t fragment; /* payload bytes in the first of those, if it is full */
    uint8_t gain;      /* what each later one has besides; if any, they are OP_MORE */
    uint8_t dma_rails; /* each of these may read `data` until its `released` reaches its number */
    alignas(WIRE_RECORD_ALIGN) uint8_t copy[];
};

enum { SEND_CLASSES = 4, SMALL_SEND_CLASSES = 2 };

/* Values of flow.fruitless. */
enum { FRUITLESS_TO_SUSPECT = 3, FRUITLESS_WHEN_STUCK = 7, MOST_TIMEOUTS = 31 };

/* Both directions of one PSN space.  Flow 0 is for envelopes and small packets, and goes first.
 * Flow 1 + n is for bulk in lane n.  A lane is a share of the traffic with a path and a congestion
 * window of its own, and flow 0 is in the first. */
struct flow {
    struct chain queue;  /* sends not yet wholly acknowledged */
    struct send *unsent; /* the first of them with a packet never sent, or NULL */
    uint64_t route;
    uint64_t deadline; /* of the next probe; NEVER while the queue is empty */
    uint32_t acked, sent;

    /* These count packets from `acked`.  A packet before `lost` that the receiver has not buffered
     * is lost, and has been resent if it is before `repaired`. */
    uint16_t repaired, lost;
    uint16_t repair_mark : 13; /* where `sent` was at the last resend */
    uint16_t rail : 2;         /* of its path */
    uint16_t is_displaced : 1; /* its lane has no path of its own, and takes no new bulk */

    uint16_t fragment;          /* payload bytes in a full packet with a whole header */
    uint8_t unasked;            /* packets since an acknowledgement was last asked for */
    uint8_t epoch;              /* counts resends */
    uint8_t backoff : 5;        /* timeouts in a row */
    uint8_t fruitless : 3;      /* resends of the packet at `acked` */
    bool paused : 1;            /* by an RNR, until the deadline */
    bool owes_probe : 1;        /* a probe or a resend is due, and has not gone yet */
    unsigned marked_in_gap : 4; /* counts packets received out of order with FECN */
    bool has_long_gap : 1;      /* for which a BECN has been sent */
    bool arriving_is_data : 1;  /* for the layer above: what `arriving` is */
    uint8_t index;

    /* Receiving.  Each packet from `expected` up to `seen` is in `reorder`, or missing. */
    uint8_t owed;    /* the report to send: OP_ACK, OP_NAK, OP_RNR or 0 */
    uint16_t resume; /* for the layer above: how far it got in packet `expected` */
    uint32_t expected, seen;
    struct reorder_buffer reorder;
    void *arriving; /* for the layer above: what the next packet continues */
};

/* This layer's part of a connection.  It ends in the flows, so it is the last member of the part
 * above. */
struct flow_conn {
    struct path path;
    uint64_t cookie;       /* while connecting, our nonce */
    struct sender *sender; /* NULL unless more than lone packets have lately been sent */
    uint32_t id, remote_id;
    struct list ready;     /* in flow_engine.ready, if the next pass has something to do for it */
    uint32_t queued_bytes; /* of memory, in its sends */
    uint32_t suspected_since;  /* when a probe first went unanswered, in us; or 0 */
    uint32_t least_round_trip; /* in the network, in ns, for the next `sender`; or 0 */
    uint16_t mtu;              /* payload bytes that the first lane's path carries */
    uint16_t credits;          /* packets that each flow may have unacknowledged */
    uint16_t queue_kib;        /* the peer's; see struct budget */
    uint8_t census_epoch;      /* in which it was last counted as a sender */
    uint8_t flow_count;
    uint8_t rnr_code;       /* that makes the peer pause long enough, by its timer */
    bool responded;         /* a packet has come since the last liveness check */
    bool peer_is_ready : 1; /* a packet has come since the handshake, so credits may be spent */
    bool broken : 1;        /* the peer broke a rule; the next pass ends the connection */
    bool may_coalesce : 1;  /* adding to the last send cannot overtake data on another flow */
    bool is_corked : 1;     /* until the next pass, small sends wait to share a system call */
    bool has_duplicate : 1; /* for the next report */
    bool was_overrun : 1;   /* our own queue may have caused the last gap in what it sends */
    bool has_sent_becn : 1; /* in this pass */
    struct flow flows[];
};

/* When a packet that asked for a report arrived. */
struct arrival {
    const struct flow *flow; /* or NULL */
    uint32_t psn;
    uint64_t wall;
};

/* This layer's part of the engine. */
struct flow_engine {
    struct path_engine path;
    const uint64_t *identity; /* ours, which a probe carries so that a RESET can answer it */
    unsigned flow_count;      /* that a connection has at most */
    uint32_t credits;         /* that we give each flow of a peer */
    bool coalesce_acks;
    struct list ready;
    struct pool send_pools[SMALL_SEND_CLASSES];
    struct spares large_sends[SEND_CLASSES - SMALL_SEND_CLASSES];
    uint64_t queued_bytes;
    struct list awaiting_dma; /* sends that have ended, but whose data a device may still read */
    uint32_t sender_count;    /* of connections that have a struct sender */
    struct budget budget;
    struct census census;
    struct assemblies assemblies;
    struct arrival arrivals[64]; /* by a hash of the flow, until its report leaves */
};

/* The calls up, which ptl_ips/transfer answers. */

enum flow_delivery {
    DELIVERED,
    TOO_EARLY, /* it waits for a packet on another flow: buffer it, and try again after that */
    NO_ROOM,   /* drop it, and ask the sender to pause */
};

/* Presents the next packet in sequence. */
enum flow_delivery flow_up_deliver(struct flow *flow, const struct hal_packet *packet);

/* Neither the flow nor the device needs a send that has an owner any more. */
void flow_up_retire(const struct send *send);

static inline struct flow_conn *flow_conn_of(struct flow *flow)
{
    return container_of(flow - flow->index, struct flow_conn, flows);
}

static inline struct flow_engine *flow_engine_of(const struct flow_conn *conn)
{
    return container_of(conn->path.engine, struct flow_engine, path);
}

static inline uint64_t flow_conn_now(const struct flow_conn *conn)
{
    return conn->path.engine->now;
}

static inline struct ips_counters *flow_counters(struct flow *flow)
{
    return &flow_conn_of(flow)->path.engine->counters;
}

static inline unsigned flow_lane(const struct flow *flow)
{
    return flow->index ? flow->index - 1 : 0;
}

static inline unsigned flow_rail(const struct flow *flow)
{
    return flow->rail;
}

static inline struct hal *flow_hal(struct flow *flow)
{
    return flow_conn_of(flow)->path.engine->rails[flow_rail(flow)];
}

/* What a packet that continues a send holds beyond `fragment`. */
static inline uint32_t flow_gain(struct flow *flow)
{
    return flow_hal(flow)->caps.has_short_headers ? HAL_SHORT_SAVING : 0;
}

static inline unsigned flow_conn_lane_count(const struct flow_conn *conn)
{
    return MAX(conn->flow_count - 1, 1);
}

/* The route to the peer on the flow's rail, by the path with @number. */
static inline uint64_t flow_route(struct flow *flow, unsigned number)
{
    return path_route(&flow_conn_of(flow)->path, flow_lane(flow), number);
}

static inline unsigned flow_next_path(struct flow *flow)
{
    return path_next_number(flow_conn_of(flow)->path.engine, flow_rail(flow));
}

/* Sends a packet that has no payload and no PSN of its own.  False if the device had no room. */
static inline bool flow_send_header(struct flow *flow, const struct hal_header *header)
{
    struct hal *hal = flow_hal(flow);

    return hal->ops->send(hal, flow->route, header, NULL, 0);
}

static inline void flow_conn_mark_ready(struct flow_conn *conn)
{
    if (list_is_empty(&conn->ready))
        list_append(&flow_engine_of(conn)->ready, &conn->ready);
}

/* Fills in what every packet of a connection has, but for the PSN and the state of the flow. */
static inline void flow_address(struct flow *flow, struct hal_header *header,
                                enum wire_opcode opcode)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    *header = (struct hal_header){ .opcode = opcode,
                                   .kdeth = flow->index << BITS_FLOW_SHIFT,
                                   .sender = conn->id,
                                   .word[WORD_CONN] = conn->remote_id };
    header_set_cookie(header, conn->cookie);
}

/* Tells an endpoint that does not have the connection where to send its RESET. */
static inline void flow_invite_reset(struct flow *flow, struct hal_header *header)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    header->word[WORD_SENDER_ID] = conn->id;
    wire_set64(header, WORD_EPID, *flow_engine_of(conn)->identity);
}

/* Fills in the state of the flow's receiving end, which every packet carries as it leaves. */
static inline void flow_stamp(struct flow *flow, struct hal_header *header)
{
    header->word[WORD_ACK] = flow->expected;
}

static inline bool flow_conn_has_unsent(const struct flow_conn *conn)
{
    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].unsent)
            return true;
    }
    return false;
}

static inline bool flow_conn_is_acknowledged(const struct flow_conn *conn)
{
    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].queue.first)
            return false;
    }
    return true;
}

/* The most resends that any flow has made of one packet, which has yet to be acknowledged. */
static inline unsigned flow_conn_fruitless(const struct flow_conn *conn)
{
    unsigned most = 0;

    for (unsigned i = 0; i < conn->flow_count; i++)
        most = MAX(most, conn->flows[i].fruitless);
    return most;
}

static inline bool flow_conn_has_fruitless_resends(const struct flow_conn *conn)
{
    return flow_conn_fruitless(conn) >= FRUITLESS_TO_SUSPECT;
}

/* flow.c */

/* @engine->path must have been set up. */
void flow_engine_init(struct flow_engine *engine, const struct config *config,
                      const uint64_t *identity);

/* The devices must have stopped reading the data of sends. */
void flow_engine_fini(struct flow_engine *engine);

/* @conn must be followed by room for @engine->flow_count flows. */
void flow_conn_init(struct flow_conn *conn, struct flow_engine *engine, uint64_t nonce);

void flow_conn_fini(struct flow_conn *conn);

/* What the handshake says of the other end. */
struct flow_parameters {
    uint64_t cookie;
    uint32_t id, credits, queue_kib, psn_bits, flow_count, timer_scale;
};

/* Readies the flows for sending, but for flow_conn_steer(). */
void flow_conn_start(struct flow_conn *conn, const struct flow_parameters *theirs);

/* A lane's path, whose address path_up_address() already gives. */
struct steering {
    uint16_t mtu;
    uint8_t rail;
    bool has_moved, is_displaced;
};

/* Gives the flows of @lane their routes and their packet size. */
void flow_conn_steer(struct flow_conn *conn, unsigned lane, struct steering steering);

/* Sends what the flows have queued or owe.  False if the device had no room. */
bool flow_conn_push(struct flow_conn *conn);

/* In a pass: starts the deadlines that count from it.  Returns the earliest, or @due if sooner. */
uint64_t flow_conn_schedule(struct flow_conn *conn, uint64_t due);

/* The peer broke a rule of the protocol. */
void flow_conn_break(struct flow_conn *conn);

/* Before a send is queued: moves a bulk flow to its next path, if that reorders nothing. */
void flow_vary_path(struct flow *flow);

/* send_queue.c */

void send_pools_init(struct flow_engine *engine);
void send_pools_fini(struct flow_engine *engine);

/* A send with room for @capacity bytes of copy, and an addressed header.  NULL without memory. */
struct send *send_create(struct flow *flow, enum wire_opcode opcode, uint32_t capacity);

/* Puts a send from send_create() at the end of the flow's queue. */
void flow_append(struct flow *flow, struct send *send);

/* send_create() and then flow_append(). */
struct send *flow_queue(struct flow *flow, enum wire_opcode opcode, uint32_t capacity);

/* Moves the flow's last send, not yet begun, to where it has room for @capacity bytes; or NULL. */
struct send *flow_enlarge_last(struct flow *flow, uint32_t capacity);

/* Ends a send that is in no queue.  Its owner is told once the device has finished reading. */
void send_retire(struct flow_conn *conn, struct send *send);

/* The same for one in the flow's queue. */
void flow_retire(struct flow *flow, struct send *send);

/* Frees the sends in `awaiting_dma` whose DMA is complete, or with @regardless all of them. */
void sends_reap(struct flow_engine *engine, bool regardless);

/* Whether the connection's sends take so little memory that more may be queued. */
bool flow_conn_has_room(const struct flow_conn *conn);

/* Whether they take under a quarter of what they may. */
bool flow_conn_is_lightly_queued(const struct flow_conn *conn);

static inline void send_note_dma(struct send *send, unsigned rail, uint64_t number)
{
    send->dma_rails |= 1U << rail;
    send->dma_numbers[rail] = number;
}

static inline bool send_is_in_device(const struct path_engine *engine, const struct send *send,
                                     unsigned rail)
{
    return send->dma_rails >> rail & 1 && send->dma_numbers[rail] > engine->rails[rail]->released &&
           !rail_is_dead(engine, rail);
}

static inline bool send_dma_is_complete(const struct path_engine *engine, const struct send *send)
{
    for (unsigned rail = 0; send->dma_rails >> rail; rail++) {
        if (send_is_in_device(engine, send, rail))
            return false;
    }
    return true;
}

/* The bytes in the packets before @psn, of a send that has begun. */
static inline uint32_t send_offset(const struct send *send, uint32_t psn)
{
    uint64_t packets = psn - send->first;

    return packets ? MIN(packets * (send->fragment + send->gain) - send->gain, send->length) : 0;
}

static inline bool send_is_last(const struct flow *flow, const struct send *send)
{
    return &send->link == chain_last(&flow->queue);
}

static inline struct send *send_at(struct list *link)
{
    return container_of(link, struct send, link);
}

/* send.c */

/* Sets the size of the packets of sends that have not begun. */
void flow_set_mtu(struct flow *flow, uint32_t mtu);

/* Sends new packets as far as the window allows.  With @keep_last_open, a last send that has not
 * begun stays open for more.  False if the device had no room. */
bool flow_transmit(struct flow *flow, bool keep_last_open);

/* The fast path of flow_transmit(), for flow 0 with exactly one unsent send: transmits it if it is
 * a single packet.  False if it has done nothing. */
bool flow_transmit_lone(struct flow *flow);

/* Retires the sends before @wire_ack.  False if that acknowledges nothing new. */
bool flow_take_ack(struct flow *flow, uint32_t wire_ack);

/* Asks for a report.  False if the device had no room, in which case the probe is owed. */
bool flow_probe(struct flow *flow);

/* The flow's deadline has passed. */
void flow_expire(struct flow *flow);

/* Sends up to @count packets of @send from @psn on, and returns how many the device took. */
uint32_t flow_emit(struct flow *flow, struct send *send, uint32_t psn, uint32_t count,
                   bool wants_ack);
void flow_restart_deadline(struct flow *flow);

/* repair.c */

/* An ACK, NAK or RNR, after flow_take_ack(). */
void flow_take_report(struct flow *flow, const struct hal_packet *packet);
void flow_take_becn(struct flow *flow);

/* Resends lost packets that congestion control had held back.  False if the device had no room. */
bool flow_repair(struct flow *flow);

/* sender.c */

/* The peer says, before we send it bulk data, that it has at least @senders. */
void flow_conn_note_senders(struct flow_conn *conn, uint32_t senders);

/* receive.c */

/* The peer sends us bulk data, or is about to.  Returns how many do. */
uint32_t flow_conn_count_as_sender(struct flow_conn *conn);

/* A packet that has a PSN of the flow. */
void flow_receive(struct flow *flow, const struct hal_packet *packet);
void flow_note_lost_payload(struct flow *flow, const struct hal_header *header);
void flow_answer_probe(struct flow *flow, const struct hal_packet *packet);

/* Answers a packet that has met congestion, before flow_receive(). */
void flow_answer_congestion(struct flow *flow, const struct hal_header *marked);

/* Schedules @report, an ACK, NAK or RNR, for the end of the pass. */
void flow_owe(struct flow *flow, enum wire_opcode report);

/* Whether a report would say more than the acknowledgement that any packet carries. */
bool flow_report_has_news(struct flow *flow);

/* Sends the report that is owed.  False if the device had no room. */
bool flow_report(struct flow *flow);
