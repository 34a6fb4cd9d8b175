/* Ending a link: breaking it, delivering what an ended peer had sent, and freeing it. */
#include "ptl_shm/link.h"

#include <stdlib.h>
#include <sys/mman.h>

static void stop_polling(struct shm_link *link)
{
    struct shm *shm = link->shm;

    list_detach(&link->busy);
    for (unsigned i = 0; i < shm->hot_count; i++) {
        if (shm->hot[i] == link)
            shm->hot[i] = shm->hot[--shm->hot_count];
    }
}

/* Must come before any unsent buffer returns to its user, since the peer may be pulling from it. */
static void announce_close(struct shm_link *link)
{
    atomic_store(&link->out->closed, true);
    atomic_thread_fence(memory_order_seq_cst);
    if (link->peer_segment) {
        link_set_doorbell(link);
        link_wake_peer(link);
    }
}

void link_destroy(struct shm_link *link)
{
    struct shm *shm = link->shm;

    if (link->state != LINK_BROKEN)
        announce_close(link);
    stop_polling(link);
    block_holder_fini(&shm->pool, &link->blocks);
    shm->wide_rings -= slots_are_wide(link->out_slots);
    shm->by_index[link->index] = NULL;
    list_remove(&link->all);
    munmap(link->rings, sizeof(*link->rings));
    if (link->peer_segment)
        munmap(link->peer_segment, shm_segment_size(link->peer_pool_bytes));
    free(link);
}

void link_break(struct shm_link *link, enum loss loss)
{
    link_retire_read(link);
    ptl_up_losing(link->peer, loss);
    announce_close(link);
    stop_polling(link);
    link_retire_read(link);
    if (link->arriving)
        ptl_up_done(link->arriving, STATUS_UNREACHABLE);
    transfer_fail_all(&link->chunking);
    transfer_fail_all(&link->offered);
    ptl_fail_all(&link->unread);
    ptl_fail_all(&link->queue);
    transfer_fail_all(&link->fetching);
    transfer_fail_all(&link->accepting);
    link->state = LINK_BROKEN;
    peer_set_down(link->peer, STATUS_UNREACHABLE);
    link->peer = NULL;
}

static void break_and_collect(struct shm_link *link, enum loss loss)
{
    struct peer *peer = link->peer;

    link_break(link, loss);
    peer_collect(peer);
}

enum loss link_why_peer_ended(const struct shm_link *link)
{
    if (link_peer_is_alive(link))
        return LOSS_RESET;
    return load_relaxed(&link->peer_segment->has_closed) ? LOSS_CLOSED : LOSS_DIED;
}

bool link_reap(struct shm_link *link)
{
    if (link->state == LINK_CONNECTING)
        return false;
    if (link->state == LINK_CORRUPT)
        break_and_collect(link, LOSS_RULES);
    if (!load_acquire(&link->in->closed) && link_peer_is_alive(link))
        return false;
    if (link->state != LINK_BROKEN) {
        link->state = LINK_ENDING;
        while (link_drain_any(link))
            continue;
        if (link_has_arrivals(link))
            return false; /* no room for them yet; the link is busy, and will be reaped again */
        break_and_collect(link, link_why_peer_ended(link));
    }
    link_destroy(link);
    return true;
}
