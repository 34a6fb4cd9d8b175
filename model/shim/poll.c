/* poll and ppoll over sets that hold a device. */
#include "hook.h"
#include "readiness.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

enum { MAX_POLLED_DEVICES = 128 };

struct polled_devices {
    unsigned count;
    struct {
        struct device *device;
        struct pollfd *entry;
        short found;
    } at[MAX_POLLED_DEVICES];
};

static void put_devices(void *argument)
{
    struct polled_devices *polled = argument;

    while (polled->count)
        device_put(polled->at[--polled->count].device);
}

/* Returns how many of @entries are devices, or -1 if too many are. */
static int get_devices(struct polled_devices *polled, struct pollfd *entries, nfds_t count)
{
    polled->count = 0;
    for (nfds_t i = 0; i < count && devices_exist(); i++) {
        struct device *device = device_get(entries[i].fd);
        if (!device)
            continue;
        if (polled->count == MAX_POLLED_DEVICES) {
            device_put(device);
            put_devices(polled);
            return (int)with_errno(-EINVAL);
        }
        polled->at[polled->count].device = device;
        polled->at[polled->count++].entry = &entries[i];
    }
    return (int)polled->count;
}

static bool ask_devices(struct polled_devices *polled)
{
    bool ready = false;

    for (unsigned i = 0; i < polled->count; i++) {
        struct pollfd *entry = polled->at[i].entry;
        polled->at[i].found =
            device_poll(polled->at[i].device, entry->fd) & (entry->events | POLLERR);
        ready |= polled->at[i].found != 0;
    }
    return ready;
}

/* Replaces what the kernel said of the devices' sockets, and returns the corrected count. */
static int merge(const struct polled_devices *polled, int ready)
{
    for (unsigned i = 0; i < polled->count; i++) {
        struct pollfd *entry = polled->at[i].entry;
        if (entry->revents == POLLNVAL)
            continue;
        ready += (polled->at[i].found != 0) - (entry->revents != 0);
        entry->revents = polled->at[i].found;
    }
    return ready;
}

HOOK(int, ppoll, struct pollfd *entries, nfds_t count, const struct timespec *timeout,
     const sigset_t *mask);

static int await_events(struct polled_devices *polled, struct pollfd *entries, nfds_t count,
                        int64_t deadline, const sigset_t *mask)
{
    for (;;) {
        int64_t left = ask_devices(polled) ? 0 : deadline_left(deadline);
        struct timespec timeout = { left / 1000000000, left % 1000000000 };
        int ready = NEXT(ppoll)(entries, count, &timeout, mask);
        if (ready < 0)
            return ready;
        ready = merge(polled, ready);
        if (ready || !left)
            return ready;
    }
}

static int poll_devices(struct polled_devices *polled, struct pollfd *entries, nfds_t count,
                        int64_t deadline, const sigset_t *mask)
{
    int ready;

    pthread_cleanup_push(put_devices, polled);
    ready = await_events(polled, entries, count, deadline, mask);
    pthread_cleanup_pop(true);
    return ready;
}

HOOK(int, ppoll, struct pollfd *entries, nfds_t count, const struct timespec *timeout,
     const sigset_t *mask)
{
    struct polled_devices polled;
    int devices = get_devices(&polled, entries, count);

    devices_kick();
    if (devices > 0)
        return poll_devices(&polled, entries, count, deadline_after(timeout), mask);
    return devices < 0 ? -1 : NEXT(ppoll)(entries, count, timeout, mask);
}

HOOK(int, poll, struct pollfd *entries, nfds_t count, int timeout)
{
    struct polled_devices polled;
    int devices = get_devices(&polled, entries, count);

    devices_kick();
    if (devices > 0)
        return poll_devices(&polled, entries, count, deadline_after_ms(timeout), NULL);
    return devices < 0 ? -1 : NEXT(poll)(entries, count, timeout);
}

/* What _FORTIFY_SOURCE makes of the two.  The C library's versions abort on a short array. */

HOOK(int, __poll_chk, struct pollfd *entries, nfds_t count, int timeout, size_t room)
{
    if (room / sizeof(*entries) < count)
        return NEXT(__poll_chk)(entries, count, timeout, room);
    return hook_poll(entries, count, timeout);
}

HOOK(int, __ppoll_chk, struct pollfd *entries, nfds_t count, const struct timespec *timeout,
     const sigset_t *mask, size_t room)
{
    if (room / sizeof(*entries) < count)
        return NEXT(__ppoll_chk)(entries, count, timeout, mask, room);
    return hook_ppoll(entries, count, timeout, mask);
}
