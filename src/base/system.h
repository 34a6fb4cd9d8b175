/* The clock, randomness, and descriptors that do not disturb the program or leak to its
 * children. */
#pragma once

#include "base/timer.h"

#include <poll.h>
#include <time.h>

static inline uint64_t from_timespec(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return from_timespec(now);
}

/* For short intervals, at a third of the cost; it may run twice too fast or too slow. */
static inline uint64_t clock_rough(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc() / 3;
#else
    return clock_now();
#endif
}

static inline struct timespec to_timespec(uint64_t ns)
{
    return (struct timespec){ .tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND) };
}

uint64_t system_random(void);

/* A thread cancelled inside the library would leave its lock held, so these two must enclose any
 * call that is a cancellation point.  Neither changes errno. */
int cancel_disable(void);
void cancel_restore(int state);

/* A program may go on logging to a standard descriptor that it has closed.  Between these two, each
 * such number is taken by a plug that can be neither read nor written, so that nothing opened
 * meanwhile gets it, even for an instant.  Neither changes errno, or is a cancellation point. */
unsigned stdio_plug(void);
void stdio_unplug(unsigned plugs);

/* Marks @fd, which must be close-on-exec, to be closed in a forked child as well, and moves it if
 * it is a standard descriptor.  Returns its number, or -1 with errno set: also if @fd is -1, so
 * that it can wrap the call that opens it. */
int fd_adopt(int fd);

/* Closes an adopted descriptor; -1 is ignored.  Keeps errno, and is no cancellation point. */
void fd_close(int fd);

/* Sleeps until one of @fds is ready, a signal arrives, or @timeout passes.  No cancellation point.
 */
void fd_wait(struct pollfd *fds, unsigned count, uint64_t timeout);

/* Makes an eventfd readable, or unreadable again.  No cancellation points. */
void fd_signal(int eventfd);
void fd_clear(int eventfd);
