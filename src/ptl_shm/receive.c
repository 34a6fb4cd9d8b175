/* The reading end of a lane.  The peer can write anything there at any time, so each field is read
 * once, and checked before it becomes an offset or a length. */
#include "base/system.h"
#include "ptl_shm/link.h"

enum {
    DRAIN_BUDGET = 128,
    READ_AHEAD = 6,
    CHUNK_WEIGHT = 16, /* so that a link also gets to send while a large message comes in */
};

/* Returns 0, as for a cell that must wait. */
static COLD unsigned refuse(struct shm_link *link)
{
    link->state = LINK_CORRUPT;
    link_mark_busy(link);
    return 0;
}

static ALWAYS_INLINE bool is_in_pool(const struct shm_link *link, uint32_t where, uint32_t bytes)
{
    return (uint64_t)where + bytes <= link->peer_pool_bytes;
}

static ALWAYS_INLINE bool is_in_line(const struct shm_cell *cell, uint32_t bytes)
{
    return likely(bytes <= SHM_HALF_BYTES) ||
           (bytes <= SHM_INLINE_BYTES && (uintptr_t)cell % CACHE_LINE == 0);
}

static const uint8_t *payload_of(const struct shm_link *link, const struct shm_cell *cell)
{
    return link->peer_home->pool + cell->where;
}

static bool read_eager(struct shm_link *link, const struct shm_cell *cell, uint32_t bytes,
                       bool active)
{
    struct envelope envelope = { cell->tag_low, cell->tag_high, cell->length };

    if (unlikely(bytes > envelope.length || link->arriving))
        return refuse(link);
    if (bytes == envelope.length)
        return ptl_up_message(link->peer, envelope, payload_of(link, cell), active);
    link->arriving = ptl_up_begin(link->peer, envelope, active);
    if (!link->arriving)
        return false;
    ptl_append(&link->arriving, payload_of(link, cell), bytes);
    return true;
}

static bool read_more(struct shm_link *link, const struct shm_cell *cell, uint32_t bytes)
{
    if (unlikely(!link->arriving || bytes > ptl_bytes_to_come(link->arriving)))
        return refuse(link);
    ptl_append(&link->arriving, payload_of(link, cell), bytes);
    return true;
}

static COLD bool read_loan(struct shm_link *link, const struct shm_cell *cell,
                           struct envelope envelope)
{
    struct ptl_ticket ticket;

    if (!is_in_pool(link, cell->where, sizeof(ticket)))
        return refuse(link);
    memcpy(&ticket, payload_of(link, cell), sizeof(ticket));
    return ptl_up_lent_offer(link->peer, envelope, cell->id, 0, &ticket);
}

/* A send's `granted` is 0 until it has been accepted. */
static bool read_answer(struct shm_link *link, const struct shm_cell *cell, bool declined)
{
    struct ptl_msg *msg = ptl_find(link->peer, cell->id, true);

    if (unlikely(!msg || msg->granted || cell->length > msg->user.send_msglen))
        return refuse(link);
    if (declined || !cell->length) {
        ptl_finish(msg, declined ? PSM2_EPID_UNREACHABLE : PSM2_OK);
        return true;
    }
    msg->granted = msg->user.recv_msglen = cell->length;
    list_move(&link->streaming, &msg->link);
    link_mark_busy(link);
    return true;
}

static void end_transfer(struct shm_link *link, struct ptl_msg *msg, psm2_error_t error)
{
    store_release(&link->in->fetched, (uint64_t)++link->fetched << 32);
    ptl_finish(msg, error);
}

void link_advance_fetch(struct shm_link *link, struct ptl_msg *msg, uint32_t end)
{
    if (end >= msg->user.recv_msglen) {
        end_transfer(link, msg, PSM2_OK);
    } else if (end > msg->moved) {
        ptl_up_stored(msg, msg->moved, end - msg->moved);
        msg->moved = end;
    }
}

static bool read_chunk(struct shm_link *link, const struct shm_cell *cell, uint32_t bytes)
{
    struct ptl_msg *msg = ptl_first(&link->fetching);
    uint64_t end = (uint64_t)cell->offset + bytes;

    link->stalled_since = 0;
    if (serial_before(cell->id, link->fetched))
        return true; /* it was pulled meanwhile */
    if (unlikely(!msg || cell->id != link->fetched))
        return refuse(link);
    if (unlikely(!bytes)) {
        end_transfer(link, msg, PSM2_EP_DEVICE_FAILURE);
    } else if (unlikely(cell->offset > msg->moved || end > msg->user.recv_msglen)) {
        return refuse(link);
    } else if (end > msg->moved) {
        ptl_store(msg, cell->offset, payload_of(link, cell), bytes);
        link_advance_fetch(link, msg, end);
    }
    return true;
}

/* The types that have more than a tag and inline bytes.  @cell is our own copy. */
static unsigned read_described(struct shm_link *link, const struct shm_cell *cell,
                               enum cell_type type, uint32_t bytes, bool active)
{
    struct envelope envelope = { cell->tag_low, cell->tag_high, cell->length };

    if (unlikely(bytes && !is_in_pool(link, cell->where, bytes)))
        return refuse(link);
    switch (type) {
    case CELL_SHORT:
        envelope.length = bytes;
        return ptl_up_message(link->peer, envelope, payload_of(link, cell), active);
    case CELL_EAGER:
        return read_eager(link, cell, bytes, active);
    case CELL_MORE:
        return read_more(link, cell, bytes);
    case CELL_OFFER:
        return ptl_up_offer(link->peer, envelope, cell->id, cell->address);
    case CELL_LOAN:
        return read_loan(link, cell, envelope);
    case CELL_ACCEPT:
    case CELL_DECLINE:
        return read_answer(link, cell, type == CELL_DECLINE);
    case CELL_CHUNK:
        return read_chunk(link, cell, bytes) * CHUNK_WEIGHT;
    default:
        return refuse(link);
    }
}

/* Returns the cell's share of DRAIN_BUDGET, or 0 if there is no room for it yet. */
static unsigned read_by_type(struct shm_link *link, const struct shm_cell *cell, uint32_t control)
{
    enum cell_type type = control >> 8 & CELL_TYPE_MASK;
    uint32_t bytes = control >> 16;
    bool active = control >> 8 & CELL_ACTIVE;
    struct shm_cell copy;

    if (type == CELL_NOTHING)
        return 1;
    if (unlikely(!is_in_line(cell, type == CELL_INLINE ? bytes : SHM_INLINE_BYTES)))
        return refuse(link);
    if (type == CELL_INLINE)
        return ptl_up_message(link->peer, (struct envelope){ cell->tag_low, cell->tag_high, bytes },
                              cell->bytes, active);
    memcpy(&copy, cell, sizeof(copy));
    atomic_signal_fence(memory_order_seq_cst); /* or the compiler may read the original again */
    return read_described(link, &copy, type, bytes, active);
}

static NOINLINE unsigned read_other(struct shm_link *link, const struct shm_cell *cell,
                                    uint32_t control)
{
    uint32_t bytes = control >> 16;
    bool timed = copy_cost_is_due(&link->read_cost, bytes);
    uint64_t start = timed ? clock_now() : 0;
    unsigned weight = read_by_type(link, cell, control);

    if (timed)
        store_relaxed(&link->in->read_cost,
                      copy_cost_sample(&link->read_cost, bytes, clock_now() - start));
    return weight;
}

/* Follows a store to `consumed`, with no more of a fence than publish_control() has. */
static void wake_writer(struct shm_link *link)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(load_relaxed(&link->peer_home->asleep)) && load_relaxed(&link->in->wants_room))
        link_wake_peer(link);
}

/* Moves on from the cell that has been read, and returns whether it has left the line. */
static ALWAYS_INLINE bool advance(struct shm_link *link, uint32_t control)
{
    if (control >> 8 & CELL_HALF && (uintptr_t)link->reading % CACHE_LINE == 0) {
        link->reading = cell_second_half(link->reading);
        return false;
    }
    link->reading = lane_cell(link->in, ++link->read);
    return true;
}

/* Once there is a second line, more are likely to follow. */
static ALWAYS_INLINE void fetch_ahead(struct shm_link *link, uint32_t lines_read)
{
    if (unlikely(lines_read <= 2)) {
        if (lines_read < 2)
            return;
        for (unsigned ahead = 1; ahead < READ_AHEAD; ahead++)
            __builtin_prefetch(lane_cell(link->in, link->read + ahead));
    }
    __builtin_prefetch(lane_cell(link->in, link->read + READ_AHEAD));
}

/* Where the two ends take turns, a small message is likely to draw a small answer.  Claiming the
 * answer's line now hides that miss behind the caller's own work. */
static ALWAYS_INLINE void expect_answer(struct shm_link *link)
{
    uint32_t control = load_relaxed(&link->reading->control);

    if (link_wrote_last(link) && (uint16_t)control == (cell_lap(link->read) | CELL_INLINE << 8))
        prefetch_for_write(lane_cell(link->out, link->written));
}

/* One like this would lie just below it; see enum block_end.  Longer ones are left to the writer.
 */
static ALWAYS_INLINE void guess_next_payload(struct shm_link *link, uint32_t where, uint32_t bytes)
{
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    link->likely_payload =
        bytes <= SHM_APART && bytes <= where ? link->peer_home->pool + where - bytes : NULL;
}

/* Reads the cell that has arrived.  Returns as read_by_type() does. */
static ALWAYS_INLINE unsigned read_cell(struct shm_link *link, const struct shm_cell *cell,
                                        uint32_t control)
{
    uint8_t type = control >> 8 & ~CELL_HALF;
    uint32_t bytes = control >> 16;
    const uint8_t *data = cell->bytes;

    if (unlikely(type != CELL_INLINE) || unlikely(!is_in_line(cell, bytes))) {
        uint32_t where = *(const volatile uint32_t *)&cell->where;

        if (type != CELL_SHORT || unlikely(!is_in_pool(link, where, bytes)))
            return read_other(link, cell, control);
        data = link->peer_home->pool + where;
        guess_next_payload(link, where, bytes);
    }
    struct envelope envelope = { cell->tag_low, cell->tag_high, bytes };

    return ptl_up_message(link->peer, envelope, data, false);
}

static ALWAYS_INLINE void release_cells(struct shm_link *link)
{
    link->written_at_read = link->written;
    store_relaxed(&link->in->next_cell, (uintptr_t)link->reading);
    store_release(&link->in->consumed, link->read);
    wake_writer(link);
}

NOINLINE FLATTEN unsigned link_drain(struct shm_link *link)
{
    uint32_t first = link->read;
    unsigned spent = 0;

    expect_answer(link);
    for (;;) {
        const struct shm_cell *cell = link->reading;
        uint32_t control = load_acquire(&cell->control);

        if ((uint8_t)control != cell_lap(link->read))
            break;
        unsigned weight = likely(spent < DRAIN_BUDGET) ? read_cell(link, cell, control) : 0;

        if (unlikely(!weight)) {
            link_mark_busy(link);
            break;
        }
        spent += weight;
        if (advance(link, control))
            fetch_ahead(link, link->read - first);
        if (unlikely(weight > 1))
            store_release(&link->in->consumed, link->read);
    }
    if (spent)
        release_cells(link);
    return spent;
}

FLATTEN unsigned link_read_one(struct shm_link *link)
{
    uint32_t control = load_acquire(&link->reading->control);

    expect_answer(link);
    if (unlikely(!read_cell(link, link->reading, control)))
        return 0;
    advance(link, control);
    release_cells(link);
    return 1;
}
