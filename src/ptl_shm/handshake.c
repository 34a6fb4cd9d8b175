/* Making a link.  The caller connects to the listener's abstract socket, checks its uid, and sends
 * a greeting with its home and a new segment.  The answer carries the listener's home, or a
 * refusal. The socket is then closed.  When two calls cross, that of the lower epid stands. */
#include "base/proof.h"
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    MAX_CALLS = 32, /* descriptors in flight count against the user's limit */
    MAX_FDS = 2,
};

#define TRY_AGAIN PSM2_OK_NO_PROGRESS

/* The first two members are the same in every version. */
struct greeting {
    uint32_t version;
    uint32_t verdict; /* in an answer: a psm2_error_t, or TRY_AGAIN */
    psm2_epid_t from, to;
    uint32_t slot;
    uint32_t blocks;                        /* in its sender's pool */
    uint64_t token_address, inverted_token; /* see struct shm_process */
    uint32_t rank;                          /* its sender's, or RANK_UNKNOWN */
    uint32_t unused;
    uint64_t proof; /* of the job key, over all that is before it */
};

struct shm_socket {
    struct list link;
    int fd;
    pid_t pid;
    struct shm_link *call; /* NULL if the call is the peer's */
};

/* A greeting, and the descriptors that came with it. */
struct letter {
    struct greeting greeting;
    int fds[MAX_FDS];
};

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_FDS * sizeof(int))];
};

static uint64_t prove(const struct shm *shm, const struct greeting *greeting)
{
    return proof_of(shm->host->job_key, greeting, offsetof(struct greeting, proof));
}

static bool send_greeting(struct shm *shm, int socket, struct greeting greeting, const int *fds,
                          unsigned fd_count)
{
    union fd_space space = { .bytes = { 0 } };
    struct iovec part = { &greeting, sizeof(greeting) };
    struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

    greeting.version = SHM_VERSION;
    greeting.from = shm->host->epid;
    if (fd_count) {
        greeting.rank = shm->host->rank;
        greeting.blocks = shm->pool.size;
        greeting.token_address = (uintptr_t)&shm->token;
        greeting.inverted_token = ~shm->token;
        greeting.proof = prove(shm, &greeting);
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        space.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), fds, fd_count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

/* False if nothing has come yet.  A socket that was closed gives a refusal. */
static bool receive_letter(int socket, struct letter *letter)
{
    union fd_space space;
    struct iovec part = { &letter->greeting, sizeof(letter->greeting) };
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)
    };

    *letter = (struct letter){ .fds = { -1, -1 } };
    ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

    if (length <= 0) {
        letter->greeting = (struct greeting){ SHM_VERSION, .verdict = PSM2_EPID_UNREACHABLE };
        return length == 0 || errno != EAGAIN;
    }
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(letter->fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    for (unsigned i = 0; i < MAX_FDS; i++)
        letter->fds[i] = fd_adopt(letter->fds[i]);
    return true;
}

static psm2_error_t check_letter(const struct shm *shm, const struct letter *letter,
                                 unsigned fd_count)
{
    const struct greeting *greeting = &letter->greeting;

    if (greeting->version != SHM_VERSION)
        return PSM2_EPID_INVALID_VERSION;
    if (greeting->verdict)
        return greeting->verdict < PSM2_ERROR_LAST ? greeting->verdict : PSM2_EPID_INVALID_CONNECT;
    if (greeting->proof != prove(shm, greeting))
        return PSM2_EPID_INVALID_UUID_KEY;
    if (greeting->to != shm->host->epid || greeting->slot >= SHM_MAX_LINKS ||
        greeting->blocks < SHM_LEAST_BLOCKS || greeting->blocks > SHM_MOST_BLOCKS)
        return PSM2_EPID_INVALID_CONNECT;
    return letter->fds[fd_count - 1] < 0 ? PSM2_EP_NO_RESOURCES : PSM2_OK;
}

/* Takes over @fd.  NULL, with errno set, on failure: EPERM if the other end is another user's. */
static struct shm_socket *watch_socket(struct shm *shm, int fd)
{
    struct shm_socket *socket = malloc(sizeof(*socket));
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = socket };
    struct ucred other;
    socklen_t length = sizeof(other);

    if (socket && !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &length)) {
        errno = EPERM;
        if (other.uid == geteuid() && !epoll_ctl(shm->epoll, EPOLL_CTL_ADD, fd, &event)) {
            *socket = (struct shm_socket){ .fd = fd, .pid = other.pid };
            list_append(&shm->sockets, &socket->link);
            return socket;
        }
    }
    fd_close(fd);
    free(socket);
    return NULL;
}

static void close_socket(struct shm *shm, struct shm_socket *socket)
{
    int saved_errno = errno;

    if (socket->call) {
        socket->call->socket = NULL;
        shm->calls--;
    }
    epoll_ctl(shm->epoll, EPOLL_CTL_DEL, socket->fd, NULL);
    fd_close(socket->fd);
    list_remove(&socket->link);
    free(socket);
    errno = saved_errno;
}

static void end_call(struct shm_link *link, psm2_error_t error)
{
    struct psm2_epaddr *peer = link->peer;

    close_socket(link->shm, link->socket);
    link_destroy(link);
    if (error == TRY_AGAIN)
        peer_set_idle(peer);
    else
        peer_set_down(peer, error);
}

static struct shm_link *greet(struct shm *shm, struct psm2_epaddr *peer, int socket)
{
    int fds[MAX_FDS] = { shm->home_fd, shm_memory_create(sizeof(struct shm_segment)) };
    struct shm_segment *segment = fds[1] < 0 ? NULL : shm_memory_map(fds[1], sizeof(*segment));
    struct shm_link *link = segment ? link_create(shm, peer, segment, true) : NULL;

    if (link &&
        !send_greeting(shm, socket, (struct greeting){ .to = peer->epid, .slot = link->slot }, fds,
                       MAX_FDS)) {
        int cause = errno;

        link_destroy(link);
        link = NULL;
        errno = cause;
    }
    fd_close(fds[1]);
    return link;
}

static bool call(struct shm *shm, struct psm2_epaddr *peer)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(peer->epid, SHM_LISTENER, &address);
    int fd = fd_adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd < 0 || connect(fd, (struct sockaddr *)&address, length)) {
        fd_close(fd);
        return false;
    }
    struct shm_socket *socket = watch_socket(shm, fd);

    if (!socket)
        return false;
    socket->call = greet(shm, peer, fd);
    if (!socket->call) {
        close_socket(shm, socket);
        return false;
    }
    socket->call->socket = socket;
    shm->calls++;
    peer_set_connecting(peer, PTL_SHM, socket->call);
    return true;
}

psm2_error_t shm_connect(struct shm *shm, struct psm2_epaddr *peer, struct failure *why)
{
    int state = cancel_disable();
    unsigned plugs = stdio_plug();
    bool started = shm->calls >= MAX_CALLS || call(shm, peer);

    stdio_unplug(plugs);
    cancel_restore(state);
    if (started || errno == EAGAIN || errno == ETOOMANYREFS)
        return PSM2_OK;
    if (errno == EMFILE && shm->calls)
        return PSM2_OK; /* those in flight will give some back */
    if (errno == ECONNREFUSED || errno == EPIPE || errno == ECONNRESET)
        return PSM2_EPID_UNKNOWN;
    if (errno == EPERM)
        return fail(why, PSM2_EPID_INVALID_CONNECT, "it belongs to another user");
    if (errno == EUSERS)
        return fail(why, PSM2_EP_NO_RESOURCES, "an endpoint has at most %d peers on its host",
                    SHM_MAX_LINKS);
    return fail_errno(why, PSM2_SHMEM_SEGMENT_ERR, "cannot share memory with it");
}

void shm_abandon_connect(struct psm2_epaddr *peer)
{
    end_call(peer->link, PSM2_TIMEOUT);
}

/* Maps the home of a peer whose letter is in order.  False when memory has run out. */
static bool meet_peer(struct shm_link *link, const struct shm_socket *socket,
                      const struct letter *letter)
{
    const struct greeting *greeting = &letter->greeting;

    store_relaxed(&link->peer->rank, greeting->rank);
    link->peer_slot = greeting->slot;
    link->process = (struct shm_process){ link->shm->may_pull ? socket->pid : 0, false,
                                          greeting->token_address, greeting->inverted_token };
    link->peer_pool_bytes = greeting->blocks * SHM_BLOCK_BYTES;
    link->peer_home = shm_memory_map(letter->fds[0], shm_home_size(link->peer_pool_bytes));
    return link->peer_home;
}

/* Requires the peer's home, slot and process. */
static void link_bring_up(struct shm_link *link)
{
    link->state = LINK_UP;
    peer_set_up(link->peer, PTL_SHM, &shm_ops, link);
    link_mark_busy(link); /* the peer may have rung already */
}

static void take_answer(struct shm *shm, struct shm_socket *socket, const struct letter *letter)
{
    struct shm_link *link = socket->call;
    psm2_error_t error = check_letter(shm, letter, 1);

    if (error || !meet_peer(link, socket, letter)) {
        end_call(link, error ? error : PSM2_NO_MEMORY);
        return;
    }
    link_bring_up(link);
    close_socket(shm, socket);
}

/* Whether a call from @epid may go ahead.  It clears away an ended link, or a call that loses. */
static bool make_way(struct shm *shm, psm2_epid_t epid)
{
    struct psm2_epaddr *peer = peer_find(shm->host, epid);

    if (!peer || !peer->link)
        return peer == NULL || peer->state != PEER_UP;
    if (peer->kind != PTL_SHM)
        return false;
    if (peer->state == PEER_UP)
        return link_reap(peer->link);
    if (shm->host->epid < epid)
        return false;
    end_call(peer->link, TRY_AGAIN);
    return true;
}

static psm2_error_t welcome(struct shm *shm, struct shm_socket *socket, const struct letter *letter,
                            struct psm2_epaddr *peer)
{
    struct shm_segment *segment = shm_memory_map(letter->fds[1], sizeof(*segment));
    struct shm_link *link = segment ? link_create(shm, peer, segment, false) : NULL;

    if (!link)
        return errno == EUSERS ? PSM2_EP_NO_RESOURCES : PSM2_NO_MEMORY;
    bool is_mapped = meet_peer(link, socket, letter);
    struct greeting answer = { .to = peer->epid, .slot = link->slot };

    if (is_mapped && send_greeting(shm, socket->fd, answer, &shm->home_fd, 1)) {
        link_bring_up(link);
        return PSM2_OK;
    }
    link_destroy(link);
    return is_mapped ? TRY_AGAIN : PSM2_NO_MEMORY;
}

static void take_call(struct shm *shm, struct shm_socket *socket, const struct letter *letter)
{
    psm2_error_t error = check_letter(shm, letter, MAX_FDS);

    if (!error && !make_way(shm, letter->greeting.from))
        error = TRY_AGAIN;
    if (!error) {
        struct psm2_epaddr *peer = peer_get(shm->host, letter->greeting.from);

        error = peer ? welcome(shm, socket, letter, peer) : PSM2_NO_MEMORY;
        if (peer && error)
            peer_collect(peer);
    }
    if (error)
        send_greeting(shm, socket->fd, (struct greeting){ .verdict = error }, NULL, 0);
    close_socket(shm, socket);
}

static void read_socket(struct shm *shm, struct shm_socket *socket)
{
    struct letter letter;

    if (!receive_letter(socket->fd, &letter))
        return;
    if (socket->call)
        take_answer(shm, socket, &letter);
    else
        take_call(shm, socket, &letter);
    for (unsigned i = 0; i < MAX_FDS; i++)
        fd_close(letter.fds[i]);
}

static void accept_call(struct shm *shm)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    int fd = fd_adopt(accept4(shm->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    struct failure why;

    if (fd >= 0) {
        watch_socket(shm, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        fail_errno(&why, PSM2_EP_NO_RESOURCES, "a peer on this host must wait to connect");
        if (!atomic_flag_test_and_set(&warned))
            log_warning("%s", why.text);
        shm->deaf = !epoll_ctl(shm->epoll, EPOLL_CTL_DEL, shm->listener, NULL);
    }
}

bool shm_listen(struct shm *shm)
{
    struct epoll_event event = { .events = EPOLLIN };

    return !epoll_ctl(shm->epoll, EPOLL_CTL_ADD, shm->listener, &event);
}

int shm_handshake_fd(const struct shm *shm)
{
    return shm->epoll;
}

void shm_handshake(struct shm *shm)
{
    int state = cancel_disable();
    unsigned plugs = stdio_plug();
    struct epoll_event event;

    /* One event at a time, because handling one may close the socket of another. */
    for (unsigned i = 0; i < MAX_CALLS && epoll_wait(shm->epoll, &event, 1, 0) == 1; i++) {
        if (event.data.ptr)
            read_socket(shm, event.data.ptr);
        else
            accept_call(shm);
    }
    stdio_unplug(plugs);
    cancel_restore(state);
}

void shm_close_sockets(struct shm *shm)
{
    list_for_each_safe(at, &shm->sockets) {
        struct shm_socket *socket = container_of(at, struct shm_socket, link);

        if (socket->call)
            end_call(socket->call, PSM2_EP_WAS_CLOSED);
        else
            close_socket(shm, socket);
    }
}
