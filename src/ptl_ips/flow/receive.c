/* The receiving half of a flow: it delivers packets once and in order, keeps those that come early
 * in the reorder buffer, and reports both to the sender. */
#include "ptl_ips/flow/flow.h"

/* Of reports raised in one pass the last is sent, except that none replaces an RNR. */
void flow_owe(struct flow *flow, enum wire_opcode report)
{
    if (flow->owed != OP_RNR)
        flow->owed = report;
    flow_conn_mark_ready(flow_conn_of(flow));
}

/* A packet that finds no room is dropped, even from the reorder buffer.  That is safe because each
 * report replaces the sender's record of what is buffered. */
static enum flow_delivery deliver_expected(struct flow *flow, const struct hal_packet *packet)
{
    enum flow_delivery result = flow_up_deliver(flow, packet);

    if (likely(result == DELIVERED))
        flow->expected++;
    else if (result == NO_ROOM)
        flow_owe(flow, OP_RNR);
    return result;
}

static bool expected_is_buffered(const struct flow *flow)
{
    return !reorder_is_empty(&flow->reorder) &&
           reorder_first(&flow->reorder)->psn == flow->expected;
}

static bool deliver_buffered(struct flow *flow)
{
    uint32_t start = flow->expected;

    while (expected_is_buffered(flow)) {
        struct reorder_entry *entry = reorder_first(&flow->reorder);
        struct hal_packet packet = { &entry->header, entry->payload, entry->length,
                                     .status = HAL_RECEIVED };

        if (deliver_expected(flow, &packet) == TOO_EARLY)
            break;
        reorder_drop_first(&flow->reorder);
    }
    if (flow->expected != start)
        flow_owe(flow, OP_ACK);
    return flow->expected != start;
}

static bool any_is_buffered(const struct flow_conn *conn)
{
    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (!reorder_is_empty(&conn->flows[i].reorder))
            return true;
    }
    return false;
}

/* A delivery on one flow may be what a packet that was TOO_EARLY on another is waiting for. */
static NOINLINE void deliver_all_buffered(struct flow_conn *conn)
{
    bool moved;

    do {
        moved = false;
        for (unsigned i = 0; i < conn->flow_count; i++)
            moved |= expected_is_buffered(&conn->flows[i]) && deliver_buffered(&conn->flows[i]);
    } while (moved && conn->flow_count > 1);
}

static COLD void buffer_packet(struct flow *flow, uint32_t psn, const struct hal_packet *packet)
{
    enum reorder_result result = reorder_insert(&flow->reorder, psn, packet);

    flow_counters(flow)->packets_held += result == REORDER_BUFFERED;
    flow_counters(flow)->duplicates += result == REORDER_DUPLICATE;
}

static uint32_t psn_of(struct flow *flow, const struct hal_header *header)
{
    return psn_expand(header_psn(header), flow->expected, flow_conn_of(flow)->path.psn_bits);
}

/* Notes that every packet before @psn has been sent, and returns whether that is news. */
static bool note_sent(struct flow *flow, uint32_t psn)
{
    bool is_news = psn - flow->expected <= WIRE_MAX_WINDOW && serial_before(flow->seen, psn);

    if (is_news)
        flow->seen = psn;
    return is_news;
}

void flow_receive(struct flow *flow, const struct hal_packet *packet)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t psn = psn_of(flow, packet->header);

    if (header_wants_ack(packet->header) && !flow->owed)
        flow_owe(flow, OP_ACK);
    if (unlikely(psn - flow->expected >= WIRE_MAX_WINDOW)) {
        flow_counters(flow)->duplicates++;
    } else {
        if (unlikely(psn != flow->seen) && note_sent(flow, psn))
            flow_owe(flow, OP_NAK);
        flow->seen += psn == flow->seen;
        if (unlikely(psn != flow->expected || expected_is_buffered(flow) ||
                     deliver_expected(flow, packet) == TOO_EARLY))
            buffer_packet(flow, psn, packet);
        else if (unlikely(any_is_buffered(conn)))
            deliver_all_buffered(conn);
    }
    if (unlikely(!flow_engine_of(conn)->coalesce_acks) && flow->owed)
        flow_report(flow);
}

void flow_note_lost_payload(struct flow *flow, const struct hal_header *header)
{
    flow_counters(flow)->damaged++;
    if (opcode_is_sequenced(header->opcode) && note_sent(flow, psn_of(flow, header) + 1))
        flow_owe(flow, OP_NAK);
}

/* Reports keep to the base LIDs, whichever path the data takes. */
static uint64_t report_route(struct flow *flow)
{
    return flow->index ? flow_route(flow, 0) : flow->route;
}

/* Out of order, only one marked packet in 16 is answered: the gap's NAK cuts the window already. */
void flow_answer_congestion(struct flow *flow, const struct hal_header *marked)
{
    struct hal *hal = flow_hal(flow);
    uint32_t psn = psn_of(flow, marked);
    struct hal_header becn;

    if (psn == flow->expected)
        flow->marked_in_gap = 0;
    else if (flow->marked_in_gap++)
        return;
    flow_address(flow, &becn, OP_BECN);
    header_set_psn(&becn, psn, false);
    flow_counters(flow)->becns_sent += hal->ops->send(hal, report_route(flow), &becn, NULL, 0);
}

/* Sends @header, an addressed report, with the state of the flow. */
static bool send_report(struct flow *flow, struct hal_header *header)
{
    struct ips_counters *counters = flow_counters(flow);
    struct hal *hal = flow_hal(flow);
    uint8_t bitmap[WIRE_MAX_WINDOW / 8];
    uint32_t length = reorder_bitmap(&flow->reorder, flow->expected, bitmap);

    if (header->opcode == OP_NAK && flow->seen == flow->expected)
        header->opcode = OP_ACK;
    header->word[WORD_SEEN] = flow->seen;
    flow_stamp(flow, header);
    if (!hal->ops->send(hal, report_route(flow), header, bitmap, length))
        return false;
    counters->acks_sent += header->opcode == OP_ACK;
    counters->naks_sent += header->opcode == OP_NAK;
    counters->rnr_naks_sent += header->opcode == OP_RNR;
    return true;
}

NOINLINE bool flow_report(struct flow *flow)
{
    struct hal_header header;

    flow_address(flow, &header, flow->owed);
    if (flow->owed == OP_RNR)
        header.kdeth |= flow_conn_of(flow)->rnr_code;
    if (!send_report(flow, &header))
        return false;
    flow->owed = 0;
    return true;
}

NOINLINE void flow_answer_probe(struct flow *flow, const struct hal_header *probe)
{
    struct hal_header header;

    note_sent(flow, psn_of(flow, probe));
    flow_address(flow, &header, OP_NAK);
    header.kdeth |= BIT_ANSWER;
    header.word[WORD_EPOCH] = probe->word[WORD_EPOCH];
    header.word[WORD_TIME] = probe->word[WORD_TIME];
    if (flow->owed == OP_RNR)
        return;
    if (send_report(flow, &header))
        flow->owed = 0;
    else
        flow_owe(flow, OP_NAK);
}
