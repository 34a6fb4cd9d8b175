/* The sending end of a TID flow.  It sends a region once, and again only from where a RESUME says.
 * If the receiver says nothing, it sends POLL.
 *
 * A struct tid_send lives in the `copy` of a send that is in no flow's queue, so that its message
 * completes as any other does: when the device has finished reading the data. */
#include "ptl_ips/transfer/tid_region.h"

struct tid_send {
    struct flow *flow;
    uint64_t deadline; /* of the next POLL; NEVER while there is more to send */
    uint64_t offset;   /* in the message */
    uint32_t fragment;
    uint32_t first;  /* the first packet of this generation */
    uint32_t cursor; /* the next byte to send */
    uint16_t path;
    uint8_t backoff;
    struct hal_region pages;
};

static struct tid_send *tid_send_of(struct send *send)
{
    return (void *)send->copy;
}

static struct send *find_tid_send(const struct xfer_conn *conn, const struct hal_header *header)
{
    chain_for_each(at, &conn->tid_sends) {
        if (send_at(at)->header.word[WORD_REGION] == header->word[WORD_REGION])
            return send_at(at);
    }
    return NULL;
}

static bool covers_exactly(const struct hal_region *pages)
{
    uint64_t bytes = 0;

    for (uint32_t i = 0; i < pages->count; i++) {
        if (!hal_tid_bytes(pages->tids[i]))
            return false;
        bytes += hal_tid_bytes(pages->tids[i]);
    }
    return bytes == pages->length;
}

/* False if the packet describes no region that we could send to. */
static bool read_parameters(struct tid_send *tid, const struct hal_packet *packet)
{
    const struct xfer_conn *conn = xfer_conn_of(tid->flow);
    struct hal_region *pages = &tid->pages;
    struct wire_region parameters;

    if (packet->length < sizeof(parameters))
        return false;
    memcpy(&parameters, packet->payload, sizeof(parameters));
    if (parameters.count >
            MIN((packet->length - sizeof(parameters)) / sizeof(uint32_t), HAL_REGION_TIDS) ||
        parameters.fragment < WIRE_MIN_MTU || parameters.fragment % WIRE_REGION_GRANULE ||
        parameters.fragment > xfer_engine_of(conn)->region_fragment)
        return false;
    tid->fragment = parameters.fragment;
    pages->length = packet->header->word[WORD_GRANTED];
    pages->flow = parameters.flow;
    pages->generation = parameters.generation;
    pages->count = parameters.count;
    memcpy(pages->tids, packet->payload + sizeof(parameters), parameters.count * sizeof(uint32_t));
    return covers_exactly(pages) &&
           packets_before(pages, parameters.fragment, pages->length) <= SEQUENCE_MASK;
}

bool tid_send_start(struct flow *flow, struct transfer *transfer, const struct hal_packet *packet)
{
    struct xfer_conn *conn = xfer_conn_of(flow);
    struct send *send = send_create(flow, OP_EXPECTED, sizeof(struct tid_send));

    if (!send)
        return false;
    struct tid_send *tid = tid_send_of(send);

    *tid = (struct tid_send){
        .flow = flow, .deadline = NEVER, .offset = transfer->granted, .path = flow_next_path(flow)
    };
    if (!read_parameters(tid, packet) || find_tid_send(conn, packet->header)) {
        send_retire(&conn->flow, send);
        flow_conn_break(&conn->flow);
        return false;
    }
    send->owner = transfer;
    send->data = transfer_data(transfer, transfer->granted);
    send->length = tid->pages.length;
    send->header.word[WORD_REGION] = packet->header->word[WORD_REGION];
    chain_append(&conn->tid_sends, &send->link);
    return true;
}

static void retire_tid_send(struct xfer_conn *conn, struct send *send)
{
    chain_remove(&conn->tid_sends, &send->link);
    send_retire(&conn->flow, send);
}

/* Sends a revoked region as DATA, which takes over its bytes and its DMA completion number. */
static bool send_as_data(struct send *send, uint32_t receive_id)
{
    const struct tid_send *tid = tid_send_of(send);
    struct send *data =
        data_queue(tid->flow, send_transfer(send), receive_id, tid->offset, send->length);

    if (!data)
        return false;
    if (send->dma_rails)
        send_note_dma(data, flow_lane(tid->flow), send->dma_numbers[flow_lane(tid->flow)]);
    send->owner = NULL;
    return true;
}

NOINLINE enum flow_delivery tid_send_finish(struct xfer_conn *conn, const struct hal_header *finish)
{
    struct send *send = find_tid_send(conn, finish);
    uint32_t outcome = finish->word[WORD_OUTCOME];

    if (!send || outcome > OUTCOME_FAILED) {
        flow_conn_break(&conn->flow);
        return DELIVERED;
    }
    if (outcome == OUTCOME_REVOKED && !send_as_data(send, finish->word[WORD_REVOKED_ID]))
        return NO_ROOM;
    if (outcome == OUTCOME_FAILED)
        send_transfer(send)->has_failed = true;
    retire_tid_send(conn, send);
    flow_conn_mark_ready(&conn->flow);
    return DELIVERED;
}

/* A round is served once, so a RESUME that is repeated or late does no harm. */
void tid_send_resume(struct xfer_conn *conn, const struct hal_header *resume)
{
    struct send *send = find_tid_send(conn, resume);

    if (!send || resume->word[WORD_ROUND] <= send->header.word[WORD_ROUND])
        return;
    struct tid_send *tid = tid_send_of(send);
    uint32_t next = resume->word[WORD_NEXT];
    uint32_t cursor = packet_offset(&tid->pages, tid->fragment, next);

    if (cursor == send->length || resume->word[WORD_FIRST] > next) {
        xfer_counters(conn)->strays++;
        return;
    }
    if (cursor < tid->cursor)
        xfer_counters(conn)->packets_resent +=
            packets_before(&tid->pages, tid->fragment, tid->cursor) - next;
    send->header.word[WORD_ROUND] = resume->word[WORD_ROUND];
    tid->pages.generation = resume->word[WORD_GENERATION];
    tid->first = resume->word[WORD_FIRST];
    tid->cursor = cursor;
    tid->deadline = NEVER;
    tid->backoff = 0;
    flow_conn_mark_ready(&conn->flow);
}

/* False if the device had no room for all the rest. */
static bool transmit_expected(struct send *send)
{
    struct tid_send *tid = tid_send_of(send);
    struct ips_counters *counters = xfer_counters(xfer_conn_of(tid->flow));
    struct hal *hal = tid_hal(tid->flow);
    struct hal_header header = send->header;
    uint32_t number = packets_before(&tid->pages, tid->fragment, tid->cursor);
    struct hal_bulk bulk = { &header, send->data + tid->cursor, send->length - tid->cursor,
                             tid->fragment, 0 };

    header_set_psn(&header, tid->pages.generation << HEADER_SEQUENCE_BITS | (number - tid->first),
                   true);
    header.word[WORD_OFFSET] = tid->cursor;
    uint32_t taken = hal->ops->send_expected(hal, flow_route(tid->flow, tid->path), &bulk,
                                             &tid->pages, tid->cursor);

    if (taken && hal->caps.has_dma)
        send_note_dma(send, flow_lane(tid->flow), hal->issued);
    tid->cursor += taken;
    counters->packets_sent += packets_before(&tid->pages, tid->fragment, tid->cursor) - number;
    if (tid->cursor < send->length) {
        counters->stalls++;
        return false;
    }
    tid->deadline = FROM_NEXT_PASS;
    return true;
}

/* One whose lane has lost its rail waits for the receiver to revoke it, or for the rail. */
bool tid_sends_push(struct xfer_conn *conn)
{
    unsigned full_rails = 0;
    bool is_reading = false;

    chain_for_each(at, &conn->tid_sends) {
        struct send *send = send_at(at);

        const struct flow *flow = tid_send_of(send)->flow;

        if (tid_send_of(send)->cursor == send->length || full_rails >> flow_lane(flow) & 1 ||
            flow->is_displaced)
            continue;
        if (ptl_up_read(send_transfer(send)->msg, tid_send_of(send)->offset + send->length) ==
            PTL_READING)
            is_reading = true;
        else if (!transmit_expected(send))
            full_rails |= 1U << flow_lane(flow);
    }
    return !full_rails && !is_reading;
}

uint64_t tid_sends_schedule(struct xfer_conn *conn)
{
    uint64_t due = NEVER;

    chain_for_each(at, &conn->tid_sends) {
        struct tid_send *tid = tid_send_of(send_at(at));

        path_start_deadline(&conn->flow.path, &tid->deadline, tid->backoff);
        due = MIN(due, tid->deadline);
    }
    return due;
}

/* POLL follows the data along its path, so whatever has not come before it is lost. */
static void send_poll(struct send *send)
{
    const struct tid_send *tid = tid_send_of(send);
    struct hal *hal = tid_hal(tid->flow);
    struct hal_header header = send->header;

    header.opcode = OP_POLL;
    xfer_counters(xfer_conn_of(tid->flow))->probes_sent +=
        hal->ops->send(hal, flow_route(tid->flow, tid->path), &header, NULL, 0);
}

void tid_sends_expire(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->tid_sends) {
        struct send *send = send_at(at);
        struct tid_send *tid = tid_send_of(send);

        if (!path_deadline_has_passed(&conn->flow.path, tid->deadline))
            continue;
        tid->backoff += tid->backoff < UINT8_MAX;
        tid->deadline = FROM_NEXT_PASS;
        if (send_dma_is_complete(conn->flow.path.engine, send) && !tid->flow->is_displaced)
            send_poll(send);
    }
}

void tid_sends_drop(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->tid_sends) {
        send_transfer(send_at(at))->has_failed = true;
        retire_tid_send(conn, send_at(at));
    }
}
