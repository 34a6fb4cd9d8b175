#include "meet.h"

#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { CONNECT_TRIES = 100, CONNECT_PAUSE_US = 100000 };

int meet_fork(pid_t *child)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || (*child = fork()) < 0)
        err(1, "cannot start the peer");
    close(ends[*child == 0 ? 0 : 1]);
    return ends[*child == 0 ? 1 : 0];
}

static struct addrinfo *resolve(const char *where, int flags)
{
    const struct addrinfo hints = { .ai_family = AF_INET,
                                    .ai_socktype = SOCK_STREAM,
                                    .ai_flags = flags | AI_NUMERICSERV };
    const char *colon = strrchr(where, ':');
    const char *port = colon ? colon + 1 : where;
    char *host = colon ? strndup(where, colon - where) : NULL;
    char *end;
    long number = strtol(port, &end, 10);
    struct addrinfo *address;

    if (*end || number < 1 || number > 65535)
        errx(2, "%s: must end in a port from 1 to 65535", where);
    int error = getaddrinfo(host, port, &hints, &address);
    if (error)
        errx(1, "%s: %s", where, gai_strerror(error));
    free(host);
    return address;
}

static int open_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    if (fd < 0)
        err(1, "socket");
    return fd;
}

int meet_listen(const char *where)
{
    struct addrinfo *address = resolve(where, AI_PASSIVE);
    int listener = open_socket(), on = 1, peer;

    if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
        bind(listener, address->ai_addr, address->ai_addrlen) || listen(listener, 1) ||
        (peer = accept(listener, NULL, NULL)) < 0)
        err(1, "cannot listen at %s", where);
    close(listener);
    freeaddrinfo(address);
    return peer;
}

int meet_connect(const char *where)
{
    struct addrinfo *address = resolve(where, 0);

    for (int tries = 1;; tries++) {
        int peer = open_socket();

        if (connect(peer, address->ai_addr, address->ai_addrlen) == 0) {
            freeaddrinfo(address);
            return peer;
        }
        if (errno != ECONNREFUSED || tries == CONNECT_TRIES)
            err(1, "cannot connect to %s", where);
        close(peer);
        usleep(CONNECT_PAUSE_US);
    }
}

void meet_swap(int peer, const void *mine, void *theirs, size_t size)
{
    if (send(peer, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
        recv(peer, theirs, size, MSG_WAITALL) != (ssize_t)size)
        errx(1, "the peer left before it had introduced itself");
}
