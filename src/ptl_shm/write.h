/* Writing to a ring: what eager.c and send.c share. */
#pragma once

#include "ptl_shm/link.h"

enum { SMALLEST_FRAGMENT = 4 * KIB };

/* widen.c: looks how far the reader has come, and may widen the ring. */
bool link_find_slots(struct shm_link *link, uint32_t count);

static ALWAYS_INLINE bool has_slots(struct shm_link *link, uint32_t count)
{
    return likely(link_free_slots(link) >= count) || link_find_slots(link, count);
}

/* The next whole slot, for which has_slots() has found room.  An open half is padded first, so that
 * the reader can pass it. */
static ALWAYS_INLINE struct shm_slot *next_slot(struct shm_link *link)
{
    if (unlikely(link->open_half)) {
        store_release(&link->open_half->control, control_word(link->written - 1, SLOT_PADDING, 0));
        link->open_half = NULL;
    }
    return slot_at(link->out_slots, link->written);
}

/* Publishes a slot, and alerts a reader that is not polling.  There is no fence between the store
 * and the loads: it would stall for the whole cache miss.  So a reader that has just lowered
 * `polled` or raised `asleep` must look again a little later. */
static ALWAYS_INLINE void publish_control(struct shm_link *link, struct shm_slot *slot,
                                          uint32_t control)
{
    const struct shm_ring *out = link->out;
    const struct shm_segment *segment = link->peer_segment;

    store_release(&slot->control, control);
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(!load_relaxed(&out->polled) || load_relaxed(&segment->asleep)))
        link_alert_reader(link);
}

static ALWAYS_INLINE void publish_slot(struct shm_link *link, struct shm_slot *slot, unsigned type,
                                       uint32_t bytes)
{
    publish_control(link, slot, control_word(link->written++, type, bytes));
}

static inline bool awaits_reader(const struct ptl_msg *send)
{
    return send->level == LEVEL_ARRIVED || send->level == LEVEL_DELIVERED;
}

/* Fragments are small enough that a reader who is polling copies one while the writer copies the
 * next.  A narrow ring has too few slots for that. */
static inline uint32_t fragment_size(const struct shm_link *link, uint64_t length)
{
    if (!slots_are_wide(link->out_slots))
        return SHM_BLOCK_BYTES;
    uint32_t size = SMALLEST_FRAGMENT
                    << link->stores.non_temporal; /* which end in a costly fence */

    while (size < SHM_BLOCK_BYTES && size < length / 8)
        size *= 2;
    return size;
}

static inline bool uses_non_temporal(const struct shm_link *link, uint32_t bytes)
{
    return link->stores.non_temporal && bytes >= STORE_LEAST_BYTES;
}

/* Tells link_preown_pool() to expect @bytes of payloads next time. */
static ALWAYS_INLINE void plan_payloads(struct shm_link *link, uint32_t bytes)
{
    link->plan = (struct pool_plan){ ALIGN_UP(MIN(bytes, SHM_BLOCK_BYTES), CACHE_LINE), 0 };
}

/* Non-temporal stores bypass the cache, and need no line. */
static ALWAYS_INLINE void plan_long_payload(struct shm_link *link, uint32_t bytes)
{
    plan_payloads(link, uses_non_temporal(link, bytes) ? 0 : bytes);
}

/* eager.c */

bool shm_try_send(struct peer *peer, struct envelope envelope, const void *data,
                  enum message_kind kind);

/* Writes the next part of a queued message, and finishes it after the last.  False without room. */
bool link_write_eager(struct shm_link *link, struct ptl_msg *msg);

void link_copy_to_pool(struct shm_link *link, uint32_t pool_offset, const void *from,
                       uint32_t bytes);
