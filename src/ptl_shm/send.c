/* The writing end of a lane. */
#include "base/system.h"
#include "ptl_shm/link.h"

enum {
    SMALLEST_FRAGMENT = 4 * KIB,
    CHUNKS_PER_PUSH = 8,
    NEAR_CLAIM = 3, /* in cells */
    FAR_CLAIM = 8,
    CLAIM_BYTES = KIB, /* of the pool: at a time while waiting, and ahead of a burst */
};

static ALWAYS_INLINE bool has_cells(struct shm_link *link, uint32_t count)
{
    if (likely(link->writable - link->written >= count))
        return true;
    link->writable = load_acquire(&link->out->consumed) + SHM_CELLS;
    return link->writable - link->written >= count;
}

static ALWAYS_INLINE uint32_t control_word(uint32_t index, unsigned type, uint32_t bytes)
{
    return cell_lap(index) | type << 8 | bytes << 16;
}

/* A whole cell, for which has_cells() has found room. */
static ALWAYS_INLINE struct shm_cell *next_cell(struct shm_link *link)
{
    if (unlikely(link->open_half)) {
        store_release(&link->open_half->control, control_word(link->written - 1, CELL_NOTHING, 0));
        link->open_half = NULL;
    }
    return lane_cell(link->out, link->written);
}

static NOINLINE void alert_reader(struct shm_link *link)
{
    if (!load_relaxed(&link->out->polled))
        link_ring(link);
    link_wake_peer(link);
}

/* There is no fence between the store and the loads: it would stall for the whole cache miss.  So a
 * reader that has just lowered `polled` or raised `asleep` must look again a little later. */
static ALWAYS_INLINE void publish_control(struct shm_link *link, struct shm_cell *cell,
                                          uint32_t control)
{
    const struct shm_lane *out = link->out;
    const struct shm_home *home = link->peer_home;

    store_release(&cell->control, control);
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(!load_relaxed(&out->polled) || load_relaxed(&home->asleep)))
        alert_reader(link);
}

static ALWAYS_INLINE void publish(struct shm_link *link, struct shm_cell *cell, unsigned type,
                                  uint32_t bytes)
{
    publish_control(link, cell, control_word(link->written++, type, bytes));
}

/* In a burst, takes the lines of later cells from the reader's cache, so that their misses overlap.
 * Each is claimed twice, since a reader that is close behind fetches ahead too.  For a lone message
 * a claim would only make the reader miss on its next poll. */
static ALWAYS_INLINE void claim_ahead(struct shm_link *link)
{
    prefetch_for_write(lane_cell(link->out, link->written + NEAR_CLAIM));
    prefetch_for_write(lane_cell(link->out, link->written + FAR_CLAIM));
}

static ALWAYS_INLINE void claim_lines(uintptr_t start, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes; at += CACHE_LINE)
        prefetch_for_write((const void *)(start + at));
}

static ALWAYS_INLINE void fill_inline(struct shm_cell *cell, struct envelope envelope,
                                      const void *data)
{
    cell->tag_low = envelope.low;
    cell->tag_high = envelope.high;
    copy_bytes(cell->bytes, data, envelope.length);
}

/* Up to SHM_HALF_BYTES, into the open half or else a cell that is known to be free. */
static ALWAYS_INLINE void write_tiny(struct shm_link *link, struct envelope envelope,
                                     const void *data, unsigned type)
{
    struct shm_cell *cell = link->open_half;
    uint32_t index = link->written;

    if (cell) {
        link->open_half = NULL;
        index--;
    } else {
        bool is_burst = link_wrote_last(link);

        cell = lane_cell(link->out, index);
        link->written++;
        if (is_burst) {
            claim_ahead(link);
            type |= CELL_HALF;
            link->open_half = cell_second_half(cell);
            store_relaxed(&link->open_half->control,
                          control_word(index - SHM_CELLS, CELL_NOTHING, 0));
        }
    }
    fill_inline(cell, envelope, data);
    publish_control(link, cell, control_word(index, type, envelope.length));
}

static bool write_inline(struct shm_link *link, struct envelope envelope, const void *data,
                         bool active)
{
    unsigned type = CELL_INLINE | (active ? CELL_ACTIVE : 0);
    bool is_tiny = envelope.length <= SHM_HALF_BYTES;

    if (!(is_tiny && link->open_half) && !has_cells(link, 1))
        return false;
    if (is_tiny) {
        write_tiny(link, envelope, data, type);
        return true;
    }
    struct shm_cell *cell = next_cell(link);

    if (link_wrote_last(link))
        claim_ahead(link);
    fill_inline(cell, envelope, data);
    publish(link, cell, type, envelope.length);
    return true;
}

/* Small enough that the reader is copying while the writer still is. */
static uint32_t fragment_size(const struct shm_link *link, uint32_t length)
{
    uint32_t size = SMALLEST_FRAGMENT << link->stores.streaming; /* whose fence is dear */

    while (size < SHM_BLOCK_BYTES && size < length / 8)
        size *= 2;
    return size;
}

static bool is_streamed(const struct shm_link *link, uint32_t bytes)
{
    return link->stores.streaming && bytes >= STORE_LEAST_BYTES;
}

static NOINLINE void copy_to_pool(struct shm_link *link, uint32_t where, const void *from,
                                  uint32_t bytes)
{
    uint8_t *to = link->shm->home->pool + where;
    bool timed = copy_cost_is_due(&link->write_cost, bytes);
    uint64_t start = timed ? clock_now() : 0;

    if (is_streamed(link, bytes))
        copy_streaming(to, from, bytes);
    else
        copy_long(to, from, bytes);
    if (timed) {
        uint32_t cost = copy_cost_sample(&link->write_cost, bytes, clock_now() - start);

        store_choice_sample(&link->stores, cost + load_relaxed(&link->out->read_cost));
    }
}

/* The next payload is likely to start as this one has. */
static ALWAYS_INLINE void plan_claim(struct shm_link *link, uint32_t bytes)
{
    link->to_claim = is_streamed(link, bytes) ? 0 : ALIGN_UP(bytes, CACHE_LINE);
    link->claimed = 0;
}

/* Room for @bytes of an eager message that will take so many @cells, or BLOCKS_NO_ROOM. */
static ALWAYS_INLINE int32_t reserve_eager(struct shm_link *link, uint32_t bytes, uint32_t cells,
                                           bool is_start)
{
    bool is_lone = !link_wrote_last(link);

    if (!has_cells(link, cells))
        return BLOCKS_NO_ROOM;
    if (is_start)
        plan_claim(link, is_lone ? bytes : 0);
    return blocks_reserve(&link->shm->pool, &link->blocks, bytes,
                          is_lone ? BLOCK_TOP : BLOCK_BOTTOM, link->written + cells);
}

static bool write_short(struct shm_link *link, struct envelope envelope, const void *data,
                        bool active)
{
    int32_t where = reserve_eager(link, envelope.length, 1, true);

    if (where == BLOCKS_NO_ROOM)
        return false;
    struct shm_cell *cell = next_cell(link);
    uint8_t *to = link->shm->home->pool + where;

    if (link_wrote_last(link)) {
        claim_ahead(link);
        claim_lines((uintptr_t)to + CLAIM_BYTES, MIN(envelope.length, CLAIM_BYTES));
    }
    copy_long(to, data, envelope.length);
    cell->tag_low = envelope.low;
    cell->tag_high = envelope.high;
    cell->where = where;
    publish(link, cell, CELL_SHORT | (active ? CELL_ACTIVE : 0), envelope.length);
    return true;
}

/* Writes the next block's worth of an eager message, and returns its length; or 0, writing nothing.
 */
static uint32_t write_pooled(struct shm_link *link, struct envelope envelope, const uint8_t *data,
                             uint32_t offset, bool active)
{
    if (envelope.length < STORE_LEAST_BYTES)
        return write_short(link, envelope, data, active) ? envelope.length : 0;
    uint32_t length = MIN(envelope.length - offset, SHM_BLOCK_BYTES);
    uint32_t fragment = fragment_size(link, envelope.length);
    bool is_burst = link_wrote_last(link);
    int32_t where = reserve_eager(link, length, (length + fragment - 1) / fragment, !offset);

    if (where == BLOCKS_NO_ROOM)
        return 0;
    for (uint32_t done = 0; done < length; done += fragment) {
        uint32_t bytes = MIN(fragment, length - done);
        struct shm_cell *cell = next_cell(link);

        copy_to_pool(link, where + done, data + offset + done, bytes);
        cell->tag_low = envelope.low;
        cell->tag_high = envelope.high;
        cell->where = where + done;
        cell->length = envelope.length;
        publish(link, cell, offset + done ? CELL_MORE : CELL_EAGER | (active ? CELL_ACTIVE : 0),
                bytes);
    }
    if (is_burst && !is_streamed(link, length))
        claim_lines((uintptr_t)link->shm->home->pool + where + ALIGN_UP(length, CACHE_LINE),
                    CLAIM_BYTES);
    return length;
}

NOINLINE void link_claim_room(struct shm_link *link)
{
    int32_t where = blocks_make_room(&link->shm->pool, &link->blocks, link->to_claim, BLOCK_TOP);

    if (where == BLOCKS_NO_ROOM) {
        link->claimed = link->to_claim;
        return;
    }
    uint32_t bytes = MIN(CLAIM_BYTES, link->to_claim - link->claimed);

    claim_lines((uintptr_t)link->shm->home->pool + where + link->claimed, bytes);
    link->claimed += bytes;
}

static bool is_kept_back(const struct shm_link *link, uint32_t length, bool active)
{
    return ptl_can_keep_back(length, active) && load_relaxed(&link->peer_home->throttle);
}

static NOINLINE FLATTEN bool try_send_generally(struct shm_link *link, struct envelope envelope,
                                                const void *data, bool active)
{
    if (!list_is_empty(&link->queue))
        return false;
    if (envelope.length <= SHM_INLINE_BYTES)
        return write_inline(link, envelope, data, active);
    return envelope.length <= SHM_BLOCK_BYTES && !is_kept_back(link, envelope.length, active) &&
           write_pooled(link, envelope, data, 0, active);
}

static bool shm_try_send(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                         bool active)
{
    struct shm_link *link = peer->link;

    if (unlikely(envelope.length > SHM_HALF_BYTES) || unlikely(active) ||
        unlikely(!list_is_empty(&link->queue)) || unlikely(link->written == link->writable))
        return try_send_generally(link, envelope, data, active);
    write_tiny(link, envelope, data, CELL_INLINE);
    return true;
}

/* Returns where in the pool it is, or BLOCKS_NO_ROOM. */
static COLD int32_t write_ticket(struct shm_link *link, struct ptl_msg *msg)
{
    struct ptl_ticket ticket;
    int32_t where = blocks_reserve(&link->shm->pool, &link->blocks, sizeof(ticket), BLOCK_BOTTOM,
                                   link->written + 1);

    if (where != BLOCKS_NO_ROOM) {
        ptl_up_lend(msg, &ticket);
        memcpy(link->shm->home->pool + where, &ticket, sizeof(ticket));
    }
    return where;
}

static bool write_offer(struct shm_link *link, struct ptl_msg *msg)
{
    if (!has_cells(link, 1) || (!msg->id && !ids_assign(&link->shm->host->transfers, &msg->id)))
        return false;
    bool is_staged = ptl_up_is_staged(msg);
    int32_t where = is_staged ? write_ticket(link, msg) : 0;

    if (where == BLOCKS_NO_ROOM)
        return false;
    struct shm_cell *cell = next_cell(link);

    cell->where = where;
    cell->tag_low = tag_low(&msg->user.tag);
    cell->tag_high = msg->user.tag.tag2;
    cell->length = msg->user.send_msglen;
    cell->id = msg->id;
    cell->address = (uintptr_t)msg->user.buf;
    publish(link, cell, is_staged ? CELL_LOAN : CELL_OFFER, 0);
    list_move(&link->offered, &msg->link);
    return true;
}

static bool write_eager(struct shm_link *link, struct ptl_msg *msg)
{
    struct envelope envelope = ptl_envelope(msg);

    if (envelope.length > SHM_INLINE_BYTES) {
        uint32_t bytes = write_pooled(link, envelope, msg->user.buf, msg->moved, msg->is_active);

        msg->moved += bytes;
        if (msg->moved < envelope.length)
            return bytes != 0;
    } else if (!write_inline(link, envelope, msg->user.buf, msg->is_active)) {
        return false;
    }
    ptl_finish(msg, PSM2_OK);
    return true;
}

static unsigned write_queued(struct shm_link *link)
{
    struct ptl_msg *msg;
    unsigned count = 0;

    for (; count < SHM_CELLS && (msg = ptl_first(&link->queue)); count++) {
        if (!msg->is_rendezvous && !msg->moved &&
            is_kept_back(link, msg->user.send_msglen, msg->is_active))
            msg = ptl_up_keep_back(msg);
        if (!(msg->is_rendezvous ? write_offer(link, msg) : write_eager(link, msg)))
            break;
    }
    return count;
}

static unsigned write_acceptances(struct shm_link *link)
{
    struct ptl_msg *msg;
    unsigned count = 0;

    for (; (msg = ptl_first(&link->accepting)) && has_cells(link, 1); count++) {
        struct shm_cell *cell = next_cell(link);

        cell->id = msg->remote_id;
        cell->length = msg->user.recv_msglen;
        publish(link, cell, msg->is_declined ? CELL_DECLINE : CELL_ACCEPT, 0);
        if (msg->user.recv_msglen)
            list_move(&link->fetching, &msg->link);
        else
            ptl_finish(msg, PSM2_OK);
    }
    return count;
}

/* The fence keeps the user's next write to the buffer behind `streamed`; see link_pull().  A mere
 * release fence would not hold back the streaming stores of a large memcpy. */
static void finish_transfer(struct shm_link *link, struct ptl_msg *msg)
{
    store_release(&link->out->streamed, ++link->streamed);
    atomic_thread_fence(memory_order_seq_cst);
    ptl_finish(msg, PSM2_OK);
}

unsigned link_retire_pulled(struct shm_link *link)
{
    struct ptl_msg *msg;
    unsigned count = 0;

    for (; (msg = ptl_first(&link->streaming)); count++) {
        uint64_t fetched = load_acquire(&link->out->fetched);

        if (fetched >> 32 == link->streamed)
            msg->moved = MAX(msg->moved, MIN((uint32_t)fetched, msg->user.recv_msglen - 1));
        if (!serial_before(link->streamed, fetched >> 32))
            break;
        finish_transfer(link, msg);
    }
    return count;
}

static COLD bool abort_transfer(struct shm_link *link, struct ptl_msg *msg)
{
    struct shm_cell *cell = next_cell(link);

    cell->id = link->streamed;
    publish(link, cell, CELL_CHUNK, 0);
    finish_transfer(link, msg);
    return true;
}

static bool write_chunk(struct shm_link *link, struct ptl_msg *msg)
{
    uint32_t wanted = msg->user.recv_msglen;
    uint32_t bytes = MIN(fragment_size(link, wanted), wanted - msg->moved);

    if (!has_cells(link, 1))
        return false;
    if (unlikely(!ptl_up_read(msg, msg->moved + bytes)))
        return abort_transfer(link, msg);
    int32_t where =
        blocks_reserve(&link->shm->pool, &link->blocks, bytes, BLOCK_BOTTOM, link->written + 1);
    struct shm_cell *cell = next_cell(link);

    if (where == BLOCKS_NO_ROOM)
        return false;
    copy_to_pool(link, where, msg->user.buf + msg->moved, bytes);
    cell->where = where;
    cell->id = link->streamed;
    cell->offset = msg->moved;
    publish(link, cell, CELL_CHUNK, bytes);
    msg->moved += bytes;
    plan_claim(link, msg->moved == wanted ? MIN(wanted, SHM_BLOCK_BYTES) : 0);
    if (msg->moved == wanted)
        finish_transfer(link, msg);
    return true;
}

static unsigned write_chunks(struct shm_link *link)
{
    unsigned retired = link_retire_pulled(link), count = 0;
    struct ptl_msg *msg;

    while (count < CHUNKS_PER_PUSH && (msg = ptl_first(&link->streaming)) && write_chunk(link, msg))
        count++;
    return retired + count;
}

unsigned link_push(struct shm_link *link)
{
    unsigned count = write_acceptances(link);

    count += write_queued(link);
    return count + write_chunks(link);
}

static void shm_send(struct ptl_msg *msg)
{
    struct shm_link *link = msg->user.peer->link;
    bool is_next = list_is_empty(&link->queue);

    list_append(&link->queue, &msg->link);
    if (is_next)
        write_queued(link);
    if (!list_is_empty(&link->queue))
        link_mark_busy(link);
}

/* What was fetched by a ticket counts only if the buffer is still lent afterwards. */
static void shm_accept(struct ptl_msg *msg)
{
    struct shm_link *link = msg->user.peer->link;

    if (unlikely(!msg->remote_address) && msg->user.send_msglen && atomic_load(&link->in->closed)) {
        ptl_up_done(msg, PSM2_EPID_UNREACHABLE);
        return;
    }
    list_append(&link->accepting, &msg->link);
    write_acceptances(link);
    link_mark_busy(link);
}

static bool shm_is_flushed(const struct psm2_epaddr *peer)
{
    const struct shm_link *link = peer->link;

    return list_is_empty(&link->accepting);
}

static void shm_reset(struct psm2_epaddr *peer)
{
    link_break(peer->link);
}

const struct ptl_ops shm_ops = {
    .try_send = shm_try_send,
    .send = shm_send,
    .accept = shm_accept,
    .is_flushed = shm_is_flushed,
    .reset = shm_reset,
    .describe = link_describe,
};
