/* Calls on a device descriptor. */
#include "device.h"
#include "hook.h"
#include "readiness.h"

#include <rdma/hfi/hfi1_user.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

/* The kernel answers these for every kind of file. */
static bool is_generic(unsigned request)
{
    return request == FIOCLEX || request == FIONCLEX;
}

HOOK(int, ioctl, int fd, unsigned long request, ...)
{
    va_list arguments;

    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    struct device *device = is_generic(request) ? NULL : device_get(fd);
    if (!device)
        return NEXT(ioctl)(fd, request, argument);

    if ((uint32_t)request == HFI1_IOCTL_TID_UPDATE)
        memory_await_releases();
    int64_t result = device_call(device, fd, OP_IOCTL, (uint32_t)request, (uintptr_t)argument);
    if (result == 0 && (uint32_t)request == HFI1_IOCTL_ASSIGN_CTXT)
        result = device_map_view(device);
    device_put(device);
    return (int)with_errno(result);
}

HOOK(ssize_t, writev, int fd, const struct iovec *vectors, int count)
{
    struct device *device = device_get(fd);

    if (!device)
        return NEXT(writev)(fd, vectors, count);
    int64_t result = device_call(device, fd, OP_WRITEV, (uintptr_t)vectors, (uint64_t)count);
    device_put(device);
    return with_errno(result);
}

HOOK(int, close, int fd)
{
    struct device *device = device_get(fd);

    epoll_forget(fd);
    if (!device)
        return NEXT(close)(fd);
    device_put(device);
    int result = NEXT(close)(fd);
    devices_settle();
    return result;
}

/* A PIO send has no doorbell, but a caller who yields is usually waiting for its answer. */
HOOK(int, sched_yield, void)
{
    devices_kick();
    return NEXT(sched_yield)();
}

/* AddressSanitizer otherwise refuses to start behind a preloaded library. */
HOOK(const char *, __asan_default_options, void)
{
    return "verify_asan_link_order=0";
}
