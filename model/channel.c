#include "channel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static char root[sizeof(struct sockaddr_un)];

/* Keeps a copy, for programs that clear their environment. */
__attribute__((constructor)) static void remember_root(void)
{
    const char *value = getenv(ROOT_VARIABLE);

    if (value)
        snprintf(root, sizeof(root), "%s", value);
}

const char *channel_root(void)
{
    return root[0] ? root : getenv(ROOT_VARIABLE);
}

int channel_connect(bool close_on_exec)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    const char *directory = channel_root();

    if (!directory)
        return -ENODEV;
    snprintf(address.sun_path, sizeof(address.sun_path), "%.100s/socket", directory);

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | (close_on_exec ? SOCK_CLOEXEC : 0), 0);
    if (fd < 0)
        return -errno;
    while (syscall(SYS_connect, fd, &address, sizeof(address)) < 0) {
        if (errno != EINTR) {
            syscall(SYS_close, fd);
            return -ENODEV;
        }
    }
    return fd;
}

int channel_send(int socket, const void *message, size_t size, int passed)
{
    union rights rights = { .bytes = { 0 } };
    struct iovec vector = { (void *)message, size };
    struct msghdr header = { .msg_iov = &vector, .msg_iovlen = 1 };

    if (passed >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(int));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), &passed, sizeof(int));
        header.msg_control = &rights;
        header.msg_controllen = sizeof(rights);
    }
    while (syscall(SYS_sendmsg, socket, &header, MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return -EIO;
    return 0;
}

int64_t channel_exchange(int socket, const struct request *request, int *passed)
{
    struct reply reply = { -EIO };
    union rights rights = { .bytes = { 0 } };
    struct iovec vector = { &reply, sizeof(reply) };
    struct msghdr header = { .msg_iov = &vector,
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights) };

    if (channel_send(socket, request, sizeof(*request), -1) < 0)
        return -EIO;
    while (syscall(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC) < 0)
        if (errno != EINTR)
            return -EIO;
    if (reply.result >= 0 && passed) {
        if (rights.header.cmsg_type != SCM_RIGHTS)
            return -EMFILE;
        memcpy(passed, CMSG_DATA(&rights.header), sizeof(int));
    }
    return reply.result;
}

int64_t channel_ask(const struct request *request, int *passed)
{
    int socket = channel_connect(true);

    if (socket < 0)
        return socket;
    int64_t result = channel_exchange(socket, request, passed);
    syscall(SYS_close, socket);
    return result;
}
