/* The top layer of the engine: connections, from handshake to close, and the passes that drive
 * them.
 *
 *   ptl_ips/transfer  messages: eager runs, rendezvous, TID flows
 *   ptl_ips/flow      reliable packets
 *   ptl_ips/path      rails, routes, the round trip, congestion
 *
 * Each layer has its own part of the engine and of a connection, embedded in the part above.  Each
 * file of this layer calls only those that are listed before it here. */
#pragma once

#include "crypto/keyring.h"
#include "ptl_ips/ips.h"
#include "ptl_ips/path/backlog.h"
#include "ptl_ips/transfer/xfer.h"
#include "ptl_ips/wire.h"

/* A peer that is depended on is probed once a second, and at each check while it is silent. */
enum { CHECKS_PER_SECOND = 3 };

enum conn_state { CONN_CONNECTING, CONN_UP, CONN_CLOSING };

/* In memory it is followed by the flows, and with a key by the state of sealing.c. */
struct conn {
    struct timer timer;
    union {
        uint64_t stamp;     /* while connecting: that of the challenge, or 0 before it */
        uint64_t check_due; /* then: of the next liveness check, or NEVER if it is not watched */
    };
    uint32_t silence;   /* liveness checks missed in a row; while connecting or closing, tries */
    uint8_t net_error;  /* enum hal_net_error: the last that was met */
    unsigned state : 2; /* enum conn_state */
    unsigned check_phase : 2;  /* which of this second's checks is next */
    bool has_bounced : 1;      /* from a closed port, since it was suspected */
    unsigned quiet_rounds : 3; /* since one of our keepalives bounced, with none from the peer */
    bool has_paths : 1;        /* see paths.h */
    bool may_widen : 1;        /* without them: its path has carried less than both ends could */
    bool is_new : 1;           /* it has had no chance of a survey */
    struct xfer_conn xfer;     /* peer.link points here */
};

static_assert(sizeof(struct conn) + 2 * sizeof(struct flow) <= 344,
              "with its peer and two table slots, an idle connection stays under 512 bytes");

/* When the port of a peer on some host was last found closed. */
struct closed_port {
    uint32_t node, at;
};

struct ips {
    struct xfer_engine xfer;
    const struct ptl_ops *ops; /* for peers that are up */
    struct ids conns;
    struct timers timers;
    struct map path_sets;

    /* Passes. */
    uint64_t stalled_since; /* when a pass first left work that no packet will prompt, or NEVER */
    uint64_t next_service;
    uint64_t passed_at; /* the last reading of the clock in the last pass */
    uint32_t keepalives_in_pass;

    /* The handshake. */
    uint16_t features;
    uint32_t uid;
    uint64_t (*draw_random)(struct ptl_host *host);
    uint64_t secret[2];
    uint64_t stamp_origin; /* random, so that no other endpoint's stamp is likely to be good here */
    uint64_t first_stamp, last_stamp;
    uint64_t ended_sessions[64]; /* see ips_ended_session() */
    uint32_t translated_address; /* the last that a handshake showed */
    uint8_t *padded;             /* room for a hello that fills a packet */

    /* Liveness and keepalives. */
    uint32_t peer_timeout_s;
    uint32_t sweep_slot;
    uint64_t next_fast_probe;
    struct closed_port closed_ports[16]; /* by a hash of the node */
    uint64_t kept_alive_at;
    uint32_t keepalive_slot, keepalive_round;

    struct sealer *sealer; /* NULL without a key */
    uint32_t conn_bytes;   /* with all that follows a struct conn */

    bool closing;
    uint64_t probed_while_closing; /* when that last happened */

    struct backlog backlog;
};

static inline struct conn *conn_of(struct flow *flow)
{
    return container_of(xfer_conn_of(flow), struct conn, xfer);
}

static inline struct conn *conn_of_peer(const struct peer *peer)
{
    return container_of(peer->link, struct conn, xfer);
}

static inline struct conn *conn_of_id(uint32_t *id)
{
    return id ? container_of(id, struct conn, xfer.flow.id) : NULL;
}

/* The connection in a slot of ips.conns, or NULL. */
static inline struct conn *conn_in_slot(const struct ips *ips, uint32_t slot)
{
    return conn_of_id(ips->conns.slots[slot]);
}

static inline struct conn *conn_find(const struct ips *ips, uint32_t id)
{
    return conn_of_id(ids_find(&ips->conns, id));
}

static inline struct flow *conn_flow(const struct conn *conn, unsigned index)
{
    return (struct flow *)&conn->xfer.flow.flows[index];
}

static inline unsigned conn_flow_count(const struct conn *conn)
{
    return conn->xfer.flow.flow_count;
}

static inline struct ips *ips_of(const struct conn *conn)
{
    return container_of(conn->xfer.flow.path.engine, struct ips, xfer.flow.path);
}

static inline uint64_t ips_now(const struct ips *ips)
{
    return ips->xfer.flow.path.now;
}

static inline void ips_set_now(struct ips *ips, uint64_t now)
{
    ips->xfer.flow.path.now = now;
}

static inline uint32_t ips_microseconds(const struct ips *ips)
{
    return path_microseconds(&ips->xfer.flow.path);
}

static inline unsigned ips_rail_count(const struct ips *ips)
{
    return ips->xfer.flow.path.rail_count;
}

static inline struct hal *ips_rail(const struct ips *ips, unsigned rail)
{
    return ips->xfer.flow.path.rails[rail];
}

/* The first rail, which our epid names.  All rails are of its kind. */
static inline struct hal *ips_hal(const struct ips *ips)
{
    return ips_rail(ips, 0);
}

static inline struct ips_counters *counters_of(struct ips *ips)
{
    return &ips->xfer.flow.path.counters;
}

static inline uint64_t ips_draw_random(struct ips *ips)
{
    return ips->draw_random(ips->xfer.host);
}

/* paths.c and survey.c come first, and have paths.h. */

/* sealing.c: all but the first two are only for an engine that has a key. */

/* Makes ips.sealer, and starts ips.conn_bytes.  False without memory. */
bool sealing_init(struct ips *ips);
void sealing_fini(struct ips *ips);

void sealing_conn_init(struct conn *conn);
void sealing_conn_fini(struct conn *conn);

/* For proof.c, where each has its like. */
void sealing_put_nonces(const struct conn *conn, struct wire_hello *hello);
bool sealing_is_call_of(const struct conn *conn, const struct wire_hello *hello);
bool sealing_start(struct conn *conn, const struct wire_hello *theirs, uint64_t *cookie);

/* Anyone can forge a refusal of our call.  So it stands only after 2 s without a valid answer,
 * which is noted as STATUS_OK. */
void sealing_note_refusal(struct conn *conn, enum status refusal);
enum status sealing_standing_refusal(const struct conn *conn);

/* Anyone can forge a bounce too.  It may explain a silence, but ends no connection. */
void sealing_take_bounce(struct ips *ips, const struct hal_packet *packet);

/* The payload of the RESET that answers @asked.  False without memory. */
bool sealing_make_token(const struct ips *ips, const struct hal_header *asked,
                        uint8_t token[RESET_TOKEN_BYTES]);
bool sealing_is_reset_of(const struct conn *conn, const struct hal_packet *reset);

/* proof.c */

/* The last change to a hello.  False without memory. */
bool proof_add(const struct ips *ips, struct wire_hello *hello);
bool proof_holds(const struct ips *ips, const struct wire_hello *hello);

/* For a hello that probes the path.  No proof covers its padding, and without that it could cross a
 * path that is too narrow for its `mtu`. */
bool proof_is_cut_short(const struct ips *ips, const struct wire_hello *hello, uint32_t length);

/* Completes the nonces of a CONNECT or ACCEPT that has its `caller_nonce`. */
void proof_put_nonces(const struct conn *conn, struct wire_hello *hello);

/* Whether @hello is about the call that @conn is making, or the one that it has accepted. */
bool proof_is_call_of(const struct conn *conn, const struct wire_hello *hello);

/* Before conn_bring_up(): makes the cookie, and any keys.  False without memory. */
bool proof_conclude(struct conn *conn, const struct wire_hello *theirs, uint64_t *cookie);

/* conn.c */

/* A connection to @peer in CONN_CONNECTING, or NULL. */
struct conn *conn_create(struct ips *ips, struct peer *peer);

/* After paths_for_traffic(). */
void conn_bring_up(struct conn *conn, const struct wire_hello *theirs, uint64_t cookie);
void conn_reroute(struct conn *conn);

/* Fails what depends on the connection, and takes its peer down with @error. */
void conn_detach_peer(struct conn *conn, enum status error);

/* Frees a connection that is not up.  If it is connecting, its peer goes down with @error. */
void conn_destroy(struct conn *conn, enum status error);

/* Frees our outgoing call when the peer's call has crossed it and wins.  Requests for the peer go
 * on waiting. */
void conn_give_way(struct conn *conn);

/* Ends any connection without telling the peer.  What depends on it fails. */
void conn_drop(struct conn *conn, enum loss loss);

/* Forgets the signs that the peer is dead or out of reach. */
void conn_clear_suspicion(struct conn *conn);

/* @action may destroy the connection that it is given. */
void ips_for_each_conn(struct ips *ips, void (*action)(struct conn *conn));

/* A time that is later than any it has returned before, by which handshakes are told apart. */
uint64_t ips_next_stamp(struct ips *ips);

/* It stands in for the `session_start` of a peer that has been freed: the latest of those of all
 * the ended connections whose epids have the same hash. */
uint64_t *ips_ended_session(struct ips *ips, epid_t epid);

/* liveness.c */

/* Starts the liveness checks, so that the peer's death or long silence is noticed. */
void liveness_watch(struct conn *conn);

/* The check that is due.  False if the peer has timed out. */
bool liveness_check(struct conn *conn);

/* While a suspected peer is probed often, to draw a bounce: when next, and the probing. */
uint64_t liveness_next_fast_probe(const struct conn *conn);
void liveness_fast_probe(struct conn *conn);

/* For each connection that is accepted: probes a few idle peers in turn, so that the connections of
 * those that left without closing do not pile up. */
void liveness_sweep(struct ips *ips);

/* Whether the peer's port seems closed, and it is too soon to tell a death from a firewall. */
bool conn_is_bouncing(const struct conn *conn);

/* Whether the port has seemed closed for so long that the peer must be dead. */
bool conn_has_bounced_for_long(const struct conn *conn);

/* @ours, a packet to the peer, has met a closed port.  This may end the connection. */
void liveness_take_closed_port(struct conn *conn, const struct hal_header *ours);

/* keepalive.c */

void keepalive_receive(struct conn *conn);

/* close.c */

/* Like conn_drop(), but the connection lives on in CONN_CLOSING to tell the peer. */
void conn_close(struct conn *conn, enum loss loss);

/* The timer of a connection in CONN_CLOSING. */
void close_expire(struct conn *conn);
void close_receive(struct conn *conn, unsigned rail, const struct hal_packet *packet);

/* Tells the sender of a PROBE or CLOSE that its connection does not exist here. */
void close_send_reset(struct ips *ips, unsigned rail, const struct hal_packet *packet);

/* A packet that is HAL_UNOPENED may be a RESET, or draw one. */
void close_take_unopened(struct ips *ips, unsigned rail, const struct hal_packet *packet);

/* handshake.c */

void handshake_receive(struct ips *ips, unsigned rail, const struct hal_packet *packet);

/* Sends CONNECT and sets the timer to repeat it, or gives up after the timeout. */
void handshake_call(struct conn *conn);

/* receive.c */

/* Takes what has arrived on @rail, and returns how many packets that was.  A device may return
 * fewer than it holds.  A pass that @is_late asks until it has none, since the next may be as far
 * off, and all that waits would look lost. */
unsigned ips_receive(struct ips *ips, unsigned rail, bool is_late);

/* timer.c */

/* In a pass: starts the deadlines that count from it, and sets the timer. */
void conn_schedule(struct conn *conn);
void conn_expire(struct conn *conn);

/* describe.c */

void conn_describe(const struct peer *peer, char *text, size_t size);

/* transport.c */

extern const struct ptl_ops ips_ops;
