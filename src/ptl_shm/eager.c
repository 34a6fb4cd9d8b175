/* Writing eager messages: into a cell or half of one, or through the pool. */
#include "base/system.h"
#include "ptl_shm/write.h"

enum {
    NEAR_CLAIM = 3, /* in cells */
    FAR_CLAIM = 8,
    CLAIM_BYTES = KIB, /* of the pool: at a time while waiting, and ahead of a burst */
};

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

NOINLINE void link_copy_to_pool(struct shm_link *link, uint32_t where, const void *from,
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

        link_copy_to_pool(link, where + done, data + offset + done, bytes);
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

static NOINLINE FLATTEN bool try_send_generally(struct shm_link *link, struct envelope envelope,
                                                const void *data, bool active)
{
    if (!list_is_empty(&link->queue))
        return false;
    if (envelope.length <= SHM_INLINE_BYTES)
        return write_inline(link, envelope, data, active);
    return envelope.length <= SHM_BLOCK_BYTES && write_pooled(link, envelope, data, 0, active);
}

bool shm_try_send(struct psm2_epaddr *peer, struct envelope envelope, const void *data, bool active)
{
    struct shm_link *link = peer->link;

    if (unlikely(envelope.length > SHM_HALF_BYTES) || unlikely(active) ||
        unlikely(!list_is_empty(&link->queue)) || unlikely(link->written == link->writable))
        return try_send_generally(link, envelope, data, active);
    write_tiny(link, envelope, data, CELL_INLINE);
    return true;
}

bool link_write_eager(struct shm_link *link, struct ptl_msg *msg)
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
