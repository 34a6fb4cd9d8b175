/* The queues of a ring's writing end, and the steps of a rendezvous. */
#include "ptl_shm/write.h"

enum { CHUNKS_PER_PUSH = 8, SENDS_PER_RETRY = 64 };

/* Exports a GPU buffer and puts its handle in the pool.  Returns the offset, or BLOCKS_NO_ROOM. */
static COLD int32_t write_gpu_handle(struct shm_link *link, struct ptl_msg *msg)
{
    struct ptl_export handle;
    int32_t pool_offset = blocks_reserve(&link->shm->pool, &link->blocks, sizeof(handle),
                                         BLOCK_BOTTOM, link->written + 1);

    if (pool_offset != BLOCKS_NO_ROOM) {
        ptl_up_export(msg, &handle);
        memcpy(link->shm->segment->pool + pool_offset, &handle, sizeof(handle));
    }
    return pool_offset;
}

static bool write_offer(struct shm_link *link, struct ptl_msg *msg)
{
    if (!has_slots(link, 1) || !transfer_assign_id(msg->transfer))
        return false;
    bool is_staged = ptl_up_is_staged(msg);
    int32_t pool_offset = is_staged ? write_gpu_handle(link, msg) : 0;

    if (pool_offset == BLOCKS_NO_ROOM) {
        transfer_release_id(msg->transfer);
        return false;
    }
    struct shm_slot *slot = next_slot(link);

    slot->pool_offset = pool_offset;
    slot->tag_low = msg->tag.low;
    slot->tag_high = msg->tag.high;
    slot->length = msg->transfer->length;
    slot->id = msg->transfer->id;
    slot->address = (uintptr_t)msg->buffer;
    publish_slot(link, slot, type_with_kind(is_staged ? SLOT_GPU_OFFER : SLOT_OFFER, msg->kind), 0);
    list_remove(&msg->link);
    list_append(&link->offered, &msg->transfer->link);
    return true;
}

static unsigned write_queued(struct shm_link *link)
{
    struct ptl_msg *msg;
    unsigned count = 0;

    for (; count < SHM_SLOTS && (msg = ptl_first(&link->queue)); count++) {
        if (!(msg->transfer ? write_offer(link, msg) : link_write_eager(link, msg)))
            break;
    }
    return count;
}

static unsigned write_acceptances(struct shm_link *link)
{
    struct transfer *transfer;
    unsigned count = 0;

    for (; (transfer = transfer_first(&link->accepting)) && has_slots(link, 1); count++) {
        struct shm_slot *slot = next_slot(link);

        slot->id = transfer->remote_id;
        slot->length = transfer->wanted;
        publish_slot(link, slot, transfer->is_declined ? SLOT_DECLINE : SLOT_ACCEPT, 0);
        if (transfer->wanted)
            list_move(&link->fetching, &transfer->link);
        else
            transfer_finish(transfer, STATUS_OK);
    }
    return count;
}

/* The fence orders the user's next write to the buffer after the store to `chunked`; see
 * link_pull().  A release fence would not hold back the non-temporal stores of a large memcpy. */
static void finish_chunking(struct shm_link *link, struct transfer *transfer)
{
    store_release(&link->out->chunked, ++link->chunked);
    atomic_thread_fence(memory_order_seq_cst);
    transfer_finish(transfer, STATUS_OK);
}

static unsigned retire_fetched(struct shm_link *link)
{
    struct transfer *transfer;
    unsigned count = 0;

    for (; (transfer = transfer_first(&link->chunking)); count++) {
        uint64_t fetched = load_acquire(&link->out->fetched);

        if (fetched_number(fetched) == link->chunked)
            transfer->moved =
                MAX(transfer->moved, MIN(fetched_bytes(fetched), transfer->wanted - 1));
        if (!serial_before(link->chunked, fetched_number(fetched)))
            break;
        finish_chunking(link, transfer);
    }
    return count;
}

unsigned link_retire_read(struct shm_link *link)
{
    unsigned count = retire_fetched(link);

    count += unlikely(link->has_reference) && link_retire_reference(link);
    for (struct ptl_msg *msg; (msg = ptl_first(&link->unread)); count++) {
        if (serial_before(load_acquire(&link->out->consumed), msg->moved))
            break;
        ptl_finish(msg, STATUS_OK);
    }
    return count;
}

static COLD bool abort_chunking(struct shm_link *link, struct transfer *transfer)
{
    struct shm_slot *slot = next_slot(link);

    slot->id = link->chunked;
    publish_slot(link, slot, SLOT_CHUNK, 0);
    finish_chunking(link, transfer);
    return true;
}

static bool write_chunk(struct shm_link *link, struct transfer *transfer)
{
    uint64_t wanted = transfer->wanted;
    uint32_t bytes = MIN(fragment_size(link, wanted), wanted - transfer->moved);

    if (!bytes)
        return false; /* it waits to be delivered, which link_retire_read() will see */
    /* No chunks once the peer has been told that it may stop reading: the last one would complete a
     * send whose data may be lost. */
    if (!has_slots(link, 1) || unlikely(ptl_up_has_said_break(link->peer)))
        return false;
    enum ptl_read read = ptl_up_read(transfer->msg, transfer->moved + bytes);

    if (unlikely(read != PTL_READ))
        return read == PTL_UNREADABLE && abort_chunking(link, transfer);
    int32_t pool_offset =
        blocks_reserve(&link->shm->pool, &link->blocks, bytes, BLOCK_BOTTOM, link->written + 1);

    if (pool_offset == BLOCKS_NO_ROOM && bytes > SMALL_BLOCK_BYTES &&
        blocks_may_take_small(&link->blocks)) {
        bytes = SMALL_BLOCK_BYTES;
        pool_offset =
            blocks_reserve(&link->shm->pool, &link->blocks, bytes, BLOCK_BOTTOM, link->written + 1);
    }
    struct shm_slot *slot = next_slot(link);

    if (pool_offset == BLOCKS_NO_ROOM)
        return false;
    link_copy_to_pool(link, pool_offset, transfer_data(transfer, transfer->moved), bytes);
    slot->pool_offset = pool_offset;
    slot->id = link->chunked;
    slot->offset = transfer->moved;
    publish_slot(link, slot, SLOT_CHUNK, bytes);
    transfer->moved += bytes;
    plan_long_payload(link, transfer->moved == wanted ? MIN(wanted, SHM_BLOCK_BYTES) : 0);
    if (transfer->moved == wanted && !awaits_reader(transfer->msg))
        finish_chunking(link, transfer);
    return true;
}

static unsigned write_chunks(struct shm_link *link)
{
    unsigned retired = link_retire_read(link), count = 0;
    struct transfer *transfer;

    while (count < CHUNKS_PER_PUSH && (transfer = transfer_first(&link->chunking)) &&
           write_chunk(link, transfer))
        count++;
    return retired + count;
}

unsigned link_write_pending(struct shm_link *link)
{
    unsigned count = write_acceptances(link);

    count += write_queued(link);
    return count + write_chunks(link);
}

/* A full ring is tried again now and then, so that the reader works while a long burst is posted.
 */
void shm_send(struct ptl_msg *msg)
{
    struct shm_link *link = msg->peer->link;
    bool is_next = list_is_empty(&link->queue);

    list_append(&link->queue, &msg->link);
    if (is_next || ++link->queued % SENDS_PER_RETRY == 0)
        write_queued(link);
    if (!list_is_empty(&link->queue))
        link_mark_busy(link);
}

/* Data copied through a GPU handle is valid only if the sender still exports the buffer afterwards,
 * so such a receive fails if the sender has closed the link. */
void shm_accept(struct transfer *transfer)
{
    struct shm_link *link = transfer->msg->peer->link;

    if (unlikely(transfer->sender_is_staged) && atomic_load(&link->in->closed)) {
        ptl_up_done(transfer->msg, STATUS_UNREACHABLE);
        return;
    }
    list_append(&link->accepting, &transfer->link);
    write_acceptances(link);
    link_mark_busy(link);
}
