/* Creating a link, and telling whether its peer is alive. */
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

struct shm_link *link_create(struct shm *shm, struct peer *peer, struct shm_ring_pair *rings,
                             bool is_connector)
{
    unsigned index = 0;

    while (index < SHM_MAX_LINKS && shm->by_index[index])
        index++;
    struct shm_link *link = index < SHM_MAX_LINKS ? malloc(sizeof(*link)) : NULL;

    if (!link) {
        munmap(rings, sizeof(*rings));
        errno = index < SHM_MAX_LINKS ? ENOMEM : EUSERS;
        return NULL;
    }
    *link = (struct shm_link){
        .peer = peer,
        .shm = shm,
        .out = is_connector ? &rings->from_connector : &rings->from_listener,
        .in = is_connector ? &rings->from_listener : &rings->from_connector,
        .written = SHM_FIRST_SLOT,
        .writable = SHM_FIRST_SLOT + SHM_NARROW_SLOTS - 1,
        .read = SHM_FIRST_SLOT,
        .last_tiny_sent = 1,
        .state = LINK_CONNECTING,
        .index = index,
        .rings = rings,
        .epid = peer->epid,
    };
    link->out_slots = ring_narrow_slots(link->out);
    link->in_slots = ring_narrow_slots(link->in);
    link->reading = slot_at(link->in_slots, link->read);
    link->written_at_read = link->preowned_until = link->written;
    if (is_connector) {
        store_relaxed(&link->out->consumed, SHM_FIRST_SLOT);
        store_relaxed(&link->in->consumed, SHM_FIRST_SLOT);
    }
    block_holder_init(&shm->pool, &link->blocks, &link->out->consumed);
    list_init(&link->queue);
    list_init(&link->unread);
    list_init(&link->offered);
    list_init(&link->chunking);
    list_init(&link->accepting);
    list_init(&link->fetching);
    list_init(&link->busy);
    list_append(&shm->links, &link->all);
    shm->by_index[index] = link;
    return link;
}

bool link_peer_is_alive(const struct shm_link *link)
{
    struct shm_segment *segment = link->peer_segment;

    if (load_acquire(&segment->gone))
        return false;
    int result = pthread_mutex_trylock(&segment->liveness);

    if (result == EBUSY)
        return true;
    store_release(&segment->gone, true);
    if (result == 0 || result == EOWNERDEAD)
        pthread_mutex_unlock(&segment->liveness);
    return false;
}
