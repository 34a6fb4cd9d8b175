/* The receiving half of a flow: it delivers packets once and in order, keeps those that come early
 * in the reorder buffer, and reports both to the sender. */
#include "base/random.h"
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

static void note_duplicate(struct flow *flow)
{
    flow_counters(flow)->duplicates++;
    flow_conn_of(flow)->has_duplicate = true;
}

static COLD void buffer_packet(struct flow *flow, uint32_t psn, const struct hal_packet *packet)
{
    enum reorder_result result = reorder_insert(&flow->reorder, psn, packet);

    flow_counters(flow)->packets_held += result == REORDER_BUFFERED;
    if (result == REORDER_DUPLICATE)
        note_duplicate(flow);
}

static uint32_t psn_of(struct flow *flow, const struct hal_header *header)
{
    return psn_expand(header_psn(header), flow->expected, flow_conn_of(flow)->path.psn_bits);
}

/* Notes that every packet before @psn has been sent, and returns whether that opens a gap. */
static bool note_sent(struct flow *flow, uint32_t psn)
{
    struct flow_conn *conn = flow_conn_of(flow);

    if (psn - flow->expected > WIRE_MAX_WINDOW || !serial_before(flow->seen, psn))
        return false;
    flow->seen = psn;
    conn->was_overrun = rails_were_overrun(conn->path.engine);
    return true;
}

/* Reports keep to the base LIDs, whichever path the data takes. */
static uint64_t report_route(struct flow *flow)
{
    return flow->index ? flow_route(flow, 0) : flow->route;
}

static void send_becn(struct flow *flow, uint32_t psn)
{
    struct hal *hal = flow_hal(flow);
    struct hal_header becn;

    flow_address(flow, &becn, OP_BECN);
    header_set_psn(&becn, psn, false);
    flow_counters(flow)->becns_sent += hal->ops->send(hal, report_route(flow), &becn, NULL, 0);
}

/* A gap that outgrows the interval between reports, although it has had its NAK, means that the
 * sender is far ahead of a congested path.  Where the delay is measured, that shows it better. */
static COLD void answer_long_gap(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    bool is_long = flow->seen - flow->expected > MAX(flow_engine_of(conn)->credits / 4, 1U);

    if (is_long && !flow->has_long_gap && flow->owed != OP_NAK &&
        !path_has_clock(conn->path.engine)) {
        send_becn(flow, flow->seen - 1);
        flow->has_long_gap = true;
    }
    flow->has_long_gap &= is_long;
}

static struct arrival *arrival_of(struct flow *flow)
{
    struct flow_conn *conn = flow_conn_of(flow);
    struct flow_engine *engine = flow_engine_of(conn);

    return &engine->arrivals[(conn->id + flow->index) % ARRAY_SIZE(engine->arrivals)];
}

/* Among several senders, a report saved is mostly worth more than its timing.  But a slow flow
 * whose acknowledgements all rode on a fast one would never be timed, and would stay slow. */
bool flow_report_has_news(struct flow *flow)
{
    const struct flow_engine *engine = flow_engine_of(flow_conn_of(flow));
    const struct arrival *arrival = arrival_of(flow);

    return engine->budget.grant_count ||
           (arrival->flow == flow &&
            (census_senders(&engine->census) <= 1 || mix64(arrival->psn) % 3 == 0));
}

uint32_t flow_conn_count_as_sender(struct flow_conn *conn)
{
    struct census *census = &flow_engine_of(conn)->census;

    census_count_sender(census, conn->id, &conn->census_epoch, conn->path.engine->now);
    return census_senders(census);
}

static NOINLINE void take_request_for_report(struct flow *flow, uint32_t psn,
                                             const struct hal_packet *packet)
{
    if (!flow->owed)
        flow_owe(flow, OP_ACK);
    if (packet->arrived)
        *arrival_of(flow) = (struct arrival){ flow, psn, packet->arrived };
    if (packet->length > flow->fragment / 2U || flow->index)
        flow_conn_count_as_sender(flow_conn_of(flow));
}

void flow_receive(struct flow *flow, const struct hal_packet *packet)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t psn = psn_of(flow, packet->header);

    census_count_bytes(&flow_engine_of(conn)->census, conn->id, packet->length);
    if (header_wants_ack(packet->header))
        take_request_for_report(flow, psn, packet);
    if (unlikely(psn - flow->expected >= WIRE_MAX_WINDOW)) {
        note_duplicate(flow);
    } else {
        if (unlikely(psn != flow->seen) && note_sent(flow, psn))
            flow_owe(flow, OP_NAK);
        flow->seen += psn == flow->seen;
        if (unlikely(psn != flow->expected || expected_is_buffered(flow) ||
                     deliver_expected(flow, packet) == TOO_EARLY)) {
            buffer_packet(flow, psn, packet);
            answer_long_gap(flow);
        } else if (unlikely(any_is_buffered(conn))) {
            deliver_all_buffered(conn);
        }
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

/* Out of order, only one marked packet in 16 is answered: the gap's NAK cuts the window already.
 * Where each answer is a system call, one in a pass is enough. */
void flow_answer_congestion(struct flow *flow, const struct hal_header *marked)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t psn = psn_of(flow, marked);

    if (psn == flow->expected)
        flow->marked_in_gap = 0;
    else if (flow->marked_in_gap++)
        return;
    if (!conn->has_sent_becn)
        send_becn(flow, psn);
    conn->has_sent_becn = flow_hal(flow)->caps.has_costly_sends;
    flow_conn_mark_ready(conn);
}

/* Says for how long the packet that @header answers has been here. */
static uint64_t add_delay(struct flow *flow, struct hal_header *header, uint64_t arrived)
{
    uint64_t wall = path_read_clock(flow_conn_of(flow)->path.engine);

    if (wall - arrived <= UINT32_MAX) {
        header->kdeth |= BIT_TIMED;
        header->word[WORD_ACK_DELAY] = wall - arrived;
    }
    return wall;
}

static uint32_t describe_budget(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    struct budget *budget = &flow_engine_of(conn)->budget;
    uint32_t granted = unlikely(budget->grant_count)
                           ? budget_granted(budget, conn->id, flow->index, flow->seen)
                           : 0;

    return census_senders(&flow_engine_of(conn)->census) | granted << BUDGET_GRANT_SHIFT;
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
    header->word[WORD_BUDGET] = describe_budget(flow);
    header->kdeth |= census_rate_code(&flow_engine_of(flow_conn_of(flow))->census)
                     << BITS_RATE_SHIFT;
    header->kdeth |= flow_conn_of(flow)->has_duplicate ? BIT_DUPLICATE : 0;
    header->kdeth |= flow_conn_of(flow)->was_overrun ? BIT_OVERRUN : 0;
    flow_stamp(flow, header);
    if (!hal->ops->send(hal, report_route(flow), header, bitmap, length))
        return false;
    flow_conn_of(flow)->has_duplicate = false;
    counters->acks_sent += header->opcode == OP_ACK;
    counters->naks_sent += header->opcode == OP_NAK;
    counters->rnr_naks_sent += header->opcode == OP_RNR;
    return true;
}

NOINLINE bool flow_report(struct flow *flow)
{
    struct arrival *arrival = arrival_of(flow);
    struct hal_header header;

    flow_address(flow, &header, flow->owed);
    if (arrival->flow == flow) {
        header.word[WORD_TIMED_PSN] = arrival->psn;
        header.word[WORD_CLOCK] = add_delay(flow, &header, arrival->wall) / MICROSECOND;
        arrival->flow = NULL;
    }
    if (flow->owed == OP_RNR)
        header.kdeth |= flow_conn_of(flow)->rnr_code;
    if (!send_report(flow, &header))
        return false;
    flow->owed = 0;
    return true;
}

static void take_ask(struct flow *flow, uint32_t backlog)
{
    struct flow_conn *conn = flow_conn_of(flow);

    flow_conn_count_as_sender(conn);
    budget_ask(
        &flow_engine_of(conn)->budget,
        (struct budget_claim){ conn->id, flow->index, backlog, flow->fragment, flow->seen, 0 });
}

NOINLINE void flow_answer_probe(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *probe = packet->header;
    struct hal_header header;

    note_sent(flow, psn_of(flow, probe));
    if (probe->kdeth & BITS_BACKLOG)
        take_ask(flow, probe->kdeth & BITS_BACKLOG);
    if (flow->owed == OP_RNR)
        return;
    flow_address(flow, &header, OP_NAK);
    header.kdeth |= BIT_ANSWER;
    header.word[WORD_EPOCH] = probe->word[WORD_EPOCH];
    header.word[WORD_TIME] = probe->word[WORD_TIME];
    if (packet->arrived)
        add_delay(flow, &header, packet->arrived);
    if (!send_report(flow, &header))
        flow_owe(flow, OP_NAK);
    else if (arrival_of(flow)->flow != flow)
        flow->owed = 0;
}
