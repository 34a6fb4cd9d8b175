/* Creating a link, and telling whether its peer is alive. */
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

struct shm_link *link_create(struct shm *shm, struct psm2_epaddr *peer, struct shm_segment *segment,
                             bool is_caller)
{
    unsigned slot = 0;

    while (slot < SHM_MAX_LINKS && shm->slots[slot])
        slot++;
    struct shm_link *link = slot < SHM_MAX_LINKS ? malloc(sizeof(*link)) : NULL;

    if (!link) {
        munmap(segment, sizeof(*segment));
        errno = slot < SHM_MAX_LINKS ? ENOMEM : EUSERS;
        return NULL;
    }
    *link = (struct shm_link){
        .peer = peer,
        .shm = shm,
        .out = is_caller ? &segment->from_caller : &segment->from_listener,
        .in = is_caller ? &segment->from_listener : &segment->from_caller,
        .written = SHM_FIRST_CELL,
        .writable = SHM_FIRST_CELL + SHM_CELLS,
        .read = SHM_FIRST_CELL,
        .state = LINK_CONNECTING,
        .slot = slot,
        .segment = segment,
        .epid = peer->epid,
    };
    link->reading = lane_cell(link->in, link->read);
    link->written_at_read = link->written;
    if (is_caller) {
        store_relaxed(&link->out->consumed, SHM_FIRST_CELL);
        store_relaxed(&link->in->consumed, SHM_FIRST_CELL);
    }
    block_holder_init(&link->blocks, &link->out->consumed);
    list_init(&link->queue);
    list_init(&link->offered);
    list_init(&link->streaming);
    list_init(&link->accepting);
    list_init(&link->fetching);
    list_init(&link->busy);
    list_append(&shm->links, &link->all);
    shm->slots[slot] = link;
    return link;
}

bool link_peer_is_alive(const struct shm_link *link)
{
    struct shm_home *home = link->peer_home;

    if (load_acquire(&home->gone))
        return false;
    int result = pthread_mutex_trylock(&home->life);

    if (result == EBUSY)
        return true;
    store_release(&home->gone, true);
    if (result == 0 || result == EOWNERDEAD)
        pthread_mutex_unlock(&home->life);
    return false;
}
