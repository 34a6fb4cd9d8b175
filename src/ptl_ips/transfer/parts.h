/* What the files of this layer share.  Each file calls only those that are listed before it. */
#pragma once

#include "ptl_ips/transfer/xfer.h"

static inline struct xfer_engine *xfer_engine_of(const struct xfer_conn *conn)
{
    return container_of(flow_engine_of(&conn->flow), struct xfer_engine, flow);
}

static inline struct ips_counters *xfer_counters(const struct xfer_conn *conn)
{
    return &conn->flow.path.engine->counters;
}

/* Of the first rail. */
static inline const struct hal_caps *xfer_caps(const struct xfer_conn *conn)
{
    return &conn->flow.path.engine->rails[0]->caps;
}

/* The message whose buffer @send reads, or NULL. */
static inline struct ptl_msg *send_msg(const struct send *send)
{
    return send->owner;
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

/* eager.c */

/* Queues a copy of the message.  False without memory. */
bool eager_queue(struct xfer_conn *conn, struct envelope envelope, const void *data, bool active);

enum flow_delivery eager_receive_tiny(struct flow *flow, const struct hal_header *header);
enum flow_delivery eager_receive(struct flow *flow, const struct hal_packet *packet);

/* rendezvous.c */

/* @bytes of a receive have arrived, or those of a send are no longer needed.  Completes it if they
 * were the last. */
void rendezvous_advance(struct ptl_msg *msg, uint32_t bytes);

/* Detaches the offered sends from a connection that is ending.  Each completes once no flow or
 * device needs its data. */
void rendezvous_abort_sends(struct xfer_conn *conn);

/* data.c */

/* Queues the DATA for a grant of @bytes at @offset.  NULL without memory. */
struct send *data_queue(struct flow *flow, struct ptl_msg *msg, uint32_t receive_id,
                        uint32_t offset, uint32_t bytes);

/* Moves what has been read from xfer_engine.unread to the flows.  False if more is to come. */
bool data_queue_read(struct xfer_conn *conn);
void data_drop_unread(struct xfer_conn *conn);

/* tid_send.c */

/* Starts on a REGION that asks for the next bytes of @msg.  False without memory, or if it is
 * invalid. */
bool tid_send_start(struct flow *flow, struct ptl_msg *msg, const struct hal_packet *packet);
enum flow_delivery tid_send_finish(struct xfer_conn *conn, const struct hal_header *finish);

/* The parts of xfer_push(), xfer_schedule(), xfer_expire() and xfer_conn_abort(). */
bool tid_sends_push(struct xfer_conn *conn);
uint64_t tid_sends_schedule(struct xfer_conn *conn);
void tid_sends_expire(struct xfer_conn *conn);
void tid_sends_drop(struct xfer_conn *conn);

/* rendezvous_send.c */

/* Offers the first pending message.  False without memory. */
bool rendezvous_offer(struct xfer_conn *conn, struct ptl_msg *msg);

/* A GRANT, REGION or DECLINE. */
enum flow_delivery rendezvous_receive_answer(struct xfer_conn *conn,
                                             const struct hal_packet *packet);

/* rendezvous_receive.c */

enum flow_delivery rendezvous_receive_offer(struct xfer_conn *conn,
                                            const struct hal_header *header);
enum flow_delivery rendezvous_receive_data(struct xfer_conn *conn, const struct hal_packet *packet);

/* Fills in the words that ask for the next @bytes of @msg, on @flow. */
void rendezvous_describe_grant(struct hal_header *header, const struct ptl_msg *msg,
                               const struct flow *flow, uint32_t bytes);

/* Adds @bytes, which may be negative, to the DATA that the connection awaits. */
void rendezvous_count_granted(struct xfer_conn *conn, int64_t bytes);
void rendezvous_stop_granting(struct xfer_conn *conn, struct ptl_msg *msg);
void rendezvous_end_region(struct xfer_conn *conn, struct ptl_msg *msg, uint32_t bytes,
                           enum wire_outcome outcome);

/* tid_region.c */

void regions_init(struct xfer_engine *engine);

/* How many regions the peer may have open while there is no congestion. */
unsigned regions_most(const struct xfer_conn *conn);

/* Whether the peer may be granted regions, and whether it has as many open as it may. */
bool regions_are_usable(const struct xfer_conn *conn);
bool regions_are_at_limit(const struct xfer_conn *conn);

/* Grants the whole pages that come next in @msg, up to @length bytes, to be sent on @flow's rail.
 * Returns how many bytes, which is 0 if the device or memory has no room. */
uint32_t region_grant(struct flow *flow, struct ptl_msg *msg, uint32_t length);

/* The parts of xfer_push(), xfer_schedule(), xfer_expire() and xfer_conn_abort(). */
bool regions_push(struct xfer_conn *conn);
uint64_t regions_schedule(struct xfer_conn *conn);
void regions_expire(struct xfer_conn *conn);
void regions_drop(struct xfer_conn *conn);

/* grant.c */

/* Queues as many grants as the receive queue can take.  False without memory. */
bool grants_push(struct xfer_conn *conn);
