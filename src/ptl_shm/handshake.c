/* The handshake that makes a link.  The connector connects to the listener's abstract socket,
 * checks its uid, and sends a hello with its own segment and a new ring pair.  The reply is a hello
 * with the listener's segment, or an error.  The socket is then closed.  When two endpoints connect
 * to each other at once, the attempt of the lower epid wins. */
#include "base/proof.h"
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    MAX_CONNECTS = 32, /* descriptors in flight count against the user's limit */
    MAX_FDS = 2,
};

#define TRY_AGAIN STATUS_TRY_AGAIN
#define LEAST_BACKOFF MILLISECOND
#define MOST_BACKOFF (32 * MILLISECOND)

/* The first two members are the same in every version. */
struct hello {
    uint32_t version;
    uint32_t status; /* in a reply: a enum status, or TRY_AGAIN */
    epid_t from, to;
    uint32_t link_index;
    uint32_t blocks;                        /* in its sender's pool */
    uint64_t token_address, inverted_token; /* see struct shm_process */
    uint32_t rank;                          /* its sender's, or RANK_UNKNOWN */
    uint32_t unused;
    uint64_t proof; /* of the job key, computed over all the members above */
};

struct shm_socket {
    struct list link;
    int fd;
    pid_t pid;
    struct shm_link *connecting; /* NULL if the peer is the connector */
};

/* A hello, and the descriptors that came with it. */
struct received_hello {
    struct hello hello;
    int fds[MAX_FDS];
};

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MAX_FDS * sizeof(int))];
};

static uint64_t hello_proof(const struct shm *shm, const struct hello *hello)
{
    return proof_of(shm->host->job_key, hello, offsetof(struct hello, proof));
}

static bool send_hello(struct shm *shm, int socket, struct hello hello, const int *fds,
                       unsigned fd_count)
{
    union fd_space space = { .bytes = { 0 } };
    struct iovec part = { &hello, sizeof(hello) };
    struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

    hello.version = SHM_VERSION;
    hello.from = shm->host->epid;
    if (fd_count) {
        hello.rank = shm->host->rank;
        hello.blocks = shm->pool.size;
        hello.token_address = (uintptr_t)&shm->token;
        hello.inverted_token = ~shm->token;
        hello.proof = hello_proof(shm, &hello);
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        space.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), fds, fd_count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

/* False if nothing has come yet.  A closed socket reads as a hello with an error status. */
static bool receive_hello(int socket, struct received_hello *received)
{
    union fd_space space;
    struct iovec part = { &received->hello, sizeof(received->hello) };
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof(space)
    };

    *received = (struct received_hello){ .fds = { -1, -1 } };
    ssize_t length = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);

    if (length <= 0) {
        received->hello = (struct hello){ SHM_VERSION, .status = STATUS_UNREACHABLE };
        return length == 0 || errno != EAGAIN;
    }
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);

    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(received->fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
    for (unsigned i = 0; i < MAX_FDS; i++)
        received->fds[i] = fd_adopt(received->fds[i]);
    return true;
}

static enum status check_hello(const struct shm *shm, const struct received_hello *received,
                               unsigned fd_count)
{
    const struct hello *hello = &received->hello;

    if (hello->version != SHM_VERSION)
        return STATUS_OTHER_VERSION;
    if (hello->status)
        return status_from_peer(hello->status);
    if (hello->proof != hello_proof(shm, hello))
        return STATUS_OTHER_KEY;
    if (hello->to != shm->host->epid || hello->link_index >= SHM_MAX_LINKS ||
        hello->blocks < SHM_LEAST_BLOCKS || hello->blocks > SHM_MOST_BLOCKS)
        return STATUS_REFUSED;
    if (received->fds[fd_count - 1] >= 0)
        return STATUS_OK;
    /* We had no descriptor free, but any other handshake that is under way will free one. */
    return shm->sockets.next != shm->sockets.prev ? TRY_AGAIN : STATUS_NO_RESOURCES;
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

    if (socket->connecting) {
        socket->connecting->socket = NULL;
        shm->connects--;
    }
    epoll_ctl(shm->epoll, EPOLL_CTL_DEL, socket->fd, NULL);
    fd_close(socket->fd);
    list_remove(&socket->link);
    free(socket);
    errno = saved_errno;
}

static void fail_connect(struct shm_link *link, enum status error)
{
    struct peer *peer = link->peer;

    close_socket(link->shm, link->socket);
    link_destroy(link);
    if (error == TRY_AGAIN)
        peer_set_idle(peer);
    else
        peer_set_down(peer, error);
}

static struct shm_link *create_link_and_send_hello(struct shm *shm, struct peer *peer, int socket)
{
    int fds[MAX_FDS] = { shm->segment_fd, shm_memory_create(sizeof(struct shm_ring_pair)) };
    struct shm_ring_pair *rings = fds[1] < 0 ? NULL : shm_memory_map(fds[1], sizeof(*rings));
    struct shm_link *link = rings ? link_create(shm, peer, rings, true) : NULL;

    if (link &&
        !send_hello(shm, socket, (struct hello){ .to = peer->epid, .link_index = link->index }, fds,
                    MAX_FDS)) {
        int cause = errno;

        link_destroy(link);
        link = NULL;
        errno = cause;
    }
    fd_close(fds[1]);
    return link;
}

static bool start_connect(struct shm *shm, struct peer *peer)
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
    peer->seen_on_host = true;
    socket->connecting = create_link_and_send_hello(shm, peer, fd);
    if (!socket->connecting) {
        close_socket(shm, socket);
        return false;
    }
    socket->connecting->socket = socket;
    shm->connects++;
    peer_set_connecting(peer, PTL_SHM, socket->connecting);
    return true;
}

/* Whether an attempt failed for want of descriptors that other handshakes will free. */
static bool is_passing_shortage(const struct shm *shm, int error)
{
    return error == ETOOMANYREFS || (error == EMFILE && !list_is_empty(&shm->sockets));
}

/* Attempts at our other peers on this host would fail too, and take CPU time from the ranks that
 * are to free the descriptors.  So they wait a while, or until a handshake succeeds. */
static void back_off(struct shm *shm)
{
    shm->backoff = MIN(MAX(2 * shm->backoff, LEAST_BACKOFF), MOST_BACKOFF);
    shm->next_connect = clock_now() + shm->backoff;
}

enum status shm_connect(struct transport *transport, struct peer *peer,
                        const struct contact *contact, struct failure *why)
{
    struct shm *shm = shm_of(transport);

    (void)contact;
    if (shm->connects >= MAX_CONNECTS || (peer->seen_on_host && clock_now() < shm->next_connect))
        return STATUS_OK;
    int state = cancel_disable();
    unsigned plugs = stdio_plug();
    bool started = start_connect(shm, peer);

    stdio_unplug(plugs);
    cancel_restore(state);
    if (started || errno == EAGAIN)
        return STATUS_OK;
    if (is_passing_shortage(shm, errno)) {
        back_off(shm);
        return STATUS_OK;
    }
    if (errno == ECONNREFUSED || errno == EPIPE || errno == ECONNRESET)
        return STATUS_UNKNOWN_PEER;
    if (errno == EPERM)
        return fail(why, STATUS_REFUSED, "it belongs to another user");
    if (errno == EUSERS)
        return fail(why, STATUS_NO_RESOURCES, "an endpoint has at most %d peers on its host",
                    SHM_MAX_LINKS);
    return fail_errno(why, STATUS_NO_SHARED_MEMORY, "cannot share memory with it");
}

void shm_abandon_connect(struct peer *peer)
{
    fail_connect(peer->link, STATUS_TIMED_OUT);
}

/* Takes the peer's details from a checked hello, and maps its segment.  False if that fails. */
static bool map_peer_segment(struct shm_link *link, const struct shm_socket *socket,
                             const struct received_hello *received)
{
    const struct hello *hello = &received->hello;

    store_relaxed(&link->peer->rank, hello->rank);
    link->peer_index = hello->link_index;
    link->process = (struct shm_process){ link->shm->may_pull ? socket->pid : 0, false,
                                          hello->token_address, hello->inverted_token };
    link->peer_pool_bytes = hello->blocks * SHM_BLOCK_BYTES;
    link->peer_segment = shm_memory_map(received->fds[0], shm_segment_size(link->peer_pool_bytes));
    return link->peer_segment;
}

/* Must follow map_peer_segment(). */
static void link_bring_up(struct shm_link *link)
{
    link->shm->backoff = link->shm->next_connect = 0;
    link->state = LINK_UP;
    peer_set_up(link->peer, PTL_SHM, &shm_ops, link);
    link_mark_busy(link); /* the peer may have set its doorbell bit already */
}

static void handle_hello_reply(struct shm *shm, struct shm_socket *socket,
                               const struct received_hello *received)
{
    struct shm_link *link = socket->connecting;
    enum status error = check_hello(shm, received, 1);

    if (error || !map_peer_segment(link, socket, received)) {
        fail_connect(link, error ? error : STATUS_NO_MEMORY);
        return;
    }
    link_bring_up(link);
    close_socket(shm, socket);
}

/* Returns whether a hello from @epid may be accepted.  To allow it, this destroys a link that has
 * ended, or gives up our own attempt to connect if the peer's wins. */
static bool clear_old_link(struct shm *shm, epid_t epid)
{
    struct peer *peer = peer_find(shm->host, epid);

    if (!peer || !peer->link)
        return peer == NULL || peer->state != PEER_UP;
    if (peer->kind != PTL_SHM)
        return false;
    if (peer->state == PEER_UP)
        return link_reap(peer->link);
    if (shm->host->epid < epid)
        return false;
    fail_connect(peer->link, TRY_AGAIN);
    return true;
}

static enum status accept_link(struct shm *shm, struct shm_socket *socket,
                               const struct received_hello *received, struct peer *peer)
{
    struct shm_ring_pair *rings = shm_memory_map(received->fds[1], sizeof(*rings));
    struct shm_link *link = rings ? link_create(shm, peer, rings, false) : NULL;

    if (!link)
        return errno == EUSERS ? STATUS_NO_RESOURCES : STATUS_NO_MEMORY;
    bool is_mapped = map_peer_segment(link, socket, received);
    struct hello reply = { .to = peer->epid, .link_index = link->index };

    if (is_mapped && send_hello(shm, socket->fd, reply, &shm->segment_fd, 1)) {
        link_bring_up(link);
        return STATUS_OK;
    }
    link_destroy(link);
    return is_mapped ? TRY_AGAIN : STATUS_NO_MEMORY;
}

static void handle_hello(struct shm *shm, struct shm_socket *socket,
                         const struct received_hello *received)
{
    enum status error = check_hello(shm, received, MAX_FDS);

    if (!error && !clear_old_link(shm, received->hello.from))
        error = TRY_AGAIN;
    if (!error) {
        struct peer *peer = peer_get(shm->host, received->hello.from);

        error = peer ? accept_link(shm, socket, received, peer) : STATUS_NO_MEMORY;
        if (peer && error)
            peer_collect(peer);
    }
    if (error)
        send_hello(shm, socket->fd, (struct hello){ .status = error }, NULL, 0);
    close_socket(shm, socket);
}

static void read_handshake_socket(struct shm *shm, struct shm_socket *socket)
{
    struct received_hello received;

    if (!receive_hello(socket->fd, &received))
        return;
    if (socket->connecting)
        handle_hello_reply(shm, socket, &received);
    else
        handle_hello(shm, socket, &received);
    for (unsigned i = 0; i < MAX_FDS; i++)
        fd_close(received.fds[i]);
}

static void accept_socket(struct shm *shm)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    int fd = fd_adopt(accept4(shm->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
    struct failure why;

    if (fd >= 0) {
        watch_socket(shm, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        fail_errno(&why, STATUS_NO_RESOURCES, "a peer on this host must wait to connect");
        if (!atomic_flag_test_and_set(&warned))
            log_warning("%s", why.text);
        shm->listener_paused = !epoll_ctl(shm->epoll, EPOLL_CTL_DEL, shm->listener, NULL);
    }
}

bool shm_listen(struct shm *shm)
{
    struct epoll_event event = { .events = EPOLLIN };

    return !epoll_ctl(shm->epoll, EPOLL_CTL_ADD, shm->listener, &event);
}

void shm_accept_handshakes(struct transport *transport)
{
    struct shm *shm = shm_of(transport);
    int state = cancel_disable();
    unsigned plugs = stdio_plug();
    struct epoll_event event;

    /* One event at a time, because handling one may close the socket of another. */
    for (unsigned i = 0; i < MAX_CONNECTS && epoll_wait(shm->epoll, &event, 1, 0) == 1; i++) {
        if (event.data.ptr)
            read_handshake_socket(shm, event.data.ptr);
        else
            accept_socket(shm);
    }
    stdio_unplug(plugs);
    cancel_restore(state);
}

void shm_close_sockets(struct shm *shm)
{
    list_for_each_safe(at, &shm->sockets) {
        struct shm_socket *socket = container_of(at, struct shm_socket, link);

        if (socket->connecting)
            fail_connect(socket->connecting, STATUS_CLOSED);
        else
            close_socket(shm, socket);
    }
}
