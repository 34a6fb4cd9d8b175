#include "meet.h"
#include "perf.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <unistd.h>

static int other_side;
static atomic_bool is_leaving;

/* A receive from any source would wait for a dead peer for ever. */
static void *watch_other_side(void *unused)
{
    struct pollfd hangup = { .fd = other_side, .events = POLLRDHUP };

    while (poll(&hangup, 1, -1) < 1)
        continue;
    if (is_leaving)
        return unused;
    warnx("the other side has gone");
    _exit(1);
}

void meeting_use_socket(int socket)
{
    pthread_t watcher;

    other_side = socket;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (pthread_create(&watcher, NULL, watch_other_side, NULL))
        errx(1, "cannot start a thread");
    pthread_detach(watcher);
}

void meeting_leave(void)
{
    is_leaving = true;
    meeting_barrier(NULL);
}

void meeting_barrier(void (*meanwhile)(void))
{
    struct pollfd arrival = { .fd = other_side, .events = POLLIN };
    char token = 0;

    if (send(other_side, &token, 1, MSG_NOSIGNAL) != 1)
        errx(1, "the other side has gone");
    while (meanwhile && poll(&arrival, 1, 0) < 1)
        meanwhile();
    if (recv(other_side, &token, 1, 0) != 1)
        errx(1, "the other side has gone");
}

void meeting_swap(const void *mine, size_t my_size, void *theirs, size_t their_size)
{
    if (my_size != their_size)
        errx(1, "the two sides' notes must be of one size");
    meet_swap(other_side, mine, theirs, my_size);
}
