/* The receiving end of a TID flow.
 *
 * The device checks a packet only after it has stored it, so a damaged one, even a duplicate, may
 * have spoilt any window of its rail.  Hence a window's bytes count only once it is parked, and the
 * receive queue up to that moment has shown no damage. */
#include "ptl_ips/tid.h"

/* Each round may send most of a window again.  An ordinary grant resends only what is lost. */
enum { MOST_ROUNDS = 6 };

struct window {
    struct list link;    /* in conn.windows */
    struct list on_rail; /* in ips.windows */
    struct flow *flow;
    struct ptl_msg *msg;
    uint64_t deadline; /* at which RESUME is repeated */
    uint32_t id;
    uint32_t offset; /* in the message */
    uint16_t packets;
    uint16_t first; /* of this generation */
    uint16_t next;  /* the first that is missing */
    uint8_t round;  /* counts the RESUMEs that asked for something new */
    uint8_t backoff;
    uint8_t outcome; /* enum wire_outcome, once parked */
    bool is_parked;
    bool is_tripped; /* the device's count has stopped, and only ours goes on */
    bool is_congested;
    bool owes_resume;
    struct hal_window pages;
};

void windows_prepare(struct ips *ips)
{
    pool_init(&ips->window_pool, sizeof(struct window));
    for (unsigned rail = 0; rail < HAL_MAX_RAILS; rail++)
        list_init(&ips->windows[rail]);
}

static struct window *window_at(struct list *link)
{
    return container_of(link, struct window, link);
}

static struct conn *conn_of_window(const struct window *window)
{
    return conn_of(window->flow);
}

static uint32_t fragment_of(const struct conn *conn)
{
    return conn->window_granules * WIRE_WINDOW_GRANULE;
}

bool windows_are_usable(const struct conn *conn)
{
    return conn->window_granules && (conn->heard || !conn->silence);
}

bool windows_are_at_limit(const struct conn *conn)
{
    unsigned count = 0;

    chain_for_each(at, &conn->windows)
        count++;
    return count >= conn->window_limit;
}

bool windows_refer_to(const struct conn *conn, const struct ptl_msg *msg)
{
    chain_for_each(at, &conn->windows) {
        if (window_at(at)->msg == msg)
            return true;
    }
    return false;
}

static bool announce(struct window *window)
{
    struct conn *conn = conn_of_window(window);
    const struct hal_window *pages = &window->pages;
    struct wire_window terms = { fragment_of(conn), pages->flow, pages->generation, pages->count };
    uint32_t tid_bytes = pages->count * sizeof(pages->tids[0]);
    struct send *send = flow_queue(&conn->flows[0], OP_WINDOW, sizeof(terms) + tid_bytes);

    if (!send)
        return false;
    rendezvous_describe_grant(&send->header, window->msg, window->flow, pages->length);
    send->header.word[WORD_WINDOW] = window->id;
    memcpy(send->copy, &terms, sizeof(terms));
    memcpy(send->copy + sizeof(terms), pages->tids, tid_bytes);
    send->length = sizeof(terms) + tid_bytes;
    return true;
}

/* WINDOW must fit one packet even if each page takes a TID. */
static uint32_t longest_window(struct flow *flow)
{
    uint32_t tids =
        (conn_of(flow)->flows[0].fragment - sizeof(struct wire_window)) / sizeof(uint32_t);

    return MIN(MIN(tids, HAL_WINDOW_TIDS) * HAL_PAGE, flow_hal(flow)->caps.window);
}

uint32_t window_grant(struct flow *flow, struct ptl_msg *msg, uint32_t length)
{
    struct conn *conn = conn_of(flow);
    struct ips *ips = conn->ips;
    struct hal *hal = flow_hal(flow);
    struct window *window = pool_get(&ips->window_pool);

    if (!window)
        return 0;
    *window = (struct window){ .flow = flow,
                               .msg = msg,
                               .deadline = NEVER,
                               .id = ips->next_window++,
                               .offset = msg->granted };
    if (hal->ops->window_open(hal, msg->buffer + msg->granted,
                              MIN(length, longest_window(flow)) / HAL_PAGE * HAL_PAGE,
                              &window->pages)) {
        if (announce(window)) {
            window->packets =
                packets_before(&window->pages, fragment_of(conn), window->pages.length);
            chain_append(&conn->windows, &window->link);
            list_append(&ips->windows[flow_rail(flow)], &window->on_rail);
            ips->counters.windows_opened++;
            return window->pages.length;
        }
        hal->ops->window_close(hal, &window->pages);
    }
    pool_put(&ips->window_pool, window);
    ips->counters.windows_refused++;
    return 0;
}

/* Packets may still be on their way to a window that is unfinished, or was asked for twice.  Arming
 * it again tells the device so, and that then keeps no hold on the pages. */
static void close_pages(struct window *window, enum wire_outcome outcome)
{
    struct hal *hal = flow_hal(window->flow);

    if (window->round || outcome != OUTCOME_PLACED)
        hal->ops->window_rearm(hal, &window->pages);
    hal->ops->window_close(hal, &window->pages);
}

/* A failure stands, whatever comes after it. */
static void park(struct window *window, enum wire_outcome outcome)
{
    if (!window->is_parked)
        close_pages(window, outcome);
    if (window->outcome != OUTCOME_FAILED)
        window->outcome = outcome;
    window->is_parked = true;
    window->deadline = NEVER;
    conn_mark_ready(conn_of_window(window));
}

static void destroy(struct window *window)
{
    struct conn *conn = conn_of_window(window);

    chain_remove(&conn->windows, &window->link);
    list_remove(&window->on_rail);
    pool_put(&conn->ips->window_pool, window);
}

static void owe_resume(struct window *window)
{
    window->owes_resume = true;
    conn_mark_ready(conn_of_window(window));
}

/* Asks for the packets from the first that is missing, in a new round. */
static void nak(struct window *window)
{
    if (window->round == MOST_ROUNDS) {
        park(window, OUTCOME_REVOKED);
        return;
    }
    window->round++;
    window->backoff = 0;
    owe_resume(window);
}

/* The same in a new generation, which gives the counting back to the device. */
static void resync(struct window *window)
{
    struct hal *hal = flow_hal(window->flow);

    hal->ops->window_rearm(hal, &window->pages);
    window->first = window->next;
    window->is_tripped = false;
    conn_of_window(window)->ips->counters.window_resyncs++;
    nak(window);
}

/* The last packet is left for its header to count: only that shows that it was sound. */
static void read_progress(struct window *window)
{
    struct hal *hal = flow_hal(window->flow);
    uint32_t placed = window->first + hal->ops->window_progress(hal, &window->pages);

    window->next = MAX(window->next, MIN(placed, window->packets - 1U));
}

/* Stores a packet that congestion turned into an eager one.  False if it is too short. */
static bool place_by_copy(struct window *window, const struct hal_packet *packet)
{
    uint32_t fragment = fragment_of(conn_of_window(window));
    uint32_t start = packet_offset(&window->pages, fragment, window->next);
    uint32_t bytes = packet_offset(&window->pages, fragment, window->next + 1) - start;

    if (packet->length < bytes)
        return false;
    ptl_store(window->msg, window->offset + start, packet->payload, bytes);
    return true;
}

static bool is_stored(struct window *window, const struct hal_packet *packet)
{
    return packet->status == HAL_RECEIVED ? place_by_copy(window, packet)
                                          : packet->status != HAL_PAYLOAD_LOST;
}

/* A gap in a packet of an earlier round has been NAKed already. */
static void take_packet(struct window *window, const struct hal_packet *packet, uint32_t number)
{
    window->is_tripped |= packet->status != HAL_PLACED;
    window->is_congested |= packet->congested;
    if (number > window->next)
        read_progress(window);
    if (packet->header->word[WORD_ROUND] == window->round)
        window->deadline = NEVER;
    if (number < window->next) {
        conn_of_window(window)->ips->counters.duplicates++;
    } else if (number == window->next && is_stored(window, packet)) {
        if (++window->next == window->packets)
            park(window, OUTCOME_PLACED);
    } else if (packet->header->word[WORD_ROUND] == window->round) {
        nak(window);
    }
}

static void take_expected(struct window *window, const struct hal_packet *packet)
{
    struct conn *conn = conn_of_window(window);
    uint32_t psn = header_psn(packet->header), number = window->first + (psn & SEQUENCE_MASK);

    if (packet->status == HAL_GENERATION_ERROR ||
        psn >> HEADER_SEQUENCE_BITS != window->pages.generation) {
        conn->ips->counters.stale_expected++;
        if (header_wants_ack(packet->header) && window->deadline != NEVER)
            owe_resume(window);
    } else if (number >= window->packets) {
        conn->ips->counters.strays++;
    } else if (packet->status == HAL_BAD_TID) {
        conn->ips->counters.bad_tids++;
        park(window, OUTCOME_FAILED);
    } else {
        take_packet(window, packet, number);
    }
}

/* The sender has sent all that it knows to be wanted, and none of it is on its way. */
static void take_poll(struct window *window, uint32_t round)
{
    read_progress(window);
    if (round != window->round)
        owe_resume(window);
    else if (window->is_tripped)
        resync(window);
    else
        nak(window);
}

void window_receive(struct conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;

    chain_for_each(at, &conn->windows) {
        struct window *window = window_at(at);

        if (window->id != header->word[WORD_WINDOW] || window->is_parked)
            continue;
        if (header->opcode == OP_POLL)
            take_poll(window, header->word[WORD_ROUND]);
        else
            take_expected(window, packet);
        return;
    }
    conn->ips->counters.stale_expected += header->opcode == OP_EXPECTED;
}

void windows_distrust(struct ips *ips, unsigned rail)
{
    list_for_each(at, &ips->windows[rail]) {
        struct window *window = container_of(at, struct window, on_rail);

        if (window->is_parked) {
            park(window, OUTCOME_REVOKED);
        } else {
            window->next = 0;
            resync(window);
        }
    }
}

void windows_revoke_rail(struct ips *ips, unsigned rail)
{
    list_for_each(at, &ips->windows[rail])
        park(container_of(at, struct window, on_rail), OUTCOME_REVOKED);
}

void windows_revoke(struct conn *conn)
{
    chain_for_each(at, &conn->windows) {
        if (!window_at(at)->is_parked)
            park(window_at(at), OUTCOME_REVOKED);
    }
}

static bool send_resume(struct window *window)
{
    struct conn *conn = conn_of_window(window);
    struct hal_header header;

    flow_address(&conn->flows[0], &header, OP_RESUME);
    header.word[WORD_WINDOW] = window->id;
    header.word[WORD_ROUND] = window->round;
    header.word[WORD_GENERATION] = window->pages.generation;
    header.word[WORD_FIRST] = window->first;
    header.word[WORD_NEXT] = window->next;
    if (!flow_send_header(&conn->flows[0], &header))
        return false;
    conn->ips->counters.window_naks_sent++;
    window->owes_resume = false;
    window->deadline = FROM_NEXT_PASS;
    return true;
}

/* Congestion halves the windows that a peer may hold, and each one without it adds one. */
static void adjust_limit(struct conn *conn, bool is_congested)
{
    unsigned most = WINDOWS_PER_RAIL * conn_rail_count(conn);

    conn->window_limit =
        is_congested ? MAX(conn->window_limit / 2, 1) : MIN(conn->window_limit + 1U, most);
}

static bool finish(struct window *window)
{
    struct conn *conn = conn_of_window(window);
    struct hal *hal = flow_hal(window->flow);
    struct ptl_msg *msg = window->msg;
    uint32_t length = window->pages.length;
    enum wire_outcome outcome = window->outcome;

    if (outcome == OUTCOME_PLACED && !hal->ops->window_is_settled(hal, &window->pages))
        return false;
    struct send *send = flow_queue(&conn->flows[0], OP_FINISH, 0);

    if (!send)
        return false;
    send->header.word[WORD_WINDOW] = window->id;
    send->header.word[WORD_OUTCOME] = outcome;
    send->header.word[WORD_REVOKED_ID] = msg->id;
    conn->ips->counters.windows_revoked += outcome == OUTCOME_REVOKED;
    adjust_limit(conn, window->is_congested);
    if (outcome == OUTCOME_PLACED)
        ptl_up_stored(msg, window->offset, length);
    destroy(window);
    rendezvous_end_window(conn, msg, length, outcome);
    return true;
}

bool windows_push(struct conn *conn)
{
    bool finished = true;

    chain_for_each(at, &conn->windows) {
        struct window *window = window_at(at);

        if (window->is_parked)
            finished &= finish(window);
        else if (window->owes_resume)
            finished &= send_resume(window);
    }
    return finished;
}

uint64_t windows_schedule(struct conn *conn)
{
    uint64_t due = NEVER;

    chain_for_each(at, &conn->windows) {
        struct window *window = window_at(at);

        conn_start_deadline(conn, &window->deadline, window->backoff);
        due = MIN(due, window->deadline);
    }
    return due;
}

void windows_expire(struct conn *conn)
{
    chain_for_each(at, &conn->windows) {
        struct window *window = window_at(at);

        if (!conn_deadline_has_passed(conn, window->deadline))
            continue;
        window->backoff += window->backoff < UINT8_MAX;
        window->deadline = FROM_NEXT_PASS;
        read_progress(window);
        owe_resume(window);
    }
}

void windows_drop(struct conn *conn)
{
    chain_for_each(at, &conn->windows) {
        park(window_at(at), OUTCOME_FAILED);
        destroy(window_at(at));
    }
}
