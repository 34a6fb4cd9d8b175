/* Writing eager messages: into half a slot, one or several, or through the pool. */
#include "base/system.h"
#include "ptl_shm/write.h"

enum {
    PREFETCH_SLOTS = 3, /* ahead of the writer */
    LEAST_PREOWNED = 2,
    PREFETCH_BYTES = KIB, /* of the pool, ahead of a burst */
};

/* For a burst, whose reader may have taken a preowned line back.  Not for a lone message, where it
 * would only make the reader miss on its next poll. */
static ALWAYS_INLINE void prefetch_slot_for_write(struct shm_link *link)
{
    prefetch_for_write(slot_at(link->out_slots, link->written + PREFETCH_SLOTS));
}

/* After each message of a burst that outlasts what was preowned while the link was idle. */
static ALWAYS_INLINE void preown_in_burst(struct shm_link *link)
{
    if (unlikely(link_preowned_slots(link) < LEAST_PREOWNED) &&
        link->written - link->written_at_read >= LEAST_PREOWNED_BURST)
        link_preown_slots(link);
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

static ALWAYS_INLINE void write_second_half(struct shm_link *link, struct envelope envelope,
                                            const void *data, unsigned type)
{
    struct shm_slot *slot = link->open_half;

    link->open_half = NULL;
    fill_inline(slot, envelope, data);
    publish_control(link, slot, control_word(link->written - 1, type, envelope.length));
}

static NOINLINE bool write_first_half(struct shm_link *link, struct envelope envelope,
                                      const void *data, unsigned type)
{
    struct shm_slot *slot = next_slot(link);

    if (link_wrote_last(link))
        prefetch_slot_for_write(link);
    link->open_half = slot_second_half(slot);
    store_relaxed(&link->open_half->control,
                  control_word(link->written - SHM_SLOTS, SLOT_PADDING, 0));
    fill_inline(slot, envelope, data);
    publish_slot(link, slot, type | SLOT_HALF, envelope.length);
    preown_in_burst(link);
    return true;
}

/* Writes up to SHM_HALF_BYTES, when a slot is free.  Two such messages share a line in a burst.  If
 * the last burst was of pairs, as to a left and a right neighbour, each pair starts a line. */
static ALWAYS_INLINE bool write_tiny(struct shm_link *link, struct envelope envelope,
                                     const void *data, unsigned type)
{
    bool starts_pair = ++link->tiny_sent & ~link->last_tiny_sent & 1;

    if (starts_pair || (!link->open_half && link_wrote_last(link)))
        return write_first_half(link, envelope, data, type);
    if (link->open_half) {
        write_second_half(link, envelope, data, type);
        return true;
    }
    struct shm_slot *slot = slot_at(link->out_slots, link->written);

    fill_inline(slot, envelope, data);
    publish_slot(link, slot, type, envelope.length);
    return true;
}

static bool write_inline(struct shm_link *link, struct envelope envelope, const void *data,
                         enum message_kind kind, bool may_share)
{
    unsigned type = type_with_kind(SLOT_INLINE, kind);

    if (!has_slots(link, 1))
        return false;
    if (envelope.length <= SHM_HALF_BYTES && may_share)
        return write_tiny(link, envelope, data, type);
    struct shm_slot *slot = next_slot(link);

    if (link_wrote_last(link))
        prefetch_slot_for_write(link);
    fill_inline(slot, envelope, data);
    publish_slot(link, slot, type, envelope.length);
    preown_in_burst(link);
    return true;
}

static void write_tail(struct shm_link *link, const uint8_t *data, uint32_t left)
{
    struct shm_tail *tail = (void *)slot_at(link->out_slots, link->written);

    prefetch_slot_for_write(link);
    if (left >= SHM_TAIL_BYTES)
        memcpy(tail->bytes, data, SHM_TAIL_BYTES);
    else
        copy_bytes(tail->bytes, data, left);
    store_relaxed(&tail->control, control_word(link->written++, SLOT_PADDING, 0));
}

/* For a burst: the reader can fetch slots ahead, but not a payload that it has yet to hear of. */
static bool write_spread(struct shm_link *link, struct envelope envelope, const uint8_t *data,
                         enum message_kind kind)
{
    if (!has_slots(link, 1 + spread_tails(envelope.length)))
        return false;
    struct shm_slot *slot = next_slot(link);
    uint32_t control =
        control_word(link->written, type_with_kind(SLOT_SPREAD, kind), envelope.length);

    prefetch_slot_for_write(link);
    link->written++;
    for (uint32_t at = SHM_INLINE_BYTES; at < envelope.length; at += SHM_TAIL_BYTES)
        write_tail(link, data + at, envelope.length - at);
    slot->tag_low = envelope.low;
    slot->tag_high = envelope.high;
    memcpy(slot->bytes, data, SHM_INLINE_BYTES);
    publish_control(link, slot, control);
    preown_in_burst(link);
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

static bool write_short(struct shm_link *link, struct envelope envelope, const void *data,
                        enum message_kind kind)
{
    bool is_burst = link_wrote_last(link);

    if (is_burst && envelope.length <= SHM_SPREAD_BYTES && slots_are_wide(link->out_slots))
        return write_spread(link, envelope, data, kind);
    if (!has_slots(link, 1))
        return false;
    int32_t pool_offset = blocks_reserve(&link->shm->pool, &link->blocks, envelope.length,
                                         BLOCK_TOP, link->written + 1);

    if (pool_offset == BLOCKS_NO_ROOM)
        return false;
    struct shm_slot *slot = next_slot(link);

    /* Once some of the plan has been preowned, the link has been idle and that burst is over. */
    plan_payloads(link, envelope.length + (is_burst && !link->plan.done ? link->plan.bytes : 0));
    if (is_burst)
        prefetch_slot_for_write(link);
    copy_long(link->shm->segment->pool + pool_offset, data, envelope.length);
    slot->tag_low = envelope.low;
    slot->tag_high = envelope.high;
    slot->pool_offset = pool_offset;
    publish_slot(link, slot, type_with_kind(SLOT_SHORT, kind), envelope.length);
    return true;
}

/* Writes up to @most bytes of an eager message.  Returns how many, 0 if there is no room. */
static uint32_t write_pooled(struct shm_link *link, struct envelope envelope, const uint8_t *data,
                             uint32_t offset, uint32_t most, enum message_kind kind)
{
    if (envelope.length < STORE_LEAST_BYTES)
        return write_short(link, envelope, data, kind) ? envelope.length : 0;
    uint32_t length = MIN(envelope.length - offset, most);
    uint32_t fragment = fragment_size(link, envelope.length);
    uint32_t slots = (length + fragment - 1) / fragment;
    bool is_burst = link_wrote_last(link);

    if (!has_slots(link, slots))
        return 0;
    int32_t pool_offset =
        blocks_reserve(&link->shm->pool, &link->blocks, length, is_burst ? BLOCK_BOTTOM : BLOCK_TOP,
                       link->written + slots);

    if (pool_offset == BLOCKS_NO_ROOM)
        return 0;
    if (!offset)
        plan_long_payload(link, is_burst ? 0 : length);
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

static NOINLINE FLATTEN bool shm_try_send_slow(struct shm_link *link, struct envelope envelope,
                                               const void *data, enum message_kind kind)
{
    if (!list_is_empty(&link->queue))
        return false;
    if (envelope.length <= SHM_INLINE_BYTES)
        return write_inline(link, envelope, data, kind, true);
    return envelope.length <= SHM_BLOCK_BYTES &&
           write_pooled(link, envelope, data, 0, SHM_BLOCK_BYTES, kind);
}

bool shm_try_send(struct peer *peer, struct envelope envelope, const void *data,
                  enum message_kind kind)
{
    struct shm_link *link = peer->link;

    if (unlikely(envelope.length > SHM_HALF_BYTES) || unlikely(kind != KIND_TAGGED) ||
        unlikely(!list_is_empty(&link->queue)) || unlikely(link->written == link->writable))
        return shm_try_send_slow(link, envelope, data, kind);
    return write_tiny(link, envelope, data, SLOT_INLINE);
}

/* Writes the next part of a queued message that is too long for a slot.  False without room. */
static bool write_part(struct shm_link *link, struct ptl_msg *msg)
{
    struct envelope envelope = ptl_envelope(msg);

    if (unlikely(link->has_reference))
        return false;
    uint32_t bytes =
        write_pooled(link, envelope, msg->buffer, msg->moved, SHM_BLOCK_BYTES, msg->kind);

    if (!bytes && blocks_may_take_small(&link->blocks)) {
        if (link_write_reference(link, msg))
            return true;
        bytes = write_pooled(link, envelope, msg->buffer, msg->moved, SMALL_BLOCK_BYTES, msg->kind);
    }
    msg->moved += bytes;
    return bytes;
}

/* A send that waits for its reader shares no line.  The reader counts a slot only after its second
 * half, and may leave before that. */
bool link_write_eager(struct shm_link *link, struct ptl_msg *msg)
{
    struct envelope envelope = ptl_envelope(msg);

    if (envelope.length > SHM_INLINE_BYTES) {
        bool has_written = write_part(link, msg);

        if (msg->moved < envelope.length)
            return has_written;
    } else if (!write_inline(link, envelope, msg->buffer, msg->kind, !awaits_reader(msg))) {
        return false;
    }
    if (likely(!awaits_reader(msg))) {
        ptl_finish(msg, STATUS_OK);
        return true;
    }
    msg->moved = link->written;
    list_move(&link->unread, &msg->link);
    link_mark_busy(link);
    return true;
}
