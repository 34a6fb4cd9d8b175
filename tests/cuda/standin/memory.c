/* Device addresses lie in a range that is mapped without access, with a region for each power of
 * two. The contents lie in a file, and no two allocations ever share a place there: a mapping that
 * has outlived its allocation reads zeroes. */
#include "standin.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE_BITS = 16, REGION_BITS = 35, CLASSES = 18, SLOTS = 32768, MAX_PINS = 16384 };

#define FILE_BYTES ((size_t)1 << 38)

struct handle {
    int pid, fd;
    size_t offset, size;
    cu_address base;
};

static struct {
    cu_address addresses;
    int fd;
    uint8_t *file;
    size_t file_used;
    unsigned long long last_id;
} device;

static struct size_class {
    struct allocation *slots, *free;
    size_t used;
} classes[CLASSES];

static struct pin {
    uintptr_t start, end;
} pins[MAX_PINS];
static unsigned pin_count;

static void *map(size_t size, int access, int flags, int fd, size_t offset)
{
    void *bytes = mmap(NULL, size, access, flags | MAP_NORESERVE, fd, (off_t)offset);

    if (bytes == MAP_FAILED)
        undefined("the device's memory cannot be mapped");
    return bytes;
}

static void power_up(void)
{
    device.addresses = (uintptr_t)map((size_t)CLASSES << REGION_BITS, PROT_NONE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    device.fd = memfd_create("device", MFD_CLOEXEC);
    if (device.fd < 0 || ftruncate(device.fd, FILE_BYTES))
        undefined("the device's memory cannot be created");
    device.file = map(FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, device.fd, 0);
    for (unsigned i = 0; i < CLASSES; i++)
        classes[i].slots = map(SLOTS * sizeof(struct allocation), PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static struct allocation *take_addresses(size_t size, int kind)
{
    unsigned order = 0;

    if (!device.file)
        power_up();
    while (order < CLASSES && (size_t)1 << (PAGE_BITS + order) < size)
        order++;
    if (order == CLASSES)
        return NULL;
    struct size_class *class = &classes[order];
    size_t slot = class->free ? (size_t)(class->free - class->slots) : class->used;
    size_t offset = slot << (PAGE_BITS + order);

    if (slot == SLOTS || offset >> REGION_BITS)
        return NULL;
    if (class->free)
        class->free = class->free->next_free;
    else
        class->used++;
    class->slots[slot] =
        (struct allocation){ device.addresses + ((size_t)order << REGION_BITS) + offset, size,
                             .id = ++device.last_id, .kind = kind };
    return &class->slots[slot];
}

struct allocation *allocation_at(cu_address address, size_t size)
{
    size_t offset = address - device.addresses, order = offset >> REGION_BITS;

    if (!device.file || order >= CLASSES)
        return NULL;
    size_t slot = (offset - (order << REGION_BITS)) >> (PAGE_BITS + order);
    struct allocation *found = slot < classes[order].used ? &classes[order].slots[slot] : NULL;

    return found && found->id && address + size <= found->base + found->size ? found : NULL;
}

static size_t in_pages(size_t size)
{
    return ALIGN_UP(size, (size_t)1 << PAGE_BITS);
}

static void release(struct allocation *allocation)
{
    struct size_class *class = &classes[(allocation->base - device.addresses) >> REGION_BITS];

    if (allocation->kind == IMPORTED) {
        munmap(allocation->bytes, allocation->size);
        counts.mappings--;
    } else {
        madvise(allocation->bytes, in_pages(allocation->size), MADV_REMOVE);
    }
    allocation->id = 0;
    allocation->next_free = class->free;
    class->free = allocation;
}

/* Finds the first live allocation that @is_wanted accepts. */
static struct allocation *search(bool (*is_wanted)(struct allocation *, const void *),
                                 const void *argument)
{
    for (struct size_class *class = classes; class < classes + CLASSES; class ++) {
        for (size_t slot = 0; slot < class->used; slot++) {
            if (class->slots[slot].id && is_wanted(&class->slots[slot], argument))
                return &class->slots[slot];
        }
    }
    return NULL;
}

static bool is_any(struct allocation *allocation, const void *unused)
{
    (void)allocation, (void)unused;
    return true;
}

void reset_memory(void)
{
    for (struct allocation *allocation; (allocation = search(is_any, NULL));)
        release(allocation);
    pin_count = 0;
    counts.pinned = 0;
}

static cu_result allocate(cu_address *address, size_t size, int kind)
{
    struct allocation *allocation =
        size && size < FILE_BYTES - device.file_used ? take_addresses(size, kind) : NULL;

    if (!allocation)
        return size ? CU_OUT_OF_MEMORY : CU_INVALID_VALUE;
    allocation->bytes = device.file + device.file_used;
    device.file_used += in_pages(size);
    *address = allocation->base;
    return CU_OK;
}

cu_result cuMemAlloc_v2(cu_address *address, size_t size)
{
    CALL(true);
    return allocate(address, size, PLAIN);
}

cu_result cuMemAllocManaged(cu_address *address, size_t size, unsigned flags)
{
    CALL(true);
    return flags == CU_ATTACH_GLOBAL ? allocate(address, size, MANAGED) : CU_INVALID_VALUE;
}

cu_result cuMemAllocAsync(cu_address *address, size_t size, cu_stream stream)
{
    CALL(true);
    (void)stream;
    return allocate(address, size, POOLED);
}

static cu_result release_at(cu_address address, bool is_imported)
{
    struct allocation *allocation = allocation_at(address, 1);

    if (!allocation || allocation->base != address || (allocation->kind == IMPORTED) != is_imported)
        undefined("an address was freed or closed that was not allocated or opened");
    release(allocation);
    return CU_OK;
}

cu_result cuMemFree_v2(cu_address address)
{
    CALL(true);
    finish_straggler();
    return release_at(address, false);
}

cu_result cuMemGetAddressRange_v2(cu_address *base, size_t *size, cu_address address)
{
    CALL(true);
    const struct allocation *allocation = allocation_at(address, 1);

    if (!allocation)
        return CU_INVALID_VALUE;
    *base = allocation->base;
    *size = allocation->size;
    return CU_OK;
}

bool is_pinned(const void *host, size_t size)
{
    for (unsigned i = 0; i < pin_count; i++) {
        if (pins[i].start <= (uintptr_t)host && (uintptr_t)host + size <= pins[i].end)
            return true;
    }
    return false;
}

cu_result cuMemHostRegister_v2(void *host, size_t size, unsigned flags)
{
    CALL(true);
    if (is_pinned(host, 1))
        undefined("memory was pinned twice");
    if (flags & ~CU_PORTABLE || pin_count == MAX_PINS)
        return CU_INVALID_VALUE;
    pins[pin_count++] = (struct pin){ (uintptr_t)host, (uintptr_t)host + size };
    counts.last_pinned = host;
    counts.pinned += size;
    counts.most_pinned = MAX(counts.most_pinned, counts.pinned);
    return CU_OK;
}

cu_result cuMemHostUnregister(void *host)
{
    CALL(true);
    for (unsigned i = 0; i < pin_count; i++) {
        if (pins[i].start == (uintptr_t)host) {
            counts.pinned -= pins[i].end - pins[i].start;
            pins[i] = pins[--pin_count];
            return CU_OK;
        }
    }
    return CU_INVALID_VALUE;
}

static bool get_attribute(unsigned attribute, void *value, cu_address address)
{
    const struct allocation *found = allocation_at(address, 1);
    bool is_host = !found && is_pinned((void *)(uintptr_t)address, 1);

    switch (attribute) {
    case CU_ATTRIBUTE_CONTEXT:
        *(cu_context *)value =
            is_host || (found && found->kind != POOLED) ? primary_context() : NULL;
        return true;
    case CU_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = found ? CU_MEMORY_DEVICE : is_host ? CU_MEMORY_HOST : 0;
        return true;
    case CU_ATTRIBUTE_SYNC_MEMOPS:
        *(bool *)value = found && found->has_sync_memops;
        return true;
    case CU_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = found ? found->id : 0;
        return true;
    case CU_ATTRIBUTE_IS_MANAGED:
        *(bool *)value = found && found->kind == MANAGED;
        return true;
    case CU_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = found || is_host ? 0 : -2;
        return true;
    default:
        return false;
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the signature is NVIDIA's */
cu_result cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                 cu_address address)
{
    CALL(false);
    for (unsigned i = 0; i < count; i++) {
        if (!get_attribute(attributes[i], values[i], address))
            return CU_INVALID_VALUE;
    }
    return CU_OK;
}

cu_result cuPointerSetAttribute(const void *value, unsigned attribute, cu_address address)
{
    CALL(true);
    struct allocation *allocation = allocation_at(address, 1);

    if (!allocation || attribute != CU_ATTRIBUTE_SYNC_MEMOPS)
        return CU_INVALID_VALUE;
    finish_straggler();
    allocation->has_sync_memops = *(const unsigned *)value;
    return CU_OK;
}

cu_result cuIpcGetMemHandle(struct cu_ipc_handle *out, cu_address base)
{
    CALL(true);
    const struct allocation *allocation = allocation_at(base, 1);

    if (!allocation || allocation->base != base || allocation->kind != PLAIN)
        return CU_INVALID_VALUE;
    struct handle handle = { getpid(), device.fd, allocation->bytes - device.file, allocation->size,
                             base };

    *out = (struct cu_ipc_handle){ 0 };
    memcpy(out, &handle, sizeof(handle));
    return CU_OK;
}

static bool is_in_the_way(struct allocation *allocation, const void *argument)
{
    const struct handle *handle = argument;

    return allocation->kind == IMPORTED && allocation->exporter == handle->pid &&
           allocation->exported_base == handle->base;
}

cu_result cuIpcOpenMemHandle_v2(cu_address *address, struct cu_ipc_handle in, unsigned flags)
{
    CALL(true);
    struct handle handle;
    char path[64];

    memcpy(&handle, &in, sizeof(handle));
    if (handle.pid == getpid())
        return CU_INVALID_CONTEXT;
    if (search(is_in_the_way, &handle))
        return CU_ALREADY_MAPPED;
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
    int fd = flags == CU_LAZY_PEER_ACCESS ? open(path, O_RDWR | O_CLOEXEC) : -1;

    if (fd < 0)
        return CU_INVALID_VALUE;
    struct allocation *allocation = take_addresses(handle.size, IMPORTED);

    if (allocation) {
        allocation->bytes = map(handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, handle.offset);
        allocation->exporter = handle.pid;
        allocation->exported_base = handle.base;
        *address = allocation->base;
        counts.opens++;
        counts.mappings++;
    }
    close(fd);
    return allocation ? CU_OK : CU_OUT_OF_MEMORY;
}

cu_result cuIpcCloseMemHandle(cu_address address)
{
    CALL(true);
    return release_at(address, true);
}
