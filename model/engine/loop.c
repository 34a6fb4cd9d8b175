#include "loop.h"
#include "base.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

static int set;

void loop_init(void)
{
    set = epoll_create1(EPOLL_CLOEXEC);
    if (set < 0)
        die("epoll_create1: %s", strerror(errno));
}

void loop_add(struct watch *watch, int fd, void (*readable)(struct watch *))
{
    struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

    *watch = (struct watch){ fd, readable };
    if (epoll_ctl(set, EPOLL_CTL_ADD, fd, &event) < 0)
        die("epoll_ctl: %s", strerror(errno));
}

void loop_remove(struct watch *watch)
{
    epoll_ctl(set, EPOLL_CTL_DEL, watch->fd, NULL);
    close(watch->fd);
    watch->fd = -1;
}

bool loop_serve(int64_t timeout)
{
    struct timespec limit = { timeout / SECOND, timeout % SECOND };
    struct pollfd any = { .fd = set, .events = POLLIN };
    struct epoll_event event;

    if (timeout && ppoll(&any, 1, timeout == NEVER ? NULL : &limit, NULL) <= 0)
        return false;
    /* One at a time, since a callback may remove other watches. */
    if (epoll_wait(set, &event, 1, 0) != 1)
        return false;
    struct watch *watch = event.data.ptr;
    watch->readable(watch);
    return true;
}

bool watch_pending(const struct watch *watch, short events)
{
    return poll(&(struct pollfd){ .fd = watch->fd, .events = events }, 1, 0) > 0;
}
