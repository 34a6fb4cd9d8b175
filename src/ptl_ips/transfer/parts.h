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

/* The owner of an eager send is a struct ptl_msg, and that of any other a transfer. */
static inline bool send_is_eager(const struct send *send)
{
    return send->header.opcode <= OP_EAGER;
}

static inline struct transfer *send_transfer(const struct send *send)
{
    return send->owner;
}

/* Takes @transfer out of @chain, and ends the engine's part in its message. */
static inline void chain_finish_transfer(struct chain *chain, struct transfer *transfer,
                                         enum status error)
{
    chain_remove(chain, &transfer->link);
    ptl_up_done(transfer->msg, error);
}

/* Where the next packet of a flow goes, while flow.arriving_is_data. */
struct data_cursor {
    uint64_t at, end; /* in the message */
    uint32_t receive_id;
    bool is_spoiled;
    bool is_dropped; /* a head that no receive has taken */
};

/* eager.c */

/* Queues a copy of the message.  An @owner is done once that is acknowledged.  False without
 * memory. */
bool eager_queue(struct xfer_conn *conn, struct envelope envelope, const void *data,
                 enum message_kind kind, struct ptl_msg *owner);

/* The same with no owner, for a device without DMA.  It first sends what flow 0 has room for, so
 * that the copy is made while those packets travel. */
bool eager_transmit_and_queue(struct xfer_conn *conn, struct envelope envelope, const void *data,
                              enum message_kind kind);

static inline bool eager_begins_run(const struct hal_header *header)
{
    return header->opcode == OP_EAGER && !header->word[WORD_OFFSET];
}

enum flow_delivery eager_receive_tiny(struct flow *flow, const struct hal_header *header);
enum flow_delivery eager_receive(struct flow *flow, const struct hal_packet *packet);

/* rendezvous.c */

/* @bytes of a receive have arrived, or those of a send are no longer needed.  Completes it if they
 * were the last. */
void rendezvous_advance(struct transfer *transfer, uint32_t bytes);

/* Detaches the offered sends from a connection that is ending.  Each completes once no flow or
 * device needs its data. */
void rendezvous_abort_sends(struct xfer_conn *conn);

/* stripe.c */

/* Takes DATA that was meant for @flow, if the lanes are to share it. */
bool stripe_take(struct flow *flow, struct send *send);

/* The parts of xfer_push() and xfer_conn_abort(). */
bool stripes_push(struct xfer_conn *conn);
void stripes_drop(struct xfer_conn *conn);

/* data.c */

/* The DATA for @bytes at @start, in no queue yet.  NULL without memory. */
struct send *data_create(struct flow *flow, struct transfer *transfer, uint32_t receive_id,
                         uint64_t start, uint32_t bytes);

/* Queues the DATA for a grant of @bytes at @start.  NULL without memory. */
struct send *data_queue(struct flow *flow, struct transfer *transfer, uint32_t receive_id,
                        uint64_t start, uint32_t bytes);

/* Moves what has been read from xfer_engine.unread to the flows.  False if more is to come. */
bool data_queue_read(struct xfer_conn *conn);
void data_drop_unread(struct xfer_conn *conn);

/* tid_send.c */

/* Starts on a REGION that asks for the next bytes of @transfer.  False without memory, or if it is
 * invalid. */
bool tid_send_start(struct flow *flow, struct transfer *transfer, const struct hal_packet *packet);
enum flow_delivery tid_send_finish(struct xfer_conn *conn, const struct hal_header *finish);

/* The parts of xfer_push(), xfer_schedule(), xfer_expire() and xfer_conn_abort(). */
bool tid_sends_push(struct xfer_conn *conn);
uint64_t tid_sends_schedule(struct xfer_conn *conn);
void tid_sends_expire(struct xfer_conn *conn);
void tid_sends_drop(struct xfer_conn *conn);

/* head.c */

/* How many bytes of a send that is about to be offered should follow the offer at once. */
uint32_t head_choose(struct xfer_conn *conn, const struct transfer *transfer);
void head_note_outcome(struct xfer_conn *conn, bool was_taken);

/* The id of the receive that has taken the head of the peer's offer @remote_id, or 0. */
uint32_t head_find_receive(const struct xfer_conn *conn, uint32_t remote_id);

/* rendezvous_send.c */

/* Offers the first pending message.  False without memory. */
bool rendezvous_offer(struct xfer_conn *conn, struct ptl_msg *msg);

/* A GRANT, REGION or DECLINE. */
enum flow_delivery rendezvous_receive_answer(struct xfer_conn *conn,
                                             const struct hal_packet *packet);

/* rendezvous_receive.c */

enum flow_delivery rendezvous_receive_offer(struct xfer_conn *conn,
                                            const struct hal_packet *packet);

/* A DATA, or the MORE that continues one. */
enum flow_delivery rendezvous_receive_data(struct flow *flow, const struct hal_packet *packet);

/* Forgets the DATA that @flow is in the middle of. */
void rendezvous_end_data(struct flow *flow);

/* Fills in the words that ask for the next @bytes of @transfer, on @flow. */
void rendezvous_describe_grant(struct hal_header *header, const struct transfer *transfer,
                               const struct flow *flow, uint32_t bytes);

void rendezvous_stop_granting(struct xfer_conn *conn, struct transfer *transfer);
void rendezvous_end_region(struct xfer_conn *conn, struct transfer *transfer, uint32_t bytes,
                           enum wire_outcome outcome);

/* tid_region.c */

void regions_init(struct xfer_engine *engine);

/* How many regions the peer may have open while there is no congestion. */
unsigned regions_most(const struct xfer_conn *conn);

/* Whether the peer may be granted regions, and whether it has as many open as it may. */
bool regions_are_usable(const struct xfer_conn *conn);
bool regions_are_at_limit(const struct xfer_conn *conn);

/* Grants the whole pages that come next in @transfer, up to @length bytes, to be sent on @flow's
 * rail. Returns how many bytes, which is 0 if the device or memory has no room. */
uint32_t region_grant(struct flow *flow, struct transfer *transfer, uint32_t length);

/* The parts of xfer_push(), xfer_schedule(), xfer_expire() and xfer_conn_abort(). */
bool regions_push(struct xfer_conn *conn);
uint64_t regions_schedule(struct xfer_conn *conn);
void regions_expire(struct xfer_conn *conn);
void regions_drop(struct xfer_conn *conn);

/* grant.c */

/* After an OFFER with BIT_HEAD has been delivered: grants its head, if that can be taken. */
void grant_head(struct xfer_conn *conn, const struct hal_packet *offer);

/* Queues the grants that are due.  False without memory. */
bool grants_push(struct xfer_conn *conn);
