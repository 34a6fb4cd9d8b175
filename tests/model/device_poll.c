/* Sleeping on the descriptor. */
#include "scenario.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { URGENT = 1 << 28, LONG_ENOUGH = 20000 /* ms */ };

static struct client me;
static int other[2];

static void prepare(int type)
{
    client_open(&me);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_POLL_TYPE, &type) == 0 && pipe(other) == 0);
}

static void send_one(uint32_t kdeth_bits)
{
    struct head head = head_for(&me, &me, 0);

    head.kdeth |= kdeth_bits;
    pio_send(&me, &head, NULL, 0);
    pio_flush(&me);
}

/* Returns a bit for each descriptor that is ready: 1 for the device, 2 for the pipe. */
static int poll_both(int timeout)
{
    struct pollfd entries[] = { { me.fd, POLLIN, 0 }, { other[0], POLLIN, 0 } };
    int count = poll(entries, 2, timeout);

    REQUIRE(count == !!entries[0].revents + !!entries[1].revents);
    return (entries[0].revents == POLLIN) | (entries[1].revents == POLLIN) << 1;
}

static int ppoll_device(int timeout)
{
    struct pollfd entry = { me.fd, POLLIN | POLLRDNORM, 0 };

    ppoll(&entry, 1, &(struct timespec){ timeout / 1000, timeout % 1000 * 1000000L }, NULL);
    return entry.revents == (POLLIN | POLLRDNORM);
}

static int set;

static int epoll_both(int timeout)
{
    struct epoll_event events[4];
    int found = 0;

    for (int count = epoll_wait(set, events, 4, timeout); count > 0; count--)
        found += (int)events[count - 1].data.u32;
    return found;
}

static void watch(int operation, int fd, uint32_t events, uint32_t label)
{
    REQUIRE(epoll_ctl(set, operation, fd, &(struct epoll_event){ events, { .u32 = label } }) == 0);
}

static void *send_later(void *unused)
{
    usleep(5000);
    send_one(URGENT);
    return unused;
}

static void wake_repeatedly(int (*await)(int))
{
    for (unsigned i = 0; i < 10; i++) {
        pthread_t sender;
        REQUIRE(await(1) == 0 && pthread_create(&sender, NULL, send_later, NULL) == 0);
        REQUIRE(await(LONG_ENOUGH) == 1 && pthread_join(sender, NULL) == 0);
        client_receive(&me);
    }
}

SCENARIO(any_packet_is_a_level, "", "")
{
    prepare(0);
    wake_repeatedly(poll_both);
    wake_repeatedly(ppoll_device);
    send_one(0);
    REQUIRE(poll_both(0) == 1 && write(other[1], "", 1) == 1 && poll_both(0) == 3);
    client_receive(&me);
    REQUIRE(poll_both(LONG_ENOUGH) == 2);
}

SCENARIO(urgent_is_reported_once, "", "")
{
    prepare(1);
    send_one(URGENT);
    REQUIRE(poll_both(0) == 0);
    send_one(0);
    REQUIRE(poll_both(0) == 0);
    send_one(URGENT);
    REQUIRE(poll_both(0) == 1);
    REQUIRE(poll_both(0) == 0);
    wake_repeatedly(poll_both);
}

SCENARIO(epoll_wakes, "", "")
{
    prepare(0);
    set = epoll_create1(EPOLL_CLOEXEC);
    watch(EPOLL_CTL_ADD, me.fd, EPOLLIN, 1);
    watch(EPOLL_CTL_ADD, other[0], EPOLLIN, 2);
    wake_repeatedly(epoll_both);
    send_one(0);
    REQUIRE(write(other[1], "", 1) == 1 && epoll_both(0) == 3);
    watch(EPOLL_CTL_MOD, me.fd, EPOLLIN | EPOLLONESHOT, 1);
    REQUIRE(epoll_both(0) == 3);
    REQUIRE(epoll_both(0) == 2);
}

static void *sleep_for_packet(void *unused)
{
    REQUIRE(poll_both(LONG_ENOUGH) == 1);
    return unused;
}

SCENARIO(all_sleepers_wake, "", "")
{
    pthread_t sleepers[3];

    prepare(0);
    for (unsigned i = 0; i < 3; i++)
        REQUIRE(pthread_create(&sleepers[i], NULL, sleep_for_packet, NULL) == 0);
    send_later(NULL);
    for (unsigned i = 0; i < 3; i++)
        pthread_join(sleepers[i], NULL);
}

SCENARIO(no_context_is_an_error, "", "")
{
    struct pollfd entry = { device_open(), POLLIN, 0 };

    REQUIRE(poll(&entry, 1, LONG_ENOUGH) == 1 && entry.revents == POLLERR);
}
