/* Eager messages.  Those that are queued together form one run of bytes, which is cut into packets
 * without regard to where each ends: so many small ones share a packet, and a few large ones a
 * system call.
 *
 * On the receiving side, flow.arriving is the message that the next packet continues.  If a message
 * in mid-packet finds no room, flow.resume is 1 + its offset there, until the packet comes again.
 */
#include "ptl_ips/transfer/parts.h"

enum { LONGEST_RUN = 64 * KIB };

/* Kinds of message that bypass matching keep to flow 0: each takes effect once it is whole, so a
 * second flow could reorder them. */
static struct flow *choose_eager_flow(struct xfer_conn *conn, uint32_t length,
                                      enum message_kind kind)
{
    const struct hal_caps *caps = xfer_caps(conn);

    if (likely(length < caps->dma_threshold || !caps->has_dma || conn->flow.flow_count == 1 ||
               !kind_is_matched(kind)))
        return &conn->flow.flows[0];
    flow_vary_path(&conn->flow.flows[1]);
    return &conn->flow.flows[1];
}

static void convert_tiny_to_eager(struct send *send)
{
    struct hal_header *header = &send->header;

    send->length = header->kdeth >> BITS_TINY_SHIFT & 15;
    memcpy(send->copy, &header->word[WORD_TINY], WIRE_TINY_BYTES);
    header->opcode = OP_EAGER;
    header->kdeth &= ~(15U << BITS_TINY_SHIFT);
    header->word[WORD_LENGTH] = send->length;
    header->word[WORD_OFFSET] = 0;
}

/* Adds the message to the run that ends the queue, if that is still open and has room. */
static NOINLINE bool append_to_run(struct flow *flow, struct envelope envelope, const void *data,
                                   enum message_kind kind)
{
    struct send *run = send_at(chain_last(&flow->queue));
    uint32_t length = envelope.length;

    if (run->packets || run->owner || !send_is_eager(run))
        return false;
    if (run->header.opcode == OP_TINY)
        convert_tiny_to_eager(run);
    uint64_t start = ALIGN_UP((uint64_t)run->length, WIRE_RECORD_ALIGN);
    uint64_t end = start + sizeof(envelope) + length;

    if (end > MIN(flow_hal(flow)->caps.burst, LONGEST_RUN))
        return false;
    if (end > run->capacity)
        run = flow_enlarge_last(flow, end);
    if (!run)
        return false;
    envelope.length |= (uint32_t)kind << WIRE_RECORD_KIND_SHIFT;
    for (uint32_t gap = run->length; gap < start; gap++)
        run->copy[gap] = 0;
    memcpy(run->copy + start, &envelope.low, sizeof(envelope.low));
    memcpy(run->copy + start + offsetof(struct envelope, high), &envelope.high,
           sizeof(envelope.high));
    memcpy(run->copy + start + offsetof(struct envelope, length), &envelope.length,
           sizeof(envelope.length));
    copy_bytes(run->copy + start + sizeof(envelope), data, length);
    run->length = end;
    return true;
}

/* A send with all but the message's data.  NULL without memory. */
static ALWAYS_INLINE struct send *queue_envelope(struct flow *flow, enum wire_opcode opcode,
                                                 struct envelope envelope, enum message_kind kind)
{
    struct send *send = flow_queue(flow, opcode, envelope.length);

    if (unlikely(!send))
        return NULL;
    wire_set_envelope(&send->header, envelope);
    send->header.kdeth |= xfer_conn_of(flow)->order_out++ | kind << BITS_KIND_SHIFT;
    return send;
}

bool eager_queue(struct xfer_conn *conn, struct envelope envelope, const void *data,
                 enum message_kind kind, struct ptl_msg *owner)
{
    struct flow *flow = choose_eager_flow(conn, envelope.length, kind);
    bool is_tiny = envelope.length <= WIRE_TINY_BYTES;

    if (flow->unsent && conn->flow.may_coalesce && !owner &&
        append_to_run(flow, envelope, data, kind))
        return true;
    struct send *send = queue_envelope(flow, is_tiny ? OP_TINY : OP_EAGER, envelope, kind);

    if (unlikely(!send))
        return false;
    send->owner = owner;
    if (is_tiny) {
        send->header.kdeth |= envelope.length << BITS_TINY_SHIFT;
        copy_bytes(&send->header.word[WORD_TINY], data, envelope.length);
    } else {
        copy_bytes(send->copy, data, envelope.length);
        send->length = envelope.length;
    }
    return true;
}

NOINLINE bool eager_transmit_and_queue(struct xfer_conn *conn, struct envelope envelope,
                                       const void *data, enum message_kind kind)
{
    struct flow *flow = &conn->flow.flows[0];
    struct send *send = queue_envelope(flow, OP_EAGER, envelope, kind);

    if (unlikely(!send))
        return false;
    send->length = envelope.length;
    send->data = data;
    flow_transmit(flow, false);
    copy_long(send->copy, data, envelope.length);
    send->data = send->copy;
    return true;
}

/* Adds to @total the completed sends in @send, and their unacknowledged bytes. */
static void count_unacknowledged(const struct flow *flow, const struct send *send,
                                 struct traffic *total)
{
    const struct hal_header *header = &send->header;

    if (!send_is_eager(send) || send->owner)
        return;
    bool is_begun = send->packets && serial_before(send->first, flow->acked);
    uint64_t acked = is_begun ? send_offset(send, flow->acked) : 0;
    struct envelope envelope = wire_envelope(header);
    enum message_kind kind = wire_kind(header);

    if (header->opcode == OP_TINY)
        envelope.length = header->kdeth >> BITS_TINY_SHIFT & 15;
    for (uint64_t start = 0;; start += sizeof(envelope)) {
        uint64_t end = start + envelope.length;

        if (kind_has_user_data(kind) && (!is_begun || end > acked))
            traffic_add(total, end - MAX(start, acked));
        start = ALIGN_UP(end, WIRE_RECORD_ALIGN);
        if (start >= send->length)
            return;
        kind = wire_read_record(send->copy + start, &envelope);
    }
}

enum flow_delivery eager_receive_tiny(struct flow *flow, const struct hal_header *header)
{
    struct envelope envelope = wire_envelope(header);

    envelope.length = MIN(header->kdeth >> BITS_TINY_SHIFT & 15, WIRE_TINY_BYTES);
    return ptl_up_message(xfer_conn_of(flow)->peer, envelope, &header->word[WORD_TINY],
                          wire_kind(header))
               ? DELIVERED
               : NO_ROOM;
}

/* Takes the bytes from @at that belong to the message that is arriving, and returns where the next
 * message may start. */
static uint32_t continue_message(struct flow *flow, const struct hal_packet *packet, uint32_t at)
{
    struct ptl_msg *arriving = flow->arriving;
    uint32_t bytes = MIN(packet->length - at, ptl_bytes_to_come(arriving));

    if (bytes)
        ptl_append(&arriving, packet->payload + at, bytes);
    flow->arriving = arriving;
    return ALIGN_UP(at + bytes, WIRE_RECORD_ALIGN);
}

/* Takes a message whose data starts at @at, and moves @at past it.  False if there is no room. */
static bool start_message(struct flow *flow, const struct hal_packet *packet, uint32_t *at,
                          struct envelope envelope, enum message_kind kind)
{
    struct xfer_conn *conn = xfer_conn_of(flow);

    if (likely(envelope.length <= packet->length - *at)) {
        const uint8_t *data = envelope.length ? packet->payload + *at : NULL;

        *at = ALIGN_UP(*at + envelope.length, WIRE_RECORD_ALIGN);
        return ptl_up_message(conn->peer, envelope, data, kind);
    }
    flow->arriving = ptl_up_begin(conn->peer, envelope, kind);
    if (!flow->arriving)
        return false;
    xfer_up_watch(conn);
    *at = continue_message(flow, packet, *at);
    return true;
}

NOINLINE enum flow_delivery eager_receive(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    uint32_t at = 0;

    if (unlikely(flow->resume))
        at = flow->resume - 1;
    else if (flow->arriving)
        at = continue_message(flow, packet, 0);
    else if (eager_begins_run(header) &&
             !start_message(flow, packet, &at, wire_envelope(header), wire_kind(header)))
        return NO_ROOM;
    while (at + sizeof(struct envelope) <= packet->length && !flow->arriving) {
        uint32_t record = at;
        struct envelope envelope;
        enum message_kind kind = wire_read_record(packet->payload + at, &envelope);

        at += sizeof(envelope);
        if (!start_message(flow, packet, &at, envelope, kind)) {
            flow->resume = record + 1;
            return NO_ROOM;
        }
    }
    return DELIVERED;
}

struct traffic eager_unacknowledged(const struct xfer_conn *conn)
{
    struct traffic total = { 0 };

    for (unsigned i = 0; i < conn->flow.flow_count; i++) {
        chain_for_each(at, &conn->flow.flows[i].queue)
            count_unacknowledged(&conn->flow.flows[i], send_at(at), &total);
    }
    return total;
}
