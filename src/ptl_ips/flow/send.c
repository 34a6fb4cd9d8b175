/* The sending half of a flow: new packets as far as the congestion window allows, and resends of
 * what the receiver reports missing.  Nothing is resent on a guess: a timeout sends a probe, whose
 * answer says what is missing. */
#include "ptl_ips/flow/flow.h"
#include "ptl_ips/flow/rnr.h"

enum { LONGEST_ACK_INTERVAL = 128 };

/* The packets in the receiver's reorder buffer: bit i is for PSN `acked` + i. */
struct bitmap {
    const uint8_t *bytes;
    uint32_t bits;
};

static bool uses_dma(struct flow *flow)
{
    return flow->index && flow_hal(flow)->caps.has_dma;
}

void flow_start(struct flow *flow)
{
    const struct hal_caps *caps = &flow_hal(flow)->caps;
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t mtu = MIN(conn->mtu, uses_dma(flow) ? caps->mtu : caps->short_mtu);

    flow->fragment = mtu - mtu % caps->granule;
    congestion_init(&flow->congestion, conn->credits);
}

/* Sends up to @count packets of @send from @psn on, and returns how many the device took. */
static uint32_t emit_packets(struct flow *flow, struct send *send, uint32_t psn, uint32_t count,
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
        flow_counters(flow)->stalls++;
        return 0;
    }
    if (uses_dma(flow))
        send->dma_number = hal->issued;
    if (flow->owed == OP_ACK && flow->seen == flow->expected)
        flow->owed = 0;
    flow_counters(flow)->packets_sent += taken;
    return taken;
}

static uint32_t window_room(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t unacked = flow->sent - flow->acked;
    uint32_t room = congestion_room(&flow->congestion, unacked - flow->buffered_by_peer);

    if (unlikely(flow->paused || !conn->peer_is_ready || !room))
        return 0;
    return MIN(room, conn->credits - unacked);
}

static uint32_t ack_interval(const struct flow *flow)
{
    return MIN(flow->congestion.window / 4U, LONGEST_ACK_INTERVAL);
}

/* The last packet of a send with an owner asks for an acknowledgement, since the owner waits for
 * it.  A copy can wait for the reverse traffic or a probe, unless the window or the queue is
 * full. */
static bool needs_ack(struct flow *flow, const struct send *send, uint32_t count, uint32_t room)
{
    bool ends_owned_data = send->owner && flow->sent + count == send->first + send->packets;
    uint32_t unasked = MIN(flow->unasked, flow->sent - flow->acked);

    return unasked + count >= ack_interval(flow) || count == room || ends_owned_data ||
           !flow_conn_has_room(flow_conn_of(flow));
}

NOINLINE bool flow_transmit(struct flow *flow, bool keep_last_open)
{
    struct send *send;

    while ((send = flow->unsent)) {
        bool is_last = !chain_next(&flow->queue, &send->link);
        uint32_t room = window_room(flow);

        if (!room || (keep_last_open && is_last && !send->packets))
            break;
        if (!send->packets) {
            send->first = flow->sent;
            send->packets =
                send->length <= flow->fragment ? 1 : (send->length - 1) / flow->fragment + 1;
        }
        uint32_t left = send->first + send->packets - flow->sent;
        uint32_t count = MIN(MIN(left, room), MAX(flow_hal(flow)->caps.burst / flow->fragment, 1));
        bool wants_ack = needs_ack(flow, send, count, room);
        uint32_t taken = emit_packets(flow, send, flow->sent, count, wants_ack);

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
    struct path_engine *engine = flow_conn_of(flow)->path.engine;
    uint32_t room = window_room(flow);

    if (unlikely(!room || send->length > flow->fragment))
        return false;
    struct hal_header header = send->header;
    bool wants_ack = needs_ack(flow, send, 1, room);

    header_set_psn(&header, flow->sent, wants_ack);
    flow_stamp(flow, &header);
    if (unlikely(!engine->rails[0]->ops->send(engine->rails[0], flow->route, &header, send->data,
                                              send->length)))
        return false;
    send->first = flow->sent++;
    send->packets = 1;
    flow->unsent = NULL;
    flow->unasked = wants_ack ? 0 : MIN(flow->unasked + 1, UINT8_MAX);
    engine->counters.packets_sent++;
    return true;
}

/* `repaired`, `lost` and `repair_mark` count from `acked`, so they shrink as it advances. */
static NOINLINE void move_marks(struct flow *flow, uint32_t newly_acked)
{
    flow->buffered_by_peer -= MIN(flow->buffered_by_peer, newly_acked);
    flow->repaired -= MIN(flow->repaired, newly_acked);
    flow->lost -= MIN(flow->lost, newly_acked);
    flow->repair_mark -= MIN(flow->repair_mark, newly_acked);
}

static void restart_deadline(struct flow *flow)
{
    flow->backoff = 0;
    flow->paused = false;
    flow->deadline = flow->queue.first ? FROM_NEXT_PASS : NEVER;
}

bool flow_take_ack(struct flow *flow, uint32_t wire_ack)
{
    uint32_t newly = wire_ack - flow->acked;

    if (!newly || newly > flow->sent - flow->acked)
        return false;
    flow->acked = wire_ack;
    if (unlikely(flow->lost || flow->repair_mark))
        move_marks(flow, newly);
    while (flow->queue.first) {
        struct send *send = send_at(flow->queue.first);

        if (!send->packets || serial_before(wire_ack, send->first + send->packets))
            break;
        flow_retire(flow, send);
    }
    congestion_acknowledged(&flow->congestion, newly, wire_ack, flow_conn_of(flow)->credits);
    restart_deadline(flow);
    if (flow->queue.first)
        flow_conn_mark_ready(flow_conn_of(flow));
    return true;
}

static bool is_buffered(const struct flow *flow, struct bitmap buffered, uint32_t psn)
{
    uint32_t bit = psn - flow->acked;

    return bit < buffered.bits && buffered.bytes[bit / 8] >> bit % 8 & 1;
}

static struct congestion_signal signal_for(const struct flow *flow, uint32_t psn)
{
    return (struct congestion_signal){ .position = (int32_t)(psn - flow->acked),
                                       .unacknowledged = flow->sent - flow->acked,
                                       .packet_bytes = flow->fragment };
}

/* Resends up to a window of lost packets.  The last of each run asks for a report, which prompts
 * the next resends. */
static void resend_lost(struct flow *flow, struct bitmap buffered)
{
    struct list *at = flow->queue.first;

    for (uint32_t budget = flow->congestion.window; budget && flow->repaired != flow->lost;) {
        uint32_t psn = flow->acked + flow->repaired, count = 1;

        if (is_buffered(flow, buffered, psn)) {
            flow->repaired++;
            continue;
        }
        while (psn - send_at(at)->first >= send_at(at)->packets)
            at = at->next;
        struct send *send = send_at(at);
        uint32_t most = MIN(MIN(budget, (uint32_t)flow->lost - flow->repaired),
                            send->first + send->packets - psn);

        while (count < most && !is_buffered(flow, buffered, psn + count))
            count++;
        congestion_lost(&flow->congestion, signal_for(flow, psn), count);
        count = emit_packets(flow, send, psn, count, true);
        if (!count) {
            flow->owes_probe = true;
            return;
        }
        flow->repaired += count;
        flow->repair_mark = flow->sent - flow->acked;
        flow->epoch++;
        restart_deadline(flow);
        flow_counters(flow)->packets_resent += count;
        budget -= count;
    }
}

static uint32_t count_buffered(struct bitmap buffered)
{
    uint32_t count = 0;

    for (uint32_t i = 0; i < (buffered.bits + 7) / 8; i++)
        count += __builtin_popcount(buffered.bytes[i]);
    return MIN(count, buffered.bits);
}

NOINLINE void flow_take_report(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t seen = header->word[WORD_SEEN];
    bool is_answer = header->opcode != OP_RNR && header->kdeth & BIT_ANSWER;

    if (is_answer)
        path_sample_round_trip(&conn->path,
                               path_microseconds(conn->path.engine) - header->word[WORD_TIME]);
    if (header->word[WORD_ACK] != flow->acked || seen - flow->acked > flow->sent - flow->acked ||
        flow->sent == flow->acked)
        return;
    struct bitmap buffered = { packet->payload, MIN(8 * packet->length, seen - flow->acked) };

    flow->buffered_by_peer = count_buffered(buffered);
    flow->lost = MAX(flow->lost, seen - flow->acked);
    flow_conn_mark_ready(conn);
    if (header->opcode == OP_RNR) {
        flow->paused = true;
        flow->deadline = conn->path.engine->now + rnr_code_time(header->kdeth & BITS_RNR_CODE) /
                                                      flow_hal(flow)->caps.timer_scale;
    }
    /* A resent packet is lost again if a packet or probe that left after it has arrived. */
    if (flow->repair_mark < seen - flow->acked ||
        (is_answer && header->word[WORD_EPOCH] == flow->epoch))
        flow->repaired = 0;
    if (!flow->paused)
        resend_lost(flow, buffered);
}

void flow_take_becn(struct flow *flow, const struct hal_header *becn)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t psn = psn_expand(header_psn(becn), flow->acked, conn->path.psn_bits);

    flow_counters(flow)->becns_received++;
    congestion_marked(&flow->congestion, signal_for(flow, psn));
}

bool flow_probe(struct flow *flow)
{
    struct flow_conn *conn = flow_conn_of(flow);
    struct hal_header header;

    flow_address(flow, &header, OP_PROBE);
    flow_stamp(flow, &header);
    header_set_psn(&header, flow->sent, false);
    header.word[WORD_EPOCH] = flow->epoch;
    header.word[WORD_TIME] = path_microseconds(conn->path.engine);
    header.word[WORD_SENDER_ID] = conn->id;
    wire_set64(&header, WORD_EPID, *flow_engine_of(conn)->identity);
    if (!conn->responded && !conn->suspected_since)
        conn->suspected_since = MAX(header.word[WORD_TIME], 1);
    flow->owes_probe = !flow_send_header(flow, &header);
    flow_counters(flow)->probes_sent += !flow->owes_probe;
    return !flow->owes_probe;
}

/* A probe would overtake packets that DMA has yet to read, which would then count as lost. */
static bool has_packets_in_device(struct flow *flow)
{
    chain_for_each(at, &flow->queue) {
        if (!send_dma_is_complete(flow_conn_of(flow)->path.engine, send_at(at)))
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
}
