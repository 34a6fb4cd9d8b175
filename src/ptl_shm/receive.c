/* The reading end of a lane. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <sys/uio.h>

enum {
    DRAIN_BUDGET = 128,
    READ_AHEAD = 6,
    CHUNK_WEIGHT = 16, /* so that a link also gets to send while a large message comes in */
    PULL_AFTER = 20 * MICROSECOND,
    PULL_BYTES = 256 * KIB,
};

static const uint8_t *payload_of(const struct shm_link *link, const struct shm_cell *cell)
{
    return link->peer_home->pool + cell->where;
}

static bool read_eager(struct shm_link *link, const struct shm_cell *cell, uint32_t bytes,
                       bool active)
{
    struct envelope envelope = { cell->tag_low, cell->tag_high, cell->length };

    if (bytes == envelope.length)
        return ptl_up_message(link->peer, envelope, payload_of(link, cell), active);
    link->arriving = ptl_up_begin(link->peer, envelope, active);
    if (!link->arriving)
        return false;
    ptl_append(&link->arriving, payload_of(link, cell), bytes);
    return true;
}

static COLD bool read_loan(struct shm_link *link, const struct shm_cell *cell,
                           struct envelope envelope)
{
    struct ptl_ticket ticket;

    memcpy(&ticket, payload_of(link, cell), sizeof(ticket));
    return ptl_up_lent_offer(link->peer, envelope, cell->id, 0, &ticket);
}

static void read_answer(struct shm_link *link, const struct shm_cell *cell, bool declined)
{
    struct ptl_msg *msg = ptl_find(link->peer, cell->id, true);

    if (!msg)
        return;
    if (declined || !cell->length) {
        ptl_finish(msg, declined ? PSM2_EPID_UNREACHABLE : PSM2_OK);
        return;
    }
    msg->user.recv_msglen = MIN(cell->length, msg->user.send_msglen);
    list_move(&link->streaming, &msg->link);
    link_mark_busy(link);
}

static void end_transfer(struct shm_link *link, struct ptl_msg *msg, psm2_error_t error)
{
    store_release(&link->in->fetched, (uint64_t)++link->fetched << 32);
    ptl_finish(msg, error);
}

/* Records that the first transfer is in its buffer up to @end. */
static void advance_transfer(struct shm_link *link, struct ptl_msg *msg, uint32_t end)
{
    if (end >= msg->user.recv_msglen) {
        end_transfer(link, msg, PSM2_OK);
    } else if (end > msg->moved) {
        ptl_up_stored(msg, msg->moved, end - msg->moved);
        msg->moved = end;
    }
}

static void read_chunk(struct shm_link *link, const struct shm_cell *cell, uint32_t bytes)
{
    struct ptl_msg *msg = ptl_first(&link->fetching);

    link->stalled_since = 0;
    if (!msg || cell->id != link->fetched || (bytes && cell->offset + bytes <= msg->moved))
        return; /* it was pulled meanwhile */
    if (unlikely(!bytes)) {
        end_transfer(link, msg, PSM2_EP_DEVICE_FAILURE);
        return;
    }
    ptl_store(msg, cell->offset, payload_of(link, cell), bytes);
    advance_transfer(link, msg, cell->offset + bytes);
}

/* Returns the cell's share of DRAIN_BUDGET, or 0 if there is no room for it yet. */
static unsigned read_by_type(struct shm_link *link, const struct shm_cell *cell, uint32_t control)
{
    uint32_t bytes = control >> 16;
    bool active = control >> 8 & CELL_ACTIVE;
    struct envelope envelope = { cell->tag_low, cell->tag_high, bytes };

    switch ((enum cell_type)(control >> 8 & CELL_TYPE_MASK)) {
    case CELL_INLINE:
        return ptl_up_message(link->peer, envelope, cell->bytes, active);
    case CELL_SHORT:
        return ptl_up_message(link->peer, envelope, payload_of(link, cell), active);
    case CELL_EAGER:
        return read_eager(link, cell, bytes, active);
    case CELL_MORE:
        if (link->arriving)
            ptl_append(&link->arriving, payload_of(link, cell), bytes);
        return 1;
    case CELL_OFFER:
        envelope.length = cell->length;
        return ptl_up_offer(link->peer, envelope, cell->id, cell->address);
    case CELL_LOAN:
        envelope.length = cell->length;
        return read_loan(link, cell, envelope);
    case CELL_ACCEPT:
        read_answer(link, cell, false);
        return 1;
    case CELL_DECLINE:
        read_answer(link, cell, true);
        return 1;
    case CELL_CHUNK:
        read_chunk(link, cell, bytes);
        return CHUNK_WEIGHT;
    case CELL_NOTHING:
        break;
    }
    return 1;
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
    if (control >> 8 & CELL_HALF) {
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
    const uint8_t *data = cell->bytes;

    if (unlikely(type != CELL_INLINE)) {
        if (type != CELL_SHORT)
            return read_other(link, cell, control);
        data = payload_of(link, cell);
        guess_next_payload(link, cell->where, control >> 16);
    }
    struct envelope envelope = { cell->tag_low, cell->tag_high, control >> 16 };

    return ptl_up_message(link->peer, envelope, data, false);
}

static ALWAYS_INLINE void release_cells(struct shm_link *link)
{
    link->written_at_read = link->written;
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

static bool has_stalled(struct shm_link *link)
{
    uint64_t now = clock_now();

    if (!link->stalled_since)
        link->stalled_since = now;
    return now - link->stalled_since >= PULL_AFTER;
}

static bool is_still_lent(const struct shm_link *link)
{
    return !serial_before(link->fetched, load_acquire(&link->in->streamed)) &&
           !load_acquire(&link->in->closed);
}

/* The sender may finish the transfer at any moment, and its user then reuse the buffer.  So what
 * was read counts only if the buffer is still lent afterwards; otherwise chunks will overwrite it.
 */
unsigned link_pull(struct shm_link *link)
{
    struct ptl_msg *msg = ptl_first(&link->fetching);

    if (!msg)
        link->stalled_since = 0;
    if (!msg || !msg->remote_address || !link->pid || !has_stalled(link) || !is_still_lent(link))
        return 0;
    size_t bytes = MIN(msg->user.recv_msglen - msg->moved, PULL_BYTES);
    struct iovec local = { msg->user.buf + msg->moved, bytes };
    struct iovec remote = { (void *)(uintptr_t)(msg->remote_address + msg->moved), bytes };
    ssize_t got = process_vm_readv(link->pid, &local, 1, &remote, 1, 0);

    atomic_thread_fence(memory_order_acquire);
    if (!is_still_lent(link))
        return 0;
    if (got <= 0 || !link_peer_is_alive(link)) {
        link->pid = 0;
        return 0;
    }
    if (msg->moved + got < msg->user.recv_msglen)
        store_release(&link->in->fetched, (uint64_t)link->fetched << 32 | (msg->moved + got));
    advance_transfer(link, msg, msg->moved + got);
    link_ring(link);
    link_wake_peer(link);
    return 1;
}
