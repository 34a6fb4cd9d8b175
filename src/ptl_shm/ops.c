/* The transport's table of operations, and those of them that only inspect or break a link. */
#include "ptl_shm/write.h"

#include <stdio.h>

static void count_unread(struct shm_link *link, const struct shm_slot *slot, uint32_t *transfer,
                         struct traffic *unread)
{
    uint32_t control = load_relaxed(&slot->control);
    enum slot_type type = control_type(control);

    if (type <= SLOT_EAGER) {
        unread->messages += kind_has_user_data(control_kind(control));
    } else if (type == SLOT_CHUNK && !serial_before(slot->id, *transfer) &&
               serial_before(slot->id, link->chunked)) {
        unread->messages++;
        *transfer = slot->id + 1;
    }
}

/* Counts the unread messages in the ring.  The ring outlives its writer, so they are at risk, and
 * are counted, only once the peer has stopped reading. */
static struct traffic shm_unacknowledged(const struct peer *peer)
{
    struct shm_link *link = peer->link;
    struct traffic unread = { 0 };

    if (link->state == LINK_UP && !load_acquire(&link->in->closed))
        return unread;
    uint32_t count = MIN(link->written - load_acquire(&link->out->consumed), SHM_SLOTS);
    uint32_t transfer = fetched_number(load_relaxed(&link->out->fetched));
    bool is_half_read = load_relaxed(&link->out->next_slot) % CACHE_LINE;

    for (uint32_t number = link->written - count; number != link->written; number++) {
        struct shm_slot *slot = slot_at(link->out_slots, number);

        if (!slot_has_arrived(slot, number)) /* it was written before the ring widened */
            slot = slot_at(ring_narrow_slots(link->out), number);
        if (!is_half_read)
            count_unread(link, slot, &transfer, &unread);
        is_half_read = false;
        if (control_is_half(load_relaxed(&slot->control)))
            count_unread(link, slot_second_half(slot), &transfer, &unread);
    }
    return unread;
}

static bool shm_is_flushed(const struct peer *peer)
{
    const struct shm_link *link = peer->link;

    return list_is_empty(&link->accepting) && !shm_unacknowledged(peer).messages;
}

static void shm_reset(struct peer *peer)
{
    link_break(peer->link, LOSS_LEAVING);
}

static void shm_describe(const struct peer *peer, char *text, size_t size)
{
    const struct shm_link *link = peer->link;

    snprintf(text, size, "it is %s, and has %u slots of ours to read",
             link_peer_is_alive(link) ? "alive" : "gone",
             link->written - load_relaxed(&link->out->consumed));
}

const struct ptl_ops shm_ops = {
    .try_send = shm_try_send,
    .send = shm_send,
    .accept = shm_accept,
    .immediate_level = LEVEL_ACKNOWLEDGED,
    .is_flushed = shm_is_flushed,
    .unacknowledged = shm_unacknowledged,
    .reset = shm_reset,
    .describe = shm_describe,
};
