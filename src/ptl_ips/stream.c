/* The sending end of a TID flow.  It sends a window once, and again only from where the receiver
 * says; when nothing is said, it asks.
 *
 * A stream lives in the copy of a send that is in no flow's queue, so that its message completes as
 * any other does: when the device has let go of the data. */
#include "ptl_ips/tid.h"

struct stream {
    struct flow *flow;
    uint64_t deadline; /* of the next POLL; NEVER while there is more to send */
    uint32_t offset;   /* in the message */
    uint32_t fragment;
    uint32_t first;  /* packet of this generation */
    uint32_t cursor; /* the next byte to send */
    uint16_t path;
    uint8_t backoff;
    struct hal_window pages;
};

static struct stream *stream_of(struct send *send)
{
    return (void *)send->copy;
}

static struct send *find(const struct conn *conn, const struct hal_header *header)
{
    chain_for_each(at, &conn->streams) {
        if (send_at(at)->header.word[WORD_WINDOW] == header->word[WORD_WINDOW])
            return send_at(at);
    }
    return NULL;
}

static bool covers_exactly(const struct hal_window *pages)
{
    uint64_t bytes = 0;

    for (uint32_t i = 0; i < pages->count; i++) {
        if (!hal_tid_bytes(pages->tids[i]))
            return false;
        bytes += hal_tid_bytes(pages->tids[i]);
    }
    return bytes == pages->length;
}

/* False if the packet describes no window that we could send to. */
static bool read_terms(struct stream *stream, const struct hal_packet *packet)
{
    const struct conn *conn = conn_of(stream->flow);
    struct hal_window *pages = &stream->pages;
    struct wire_window terms;

    if (packet->length < sizeof(terms))
        return false;
    memcpy(&terms, packet->payload, sizeof(terms));
    if (terms.count > MIN((packet->length - sizeof(terms)) / sizeof(uint32_t), HAL_WINDOW_TIDS) ||
        terms.fragment < WIRE_MIN_MTU || terms.fragment % WIRE_WINDOW_GRANULE ||
        terms.fragment > conn->ips->window_fragment)
        return false;
    stream->fragment = terms.fragment;
    pages->length = packet->header->word[WORD_LENGTH];
    pages->flow = terms.flow;
    pages->generation = terms.generation;
    pages->count = terms.count;
    memcpy(pages->tids, packet->payload + sizeof(terms), terms.count * sizeof(uint32_t));
    return covers_exactly(pages) &&
           packets_before(pages, terms.fragment, pages->length) <= SEQUENCE_MASK;
}

bool stream_start(struct flow *flow, struct ptl_msg *msg, const struct hal_packet *packet)
{
    struct conn *conn = conn_of(flow);
    struct send *send = send_create(flow, OP_EXPECTED, sizeof(struct stream));

    if (!send)
        return false;
    struct stream *stream = stream_of(send);

    *stream = (struct stream){
        .flow = flow, .deadline = NEVER, .offset = msg->granted, .path = flow_next_path(flow)
    };
    if (!read_terms(stream, packet) || find(conn, packet->header)) {
        send_retire(conn, send);
        conn_break(conn);
        return false;
    }
    send->msg = msg;
    send->data = msg->buffer + msg->granted;
    send->length = stream->pages.length;
    send->header.word[WORD_WINDOW] = packet->header->word[WORD_WINDOW];
    chain_append(&conn->streams, &send->link);
    return true;
}

static void retire(struct conn *conn, struct send *send)
{
    chain_remove(&conn->streams, &send->link);
    send_retire(conn, send);
}

/* The ordinary send takes over the stream's share of the message, and its wait for the device. */
static bool send_plainly(struct send *send, uint32_t receive_id)
{
    const struct stream *stream = stream_of(send);
    struct send *data =
        rendezvous_queue_data(stream->flow, send->msg, receive_id, stream->offset, send->length);

    if (!data)
        return false;
    data->ticket = send->ticket;
    send->msg = NULL;
    return true;
}

NOINLINE enum verdict stream_finish(struct conn *conn, const struct hal_header *finish)
{
    struct send *send = find(conn, finish);
    uint32_t outcome = finish->word[WORD_OUTCOME];

    if (!send || outcome > OUTCOME_FAILED) {
        conn_break(conn);
        return DELIVERED;
    }
    if (outcome == OUTCOME_REVOKED && !send_plainly(send, finish->word[WORD_REVOKED_ID]))
        return NO_ROOM;
    if (outcome == OUTCOME_FAILED)
        send->msg->is_declined = true;
    retire(conn, send);
    conn_mark_ready(conn);
    return DELIVERED;
}

/* A round is served once, so a RESUME that is repeated or late does no harm. */
void stream_resume(struct conn *conn, const struct hal_header *resume)
{
    struct send *send = find(conn, resume);

    if (!send || resume->word[WORD_ROUND] <= send->header.word[WORD_ROUND])
        return;
    struct stream *stream = stream_of(send);
    uint32_t next = resume->word[WORD_NEXT];
    uint32_t cursor = packet_offset(&stream->pages, stream->fragment, next);

    if (cursor == send->length || resume->word[WORD_FIRST] > next) {
        conn->ips->counters.strays++;
        return;
    }
    if (cursor < stream->cursor)
        conn->ips->counters.packets_resent +=
            packets_before(&stream->pages, stream->fragment, stream->cursor) - next;
    send->header.word[WORD_ROUND] = resume->word[WORD_ROUND];
    stream->pages.generation = resume->word[WORD_GENERATION];
    stream->first = resume->word[WORD_FIRST];
    stream->cursor = cursor;
    stream->deadline = NEVER;
    stream->backoff = 0;
    conn_mark_ready(conn);
}

/* False if the device had no room for all the rest. */
static bool transmit(struct send *send)
{
    struct stream *stream = stream_of(send);
    struct ips_counters *counters = &conn_of(stream->flow)->ips->counters;
    struct hal *hal = flow_hal(stream->flow);
    struct hal_header header = send->header;
    uint32_t number = packets_before(&stream->pages, stream->fragment, stream->cursor);
    struct hal_bulk bulk = { &header, send->data + stream->cursor, send->length - stream->cursor,
                             stream->fragment };

    header_set_psn(
        &header, stream->pages.generation << HEADER_SEQUENCE_BITS | (number - stream->first), true);
    header.word[WORD_OFFSET] = stream->cursor;
    uint32_t taken = hal->ops->send_expected(hal, flow_route(stream->flow, stream->path), &bulk,
                                             &stream->pages, stream->cursor);

    if (taken && hal->caps.has_dma)
        send->ticket = hal->issued;
    stream->cursor += taken;
    counters->packets_sent +=
        packets_before(&stream->pages, stream->fragment, stream->cursor) - number;
    if (stream->cursor < send->length) {
        counters->stalls++;
        return false;
    }
    stream->deadline = FROM_NEXT_PASS;
    return true;
}

bool streams_push(struct conn *conn)
{
    unsigned full_rails = 0;
    bool is_reading = false;

    chain_for_each(at, &conn->streams) {
        struct send *send = send_at(at);

        if (stream_of(send)->cursor == send->length || full_rails >> send->rail & 1)
            continue;
        if (ptl_up_read(send->msg, stream_of(send)->offset + send->length) == PTL_READING)
            is_reading = true;
        else if (!transmit(send))
            full_rails |= 1U << send->rail;
    }
    return !full_rails && !is_reading;
}

uint64_t streams_schedule(struct conn *conn)
{
    uint64_t due = NEVER;

    chain_for_each(at, &conn->streams) {
        struct stream *stream = stream_of(send_at(at));

        conn_start_deadline(conn, &stream->deadline, stream->backoff);
        due = MIN(due, stream->deadline);
    }
    return due;
}

/* It follows the data along its path, so whatever has not come before it is lost. */
static void send_poll(struct send *send)
{
    const struct stream *stream = stream_of(send);
    struct hal *hal = flow_hal(stream->flow);
    struct hal_header header = send->header;

    header.opcode = OP_POLL;
    conn_of(stream->flow)->ips->counters.probes_sent +=
        hal->ops->send(hal, flow_route(stream->flow, stream->path), &header, NULL, 0);
}

void streams_expire(struct conn *conn)
{
    chain_for_each(at, &conn->streams) {
        struct send *send = send_at(at);
        struct stream *stream = stream_of(send);

        if (!conn_deadline_has_passed(conn, stream->deadline))
            continue;
        stream->backoff += stream->backoff < UINT8_MAX;
        stream->deadline = FROM_NEXT_PASS;
        if (send_is_released(conn->ips, send))
            send_poll(send);
    }
}

void streams_drop(struct conn *conn)
{
    chain_for_each(at, &conn->streams) {
        send_at(at)->msg->is_declined = true;
        retire(conn, send_at(at));
    }
}
