/* An endpoint's segment and sockets. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

static uint16_t choose_pool_size(void)
{
    size_t limit = shm_memory_limit(), blocks = SHM_MOST_BLOCKS;

    while (blocks > SHM_LEAST_BLOCKS && shm_segment_size(blocks * SHM_BLOCK_BYTES) > limit)
        blocks--;
    return blocks;
}

static size_t own_segment_size(const struct shm *shm)
{
    return shm_segment_size(shm->pool.size * SHM_BLOCK_BYTES);
}

static bool create_segment(struct shm *shm)
{
    pthread_mutexattr_t attributes;

    shm->segment_fd = shm_memory_create(own_segment_size(shm));
    shm->segment =
        shm->segment_fd < 0 ? NULL : shm_memory_map(shm->segment_fd, own_segment_size(shm));
    if (!shm->segment)
        return false;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    errno = pthread_mutex_init(&shm->segment->liveness, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return !errno;
}

static bool bind_socket(struct shm *shm, enum shm_service service, int type, int *fd)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(shm->host->epid, service, &address);

    *fd = fd_adopt(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return *fd >= 0 && !bind(*fd, (struct sockaddr *)&address, length);
}

static bool create_sockets(struct shm *shm)
{
    shm->epoll = fd_adopt(epoll_create1(EPOLL_CLOEXEC));
    return shm->epoll >= 0 && bind_socket(shm, SHM_WAKEUP, SOCK_DGRAM, &shm->wakeup_fd) &&
           bind_socket(shm, SHM_LISTENER, SOCK_SEQPACKET, &shm->listener) &&
           !listen(shm->listener, SHM_MAX_LINKS) && shm_listen(shm);
}

/* A live peer that has closed the link may only be answering the end of our background thread. */
static enum loss why_link_ends(const struct shm_link *link)
{
    return load_acquire(&link->in->closed) && !link_peer_is_alive(link) ? link_why_peer_ended(link)
                                                                        : LOSS_LEAVING;
}

/* What was sent stays readable by its receivers. */
static void shm_close(struct transport *transport)
{
    struct shm *shm = shm_of(transport);

    shm_close_sockets(shm);
    list_for_each_safe(at, &shm->links) {
        struct shm_link *link = container_of(at, struct shm_link, all);

        if (link->peer)
            link_break(link, why_link_ends(link));
        link_destroy(link);
    }
    if (shm->segment)
        munmap(shm->segment, own_segment_size(shm));
    fd_close(shm->segment_fd);
    fd_close(shm->wakeup_fd);
    fd_close(shm->listener);
    fd_close(shm->epoll);
    free(shm->by_index);
    free(shm);
}

/* Peers take the endpoint to be alive for as long as its background thread holds this mutex. */
static void shm_thread_started(struct transport *transport)
{
    struct shm *shm = shm_of(transport);

    pthread_mutex_lock(&shm->segment->liveness);
}

static void shm_thread_stopping(struct transport *transport)
{
    struct shm *shm = shm_of(transport);

    store_relaxed(&shm->segment->has_closed, true);
    store_release(&shm->segment->gone, true);
    pthread_mutex_unlock(&shm->segment->liveness);
}

static void shm_explain_silence(const struct peer *peer, char text[SILENCE_TEXT_MAX])
{
    (void)peer;
    snprintf(text, SILENCE_TEXT_MAX, "it is on this host, and is stopped or out of descriptors");
}

static const struct transport_ops shm_transport_ops = {
    .connect = shm_connect,
    .abandon_connect = shm_abandon_connect,
    .accept = shm_accept_handshakes,
    .is_local = shm_is_local,
    .thread_started = shm_thread_started,
    .thread_stopping = shm_thread_stopping,
    .housekeep = shm_housekeep,
    .prepare_sleep = shm_prepare_sleep,
    .end_sleep = shm_end_sleep,
    .close = shm_close,
    .explain_silence = shm_explain_silence,
};

enum status shm_open_transport(struct ptl_host *host, const struct config *config,
                               struct transport **out, struct failure *why)
{
    struct shm *shm = malloc(sizeof(*shm));

    if (!shm)
        return fail_errno(why, STATUS_NO_MEMORY, "cannot set up shared memory");
    *shm = (struct shm){
        .transport = { .ops = &shm_transport_ops,
                       .devices = { "shared memory" },
                       .sign_of_death = "its process has ended" },
        .host = host,
        .by_index = calloc(SHM_MAX_LINKS, sizeof(*shm->by_index)),
        .may_pull = config->kassist != KASSIST_NONE,
        .token = system_random(),
        .segment_fd = -1,
        .wakeup_fd = -1,
        .listener = -1,
        .epoll = -1,
    };
    list_init(&shm->busy);
    list_init(&shm->links);
    list_init(&shm->sockets);
    block_pool_init(&shm->pool, choose_pool_size());
    if (!shm->by_index || !create_segment(shm) || !create_sockets(shm)) {
        enum status error =
            fail_errno(why, errno == EADDRINUSE ? STATUS_ADDRESS_IN_USE : STATUS_NO_SHARED_MEMORY,
                       "cannot set up shared memory");

        shm_close(&shm->transport);
        return error;
    }
    shm->transport.listener = shm->epoll;
    *out = &shm->transport;
    return STATUS_OK;
}
