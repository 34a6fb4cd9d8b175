/* The receiving half of a flow: it delivers packets once and in order, holds copies of those that
 * come early, and reports on both. */
#include "ptl_ips/tid.h"

#include <stdlib.h>

struct held {
    struct list link;
    uint32_t psn;
    uint32_t length;
    struct hal_header header;
    alignas(WIRE_RECORD_ALIGN) uint8_t payload[];
};

static struct held *held_at(struct list *link)
{
    return container_of(link, struct held, link);
}

/* Of reports raised in one pass the last is sent, except that none replaces an RNR. */
void flow_owe(struct flow *flow, enum wire_opcode report)
{
    if (flow->owed != OP_RNR)
        flow->owed = report;
    conn_mark_ready(conn_of(flow));
}

/* A message is delivered in its turn among all the flows. */
static enum verdict deliver_message(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_of(flow);
    int16_t early_by = (int16_t)((header->kdeth & BITS_ORDER) - conn->order_in);
    enum verdict verdict;

    if (unlikely(early_by > 0))
        return TOO_EARLY;
    if (unlikely(early_by < 0 || flow->arriving)) {
        conn_break(conn);
        return DELIVERED;
    }
    if (header->opcode == OP_TINY)
        verdict = eager_receive_tiny(flow, header);
    else if (header->opcode == OP_EAGER)
        verdict = eager_receive(flow, packet);
    else
        verdict = rendezvous_receive_offer(conn, header);
    conn->order_in += verdict == DELIVERED || flow->resume;
    return verdict;
}

static enum verdict deliver(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_of(flow);

    if (unlikely(conn->broken))
        return NO_ROOM;
    switch (header->opcode) {
    case OP_GRANT:
    case OP_DECLINE:
    case OP_WINDOW:
        return rendezvous_receive_answer(conn, packet);
    case OP_FINISH:
        return stream_finish(conn, header);
    case OP_DATA:
        return rendezvous_receive_data(conn, packet);
    case OP_EAGER:
        if (header->word[WORD_OFFSET] || flow->resume)
            return eager_receive(flow, packet);
        return deliver_message(flow, packet);
    default:
        return deliver_message(flow, packet);
    }
}

/* A packet that finds no room is dropped: the sender keeps no record of what was held. */
static enum verdict deliver_expected(struct flow *flow, const struct hal_packet *packet)
{
    enum verdict verdict = deliver(flow, packet);

    if (likely(verdict == DELIVERED)) {
        flow->expected++;
        flow->resume = 0;
    } else if (verdict == NO_ROOM) {
        flow_owe(flow, OP_RNR);
    }
    return verdict;
}

static bool holds_expected(const struct flow *flow)
{
    return flow->held.first && held_at(flow->held.first)->psn == flow->expected;
}

static bool deliver_held(struct flow *flow)
{
    uint32_t start = flow->expected;

    while (holds_expected(flow)) {
        struct held *held = held_at(flow->held.first);
        struct hal_packet packet = { &held->header, held->payload, held->length,
                                     .status = HAL_RECEIVED };

        if (deliver_expected(flow, &packet) == TOO_EARLY)
            break;
        chain_remove(&flow->held, &held->link);
        free(held);
    }
    if (flow->expected != start)
        flow_owe(flow, OP_ACK);
    return flow->expected != start;
}

static bool holds_any(const struct conn *conn)
{
    for (unsigned i = 0; i < conn->flow_count; i++) {
        if (conn->flows[i].held.first)
            return true;
    }
    return false;
}

/* One flow's message may be what another's was waiting for. */
static NOINLINE void deliver_all_held(struct conn *conn)
{
    bool moved;

    do {
        moved = false;
        for (unsigned i = 0; i < conn->flow_count; i++)
            moved |= holds_expected(&conn->flows[i]) && deliver_held(&conn->flows[i]);
    } while (moved && conn->flow_count > 1);
}

static COLD void hold(struct flow *flow, uint32_t psn, const struct hal_packet *packet)
{
    struct ips_counters *counters = &conn_of(flow)->ips->counters;
    struct list *before = NULL;

    if (flow->held.first && !serial_before(held_at(chain_last(&flow->held))->psn, psn)) {
        for (before = flow->held.first; serial_before(held_at(before)->psn, psn);)
            before = before->next;
        if (held_at(before)->psn == psn) {
            counters->duplicates++;
            return;
        }
    }
    struct held *held = malloc(sizeof(*held) + packet->length);

    if (!held)
        return;
    held->psn = psn;
    held->length = packet->length;
    held->header = *packet->header;
    copy_bytes(held->payload, packet->payload, packet->length);
    chain_insert(&flow->held, before, &held->link);
    counters->packets_held++;
}

static uint32_t psn_of(struct flow *flow, const struct hal_header *header)
{
    return psn_expand(header_psn(header), flow->expected, conn_of(flow)->psn_bits);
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
    struct conn *conn = conn_of(flow);
    uint32_t psn = psn_of(flow, packet->header);

    if (header_wants_ack(packet->header) && !flow->owed)
        flow_owe(flow, OP_ACK);
    if (unlikely(psn - flow->expected >= WIRE_MAX_WINDOW)) {
        conn->ips->counters.duplicates++;
    } else {
        if (unlikely(psn != flow->seen) && note_sent(flow, psn))
            flow_owe(flow, OP_NAK);
        flow->seen += psn == flow->seen;
        if (unlikely(psn != flow->expected || holds_expected(flow) ||
                     deliver_expected(flow, packet) == TOO_EARLY))
            hold(flow, psn, packet);
        else if (unlikely(holds_any(conn)))
            deliver_all_held(conn);
    }
    if (unlikely(!conn->ips->coalesce_acks) && flow->owed)
        flow_report(flow);
}

void flow_note_lost_payload(struct flow *flow, const struct hal_header *header)
{
    conn_of(flow)->ips->counters.damaged++;
    if (opcode_is_sequenced(header->opcode) && note_sent(flow, psn_of(flow, header) + 1))
        flow_owe(flow, OP_NAK);
}

/* Reports keep to the base LIDs, whichever path the data takes. */
static uint64_t report_route(struct flow *flow)
{
    return flow->index ? flow_route(flow, 0) : flow->route;
}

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
    conn_of(flow)->ips->counters.becns_sent +=
        hal->ops->send(hal, report_route(flow), &becn, NULL, 0);
}

/* Sends @header, an addressed report, with the state of the flow. */
static bool send_report(struct flow *flow, struct hal_header *header)
{
    struct ips_counters *counters = &conn_of(flow)->ips->counters;
    struct hal *hal = flow_hal(flow);
    uint8_t bitmap[WIRE_MAX_WINDOW / 8];
    uint32_t length = 0;

    if (flow->held.first) {
        length = (held_at(chain_last(&flow->held))->psn - flow->expected) / 8 + 1;
        memset(bitmap, 0, length);
    }
    chain_for_each(at, &flow->held) {
        uint32_t bit = held_at(at)->psn - flow->expected;

        bitmap[bit / 8] |= 1 << bit % 8;
    }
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
        header.word[WORD_RNR_CODE] = conn_of(flow)->rnr_code;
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

void flow_drop_held(struct flow *flow)
{
    chain_for_each(at, &flow->held) {
        chain_remove(&flow->held, at);
        free(held_at(at));
    }
}
