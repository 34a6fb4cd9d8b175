/* epoll sets that hold a device.  The kernel watches the device's socket under the address of a
 * struct interest, which tells its wake-ups from the caller's own events. */
#include "hook.h"
#include "readiness.h"

#include <limits.h>
#include <signal.h>
#include <sys/epoll.h>

enum { MAX_INTERESTS = 1024 };

static struct interest {
    atomic_bool taken;
    _Atomic uint32_t events; /* 0 while disabled */
    int set, fd;
    uint64_t file;
    epoll_data_t data;
} interests[MAX_INTERESTS];
static atomic_uint interests_used;

static struct interest *find_interest(int set, int fd)
{
    for (unsigned i = 0; i < interests_used; i++)
        if (interests[i].taken && interests[i].set == set && interests[i].fd == fd)
            return &interests[i];
    return NULL;
}

static struct interest *add_interest(int set, int fd)
{
    for (unsigned i = 0; i < MAX_INTERESTS; i++) {
        if (atomic_exchange(&interests[i].taken, true))
            continue;
        unsigned used = interests_used;
        while (used <= i && !atomic_compare_exchange_weak(&interests_used, &used, i + 1))
            ;
        interests[i].set = set;
        interests[i].fd = fd;
        return &interests[i];
    }
    return NULL;
}

static void drop_interest(struct interest *interest)
{
    interest->events = 0;
    interest->set = interest->fd = -1;
    interest->taken = false;
}

void epoll_forget(int fd)
{
    for (unsigned i = 0; i < interests_used; i++)
        if (interests[i].taken && (interests[i].set == fd || interests[i].fd == fd))
            drop_interest(&interests[i]);
}

HOOK(int, epoll_ctl, int set, int operation, int fd, struct epoll_event *event)
{
    struct device *device = device_get(fd);

    if (!device)
        return NEXT(epoll_ctl)(set, operation, fd, event);
    uint64_t file = device->page->id;
    device_put(device);

    struct interest *known = find_interest(set, fd);
    struct interest *interest = known ? known : add_interest(set, fd);
    if (!interest)
        return (int)with_errno(-ENOSPC);

    struct epoll_event wakeup = { .events = EPOLLIN | EPOLLET, .data.ptr = interest };
    int result = NEXT(epoll_ctl)(set, operation, fd, event ? &wakeup : NULL);
    if (result == 0 && event && operation != EPOLL_CTL_DEL) {
        interest->file = file;
        interest->data = event->data;
        interest->events = event->events | EPOLLERR;
    } else if (result == 0 || !known) {
        drop_interest(interest);
    }
    return result;
}

static uint32_t poll_interest(struct interest *interest)
{
    struct device *device = device_get(interest->fd);
    uint32_t found = 0;

    if (!device)
        return 0;
    if (device->page->id == interest->file)
        found = (uint32_t)device_poll(device, interest->fd) & interest->events;
    device_put(device);
    if (found && interest->events & EPOLLONESHOT)
        interest->events = 0;
    return found;
}

static int collect_devices(int set, struct epoll_event *events, int room)
{
    int count = 0;

    for (unsigned i = 0; i < interests_used && count < room; i++) {
        struct interest *interest = &interests[i];
        uint32_t found = interest->events && interest->set == set ? poll_interest(interest) : 0;
        if (found)
            events[count++] = (struct epoll_event){ found, interest->data };
    }
    return count;
}

static int remove_wakeups(struct epoll_event *events, int count)
{
    int kept = 0;

    for (int i = 0; i < count; i++)
        if (events[i].data.u64 - (uintptr_t)interests >= sizeof(interests))
            events[kept++] = events[i];
    return kept;
}

HOOK(int, epoll_pwait, int set, struct epoll_event *events, int room, int timeout,
     const sigset_t *mask);

static int await_events(int set, struct epoll_event *events, int room, int64_t deadline,
                        const sigset_t *mask)
{
    for (;;) {
        int count = collect_devices(set, events, room);
        if (count && count == room)
            return count;
        int64_t left = count ? 0 : deadline_left(deadline);
        int timeout = left / 1000000 < INT_MAX ? (int)((left + 999999) / 1000000) : INT_MAX;
        int others = NEXT(epoll_pwait)(set, events + count, room - count, timeout, mask);
        if (others < 0)
            return count ? count : -1;
        count += remove_wakeups(events + count, others);
        if (count || !left)
            return count;
    }
}

HOOK(int, epoll_pwait, int set, struct epoll_event *events, int room, int timeout,
     const sigset_t *mask)
{
    devices_kick();
    if (!interests_used && !devices_exist())
        return NEXT(epoll_pwait)(set, events, room, timeout, mask);
    return await_events(set, events, room, deadline_after_ms(timeout), mask);
}

HOOK(int, epoll_wait, int set, struct epoll_event *events, int room, int timeout)
{
    return hook_epoll_pwait(set, events, room, timeout, NULL);
}

HOOK(int, epoll_pwait2, int set, struct epoll_event *events, int room,
     const struct timespec *timeout, const sigset_t *mask)
{
    devices_kick();
    if (!interests_used)
        return NEXT(epoll_pwait2)(set, events, room, timeout, mask);
    return await_events(set, events, room, deadline_after(timeout), mask);
}
