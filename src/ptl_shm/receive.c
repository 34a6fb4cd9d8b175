/* The reading end of a ring.  The peer can write anything there at any time, so each field is read
 * once, and checked before it becomes an offset or a length. */
#include "base/system.h"
#include "ptl_shm/link.h"

enum {
    DRAIN_BUDGET = 128,
    READ_AHEAD = 12,
    CHUNK_WEIGHT = 16, /* so that a link also gets to send while a large message comes in */
};

/* Returns 0, which callers treat as a slot that cannot be read yet. */
static COLD unsigned link_mark_corrupt(struct shm_link *link)
{
    link->state = LINK_CORRUPT;
    link_mark_busy(link);
    return 0;
}

static ALWAYS_INLINE bool is_in_pool(const struct shm_link *link, uint32_t pool_offset,
                                     uint32_t bytes)
{
    return (uint64_t)pool_offset + bytes <= link->peer_pool_bytes;
}

static ALWAYS_INLINE bool is_in_line(const struct shm_slot *slot, uint32_t bytes)
{
    return likely(bytes <= SHM_HALF_BYTES) ||
           (bytes <= SHM_INLINE_BYTES && (uintptr_t)slot % CACHE_LINE == 0);
}

static const uint8_t *payload_of(const struct shm_link *link, const struct shm_slot *slot)
{
    return link->peer_segment->pool + slot->pool_offset;
}

static bool read_eager(struct shm_link *link, const struct shm_slot *slot, uint32_t bytes,
                       enum message_kind kind)
{
    struct envelope envelope = { slot->tag_low, slot->tag_high, slot->length };

    if (unlikely(slot->length > UINT32_MAX || bytes > envelope.length || link->arriving))
        return link_mark_corrupt(link);
    if (bytes == envelope.length)
        return ptl_up_message(link->peer, envelope, payload_of(link, slot), kind);
    link->arriving = ptl_up_begin(link->peer, envelope, kind);
    if (!link->arriving)
        return false;
    ptl_append(&link->arriving, payload_of(link, slot), bytes);
    return true;
}

static bool read_more(struct shm_link *link, const struct shm_slot *slot, uint32_t bytes)
{
    if (unlikely(!link->arriving || bytes > ptl_bytes_to_come(link->arriving)))
        return link_mark_corrupt(link);
    ptl_append(&link->arriving, payload_of(link, slot), bytes);
    return true;
}

static bool read_reference(struct shm_link *link, const struct shm_slot *slot,
                           enum message_kind kind)
{
    if (unlikely(slot->length > UINT32_MAX || slot->length <= sizeof(slot->first_bytes) ||
                 link->arriving))
        return link_mark_corrupt(link);
    return link_read_reference(link, slot, kind);
}

static struct offer offer_in(const struct shm_slot *slot, enum message_kind kind)
{
    return (struct offer){ .tag_low = slot->tag_low,
                           .tag_high = slot->tag_high,
                           .kind = kind,
                           .length = slot->length,
                           .id = slot->id };
}

static bool read_offer(struct shm_link *link, const struct shm_slot *slot, enum message_kind kind)
{
    struct offer offer = offer_in(slot, kind);

    offer.address = slot->address;
    return ptl_up_offer(link->peer, &offer);
}

static COLD bool read_gpu_offer(struct shm_link *link, const struct shm_slot *slot,
                                enum message_kind kind)
{
    struct offer offer = offer_in(slot, kind);
    struct ptl_export handle;

    if (!is_in_pool(link, slot->pool_offset, sizeof(handle)))
        return link_mark_corrupt(link);
    memcpy(&handle, payload_of(link, slot), sizeof(handle));
    offer.is_staged = true;
    offer.handle = &handle;
    return ptl_up_offer(link->peer, &offer);
}

/* A send's `granted` is 0 until it has been accepted. */
static bool read_accept_or_decline(struct shm_link *link, const struct shm_slot *slot,
                                   bool declined)
{
    struct transfer *transfer = transfer_find(link->peer, slot->id, true);

    if (unlikely(!transfer || transfer->granted || slot->length > transfer->length))
        return link_mark_corrupt(link);
    if (declined || !slot->length) {
        transfer_finish(transfer, declined ? STATUS_UNREACHABLE : STATUS_OK);
        return true;
    }
    transfer->granted = transfer->wanted = slot->length;
    list_move(&link->chunking, &transfer->link);
    link_mark_busy(link);
    return true;
}

static void finish_fetch(struct shm_link *link, struct transfer *transfer, enum status error)
{
    store_release(&link->in->fetched, fetched_word(++link->fetched, 0));
    transfer_finish(transfer, error);
}

void link_advance_fetch(struct shm_link *link, struct transfer *transfer, uint64_t end)
{
    if (end >= transfer->wanted) {
        finish_fetch(link, transfer, STATUS_OK);
    } else if (end > transfer->moved) {
        ptl_up_stored(transfer->msg, transfer->moved, end - transfer->moved);
        transfer->moved = end;
    }
}

static bool read_chunk(struct shm_link *link, const struct shm_slot *slot, uint32_t bytes)
{
    struct transfer *transfer = transfer_first(&link->fetching);
    uint64_t end = slot->offset + bytes;

    link->stalled_since = 0;
    if (serial_before(slot->id, link->fetched))
        return true; /* it was pulled meanwhile */
    if (unlikely(!transfer || slot->id != link->fetched))
        return link_mark_corrupt(link);
    if (unlikely(!bytes)) {
        finish_fetch(link, transfer, STATUS_DEVICE_FAILED);
    } else if (unlikely(slot->offset > transfer->moved || end > transfer->wanted)) {
        return link_mark_corrupt(link);
    } else if (end > transfer->moved) {
        copy_long(transfer_data(transfer, slot->offset), payload_of(link, slot), bytes);
        link_advance_fetch(link, transfer, end);
    }
    return true;
}

/* Reads a slot that describes a payload or a rendezvous.  @slot is a private copy. */
static unsigned read_descriptor(struct shm_link *link, const struct shm_slot *slot,
                                enum slot_type type, uint32_t bytes, enum message_kind kind)
{
    struct envelope whole = { slot->tag_low, slot->tag_high, bytes };

    if (unlikely(bytes && !is_in_pool(link, slot->pool_offset, bytes)))
        return link_mark_corrupt(link);
    switch (type) {
    case SLOT_SHORT:
        return ptl_up_message(link->peer, whole, payload_of(link, slot), kind);
    case SLOT_EAGER:
        return read_eager(link, slot, bytes, kind);
    case SLOT_MORE:
        return read_more(link, slot, bytes);
    case SLOT_REFERENCE:
        return read_reference(link, slot, kind);
    case SLOT_WIDEN:
        link->in_slots = ring_wide_slots(link->rings, link->in);
        return 1;
    case SLOT_OFFER:
        return read_offer(link, slot, kind);
    case SLOT_GPU_OFFER:
        return read_gpu_offer(link, slot, kind);
    case SLOT_ACCEPT:
    case SLOT_DECLINE:
        return read_accept_or_decline(link, slot, type == SLOT_DECLINE);
    case SLOT_CHUNK:
        return read_chunk(link, slot, bytes) * CHUNK_WEIGHT;
    default:
        return link_mark_corrupt(link);
    }
}

static bool read_spread(struct shm_link *link, const struct shm_slot *slot, uint32_t length,
                        enum message_kind kind)
{
    uint8_t whole[SHM_SPREAD_BYTES];
    uint32_t number = link->read;

    if (unlikely(length > sizeof(whole)))
        return link_mark_corrupt(link);
    memcpy(whole, slot->bytes, SHM_INLINE_BYTES);
    for (uint32_t at = SHM_INLINE_BYTES; at < length; at += SHM_TAIL_BYTES) {
        const struct shm_tail *tail = (void *)slot_at(link->in_slots, ++number);

        memcpy(whole + at, tail->bytes, SHM_TAIL_BYTES);
    }
    if (!ptl_up_message(link->peer, (struct envelope){ slot->tag_low, slot->tag_high, length },
                        whole, kind))
        return false;
    link->read = number;
    return true;
}

/* Returns the slot's share of DRAIN_BUDGET, or 0 if it is invalid or there is no room for it
 * yet. */
static unsigned read_by_type(struct shm_link *link, const struct shm_slot *slot, uint32_t control)
{
    enum slot_type type = control_type(control);
    uint32_t bytes = control_bytes(control);
    enum message_kind kind = control_kind(control);
    struct shm_slot copy;

    if (type == SLOT_PADDING)
        return 1;
    if (unlikely(!is_in_line(slot, type == SLOT_INLINE ? bytes : SHM_INLINE_BYTES)))
        return link_mark_corrupt(link);
    if (type == SLOT_INLINE)
        return ptl_up_message(link->peer, (struct envelope){ slot->tag_low, slot->tag_high, bytes },
                              slot->bytes, kind);
    if (type == SLOT_SPREAD)
        return read_spread(link, slot, bytes, kind);
    memcpy(&copy, slot, sizeof(copy));
    atomic_signal_fence(memory_order_seq_cst); /* or the compiler may read the original again */
    return read_descriptor(link, &copy, type, bytes, kind);
}

static NOINLINE unsigned read_slot_slow(struct shm_link *link, const struct shm_slot *slot,
                                        uint32_t control)
{
    uint32_t bytes = control_bytes(control);
    bool timed = copy_cost_is_due(&link->read_cost, bytes);
    uint64_t start = timed ? clock_now() : 0;
    unsigned weight = read_by_type(link, slot, control);

    if (timed)
        store_relaxed(&link->in->read_cost,
                      copy_cost_sample(&link->read_cost, bytes, clock_now() - start));
    return weight;
}

/* Wakes a writer that sleeps for want of room.  No fence separates the store to `consumed` from
 * these loads, as in publish_control(), so a writer that has just raised a flag must look again. */
static void wake_writer(struct shm_link *link)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(load_relaxed(&link->peer_segment->asleep)) && load_relaxed(&link->in->wants_room))
        link_wake_peer(link);
}

static ALWAYS_INLINE bool has_second_half(const struct shm_slot *slot, uint32_t control)
{
    return control_is_half(control) && (uintptr_t)slot % CACHE_LINE == 0;
}

/* Moves past the slot just read.  Returns false if the next is the second half of the same line. */
static ALWAYS_INLINE bool advance_read_slot(struct shm_link *link, uint32_t control)
{
    if (has_second_half(link->reading, control)) {
        link->reading = slot_second_half(link->reading);
        return false;
    }
    link->reading = slot_at(link->in_slots, ++link->read);
    return true;
}

/* In a burst, prefetches READ_AHEAD slots at a time, once the one after them has arrived.  To fetch
 * a slot before it is written would stall the writer, and then the reader would stay on its heels.
 */
static ALWAYS_INLINE void read_ahead(struct shm_link *link, uint32_t read)
{
    uint32_t lead = link->probe - read;

    if (likely(lead > 2 * READ_AHEAD && lead <= 3 * READ_AHEAD))
        return;
    if (!lead || lead > 3 * READ_AHEAD) /* we have caught up with it, or passed it */
        link->probe = read + READ_AHEAD;
    if (!slot_has_arrived(slot_at(link->in_slots, link->probe), link->probe))
        return;
    for (uint32_t number = link->probe - READ_AHEAD + 1; number != link->probe; number++)
        __builtin_prefetch(slot_at(link->in_slots, number));
    link->probe += READ_AHEAD;
    __builtin_prefetch(slot_at(link->in_slots, link->probe));
}

/* When the two ends take turns, a small message is likely to get a small reply.  Prefetching the
 * reply's slot for writing now overlaps that miss with the caller's own work. */
static ALWAYS_INLINE void prefetch_reply_slot(struct shm_link *link, uint32_t control)
{
    if (link_wrote_last(link) && control_type_and_flags(control) == SLOT_INLINE)
        prefetch_for_write(slot_at(link->out_slots, link->written));
}

/* A next lone payload of the same size would lie just below this one; see enum block_end.  Only
 * payloads of up to two lines are prefetched: the lines of longer ones are left to the writer. */
static ALWAYS_INLINE void guess_next_payload(struct shm_link *link, uint32_t pool_offset,
                                             uint32_t bytes)
{
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    link->likely_payload = bytes <= SHM_APART && bytes <= pool_offset
                               ? link->peer_segment->pool + pool_offset - bytes
                               : NULL;
}

/* Reads the slot that has arrived.  Returns as read_by_type() does. */
static ALWAYS_INLINE unsigned read_slot(struct shm_link *link, const struct shm_slot *slot,
                                        uint32_t control)
{
    uint32_t bytes = control_inline_bytes(control);
    const uint8_t *data = slot->bytes;

    if (unlikely(!is_in_line(slot, bytes))) {
        uint8_t type = control_type_and_flags(control) & ~SLOT_HALF;
        uint32_t pool_offset = *(const volatile uint32_t *)&slot->pool_offset;

        bytes = control_bytes(control);
        if (type != SLOT_SHORT || unlikely(!is_in_pool(link, pool_offset, bytes)))
            return read_slot_slow(link, slot, control);
        data = link->peer_segment->pool + pool_offset;
        guess_next_payload(link, pool_offset, bytes);
    }
    struct envelope envelope = { slot->tag_low, slot->tag_high, bytes };

    return ptl_up_message(link->peer, envelope, data, KIND_TAGGED);
}

static ALWAYS_INLINE void release_slots(struct shm_link *link)
{
    if (link->tiny_sent)
        link->last_tiny_sent = link->tiny_sent;
    link->tiny_sent = 0;
    link->written_at_read = link->written;
    store_relaxed(&link->in->next_slot, (uintptr_t)link->reading);
    store_release(&link->in->consumed, link->read);
    wake_writer(link);
}

/* Delivers tagged messages that lie in their slots, for as long as each is for the oldest posted
 * receive.  Returns how many. */
static NOINLINE FLATTEN unsigned read_run(struct shm_link *link)
{
    struct ptl_run run = ptl_up_begin_run(link->peer);
    struct shm_slot *slot = link->reading;
    uint32_t read = link->read;

    while (run.count < DRAIN_BUDGET) {
        uint32_t control = load_acquire(&slot->control), bytes = control_inline_bytes(control);

        if (control_lap(control) != slot_lap(read) || !is_in_line(slot, bytes) ||
            !ptl_up_continue_run(&run, (struct envelope){ slot->tag_low, slot->tag_high, bytes },
                                 slot->bytes))
            break;
        if (has_second_half(slot, control)) {
            slot = slot_second_half(slot);
        } else {
            slot = slot_at(link->in_slots, ++read);
            read_ahead(link, read);
        }
    }
    link->reading = slot;
    link->read = read;
    ptl_up_end_run(&run);
    return run.count;
}

/* Goes on after the first slot, whose weight is @spent. */
static NOINLINE FLATTEN unsigned drain_burst(struct shm_link *link, unsigned spent)
{
    for (;;) {
        const struct shm_slot *slot = link->reading;
        uint32_t control = load_acquire(&slot->control);

        if (control_lap(control) != slot_lap(link->read))
            break;
        bool is_long = spent > 1;
        unsigned weight = likely(spent < DRAIN_BUDGET) ? read_slot(link, slot, control) : 0;

        if (unlikely(!weight)) {
            link_mark_busy(link);
            break;
        }
        spent += weight;
        if (advance_read_slot(link, control) && is_long)
            read_ahead(link, link->read);
        if (unlikely(weight > 1))
            store_release(&link->in->consumed, link->read);
        else if (is_long && control_inline_bytes(control) <= SHM_INLINE_BYTES)
            spent += read_run(link);
    }
    release_slots(link);
    return spent;
}

static ALWAYS_INLINE unsigned read_first(struct shm_link *link, bool may_go_on)
{
    uint32_t control = load_acquire(&link->reading->control);

    prefetch_reply_slot(link, control);
    unsigned weight = read_slot(link, link->reading, control);

    if (unlikely(!weight)) {
        link_mark_busy(link);
        return 0;
    }
    advance_read_slot(link, control);
    if (may_go_on && link_has_arrivals(link))
        return drain_burst(link, weight);
    release_slots(link);
    return weight;
}

NOINLINE FLATTEN unsigned link_drain(struct shm_link *link)
{
    return read_first(link, true);
}

FLATTEN unsigned link_read_one(struct shm_link *link)
{
    return read_first(link, false);
}
