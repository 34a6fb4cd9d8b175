/* The sending half of a flow: a congestion window, and the resending of what the receiver reports
 * missing.  Nothing is resent on a guess.  A timeout sends a probe, whose answer says what to do.
 */
#include "ptl_ips/engine.h"
#include "ptl_ips/rnr.h"

enum { FIRST_WINDOW = 64, LEAST_WINDOW_BYTES = 16 * KIB, LONGEST_ACK_INTERVAL = 128 };

/* Which packets the receiver holds: bit i is for PSN `acked` + i. */
struct bitmap {
    const uint8_t *bytes;
    uint32_t bits;
};

void flow_init(struct flow *flow, unsigned index)
{
    *flow = (struct flow){
        .deadline = NEVER,
        .acked = WIRE_FIRST_PSN,
        .sent = WIRE_FIRST_PSN,
        .index = index,
        .expected = WIRE_FIRST_PSN,
        .seen = WIRE_FIRST_PSN,
    };
}

static bool uses_dma(struct flow *flow)
{
    return flow->index && flow_hal(flow)->caps.has_dma;
}

void flow_start(struct flow *flow)
{
    const struct hal_caps *caps = &flow_hal(flow)->caps;
    const struct conn *conn = conn_of(flow);
    uint32_t mtu = MIN(conn->mtu, uses_dma(flow) ? caps->mtu : caps->short_mtu);

    flow->fragment = mtu - mtu % caps->granule;
    flow->window = MIN(FIRST_WINDOW, conn->credits);
    flow->threshold = conn->credits;
}

/* Sends up to @count packets of @send from @psn on, and returns how many the device took. */
static uint32_t emit(struct flow *flow, struct send *send, uint32_t psn, uint32_t count,
                     bool wants_ack)
{
    struct hal *hal = flow_hal(flow);
    struct hal_header header = send->header;
    uint32_t offset = (psn - send->first) * flow->fragment;
    bool in_bulk = uses_dma(flow) || (count > 1 && hal->caps.has_costly_sends);
    uint32_t taken = in_bulk ? MIN(count, MAX(hal->caps.burst / flow->fragment, 1)) : 1;
    struct hal_bulk bulk = { &header, send->data + offset,
                             MIN(send->length - offset, taken * flow->fragment), flow->fragment };

    header_set_psn(&header, psn, wants_ack && taken == count);
    header.word[WORD_OFFSET] += offset;
    flow_stamp(flow, &header);
    if (!(in_bulk ? hal->ops->send_bulk(hal, flow->route, &bulk)
                  : hal->ops->send(hal, flow->route, &header, bulk.data, bulk.length))) {
        conn_of(flow)->ips->counters.stalls++;
        return 0;
    }
    if (uses_dma(flow))
        send->ticket = hal->issued;
    if (flow->owed == OP_ACK && flow->seen == flow->expected)
        flow->owed = 0;
    conn_of(flow)->ips->counters.packets_sent += taken;
    return taken;
}

static uint32_t window_room(struct flow *flow)
{
    const struct conn *conn = conn_of(flow);
    uint32_t unacked = flow->sent - flow->acked, in_flight = unacked - flow->held_by_peer;

    if (unlikely(flow->paused || !conn->peer_is_ready || in_flight >= flow->window))
        return 0;
    return MIN(flow->window - in_flight, conn->credits - unacked);
}

static uint32_t ack_interval(const struct flow *flow)
{
    return MIN(flow->window / 4U, LONGEST_ACK_INTERVAL);
}

/* A copied send is in no hurry to be acknowledged: the reverse traffic or a probe will see to it.
 */
static bool needs_ack(struct flow *flow, const struct send *send, uint32_t count, uint32_t room)
{
    bool ends_loan = send->msg && flow->sent + count == send->first + send->packets;
    uint32_t unasked = MIN(flow->unasked, flow->sent - flow->acked);

    return unasked + count >= ack_interval(flow) || count == room || ends_loan ||
           !conn_has_queue_room(conn_of(flow));
}

NOINLINE bool flow_transmit(struct flow *flow, bool hold_last)
{
    struct send *send;

    while ((send = flow->unsent)) {
        bool is_last = !chain_next(&flow->queue, &send->link);
        uint32_t room = window_room(flow);

        if (!room || (hold_last && is_last && !send->packets))
            break;
        if (!send->packets) {
            send->first = flow->sent;
            send->packets =
                send->length <= flow->fragment ? 1 : (send->length - 1) / flow->fragment + 1;
        }
        uint32_t left = send->first + send->packets - flow->sent;
        uint32_t count = MIN(MIN(left, room), MAX(flow_hal(flow)->caps.burst / flow->fragment, 1));
        bool wants_ack = needs_ack(flow, send, count, room);
        uint32_t taken = emit(flow, send, flow->sent, count, wants_ack);

        if (!taken)
            return false;
        flow->sent += taken;
        flow->unasked = wants_ack && taken == count ? 0 : MIN(flow->unasked + taken, UINT8_MAX);
        if (taken == left)
            flow->unsent = is_last ? NULL : send_at(send->link.next);
    }
    return true;
}

bool flow_transmit_lone(struct flow *flow)
{
    struct send *send = flow->unsent;
    struct ips *ips = conn_of(flow)->ips;
    uint32_t room = window_room(flow);

    if (unlikely(!room || send->length > flow->fragment))
        return false;
    struct hal_header header = send->header;
    bool wants_ack = needs_ack(flow, send, 1, room);

    header_set_psn(&header, flow->sent, wants_ack);
    flow_stamp(flow, &header);
    if (unlikely(!ips->rails[0]->ops->send(ips->rails[0], flow->route, &header, send->data,
                                           send->length)))
        return false;
    send->first = flow->sent++;
    send->packets = 1;
    flow->unsent = NULL;
    flow->unasked = wants_ack ? 0 : MIN(flow->unasked + 1, UINT8_MAX);
    ips->counters.packets_sent++;
    return true;
}

/* Past the threshold, by one packet whenever `acked` passes a multiple of the window. */
static void grow_window(struct flow *flow, uint32_t newly_acked)
{
    uint32_t window = flow->window;

    if (window < flow->threshold)
        window = MIN(window + newly_acked, flow->threshold);
    else
        window += ((flow->acked - newly_acked) % window + newly_acked) / window;
    flow->window = MIN(window, conn_of(flow)->credits);
}

/* Once for each window that has a loss or meets congestion. */
static void cut_window(struct flow *flow, uint32_t lost_psn)
{
    uint32_t least = MAX(LEAST_WINDOW_BYTES / flow->fragment, 2);

    if (serial_before(lost_psn, flow->acked + flow->recovery_mark))
        return;
    flow->recovery_mark = flow->sent - flow->acked;
    flow->window = MIN(flow->window, MAX(flow->window * 3U / 4, least));
    flow->threshold = flow->window;
}

/* An overrun queue drops packets in runs, or in numbers.  One lost alone says little. */
static void trim_window(struct flow *flow)
{
    if (flow->window * flow->fragment > LEAST_WINDOW_BYTES)
        flow->window -= flow->window / 32;
    flow->threshold = flow->window;
}

static NOINLINE void move_marks(struct flow *flow, uint32_t newly_acked)
{
    flow->held_by_peer -= MIN(flow->held_by_peer, newly_acked);
    flow->repaired -= MIN(flow->repaired, newly_acked);
    flow->lost -= MIN(flow->lost, newly_acked);
    flow->repair_mark -= MIN(flow->repair_mark, newly_acked);
    flow->recovery_mark -= MIN(flow->recovery_mark, newly_acked);
}

static void restart_deadline(struct flow *flow)
{
    flow->backoff = 0;
    flow->paused = false;
    flow->deadline = flow->queue.first ? FROM_NEXT_PASS : NEVER;
}

void flow_take_ack(struct flow *flow, uint32_t wire_ack)
{
    uint32_t newly = wire_ack - flow->acked;

    if (!newly || newly > flow->sent - flow->acked)
        return;
    flow->acked = wire_ack;
    if (unlikely(flow->lost || flow->repair_mark || flow->recovery_mark))
        move_marks(flow, newly);
    while (flow->queue.first) {
        struct send *send = send_at(flow->queue.first);

        if (!send->packets || serial_before(wire_ack, send->first + send->packets))
            break;
        flow_retire(flow, send);
    }
    if (flow->window < conn_of(flow)->credits)
        grow_window(flow, newly);
    restart_deadline(flow);
    if (flow->queue.first || conn_of(flow)->pending.first)
        conn_mark_ready(conn_of(flow));
}

static bool is_held(const struct flow *flow, struct bitmap held, uint32_t psn)
{
    uint32_t bit = psn - flow->acked;

    return bit < held.bits && held.bytes[bit / 8] >> bit % 8 & 1;
}

/* Resends up to a window of holes.  The last of each run asks for a report, which brings on more.
 */
static void repair(struct flow *flow, struct bitmap held)
{
    struct list *at = flow->queue.first;

    for (uint32_t budget = flow->window; budget && flow->repaired != flow->lost;) {
        uint32_t psn = flow->acked + flow->repaired, count = 1;

        if (is_held(flow, held, psn)) {
            flow->repaired++;
            continue;
        }
        while (psn - send_at(at)->first >= send_at(at)->packets)
            at = at->next;
        struct send *send = send_at(at);
        uint32_t most = MIN(MIN(budget, (uint32_t)flow->lost - flow->repaired),
                            send->first + send->packets - psn);

        while (count < most && !is_held(flow, held, psn + count))
            count++;
        if (count > 1)
            cut_window(flow, psn);
        else
            trim_window(flow);
        count = emit(flow, send, psn, count, true);
        if (!count) {
            flow->owes_probe = true;
            return;
        }
        flow->repaired += count;
        flow->repair_mark = flow->sent - flow->acked;
        flow->epoch++;
        restart_deadline(flow);
        conn_of(flow)->ips->counters.packets_resent += count;
        budget -= count;
    }
}

static uint32_t count_held(struct bitmap held)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < (held.bits + 7) / 8; i++)
        count += __builtin_popcount(held.bytes[i]);
    return MIN(count, held.bits);
}

NOINLINE void flow_take_report(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_of(flow);
    uint32_t seen = header->word[WORD_SEEN];
    bool is_answer = header->opcode != OP_RNR && header->kdeth & BIT_ANSWER;

    if (is_answer)
        conn_sample_round_trip(conn, ips_microseconds(conn->ips) - header->word[WORD_TIME]);
    if (header->word[WORD_ACK] != flow->acked || seen - flow->acked > flow->sent - flow->acked ||
        flow->sent == flow->acked)
        return;
    struct bitmap held = { packet->payload, MIN(8 * packet->length, seen - flow->acked) };

    flow->held_by_peer = count_held(held);
    flow->lost = MAX(flow->lost, seen - flow->acked);
    conn_mark_ready(conn);
    if (header->opcode == OP_RNR) {
        flow->paused = true;
        flow->deadline = conn->ips->now + rnr_code_time(header->word[WORD_RNR_CODE] & 31) /
                                              flow_hal(flow)->caps.timer_scale;
    }
    /* What has been resent is lost again if something that left after it has got there. */
    if (flow->repair_mark < seen - flow->acked ||
        (is_answer && header->word[WORD_EPOCH] == flow->epoch))
        flow->repaired = 0;
    if (!flow->paused)
        repair(flow, held);
}

void flow_take_becn(struct flow *flow, const struct hal_header *becn)
{
    struct conn *conn = conn_of(flow);

    conn->ips->counters.becns_received++;
    cut_window(flow, psn_expand(header_psn(becn), flow->acked, conn->psn_bits));
}

bool flow_probe(struct flow *flow)
{
    struct conn *conn = conn_of(flow);
    struct hal_header header;

    flow_address(flow, &header, OP_PROBE);
    flow_stamp(flow, &header);
    header_set_psn(&header, flow->sent, false);
    header.word[WORD_EPOCH] = flow->epoch;
    header.word[WORD_TIME] = ips_microseconds(conn->ips);
    header.word[WORD_SENDER_ID] = conn->id;
    wire_set64(&header, WORD_EPID, conn->ips->host->epid);
    if (!conn->heard && !conn->doubted_since)
        conn->doubted_since = MAX(header.word[WORD_TIME], 1);
    flow->owes_probe = !flow_send_header(flow, &header);
    conn->ips->counters.probes_sent += !flow->owes_probe;
    return !flow->owes_probe;
}

/* A probe would overtake these packets, and have them taken for lost. */
static bool has_packets_in_device(struct flow *flow)
{
    chain_for_each(at, &flow->queue) {
        if (!send_is_released(conn_of(flow)->ips, send_at(at)))
            return true;
    }
    return false;
}

void flow_expire(struct flow *flow)
{
    flow->paused = false;
    flow->backoff += flow->backoff < UINT8_MAX;
    flow->deadline = FROM_NEXT_PASS;
    if (!uses_dma(flow) || !has_packets_in_device(flow))
        flow_probe(flow);
    conn_watch(conn_of(flow));
}
