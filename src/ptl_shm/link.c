/* A link's life, and getting its peer's attention. */
#include "ptl_shm/link.h"

#include "base/system.h"

#include <errno.h>
#include <stdio.h>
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

void link_bring_up(struct shm_link *link)
{
    link->state = LINK_UP;
    peer_set_up(link->peer, PTL_SHM, &shm_ops, link);
    link_mark_busy(link); /* the peer may have rung already */
}

static void stop_polling(struct shm_link *link)
{
    struct shm *shm = link->shm;

    list_detach(&link->busy);
    for (unsigned i = 0; i < shm->hot_count; i++) {
        if (shm->hot[i] == link)
            shm->hot[i] = shm->hot[--shm->hot_count];
    }
}

/* Must come before any buffer is given back unsent, since the peer may be pulling from it. */
static void announce_close(struct shm_link *link)
{
    atomic_store(&link->out->closed, true);
    atomic_thread_fence(memory_order_seq_cst);
    if (link->peer_home) {
        link_ring(link);
        link_wake_peer(link);
    }
}

void link_destroy(struct shm_link *link)
{
    struct shm *shm = link->shm;

    if (link->state != LINK_ORPHANED)
        announce_close(link);
    stop_polling(link);
    blocks_release_all(&shm->pool, &link->blocks);
    shm->slots[link->slot] = NULL;
    list_remove(&link->all);
    munmap(link->segment, sizeof(*link->segment));
    if (link->peer_home)
        munmap(link->peer_home, shm_home_size(link->peer_pool_bytes));
    free(link);
}

void link_break(struct shm_link *link, enum loss loss)
{
    ptl_up_losing(link->peer, loss);
    announce_close(link);
    stop_polling(link);
    link_retire_pulled(link);
    if (link->arriving)
        ptl_up_done(link->arriving, PSM2_EPID_UNREACHABLE);
    ptl_fail_all(&link->streaming);
    ptl_fail_all(&link->offered);
    ptl_fail_all(&link->queue);
    ptl_fail_all(&link->fetching);
    ptl_fail_all(&link->accepting);
    link->state = LINK_ORPHANED;
    peer_set_down(link->peer, PSM2_EPID_UNREACHABLE);
    link->peer = NULL;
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

static void break_and_collect(struct shm_link *link, enum loss loss)
{
    struct psm2_epaddr *peer = link->peer;

    link_break(link, loss);
    peer_collect(peer);
}

enum loss link_why_peer_ended(const struct shm_link *link)
{
    if (link_peer_is_alive(link))
        return LOSS_RESET;
    return load_relaxed(&link->peer_home->has_closed) ? LOSS_CLOSED : LOSS_DIED;
}

bool link_reap(struct shm_link *link)
{
    if (link->state == LINK_CONNECTING)
        return false;
    if (link->state == LINK_CORRUPT)
        break_and_collect(link, LOSS_RULES);
    if (!load_acquire(&link->in->closed) && link_peer_is_alive(link))
        return false;
    if (link->state != LINK_ORPHANED) {
        link->state = LINK_ENDING;
        while (link_drain(link))
            continue;
        if (link_has_arrivals(link))
            return false; /* no room for them yet; the link is busy, and will be reaped again */
        break_and_collect(link, link_why_peer_ended(link));
    }
    link_destroy(link);
    return true;
}

void link_describe(const struct psm2_epaddr *peer, char *text, size_t size)
{
    const struct shm_link *link = peer->link;

    snprintf(text, size, "it is %s, and has %u cells of ours to read",
             link_peer_is_alive(link) ? "alive" : "gone",
             link->written - load_relaxed(&link->out->consumed));
}

void link_ring(struct shm_link *link)
{
    struct shm_home *home = link->peer_home;

    atomic_fetch_or(&home->doorbell[link->peer_slot / 64], UINT64_C(1) << link->peer_slot % 64);
    atomic_fetch_or(&home->doorbell_summary, UINT64_C(1) << link->peer_slot / 64);
}

NOINLINE void link_alert_reader(struct shm_link *link)
{
    if (!load_relaxed(&link->out->polled))
        link_ring(link);
    link_wake_peer(link);
}

static bool ring_bell(int from, psm2_epid_t epid)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(epid, SHM_BELL, &address);

    return sendto(from, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&address, length) >= 0 ||
           errno != EAGAIN;
}

void link_wake_peer(struct shm_link *link)
{
    if (!atomic_load(&link->peer_home->asleep) || !atomic_exchange(&link->peer_home->asleep, false))
        return;
    int state = cancel_disable();

    /* A datagram counts against its sender until it is read, so stopped peers may fill our bell. */
    if (!ring_bell(link->shm->bell, link->epid)) {
        int spare = fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

        ring_bell(spare, link->epid);
        fd_close(spare);
    }
    cancel_restore(state);
}
