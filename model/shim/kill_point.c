#include "kill_point.h"
#include "device.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void die(int number)
{
    (void)number;
    kill(getpid(), SIGKILL);
}

static void forbid(const struct range *range)
{
    syscall(SYS_mprotect, range->start, range->end - range->start, PROT_NONE);
}

static void set_trap(int number)
{
    (void)number;
    sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = die }, NULL);
    for (struct device *device = NULL; (device = device_next(device));) {
        if (device->page->owner != getpid())
            continue;
        forbid(&device->page->mapped[MAPPING_PIO]);
        if (device->page->kill_point == KILL_RESERVED)
            forbid(&device->page->mapped[MAPPING_PIO_SOP]);
    }
}

void kill_point_install(void)
{
    sigaction(SIGRTMAX, &(struct sigaction){ .sa_handler = set_trap, .sa_flags = SA_RESTART },
              NULL);
}
