/* Striping over links that may differ in speed.  The DATA of a grant waits in the sender's
 * `unstriped`, and each lane takes the next part of it when it has sent all that it had.  So each
 * carries what it can, and nobody need know how much that is. */
#include "ptl_ips/flow/sender.h"
#include "ptl_ips/transfer/parts.h"

enum { LEAST_PART = 4 /* packets */, IDLE_ROUND_TRIPS = 16 };

/* A device with DMA takes a whole grant at once, and there the receiver takes the rails in turn. */
bool stripe_take(struct flow *flow, struct send *send)
{
    struct flow_conn *conn = flow_conn_of(flow);

    if (likely(flow_conn_lane_count(conn) == 1) || !flow->index || flow_hal(flow)->caps.has_dma ||
        !sender_get(conn))
        return false;
    chain_append(&conn->sender->unstriped, &send->link);
    return true;
}

/* A slow lane takes little, or the others would wait for it at the end of a message. */
static uint32_t part_for(struct flow *flow)
{
    uint32_t bytes = MIN((uint32_t)flow_congestion(flow)->window / 4, flow_hal(flow)->caps.burst);
    uint32_t packets = MAX(bytes / flow->fragment, LEAST_PART);

    return packets * flow->fragment + (packets - 1) * flow_gain(flow);
}

/* In bytes for each nanosecond; 0 if unknown. */
static float rate_of(struct flow *flow)
{
    const struct congestion *congestion = flow_congestion(flow);

    return congestion_has_round_trip(congestion) && !flow->is_displaced
               ? congestion->window /
                     (float)MIN(congestion->delay.smoothed, congestion->delay.recent)
               : 0;
}

/* A lane that is passed over is not timed, so one slow round trip would keep it idle for good. */
static bool needs_timing(struct flow *flow)
{
    return !sender_in_flight(flow) &&
           flow_conn_now(flow_conn_of(flow)) - lane_of(flow)->timed_at >
               IDLE_ROUND_TRIPS * (uint64_t)flow_congestion(flow)->delay.smoothed;
}

/* Whether the faster lanes would deliver all that is left before this one could deliver a part.
 * That is never so for the fastest. */
static bool would_lag(struct flow *flow, const struct chain *unstriped)
{
    struct flow_conn *conn = flow_conn_of(flow);
    float rate = rate_of(flow), spare = 0;

    if (rate <= 0 || needs_timing(flow))
        return false;
    float time = MAX((float)(sender_in_flight(flow) + part_for(flow)) / rate,
                     (float)flow_congestion(flow)->delay.smoothed);

    for (struct flow *other = conn->flows + 1; other < conn->flows + conn->flow_count; other++) {
        if (other != flow && rate_of(other) > rate)
            spare += MAX(rate_of(other) * time - (float)sender_in_flight(other), 0);
    }
    chain_for_each(at, unstriped) {
        spare -= (float)send_at(at)->length;
        if (spare < 0)
            return false;
    }
    return true;
}

/* False without memory. */
static bool give_part(struct flow *flow, struct chain *unstriped)
{
    struct send *rest = send_at(unstriped->first), *part = flow_queue(flow, OP_DATA, 0);
    uint64_t start = wire_get64(&rest->header, WORD_GRANT_START);

    if (!part)
        return false;
    part->owner = rest->owner;
    part->data = rest->data;
    part->length = MIN(rest->length, part_for(flow));
    part->header.kdeth |= rest->header.kdeth & BIT_SPOILED;
    part->header.word[WORD_RECEIVE_ID] = rest->header.word[WORD_RECEIVE_ID];
    part->header.word[WORD_GRANT_LENGTH] = part->length;
    wire_set64(&part->header, WORD_GRANT_START, start);
    wire_set64(&rest->header, WORD_GRANT_START, start + part->length);
    rest->data += part->length;
    rest->length -= part->length;
    if (!rest->length) {
        rest->owner = NULL;
        chain_remove(unstriped, &rest->link);
        send_retire(flow_conn_of(flow), rest);
    }
    return true;
}

bool stripes_push(struct xfer_conn *conn)
{
    struct chain *unstriped = conn->flow.sender ? &conn->flow.sender->unstriped : NULL;

    for (bool has_given = true; has_given && unstriped;) {
        has_given = false;
        for (unsigned i = 1; i < conn->flow.flow_count && unstriped->first; i++) {
            struct flow *flow = &conn->flow.flows[i];

            if (flow->unsent || flow->is_displaced || would_lag(flow, unstriped))
                continue;
            if (!give_part(flow, unstriped) || !flow_transmit(flow, false))
                return false;
            has_given = true;
        }
    }
    return true;
}

void stripes_drop(struct xfer_conn *conn)
{
    if (!conn->flow.sender)
        return;
    chain_for_each(at, &conn->flow.sender->unstriped) {
        send_transfer(send_at(at))->has_failed = true;
        chain_remove(&conn->flow.sender->unstriped, at);
        send_retire(&conn->flow, send_at(at));
    }
}
