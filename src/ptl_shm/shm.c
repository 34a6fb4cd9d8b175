/* An endpoint's home and sockets. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

static bool create_home(struct shm *shm)
{
    pthread_mutexattr_t attributes;

    shm->home_fd = shm_memory_create(sizeof(*shm->home));
    shm->home = shm->home_fd < 0 ? NULL : shm_memory_map(shm->home_fd, sizeof(*shm->home));
    if (!shm->home)
        return false;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    errno = pthread_mutex_init(&shm->home->life, &attributes);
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
    return shm->epoll >= 0 && bind_socket(shm, SHM_BELL, SOCK_DGRAM, &shm->bell) &&
           bind_socket(shm, SHM_LISTENER, SOCK_SEQPACKET, &shm->listener) &&
           !listen(shm->listener, SHM_MAX_LINKS) && shm_listen(shm);
}

psm2_error_t shm_create(struct ptl_host *host, const struct config *config, struct shm **out,
                        struct failure *why)
{
    struct shm *shm = malloc(sizeof(*shm));

    if (!shm)
        return fail_errno(why, PSM2_NO_MEMORY, "cannot set up shared memory");
    *shm = (struct shm){
        .host = host,
        .slots = calloc(SHM_MAX_LINKS, sizeof(*shm->slots)),
        .may_pull = config->kassist != KASSIST_NONE,
        .home_fd = -1,
        .bell = -1,
        .listener = -1,
        .epoll = -1,
    };
    list_init(&shm->busy);
    list_init(&shm->links);
    list_init(&shm->sockets);
    block_pool_init(&shm->pool);
    if (!shm->slots || !create_home(shm) || !create_sockets(shm)) {
        psm2_error_t error = fail_errno(
            why, errno == EADDRINUSE ? PSM2_EPID_ALREADY_CONNECTED : PSM2_SHMEM_SEGMENT_ERR,
            "cannot set up shared memory");

        shm_destroy(shm);
        return error;
    }
    host->throttle = &shm->home->throttle;
    *out = shm;
    return PSM2_OK;
}

void shm_destroy(struct shm *shm)
{
    shm_close_sockets(shm);
    list_for_each_safe(at, &shm->links) {
        struct shm_link *link = container_of(at, struct shm_link, all);

        if (link->peer)
            link_break(link);
        link_destroy(link);
    }
    shm->host->throttle = &shm->host->private_throttle;
    if (shm->home)
        munmap(shm->home, sizeof(*shm->home));
    fd_close(shm->home_fd);
    fd_close(shm->bell);
    fd_close(shm->listener);
    fd_close(shm->epoll);
    free(shm->slots);
    free(shm);
}

void shm_begin_life(struct shm *shm)
{
    pthread_mutex_lock(&shm->home->life);
}

void shm_end_life(struct shm *shm)
{
    store_release(&shm->home->gone, true);
    pthread_mutex_unlock(&shm->home->life);
}

/* It sends nothing: an unread datagram counts against the sender, whose bell would fill up. */
bool shm_is_on_this_host(psm2_epid_t epid)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(epid, SHM_BELL, &address);
    int state = cancel_disable();
    int fd = fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool found = fd >= 0 && !connect(fd, (struct sockaddr *)&address, length);

    fd_close(fd);
    cancel_restore(state);
    return found;
}
