/* Writing eager messages: into a slot or half of one, or through the pool. */
#include "base/system.h"
#include "ptl_shm/write.h"

enum {
    NEAR_PREFETCH = 3, /* slots ahead of the writer */
    FAR_PREFETCH = 8,
    PREFETCH_BYTES = KIB, /* of the pool: for each idle poll, and ahead of a burst */
};

/* In a burst, takes the lines of later slots from the reader's cache, so that their misses overlap.
 * Each line is prefetched twice, since a reader close behind prefetches too and takes it back.  Not
 * for a lone message, where it would only make the reader miss on its next poll. */
static ALWAYS_INLINE void prefetch_slots_for_write(struct shm_link *link)
{
    prefetch_for_write(ring_slot(link->out, link->written + NEAR_PREFETCH));
    prefetch_for_write(ring_slot(link->out, link->written + FAR_PREFETCH));
}

static ALWAYS_INLINE void prefetch_lines_for_write(uintptr_t start, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes; at += CACHE_LINE)
        prefetch_for_write((const void *)(start + at));
}

static ALWAYS_INLINE void fill_inline(struct shm_slot *slot, struct envelope envelope,
                                      const void *data)
{
    slot->tag_low = envelope.low;
    slot->tag_high = envelope.high;
    copy_bytes(slot->bytes, data, envelope.length);
}

/* Writes up to SHM_HALF_BYTES into the open half, or else into a slot that the caller knows to be
 * free. */
static ALWAYS_INLINE void write_tiny(struct shm_link *link, struct envelope envelope,
                                     const void *data, unsigned type)
{
    struct shm_slot *slot = link->open_half;
    uint32_t number = link->written;

    if (slot) {
        link->open_half = NULL;
        number--;
    } else {
        bool is_burst = link_wrote_last(link);

        slot = ring_slot(link->out, number);
        link->written++;
        if (is_burst) {
            prefetch_slots_for_write(link);
            type |= SLOT_HALF;
            link->open_half = slot_second_half(slot);
            store_relaxed(&link->open_half->control,
                          control_word(number - SHM_SLOTS, SLOT_PADDING, 0));
        }
    }
    fill_inline(slot, envelope, data);
    publish_control(link, slot, control_word(number, type, envelope.length));
}

static bool write_inline(struct shm_link *link, struct envelope envelope, const void *data,
                         enum message_kind kind)
{
    unsigned type = type_with_kind(SLOT_INLINE, kind);
    bool is_tiny = envelope.length <= SHM_HALF_BYTES;

    if (!(is_tiny && link->open_half) && !has_slots(link, 1))
        return false;
    if (is_tiny) {
        write_tiny(link, envelope, data, type);
        return true;
    }
    struct shm_slot *slot = next_slot(link);

    if (link_wrote_last(link))
        prefetch_slots_for_write(link);
    fill_inline(slot, envelope, data);
    publish_slot(link, slot, type, envelope.length);
    return true;
}

NOINLINE void link_copy_to_pool(struct shm_link *link, uint32_t pool_offset, const void *from,
                                uint32_t bytes)
{
    uint8_t *to = link->shm->segment->pool + pool_offset;
    bool timed = copy_cost_is_due(&link->write_cost, bytes);
    uint64_t start = timed ? clock_now() : 0;

    if (uses_non_temporal(link, bytes))
        copy_non_temporal(to, from, bytes);
    else
        copy_long(to, from, bytes);
    if (timed) {
        uint32_t cost = copy_cost_sample(&link->write_cost, bytes, clock_now() - start);

        store_choice_sample(&link->stores, cost + load_relaxed(&link->out->read_cost));
    }
}

/* Reserves @bytes of the pool for an eager message that will take @slots slots.  Returns their
 * offset, or BLOCKS_NO_ROOM. */
static ALWAYS_INLINE int32_t reserve_eager(struct shm_link *link, uint32_t bytes, uint32_t slots,
                                           bool is_start)
{
    bool is_lone = !link_wrote_last(link);

    if (!has_slots(link, slots))
        return BLOCKS_NO_ROOM;
    if (is_start)
        plan_pool_prefetch(link, is_lone ? bytes : 0);
    return blocks_reserve(&link->shm->pool, &link->blocks, bytes,
                          is_lone ? BLOCK_TOP : BLOCK_BOTTOM, link->written + slots);
}

static bool write_short(struct shm_link *link, struct envelope envelope, const void *data,
                        enum message_kind kind)
{
    int32_t pool_offset = reserve_eager(link, envelope.length, 1, true);

    if (pool_offset == BLOCKS_NO_ROOM)
        return false;
    struct shm_slot *slot = next_slot(link);
    uint8_t *to = link->shm->segment->pool + pool_offset;

    if (link_wrote_last(link)) {
        prefetch_slots_for_write(link);
        prefetch_lines_for_write((uintptr_t)to + PREFETCH_BYTES,
                                 MIN(envelope.length, PREFETCH_BYTES));
    }
    copy_long(to, data, envelope.length);
    slot->tag_low = envelope.low;
    slot->tag_high = envelope.high;
    slot->pool_offset = pool_offset;
    publish_slot(link, slot, type_with_kind(SLOT_SHORT, kind), envelope.length);
    return true;
}

/* Writes up to a block of an eager message.  Returns the bytes written, 0 if there is no room. */
static uint32_t write_pooled(struct shm_link *link, struct envelope envelope, const uint8_t *data,
                             uint32_t offset, enum message_kind kind)
{
    if (envelope.length < STORE_LEAST_BYTES)
        return write_short(link, envelope, data, kind) ? envelope.length : 0;
    uint32_t length = MIN(envelope.length - offset, SHM_BLOCK_BYTES);
    uint32_t fragment = fragment_size(link, envelope.length);
    bool is_burst = link_wrote_last(link);
    int32_t pool_offset = reserve_eager(link, length, (length + fragment - 1) / fragment, !offset);

    if (pool_offset == BLOCKS_NO_ROOM)
        return 0;
    for (uint32_t done = 0; done < length; done += fragment) {
        uint32_t bytes = MIN(fragment, length - done);
        struct shm_slot *slot = next_slot(link);

        link_copy_to_pool(link, pool_offset + done, data + offset + done, bytes);
        slot->tag_low = envelope.low;
        slot->tag_high = envelope.high;
        slot->pool_offset = pool_offset + done;
        slot->length = envelope.length;
        publish_slot(link, slot, offset + done ? SLOT_MORE : type_with_kind(SLOT_EAGER, kind),
                     bytes);
    }
    if (is_burst && !uses_non_temporal(link, length))
        prefetch_lines_for_write((uintptr_t)link->shm->segment->pool + pool_offset +
                                     ALIGN_UP(length, CACHE_LINE),
                                 PREFETCH_BYTES);
    return length;
}

NOINLINE void link_prefetch_pool(struct shm_link *link)
{
    int32_t pool_offset =
        blocks_make_room(&link->shm->pool, &link->blocks, link->to_prefetch, BLOCK_TOP);

    if (pool_offset == BLOCKS_NO_ROOM) {
        link->prefetched = link->to_prefetch;
        return;
    }
    uint32_t bytes = MIN(PREFETCH_BYTES, link->to_prefetch - link->prefetched);

    prefetch_lines_for_write((uintptr_t)link->shm->segment->pool + pool_offset + link->prefetched,
                             bytes);
    link->prefetched += bytes;
}

static NOINLINE FLATTEN bool shm_try_send_slow(struct shm_link *link, struct envelope envelope,
                                               const void *data, enum message_kind kind)
{
    if (!list_is_empty(&link->queue))
        return false;
    if (envelope.length <= SHM_INLINE_BYTES)
        return write_inline(link, envelope, data, kind);
    return envelope.length <= SHM_BLOCK_BYTES && write_pooled(link, envelope, data, 0, kind);
}

bool shm_try_send(struct peer *peer, struct envelope envelope, const void *data,
                  enum message_kind kind)
{
    struct shm_link *link = peer->link;

    if (unlikely(envelope.length > SHM_HALF_BYTES) || unlikely(kind != KIND_TAGGED) ||
        unlikely(!list_is_empty(&link->queue)) || unlikely(link->written == link->writable))
        return shm_try_send_slow(link, envelope, data, kind);
    write_tiny(link, envelope, data, SLOT_INLINE);
    return true;
}

bool link_write_eager(struct shm_link *link, struct ptl_msg *msg)
{
    struct envelope envelope = ptl_envelope(msg);

    if (envelope.length > SHM_INLINE_BYTES) {
        uint32_t bytes = write_pooled(link, envelope, msg->buffer, msg->moved, msg->kind);

        msg->moved += bytes;
        if (msg->moved < envelope.length)
            return bytes != 0;
    } else if (!write_inline(link, envelope, msg->buffer, msg->kind)) {
        return false;
    }
    if (likely(!awaits_reader(msg))) {
        ptl_finish(msg, STATUS_OK);
        return true;
    }
    next_slot(link); /* the reader does not count a slot whose second half is open */
    msg->moved = link->written;
    list_move(&link->unread, &msg->link);
    link_mark_busy(link);
    return true;
}
