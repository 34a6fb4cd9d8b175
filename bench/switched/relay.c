/* relay HOSTS DELAY_US REORDER: the cables of `network`, for a kernel without netem.
 * Makes the taps hK and pK, and goes into the background. A frame from hK leaves pK at once. One
 * from pK leaves hK after the delay, and REORDER in 1000 of those are held a little longer. */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { HELD_BACK_NS = 500000, SECOND = 1000000000, BATCH = 16, MOST_HOSTS = 254 };

struct frame {
    struct frame *next;
    int64_t due;
    int fd, length;
    char bytes[];
};

static struct line {
    struct frame *first, *last;
} lines[2]; /* in order; held back */

static struct pollfd taps[2 * MOST_HOSTS]; /* h1, p1, h2, p2, ... */
static int64_t delay_ns;
static int reordered_per_mille;

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * SECOND + time.tv_nsec;
}

static int open_tap(char kind, int host)
{
    struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

    snprintf(request.ifr_name, IFNAMSIZ, "%c%d", kind, host);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request))
        err(1, "cannot make %s", request.ifr_name);
    return fd;
}

static void hold(struct line *line, int64_t due, int fd, const char *bytes, int length)
{
    struct frame *frame = malloc(sizeof(*frame) + length);

    if (!frame)
        err(1, "cannot hold a frame");
    *frame = (struct frame){ .due = due, .fd = fd, .length = length };
    memcpy(frame->bytes, bytes, length);
    *(line->first ? &line->last->next : &line->first) = frame;
    line->last = frame;
}

/* Sends what is due, and returns how long it is until more is. A link that is down loses it. */
static int64_t release_due(void)
{
    for (;;) {
        struct frame *a = lines[0].first, *b = lines[1].first;
        struct line *line = &lines[!a || (b && b->due < a->due)];
        struct frame *frame = line->first;
        int64_t wait = frame ? frame->due - now() : SECOND - 1;

        if (wait > 0)
            return wait;
        (void)!write(frame->fd, frame->bytes, frame->length);
        line->first = frame->next;
        free(frame);
    }
}

static void relay_batch(int tap)
{
    static char bytes[65536];

    for (int n = 0; n < BATCH; n++) {
        int length = read(taps[tap].fd, bytes, sizeof(bytes));

        if (length <= 0)
            return;
        if (tap % 2) {
            bool late = lrand48() % 1000 < reordered_per_mille;

            hold(&lines[late], now() + delay_ns + late * HELD_BACK_NS, taps[tap - 1].fd, bytes,
                 length);
        } else {
            (void)!write(taps[tap + 1].fd, bytes, length);
        }
    }
}

int main(int argc, char **argv)
{
    int hosts = argc == 4 ? atoi(argv[1]) : 0;

    if (hosts < 1 || hosts > MOST_HOSTS)
        errx(2, "usage: relay HOSTS DELAY_US REORDER");
    delay_ns = 1000 * atoll(argv[2]);
    reordered_per_mille = atoi(argv[3]);
    for (int i = 0; i < 2 * hosts; i++)
        taps[i] = (struct pollfd){ .fd = open_tap("hp"[i % 2], i / 2 + 1), .events = POLLIN };
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
        warn("busy CPUs will add to the delay");
    if (daemon(0, 0))
        err(1, "daemon");
    for (;;) {
        int64_t wait = release_due();
        struct timespec timeout = { .tv_sec = wait / SECOND, .tv_nsec = wait % SECOND };

        ppoll(taps, 2 * hosts, &timeout, NULL);
        for (int i = 0; i < 2 * hosts; i++) {
            if (taps[i].revents & POLLERR)
                taps[i].fd = -1; /* the device is gone */
            else if (taps[i].revents)
                relay_batch(i);
        }
    }
}
