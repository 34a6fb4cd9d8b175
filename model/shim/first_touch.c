#include "first_touch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns a userfaultfd for the range, or -1. */
static int catch_faults(struct uffdio_range range)
{
#ifdef UFFD_FEATURE_MINOR_SHMEM
    struct uffdio_api api = { .api = UFFD_API, .features = UFFD_FEATURE_MINOR_SHMEM };
    struct uffdio_register wanted = {
        .range = range, .mode = UFFDIO_REGISTER_MODE_MISSING | UFFDIO_REGISTER_MODE_MINOR
    };
    int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);

    if (faults < 0 || (!syscall(SYS_ioctl, faults, UFFDIO_API, &api) &&
                       !syscall(SYS_ioctl, faults, UFFDIO_REGISTER, &wanted)))
        return faults;
    syscall(SYS_close, faults);
#else
    (void)range;
#endif
    return -1;
}

void first_touch_report(const struct device *device, void *address, size_t length)
{
    struct request request = { .operation = OP_FAULTS,
                               .arg = { device->page->id, (uintptr_t)address } };
    int saved = errno;
    int faults = catch_faults((struct uffdio_range){ (uintptr_t)address, length });
    int socket = faults < 0 ? -1 : channel_connect(true);

    /* The faults wait for the engine, so its answer need not be awaited. */
    if (socket >= 0) {
        channel_send(socket, &request, sizeof(request), faults);
        syscall(SYS_close, socket);
    }
    if (faults >= 0)
        syscall(SYS_close, faults);
    errno = saved;
}
