/* The head of a rendezvous: its first bytes, which follow the offer at once, so that a long path is
 * not idle until the grant comes.  A receiver takes a head only into a receive that was waiting for
 * the offer.  Otherwise it drops those bytes, and later grants them like any others. */
#include "ptl_ips/flow/sender.h"
#include "ptl_ips/transfer/parts.h"

enum { MOST_DOUBLINGS = 6, LONGEST_HEAD = 4 * MIB };

#define LEAST_ROUND_TRIP (200 * MICROSECOND)

/* A sender in its first window has yet to learn from a grant how many others there are. */
static bool is_known_to_be_far(const struct congestion *congestion)
{
    return congestion_has_round_trip(congestion) && !congestion_is_in_first_window(congestion) &&
           delay_least(&congestion->delay) >= LEAST_ROUND_TRIP;
}

/* What can leave in a round trip, rounded up to whole packets. */
static uint32_t bytes_in_a_window(struct flow *flow)
{
    const struct congestion *congestion = flow_congestion(flow);
    uint32_t further = (uint32_t)(MIN(congestion->window, LONGEST_HEAD) / congestion->packet);

    return flow->fragment + further * (flow->fragment + flow_gain(flow));
}

/* A single packet is not bulk, and would make us count among the receiver's senders.  Behind other
 * data the path is busy anyway, and the offer could not state the head's PSN. */
uint32_t head_choose(struct xfer_conn *conn, const struct transfer *transfer)
{
    struct sender *sender = conn->flow.sender;

    if (!sender || conn->flow.flow_count == 1 || transfer->length <= conn->flow.mtu ||
        flow_conn_has_unsent(&conn->flow) || sender->unstriped.first)
        return 0;
    struct flow *flow = &conn->flow.flows[1];

    if (!is_known_to_be_far(flow_congestion(flow)) || ptl_up_is_staged(transfer->msg))
        return 0;
    if (sender->heads_to_skip) {
        sender->heads_to_skip--;
        return 0;
    }
    return MIN(transfer->length, bytes_in_a_window(flow));
}

/* A receiver that is always late, as one that probes is, would have much of its data sent twice. */
void head_note_outcome(struct xfer_conn *conn, bool was_taken)
{
    struct sender *sender = conn->flow.sender;

    if (!sender)
        return;
    sender->heads_to_skip = was_taken ? 0 : (1U << sender->heads_wasted) - 1;
    sender->heads_wasted = was_taken ? 0 : MIN(sender->heads_wasted + 1, MOST_DOUBLINGS);
}

static uint32_t find_in(const struct chain *transfers, uint32_t remote_id)
{
    chain_for_each(at, transfers) {
        const struct transfer *transfer = transfer_at(at);

        if (transfer->head && !transfer->msg->is_send && transfer->remote_id == remote_id)
            return transfer->id;
    }
    return 0;
}

uint32_t head_find_receive(const struct xfer_conn *conn, uint32_t remote_id)
{
    uint32_t id = find_in(&conn->moving, remote_id);

    return id ? id : find_in(&conn->granting, remote_id);
}
