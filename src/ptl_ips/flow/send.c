/* The sending half of a flow: new packets as far as congestion control and the receiver allow, and
 * probes.  Nothing is resent on a guess: a timeout sends a probe, whose answer says what is
 * missing.
 */
#include "ptl_ips/flow/sender.h"

enum {
    LONGEST_ACK_INTERVAL = 128,

    /* A packet of flow 0 is lone, and waits for nothing, if so few are unacknowledged. */
    SHORT_PAYLOAD = 256,
    SHORT_LONE_PACKETS = 16,
    LONE_PAYLOAD = 1500,
    LONE_PACKETS = 2,
};

#define SILENCE_TO_RESTART (100 * MILLISECOND)
#define LONGEST_UNTIMED (4 * MILLISECOND)

static bool uses_dma(struct flow *flow)
{
    return flow->index && flow_hal(flow)->caps.has_dma;
}

/* Where paths cannot narrow, it sends no pieces, so its packets must suit any rail that it may move
 * to. */
void flow_set_mtu(struct flow *flow, uint32_t mtu)
{
    const struct path_engine *engine = flow_conn_of(flow)->path.engine;

    for (unsigned rail = 0; rail < engine->rail_count && !engine->rails[0]->caps.has_unknown_path;
         rail++) {
        const struct hal_caps *caps = &engine->rails[rail]->caps;

        mtu = MIN(mtu, flow->index && caps->has_dma ? caps->mtu : caps->short_mtu);
    }
    flow->fragment = mtu - mtu % flow_hal(flow)->caps.granule;
}

static bool send_packets(struct flow *flow, const struct hal_bulk *bulk, bool in_bulk)
{
    struct hal *hal = flow_hal(flow);

    if (in_bulk)
        return hal->ops->send_bulk(hal, flow->route, bulk);
    if (unlikely(bulk->length > flow->fragment + (hal_bulk_is_more(bulk, 0) ? bulk->gain : 0)))
        return pieces_send(flow, bulk->header, bulk->data, bulk->length);
    return hal->ops->send(hal, flow->route, bulk->header, bulk->data, bulk->length);
}

uint32_t flow_emit(struct flow *flow, struct send *send, uint32_t psn, uint32_t count,
                   bool wants_ack)
{
    struct hal *hal = flow_hal(flow);
    struct hal_header header = send->header;
    uint32_t fragment = send->fragment, offset = send_offset(send, psn);
    bool in_bulk =
        (uses_dma(flow) || (count > 1 && hal->caps.has_costly_sends)) && fragment <= flow->fragment;
    uint32_t taken = in_bulk ? MIN(count, MAX(hal->caps.burst / fragment, 1)) : 1;
    struct hal_bulk bulk = { &header, send->data + offset, send_offset(send, psn + taken) - offset,
                             fragment, send->gain };

    if (offset && send->gain)
        header.opcode = OP_MORE;
    header_set_psn(&header, psn, wants_ack && taken == count);
    header.word[WORD_OFFSET] += offset;
    flow_stamp(flow, &header);
    if (!send_packets(flow, &bulk, in_bulk)) {
        flow_counters(flow)->stalls++;
        return 0;
    }
    if (uses_dma(flow))
        send_note_dma(send, flow_rail(flow), hal->issued);
    if (flow->owed == OP_ACK && flow->seen == flow->expected && !flow_report_has_news(flow))
        flow->owed = 0;
    flow_counters(flow)->packets_sent += taken;
    return taken;
}

static uint32_t credits_left(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    return unlikely(flow->paused || !conn->peer_is_ready)
               ? 0
               : conn->credits - (flow->sent - flow->acked);
}

static bool is_lone(const struct flow *flow, const struct send *send)
{
    uint32_t unacked = flow->sent - flow->acked;

    return !flow->index && send->length <= MIN(flow->fragment, LONE_PAYLOAD) &&
           unacked < (send->length <= SHORT_PAYLOAD ? SHORT_LONE_PACKETS : LONE_PACKETS);
}

/* Without memory for congestion control, one packet goes in each round trip. */
static struct room room_for(struct flow *flow, const struct send *send)
{
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t credits = credits_left(flow);
    struct room room = { .now = flow->sent == flow->acked, .unacked = flow->sent == flow->acked };

    if (is_lone(flow, send)) {
        room = (struct room){ .now = 1, .unacked = credits };
    } else if (credits) {
        path_read_clock(conn->path.engine);
        if (sender_get(conn))
            room = sender_room(flow);
    }
    room.now = MIN(room.now, credits);
    room.unacked = MIN(room.unacked, credits);
    return room;
}

static uint32_t ack_interval(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t most = MIN(conn->credits / 4U, LONGEST_ACK_INTERVAL);

    if (likely(!conn->sender))
        return most;
    uint32_t share = budget_share(conn->queue_kib, conn->sender->senders, flow->fragment);

    if (share)
        most = MIN(most, share / 2 / flow->fragment);
    return MIN(most, congestion_report_interval(flow_congestion(flow)) / flow->fragment);
}

/* All that is queued leaves much of the window and of the send queue unused.  So no report is
 * needed to make room, and where it is a system call it would hold up the peer's reply.  One now
 * and then keeps the round trip known. */
static bool has_room_to_spare(struct flow *flow, const struct send *send, uint32_t room)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    uint32_t needed = MAX(send->first + send->packets - flow->acked, send->packets);

    return conn->sender && flow_hal(flow)->caps.has_costly_sends && send_is_last(flow, send) &&
           flow_conn_is_lightly_queued(conn) &&
           3 * needed <= 2 * (flow->sent - flow->acked + room) &&
           flow_conn_now(conn) < lane_of(flow)->timed_at + LONGEST_UNTIMED;
}

/* The last packet of a send with an owner asks for an acknowledgement, since the owner waits for
 * it.  A copy can wait for the reverse traffic or a probe, unless the window or the queue is
 * full. */
static bool needs_ack(struct flow *flow, const struct send *send, uint32_t count, uint32_t room)
{
    bool ends_send = flow->sent + count == send->first + send->packets;
    uint32_t unasked = MIN(flow->unasked, flow->sent - flow->acked);
    bool awaits_report = unasked < flow->sent - flow->acked && !flow->lost && flow->index;

    if ((count == room && !awaits_report) || (send->owner && ends_send) ||
        (!flow_conn_has_room(flow_conn_of(flow)) && send_is_last(flow, send)))
        return true;
    if (is_lone(flow, send))
        return unasked + count >= MIN(flow_conn_of(flow)->credits / 4U, SHORT_LONE_PACKETS);
    return unasked + count >= ack_interval(flow) && !has_room_to_spare(flow, send, room);
}

static uint32_t count_packets(struct flow *flow, const struct send *send)
{
    return send->length <= flow->fragment
               ? 1
               : (send->length - flow->fragment - 1) / (flow->fragment + flow_gain(flow)) + 2;
}

/* The packets that wait for a grant, as far as a probe can say. */
static uint32_t count_backlog(struct flow *flow)
{
    uint64_t packets = 0;

    if (!flow->unsent || !flow_conn_of(flow)->sender || is_lone(flow, flow->unsent) ||
        !sender_room(flow).needs_grant)
        return 0;
    for (struct list *at = &flow->unsent->link; at && packets < BITS_BACKLOG;
         at = chain_next(&flow->queue, at)) {
        const struct send *send = send_at(at);

        packets +=
            send->packets ? send->first + send->packets - flow->sent : count_packets(flow, send);
    }
    return MIN(packets, BITS_BACKLOG);
}

/* It asks once for each place in the flow.  If that is lost, the timeout's probe asks again. */
static bool ask_for_grant(struct flow *flow)
{
    struct flow_sender *state = flow_sender_of(flow);

    if (state->has_asked && state->asked == flow->sent)
        return true;
    state->has_asked = true;
    state->asked = flow->sent;
    return flow_probe(flow);
}

/* Probes are answered far sooner than the round trip that sets the pace.  They then acknowledge
 * each packet before the next leaves, and none would ask for the report that could correct the
 * pace. */
static bool is_pace_stale(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);

    return conn->sender && flow->sent == flow->acked &&
           flow_congestion(flow)->delay.smoothed > 4 * path_timeout(&conn->path, 0);
}

/* Sends the next packets of @send that there is @room for.  False if the device had none. */
static bool transmit_some(struct flow *flow, struct send *send, struct room room)
{
    bool is_timed = !is_lone(flow, send);

    if (!send->packets) {
        send->first = flow->sent;
        send->packets = count_packets(flow, send);
        send->fragment = flow->fragment;
        send->gain = flow_gain(flow);
    }
    uint32_t left = send->first + send->packets - flow->sent;
    if (unlikely(send->fragment > flow->fragment))
        room.now = 1; /* in pieces, each of which the window counts */
    uint32_t count = MIN(MIN(left, room.now), MAX(flow_hal(flow)->caps.burst / send->fragment, 1));
    bool wants_ack =
        needs_ack(flow, send, count, room.unacked) || (is_timed && is_pace_stale(flow));
    uint32_t taken = flow_emit(flow, send, flow->sent, count, wants_ack);

    if (!taken)
        return false;
    wants_ack &= taken == count;
    if (unlikely(flow->backoff) && flow->sent == flow->acked)
        flow_restart_deadline(flow); /* it has backed off while it waited for a grant */
    flow->sent += taken;
    flow->unasked = wants_ack ? 0 : MIN(flow->unasked + taken, UINT8_MAX);
    if (flow_conn_of(flow)->sender)
        sender_note_sent(flow, send_wire_bytes(send, flow->sent - taken, taken),
                         wants_ack && is_timed);
    if (taken == left)
        flow->unsent = send_is_last(flow, send) ? NULL : send_at(send->link.next);
    return true;
}

NOINLINE bool flow_transmit(struct flow *flow, bool keep_last_open)
{
    struct send *send;

    while ((send = flow->unsent)) {
        if (keep_last_open && !send->packets && send_is_last(flow, send))
            break;
        struct room room = room_for(flow, send);

        if (room.needs_grant)
            return ask_for_grant(flow);
        if (!room.now)
            break;
        if (!transmit_some(flow, send, room))
            return false;
    }
    return true;
}

bool flow_transmit_lone(struct flow *flow)
{
    struct send *send = flow->unsent;
    struct path_engine *engine = flow_conn_of(flow)->path.engine;
    uint32_t room = credits_left(flow);

    if (unlikely(!room || !is_lone(flow, send)))
        return false;
    struct hal_header header = send->header;
    bool wants_ack = needs_ack(flow, send, 1, room);

    header_set_psn(&header, flow->sent, wants_ack);
    flow_stamp(flow, &header);
    if (unlikely(!flow_hal(flow)->ops->send(flow_hal(flow), flow->route, &header, send->data,
                                            send->length)))
        return false;
    send->first = flow->sent++;
    send->packets = 1;
    send->fragment = flow->fragment;
    send->gain = 0;
    flow->unsent = NULL;
    flow->unasked = wants_ack ? 0 : MIN(flow->unasked + 1, UINT8_MAX);
    engine->counters.packets_sent++;
    if (unlikely(flow_conn_of(flow)->sender))
        sender_note_sent(flow, send_wire_bytes(send, send->first, 1), false);
    return true;
}

/* `repaired`, `lost` and `repair_mark` count from `acked`, so they shrink as it advances. */
static NOINLINE void move_marks(struct flow *flow, uint32_t newly_acked)
{
    flow->repaired -= MIN(flow->repaired, newly_acked);
    flow->lost -= MIN(flow->lost, newly_acked);
    flow->repair_mark -= MIN(flow->repair_mark, newly_acked);
}

void flow_restart_deadline(struct flow *flow)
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
    if (unlikely(flow_conn_of(flow)->sender))
        sender_note_acked(flow, wire_ack);
    flow->acked = wire_ack;
    flow->fruitless = 0;
    if (unlikely(flow->lost || flow->repair_mark))
        move_marks(flow, newly);
    while (flow->queue.first) {
        struct send *send = send_at(flow->queue.first);

        if (!send->packets || serial_before(wire_ack, send->first + send->packets))
            break;
        flow_retire(flow, send);
    }
    flow_restart_deadline(flow);
    if (flow->queue.first || unlikely(flow_conn_of(flow)->sender))
        flow_conn_mark_ready(flow_conn_of(flow));
    return true;
}

bool flow_probe(struct flow *flow)
{
    struct flow_conn *conn = flow_conn_of(flow);
    struct hal_header header;

    flow_address(flow, &header, OP_PROBE);
    flow_stamp(flow, &header);
    header_set_psn(&header, flow->sent, false);
    header.kdeth |= count_backlog(flow);
    header.word[WORD_EPOCH] = flow->epoch;
    header.word[WORD_TIME] = path_microseconds(conn->path.engine);
    flow_invite_reset(flow, &header);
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
        if (send_is_in_device(flow_conn_of(flow)->path.engine, send_at(at), flow_rail(flow)))
            return true;
    }
    return false;
}

void flow_expire(struct flow *flow)
{
    const struct flow_conn *conn = flow_conn_of(flow);
    const struct sender *sender = conn->sender;

    flow->paused = false;
    flow->backoff += flow->backoff < MOST_TIMEOUTS;
    flow->deadline = FROM_NEXT_PASS;
    if (sender && flow->sent != flow->acked &&
        conn->path.engine->now >
            sender->heard_at + MAX(SILENCE_TO_RESTART, 2 * path_timeout(&conn->path, 0)))
        congestion_timed_out(flow_congestion(flow), sender_in_flight(flow));
    if (!uses_dma(flow) || !has_packets_in_device(flow))
        flow_probe(flow);
}
