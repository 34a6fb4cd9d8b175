#include "core/starvation.h"

#include "base/system.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MOST_CPU_TIME (2 * MILLISECOND)
#define LONGEST_STARVATION (250 * MILLISECOND)

static uint64_t process_cpu_time(void)
{
    struct timespec time = { 0 };

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return from_timespec(time);
}

/* The state follows the process's name, which is in parentheses and may have more of them. */
static bool main_thread_is_runnable(void)
{
    char line[64] = "";
    unsigned plugs = stdio_plug();
    int fd = fd_adopt(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));

    stdio_unplug(plugs);
    const char *name_end = read(fd, line, sizeof(line) - 1) > 0 ? strrchr(line, ')') : NULL;

    fd_close(fd);
    return name_end && !strncmp(name_end, ") R", 3);
}

void starvation_note_pass(struct starvation *starvation)
{
    *starvation = (struct starvation){ clock_now(), process_cpu_time() };
}

bool starvation_explains_absence(const struct starvation *starvation)
{
    return clock_now() - starvation->seen_at < LONGEST_STARVATION &&
           process_cpu_time() - starvation->cpu_time < MOST_CPU_TIME && main_thread_is_runnable();
}
