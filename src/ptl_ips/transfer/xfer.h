/* Messages over flows: eager runs, rendezvous with grants, and TID flows.
 *
 * This header is for the layer above.  What the files here share is in parts.h. */
#pragma once

#include "ptl_ips/flow/flow.h"
#include "ptl_ips/transfer/wire.h"

/* This layer's part of a connection.  It ends in the flows, so it is the last member of the part
 * above. */
struct xfer_conn {
    struct peer *peer;            /* NULL once closing */
    struct chain pending;         /* messages that wait for room in a flow's queue */
    struct chain granting;        /* transfers to us that are not yet wholly granted */
    struct chain moving;          /* those that are, and ours that have been offered */
    struct chain regions;         /* TID regions that are granted to the peer */
    struct chain tid_sends;       /* and those that it has granted to us */
    uint32_t granted_bytes;       /* asked for as DATA, and not yet arrived */
    uint16_t order_out, order_in; /* of the next message, among all the flows */
    struct flow_conn flow;
};

/* This layer's part of the engine. */
struct xfer_engine {
    struct flow_engine flow;
    struct ptl_host *host;
    bool in_pass; /* sending can then be left to the end of the pass */
    uint32_t grant_size;
    struct list unread;  /* DATA of staged sends that is in no flow yet, since it is being read */
    struct list aborted; /* transfers of ended connections, whose data a device may still read */
    struct pool cursor_pool;

    struct list regions[HAL_MAX_RAILS];
    struct pool region_pool;
    uint32_t next_region;     /* id */
    uint32_t region_fragment; /* the largest expected payload that we can send; 0 without TIDs */
};

/* The calls up, which the connection's liveness check answers. */

/* A message now depends on the peer, so its death or long silence must be noticed. */
void xfer_up_watch(struct xfer_conn *conn);

/* Whether the peer has missed a liveness check, and sent nothing since. */
bool xfer_up_is_silent(const struct xfer_conn *conn);

static inline struct xfer_conn *xfer_conn_of(struct flow *flow)
{
    return container_of(flow_conn_of(flow), struct xfer_conn, flow);
}

static inline bool xfer_has_rendezvous(const struct xfer_conn *conn)
{
    return unlikely((uintptr_t)conn->granting.first | (uintptr_t)conn->moving.first);
}

/* Takes the acknowledgement in a packet, which may make room for pending messages. */
static inline void xfer_take_ack(struct flow *flow, uint32_t wire_ack)
{
    if (flow_take_ack(flow, wire_ack) && xfer_conn_of(flow)->pending.first)
        flow_conn_mark_ready(flow_conn_of(flow));
}

/* xfer.c */

/* @engine->flow must have been set up. */
void xfer_engine_init(struct xfer_engine *engine, const struct config *config,
                      struct ptl_host *host);
void xfer_engine_fini(struct xfer_engine *engine);

/* Before flow_conn_init(), which sets up @conn->flow. */
void xfer_conn_init(struct xfer_conn *conn, struct peer *peer);

/* After flow_conn_start().  The peer can send expected packets of up to @region_fragment bytes,
 * which is 0 if it can send none, with PSNs of @psn_bits. */
void xfer_conn_start(struct xfer_conn *conn, uint32_t region_fragment, unsigned psn_bits);

/* Fails every message of the connection, and empties its flows. */
void xfer_conn_abort(struct xfer_conn *conn);

/* The TID flows' share of the connection's timer.  The first is like flow_conn_schedule(). */
uint64_t xfer_schedule(struct xfer_conn *conn, uint64_t due);
void xfer_expire(struct xfer_conn *conn);

/* push.c */

/* As ptl_ops.try_send, send and accept. */
bool xfer_try_send(struct xfer_conn *conn, struct envelope envelope, const void *data,
                   enum message_kind kind);
void xfer_send(struct xfer_conn *conn, struct ptl_msg *msg);
void xfer_accept(struct xfer_conn *conn, struct transfer *transfer);

/* Sends what can be sent.  False if something must wait for the device or for memory. */
bool xfer_push(struct xfer_conn *conn);

/* Pushes now, or at the end of the pass if one is under way. */
void xfer_push_soon(struct xfer_conn *conn);

/* eager.c */

/* The user's eager messages in the flows' queues, and their unacknowledged bytes. */
struct traffic eager_unacknowledged(const struct xfer_conn *conn);

/* tid_region.c */

/* An EXPECTED, whatever the device did with it, or a POLL. */
void region_receive(struct xfer_conn *conn, const struct hal_packet *packet);

/* A damaged packet may have overwritten any byte of any region on @rail, so each starts again. */
void regions_restart_rail(struct xfer_engine *engine, unsigned rail);

/* Each closes regions, and has their bytes sent as DATA. */
void regions_revoke_rail(struct xfer_engine *engine, unsigned rail);
void regions_revoke(struct xfer_conn *conn);
void regions_revoke_displaced(struct xfer_conn *conn);

/* tid_send.c */

void tid_send_resume(struct xfer_conn *conn, const struct hal_header *resume);
