/* An eager message that gets no large block is sent by reference: its slot has its address, and the
 * reader copies it from our memory, whether a receive is posted or not.  On a big node that saves
 * shared memory, and the copy into it.
 *
 * The send stays first in the queue until then.  If the reader could not copy it, the rest follows
 * through the pool, as it would after a SLOT_EAGER. */
#include "ptl_shm/write.h"

/* A copy that its user has seen complete must outlive us, so it goes into the pool. */
bool link_write_reference(struct shm_link *link, struct ptl_msg *msg)
{
    if (msg->moved || msg->length <= SMALL_BLOCK_BYTES || ptl_up_is_copy(msg) ||
        !link->shm->may_pull || load_relaxed(&link->out->refuses_references) || !has_slots(link, 1))
        return false;
    struct shm_slot *slot = next_slot(link);

    slot->tag_low = msg->tag.low;
    slot->tag_high = msg->tag.high;
    slot->length = msg->length;
    slot->address = (uintptr_t)msg->buffer;
    memcpy(slot->first_bytes, msg->buffer, sizeof(slot->first_bytes));
    msg->moved = sizeof(slot->first_bytes);
    publish_slot(link, slot, type_with_kind(SLOT_REFERENCE, msg->kind), 0);
    link->has_reference = true;
    link->reference_end = link->written;
    return true;
}

bool link_retire_reference(struct shm_link *link)
{
    if (serial_before(load_acquire(&link->out->consumed), link->reference_end))
        return false;
    link->has_reference = false;
    if (!load_relaxed(&link->out->refuses_references))
        ptl_finish(ptl_first(&link->queue), STATUS_OK);
    return true;
}

/* What was read counts only if the sender still holds the buffer afterwards. */
static bool read_from_sender(struct shm_link *link, void *to, uint64_t from, uint32_t bytes)
{
    if (!process_verify(&link->process) || process_read(&link->process, to, from, bytes) != bytes)
        return false;
    atomic_thread_fence(memory_order_acquire);
    return !load_acquire(&link->in->closed) && link_peer_is_alive(link);
}

static void copy_reference(struct shm_link *link, const struct shm_slot *slot)
{
    struct ptl_msg *msg = link->arriving;

    ptl_store(msg, 0, slot->first_bytes, sizeof(slot->first_bytes));
    msg->moved = sizeof(slot->first_bytes);
    if (msg->wanted > msg->moved &&
        !read_from_sender(link, msg->buffer + msg->moved, slot->address + msg->moved,
                          msg->wanted - msg->moved)) {
        store_relaxed(&link->in->refuses_references, true);
        return;
    }
    link->arriving = NULL;
    msg->moved = msg->length;
    ptl_up_done(msg, STATUS_OK);
}

/* A receive that is posted within a few passes saves a copy.  Passes are counted, and not time,
 * because they are far apart where ranks take turns on a CPU. */
static bool may_delay(struct shm_link *link, struct envelope envelope, enum message_kind kind)
{
    return link->state == LINK_UP && link->reference_delays < MOST_REFERENCE_DELAYS &&
           !load_relaxed(&link->shm->segment->asleep) &&
           ptl_up_is_unawaited(link->peer, envelope, kind);
}

bool link_read_reference(struct shm_link *link, const struct shm_slot *slot, enum message_kind kind)
{
    struct envelope envelope = { slot->tag_low, slot->tag_high, slot->length };

    if (may_delay(link, envelope, kind)) {
        link->reference_delays++;
        return false;
    }
    link->arriving = ptl_up_begin(link->peer, envelope, kind);
    if (!link->arriving)
        return false;
    link->reference_delays = 0;
    copy_reference(link, slot);
    return true;
}
