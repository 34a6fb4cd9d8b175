/* Mapping the device, and telling the engine when registered pages leave the address space. */
#include "device.h"
#include "first_touch.h"
#include "hook.h"
#include "kill_point.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_pinned(uint64_t start, uint64_t length)
{
    bool pinned = false;

    for (struct device *device = NULL; (device = device_next(device));)
        pinned |= range_overlaps(&device->page->pinned, start, length);
    return pinned;
}

static void tell_engine(struct request request)
{
    uint64_t start = request.arg[0], length = request.arg[1];
    int saved = errno;

    if (length && start % PAGE == 0 && is_pinned(start, length))
        channel_ask(&request, NULL);
    errno = saved;
}

/* @reported is false where the kernel replaces pages without invalidating their TIDs. */
static void pages_leave(uint64_t start, uint64_t length, bool reported)
{
    tell_engine((struct request){ .operation = OP_UNMAPPED, .arg = { start, length, reported } });
}

static void pages_have_left(uint64_t start, uint64_t length)
{
    tell_engine((struct request){ .operation = OP_WERE_UNMAPPED, .arg = { start, length } });
}

static void forget_mappings(uint64_t start, uint64_t length)
{
    for (struct device *device = NULL; (device = device_next(device));) {
        for (unsigned type = 0; type < MAPPING_TYPES; type++) {
            struct range *range = &device->page->mapped[type];
            if (range_overlaps(range, start, length) && device->page->owner == getpid())
                range->end = 0;
        }
    }
}

static void note_mapping(struct device *device, unsigned type, void *address, size_t length)
{
    if (type == MAPPING_PIO || type == MAPPING_PIO_SOP || type == MAPPING_CREDITS ||
        type == MAPPING_REGISTERS)
        syscall(SYS_madvise, address, length, MADV_DONTFORK);
    if (type == MAPPING_SHARED_EAGER && device->page->reads_first)
        first_touch_report(device, address, length);
    if (device->page->kill_point != KILL_NEVER)
        kill_point_install();
    if (device->page->owner == getpid()) {
        device->page->mapped[type].start = (uintptr_t)address;
        device->page->mapped[type].end = (uintptr_t)address + length;
    }
}

typedef void *map_function(void *, size_t, int, int, int, off_t);

static void *map_device(map_function *next, struct device *device, void *address, size_t length,
                        int protection, int flags, off_t token)
{
    struct request request = { .operation = OP_MAP,
                               .arg = { device->page->id, token, length, protection, flags } };
    int memory;
    off_t offset = with_errno(channel_ask(&request, &memory));

    if (offset < 0)
        return MAP_FAILED;
    address =
        next(address, length, protection, flags & ~(MAP_LOCKED | MAP_POPULATE), memory, offset);
    syscall(SYS_close, memory);
    if (address != MAP_FAILED)
        note_mapping(device, token_type(token), address, length);
    return address;
}

static void *map(map_function *next, void *address, size_t length, int protection, int flags,
                 int fd, off_t offset)
{
    if (flags & MAP_FIXED) {
        pages_leave((uintptr_t)address, length, true);
        forget_mappings((uintptr_t)address, length);
    }

    struct device *device = flags & MAP_ANONYMOUS ? NULL : device_get(fd);
    if (!device)
        return next(address, length, protection, flags, fd, offset);
    address = map_device(next, device, address, length, protection, flags, offset);
    device_put(device);
    return address;
}

HOOK(void *, mmap, void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return map(NEXT(mmap), address, length, protection, flags, fd, offset);
}

HOOK(void *, mmap64, void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    return map(NEXT(mmap64), address, length, protection, flags, fd, offset);
}

HOOK(int, munmap, void *address, size_t length)
{
    pages_leave((uintptr_t)address, length, true);
    forget_mappings((uintptr_t)address, length);
    return NEXT(munmap)(address, length);
}

static uint64_t page_up(uint64_t bytes)
{
    return (bytes + PAGE - 1) / PAGE * PAGE;
}

HOOK(void *, mremap, void *old, size_t old_length, size_t length, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    void *wanted = flags & MREMAP_FIXED ? va_arg(arguments, void *) : NULL;
    va_end(arguments);

    if (wanted)
        pages_leave((uintptr_t)wanted, length, true);
    void *moved = NEXT(mremap)(old, old_length, length, flags, wanted);
    uint64_t kept = moved == old ? page_up(length) : 0;
    if (moved != MAP_FAILED && kept < old_length)
        pages_have_left((uintptr_t)old + kept, old_length - kept);
    return moved;
}

HOOK(int, madvise, void *address, size_t length, int advice)
{
    if (advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE)
        pages_leave((uintptr_t)address, length, false);
    return NEXT(madvise)(address, length, advice);
}

static bool is_mapped(uint64_t page)
{
    int saved = errno;
    bool mapped = syscall(SYS_msync, page, PAGE, MS_ASYNC) == 0;

    errno = saved;
    return mapped;
}

/* Calls of the allocator that may have unmapped pages, and have yet to report it. */
static atomic_uint releases;

static void forget_releases(void)
{
    releases = 0;
}

__attribute__((constructor)) static void forget_releases_in_children(void)
{
    pthread_atfork(NULL, NULL, forget_releases);
}

void memory_await_releases(void)
{
    while (releases)
        sched_yield();
}

/* The size of an allocation that holds registered pages; 0 for any other. */
static size_t before_release(void *block)
{
    if (!block || !devices_exist() || !is_pinned(0, UINT64_MAX))
        return 0;
    size_t size = malloc_usable_size(block);
    if (!size || !is_pinned((uintptr_t)block, size))
        return 0;
    releases++;
    return size;
}

/* The allocator unmaps behind the hooks, and always the end of a block: look for what is gone. */
static void after_release(uint64_t block, size_t size)
{
    uint64_t end = page_up(block + size);
    uint64_t start = end;

    while (size && start > block && !is_mapped(start - PAGE))
        start -= PAGE;
    pages_have_left(start, end - start);
    if (size)
        releases--;
}

HOOK(void, free, void *block)
{
    static __thread __attribute__((tls_model("initial-exec"))) volatile bool looking_up;

    /* dlsym frees its last error message, and may be the caller that is freeing it already. */
    if (looking_up)
        return;
    looking_up = true;
    void (*next)(void *) = NEXT(free);
    looking_up = false;

    size_t size = before_release(block);
    next(block);
    after_release((uintptr_t)block, size);
}

HOOK(void *, realloc, void *block, size_t new_size)
{
    size_t size = before_release(block);
    void *moved = NEXT(realloc)(block, new_size);

    after_release((uintptr_t)block, size);
    return moved;
}
