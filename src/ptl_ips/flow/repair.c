/* What a sender makes of reports: which packets are lost, and their resending. */
#include "ptl_ips/flow/rnr.h"
#include "ptl_ips/flow/sender.h"

enum { MOST_REVIEWED = 2 }; /* packets, which go unpaced */

static bool is_buffered(const struct reported *reported, uint32_t psn)
{
    uint32_t bit = psn - reported->from;

    return bit < reported->bits && reported->bitmap[bit / 8] >> bit % 8 & 1;
}

/* Probes get through, and yet one packet never does.  Then only that is resent, as the timeouts
 * allow, until the path is mended or the connection is given up. */
static bool is_stuck(const struct flow *flow)
{
    return flow->fruitless == FRUITLESS_WHEN_STUCK;
}

/* A missing packet is lost at once, until the path has been seen to reorder.  From then on it must
 * stay missing for a while, or be missed by a probe. */
static void declare_lost(struct flow *flow, uint32_t seen, bool is_answer)
{
    const struct sender *sender = flow_conn_of(flow)->sender;
    struct flow_sender *state = sender ? flow_sender_of(flow) : NULL;
    uint32_t upto = seen;

    if (sender && sender->reorder_time && !is_answer) {
        bool is_pending = state->suspected_at && serial_before(flow->acked, state->suspect);

        if (is_pending &&
            flow_conn_now(flow_conn_of(flow)) - state->suspected_at < sender->reorder_time)
            return;
        upto = is_pending ? state->suspect : flow->acked;
        state->suspect = seen;
        state->suspected_at = flow_conn_now(flow_conn_of(flow));
    }
    flow->lost = MAX(flow->lost, MIN(upto - flow->acked, seen - flow->acked));
}

/* Tells congestion control of each run of missing packets from @from up to @to, which count from
 * flow->acked. */
static void count_losses(struct flow *flow, const struct reported *reported, uint32_t from,
                         uint32_t to, bool is_overrun)
{
    for (uint32_t at = from, run = 0; at <= to; at++) {
        if (at < to && !is_buffered(reported, flow->acked + at)) {
            run++;
        } else if (run) {
            if (is_overrun)
                congestion_overran(flow_congestion(flow), sender_in_flight(flow));
            else
                congestion_lost(flow_congestion(flow), run, sender_in_flight(flow));
            run = 0;
        }
    }
}

/* The first resends need not wait for room in the window, since all that is in it may wait for
 * them. */
static uint32_t resend_allowance(struct flow *flow, const struct reported *reported)
{
    uint32_t missing = 0;

    if (is_stuck(flow))
        return !flow->repaired;
    if (!flow_conn_of(flow)->sender)
        return WIRE_MAX_WINDOW; /* only lone packets are in flight */
    for (uint32_t at = flow->repaired; at < flow->lost; at++)
        missing += !is_buffered(reported, flow->acked + at);
    return sender_room_to_resend(flow, flow->repaired ? missing : WIRE_MAX_WINDOW);
}

/* Resends up to @allowed of the missing packets from @from up to @to, which count from flow->acked.
 * Moves @from on, and returns false if the device had no room.  The last of each run asks for a
 * report. */
static bool resend(struct flow *flow, const struct reported *reported, uint16_t *from, uint32_t to,
                   uint32_t allowed)
{
    struct list *at = flow->queue.first;

    while (*from < to) {
        uint32_t psn = flow->acked + *from, count = 1;

        if (is_buffered(reported, psn)) {
            ++*from;
            continue;
        }
        if (!allowed)
            break;
        while (psn - send_at(at)->first >= send_at(at)->packets)
            at = at->next;
        struct send *send = send_at(at);
        uint32_t most = MIN(MIN(to - *from, send->first + send->packets - psn), allowed);

        while (count < most && !is_buffered(reported, psn + count))
            count++;
        count = flow_emit(flow, send, psn, count, true);
        if (!count)
            return false;
        if (flow_conn_of(flow)->sender)
            sender_note_resent(flow, psn, count, send_wire_bytes(send, psn, count));
        flow->repair_mark = flow->sent - flow->acked;
        flow->epoch++;
        flow->fruitless += psn == flow->acked && !is_stuck(flow);
        if (!is_stuck(flow))
            flow_restart_deadline(flow);
        flow_counters(flow)->packets_resent += count;
        *from += count;
        allowed -= count;
    }
    return true;
}

/* Each failed resend of the first packet, but for the first, halves how far the next try goes.  A
 * try that is under way has yet to fail. */
static uint32_t resend_reach(const struct flow *flow)
{
    int failed = flow->fruitless - (flow->repaired != 0);

    return failed > 1 ? MIN(flow->lost, 1 + (flow->lost >> (failed - 1))) : flow->lost;
}

static bool resend_lost(struct flow *flow, const struct reported *reported)
{
    for (uint32_t before = UINT32_MAX;
         flow->repaired != before && flow->repaired < resend_reach(flow);) {
        before = flow->repaired;
        if (!resend(flow, reported, &flow->repaired, resend_reach(flow),
                    resend_allowance(flow, reported)))
            return false;
    }
    return true;
}

/* Under steady loss there is always a recent resend, so `repair_mark` is never overtaken.  This
 * judges the earlier resends once in a round trip. */
static void review_resends(struct flow *flow, const struct reported *reported, uint32_t overtaken)
{
    struct flow_sender *state = flow_sender_of(flow);
    uint32_t judged = state->review.repaired - flow->acked;

    if (state->review.is_pending && judged && judged <= flow->repaired) {
        if (state->review.sent - flow->acked >= overtaken)
            return;
        resend(flow, reported, &(uint16_t){ 0 }, judged, MOST_REVIEWED);
    }
    state->review.is_pending = true;
    state->review.repaired = flow->acked + flow->repaired;
    state->review.sent = flow->sent;
}

NOINLINE bool flow_repair(struct flow *flow)
{
    if (flow->paused || !flow_conn_of(flow)->sender)
        return true;
    path_read_clock(flow_conn_of(flow)->path.engine);
    return resend_lost(flow, &flow_sender_of(flow)->reported);
}

/* Takes the state of the receiver's reorder buffer, unless the report is stale or impossible. */
static void take_gaps(struct flow *flow, const struct hal_packet *packet, bool is_answer)
{
    const struct hal_header *header = packet->header;
    struct flow_conn *conn = flow_conn_of(flow);
    uint32_t seen = header->word[WORD_SEEN];

    if (header->word[WORD_ACK] != flow->acked || seen - flow->acked > flow->sent - flow->acked ||
        flow->sent == flow->acked)
        return;
    struct reported reported = { packet->payload, flow->acked,
                                 MIN(8 * packet->length, seen - flow->acked) };
    uint32_t was_lost = flow->lost, lost_again = 0;

    if (conn->sender)
        sender_note_buffered(flow, &reported);
    if (is_buffered(&reported, flow->acked))
        flow->fruitless = 0; /* it has got through, and waits for another flow */
    if (seen != flow->acked)
        declare_lost(flow, seen, is_answer);
    flow_conn_mark_ready(conn);
    if (header->opcode == OP_RNR) {
        flow->paused = true;
        flow->fruitless = 0;
        flow->deadline =
            flow_conn_now(flow_conn_of(flow)) +
            rnr_code_time(header->kdeth & BITS_RNR_CODE) / flow_hal(flow)->caps.timer_scale;
    }
    /* A resent packet is lost again if a packet or probe that left after it has arrived. */
    uint32_t overtaken =
        conn->sender && conn->sender->reorder_time ? flow->lost : seen - flow->acked;

    if (flow->repair_mark < overtaken || (is_answer && header->word[WORD_EPOCH] == flow->epoch))
        lost_again = flow->repaired;
    flow->repaired -= lost_again;
    if (conn->sender && header->opcode != OP_RNR) {
        count_losses(flow, &reported, 0, lost_again, header->kdeth & BIT_OVERRUN);
        count_losses(flow, &reported, was_lost, flow->lost, header->kdeth & BIT_OVERRUN);
    }
    if (flow->paused)
        return;
    if (conn->sender && !flow->repaired)
        flow_sender_of(flow)->review.is_pending = false;
    if (flow->repaired != flow->lost && !resend_lost(flow, &reported) && !conn->sender)
        flow->owes_probe = true; /* for another report, since this one is not kept */
    if (conn->sender && flow->repaired && !is_stuck(flow))
        review_resends(flow, &reported, overtaken);
}

NOINLINE void flow_take_report(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow_conn *conn = flow_conn_of(flow);
    bool is_answer = header->opcode != OP_RNR && header->kdeth & BIT_ANSWER;

    if (is_answer)
        path_sample_round_trip(&conn->path,
                               path_microseconds(conn->path.engine) - header->word[WORD_TIME]);
    if (conn->sender)
        sender_take_report(flow, packet);
    else if (is_answer)
        flow_time_idle_path(flow, packet);
    take_gaps(flow, packet, is_answer);
}

void flow_take_becn(struct flow *flow)
{
    flow_counters(flow)->becns_received++;
    if (flow_conn_of(flow)->sender)
        congestion_marked(flow_congestion(flow), sender_in_flight(flow));
}
