/* Linux has had pidfds since 5.3.  Without them, a timer has the engine look in /proc. */
#include "exit_watch.h"
#include "base.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

enum { PIDFD_OPEN = 434 /* on every architecture; old headers lack the name */ };
enum { STATE_FIELD = 3, THREADS_FIELD = 20, START_FIELD = 22 };

#define LOOK_INTERVAL (10 * MILLISECOND)
#define GONE UINT64_MAX

/* A field of /proc/PID/stat, counted from 1, that is after the name. */
static const char *stat_field(const char *text, int number)
{
    const char *space = strrchr(text, ')') + 1;

    for (int field = STATE_FIELD; space && field < number; field++)
        space = strchr(space + 1, ' ');
    return space ? space + 1 : "";
}

/* When the process started, or GONE.  A zombie lives on while it has other threads. */
static uint64_t birth_of(pid_t pid)
{
    char text[1024];

    snprintf(text, sizeof(text), "/proc/%d/stat", pid);
    FILE *status = fopen(text, "re");
    if (!status)
        return GONE;
    text[fread(text, 1, sizeof(text) - 1, status)] = '\0';
    fclose(status);

    if (!strchr(text, ')'))
        return GONE;
    char state = *stat_field(text, STATE_FIELD);
    if ((state == 'Z' || state == 'X') && strtol(stat_field(text, THREADS_FIELD), NULL, 10) <= 1)
        return GONE;
    return strtoull(stat_field(text, START_FIELD), NULL, 10);
}

bool exit_watch_is_due(const struct exit_watch *watch)
{
    return watch->is_timer ? birth_of(watch->pid) != watch->birth
                           : watch_pending(&watch->watch, POLLIN);
}

static void on_tick(struct watch *timer)
{
    struct exit_watch *watch = (struct exit_watch *)timer;
    uint64_t ticks;

    if (read(timer->fd, &ticks, sizeof(ticks)) > 0 && exit_watch_is_due(watch))
        watch->exited(timer);
}

static int add_timer(struct exit_watch *watch)
{
    const struct itimerspec period = { .it_value.tv_nsec = LOOK_INTERVAL,
                                       .it_interval.tv_nsec = LOOK_INTERVAL };

    watch->is_timer = true;
    watch->birth = birth_of(watch->pid);
    if (watch->birth == GONE)
        return -ESRCH;
    int fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (fd < 0)
        return -errno;
    timerfd_settime(fd, 0, &period, NULL);
    loop_add(&watch->watch, fd, on_tick);
    return 0;
}

int exit_watch_add(struct exit_watch *watch, pid_t pid, void (*exited)(struct watch *))
{
    int fd = (int)syscall(PIDFD_OPEN, pid, 0);

    *watch = (struct exit_watch){ .exited = exited, .pid = pid };
    /* An old container runtime answers calls that it does not know with EPERM. */
    if (fd < 0)
        return errno == ENOSYS || errno == EPERM ? add_timer(watch) : -errno;
    loop_add(&watch->watch, fd, exited);
    return 0;
}
