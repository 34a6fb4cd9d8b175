#include "core/starvation.h"

#include "base/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LONGEST_STARVATION (250 * MILLISECOND)

void starvation_init(struct starvation *starvation)
{
    *starvation = (struct starvation){ .thread = syscall(SYS_gettid) };
    pthread_getcpuclockid(pthread_self(), &starvation->cpu_clock);
}

static uint64_t read_cpu_time(const struct starvation *starvation)
{
    struct timespec time = { 0 };

    clock_gettime(starvation->cpu_clock, &time);
    return from_timespec(time);
}

/* The state follows the thread's name, which is in parentheses and may have more of them. */
static bool is_runnable(long thread)
{
    char path[64], line[64] = "";
    unsigned plugs = stdio_plug();

    snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", thread);
    int fd = fd_adopt(open(path, O_RDONLY | O_CLOEXEC));

    stdio_unplug(plugs);
    if (fd < 0)
        return false;
    const char *name_end = read(fd, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;

    fd_close(fd);
    return name_end && !strncmp(name_end, ") R", 3);
}

void starvation_note_pass(struct starvation *starvation)
{
    starvation->seen_at = clock_now();
    starvation->cpu_time = read_cpu_time(starvation);
}

bool starvation_explains_absence(const struct starvation *starvation)
{
    uint64_t absence = clock_now() - starvation->seen_at;

    return absence < LONGEST_STARVATION &&
           read_cpu_time(starvation) - starvation->cpu_time < absence / 4 &&
           is_runnable(starvation->thread);
}
