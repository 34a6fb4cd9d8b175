#include "readiness.h"

#include <poll.h>
#include <rdma/hfi/hfi1_user.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SECOND = 1000000000, LONGEST_TIMEOUT = 1000000000 /* seconds */ };

static bool take_event(struct context_view *view, bool urgent)
{
    return urgent ? atomic_exchange(&view->urgent, false) : view_has_headers(view);
}

/* Returns false if the engine is gone. */
static bool discard_wakeups(int fd)
{
    char wakeup;
    long received;

    while ((received = syscall(SYS_recvfrom, fd, &wakeup, 1L, MSG_DONTWAIT, NULL, NULL)) > 0)
        ;
    return received != 0;
}

short device_poll(struct device *device, int fd)
{
    struct context_view *view = device->view;

    if (!view)
        return POLLERR;
    int type = view->poll_type;
    bool urgent = type == HFI1_POLL_TYPE_URGENT;
    if (!urgent && type != HFI1_POLL_TYPE_ANYRCV)
        return POLLERR;
    if (take_event(view, urgent))
        return POLLIN | POLLRDNORM;
    if (!discard_wakeups(fd))
        return POLLERR;
    /* Asking before the second look leaves no moment at which a packet wakes nobody. */
    atomic_store(urgent ? &view->wants_urgent : &view->wants_any, true);
    return take_event(view, urgent) ? POLLIN | POLLRDNORM : 0;
}

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t deadline_after(const struct timespec *timeout)
{
    if (!timeout || timeout->tv_sec > LONGEST_TIMEOUT)
        return NO_DEADLINE;
    return now() + timeout->tv_sec * SECOND + timeout->tv_nsec;
}

int64_t deadline_after_ms(int timeout)
{
    return timeout < 0 ? NO_DEADLINE : now() + timeout * INT64_C(1000000);
}

int64_t deadline_left(int64_t deadline)
{
    int64_t left = deadline - now();

    return left > 0 ? left : 0;
}
