#include "memory_cuda.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"
#include "buffer.h"
#include "job.h"

enum { PAGE = 4096 };

static cu_context context;
static _Thread_local enum memory_kind chosen = MEMORY_KINDS;

static void start_driver(void)
{
    int device;

    CU(cuInit(0));
    CU(cuDeviceGet(&device, 0));
    CU(cuDevicePrimaryCtxRetain(&context, device));
}

static void enter(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    cu_context current;

    pthread_once(&once, start_driver);
    CU(cuCtxGetCurrent(&current));
    CHECK(!current); /* or the library has left one behind */
    CU(cuCtxPushCurrent_v2(context));
}

static void leave(void)
{
    cu_context left;

    CU(cuCtxPopCurrent_v2(&left));
}

void memory_choose(enum memory_kind kind)
{
    chosen = kind;
}

/* Shuffled, so that the two ends of a message do not keep in step. */
static enum memory_kind next_kind(void)
{
    static _Thread_local uint64_t state;
    const char *wanted = getenv("TEST_MEMORY");

    if (chosen != MEMORY_KINDS)
        return chosen;
    if (!wanted || strcmp(wanted, "mixed") != 0)
        return DEVICE;
    if (!state)
        state = settings.seed + (board->pids[0] == getpid());
    return next_random(&state) % MEMORY_KINDS;
}

void memory_keep_kind(void)
{
    chosen = next_kind();
}

static cu_address allocate(enum memory_kind kind, size_t size, size_t alignment)
{
    cu_address address;

    if (kind == DEVICE) {
        CU(cuMemAlloc_v2(&address, size + alignment));
    } else if (kind == MANAGED) {
        CU(cuMemAllocManaged(&address, size + alignment, CU_ATTACH_GLOBAL));
    } else if (kind == POOLED) {
        CU(cuMemAllocAsync(&address, size + alignment, NULL));
        CU(cuCtxSynchronize());
    } else {
        address = (uintptr_t)aligned_alloc(PAGE, ALIGN_UP(size, PAGE));
        CHECK(address);
    }
    if (kind == PINNED)
        CU(cuMemHostRegister_v2((void *)(uintptr_t)address, ALIGN_UP(size, PAGE), 0));
    return ALIGN_UP(address, alignment);
}

void *memory_new(size_t size, size_t alignment)
{
    enter();
    cu_address address = allocate(next_kind(), size, alignment);

    leave();
    return (void *)(uintptr_t)address;
}

static unsigned type_of(const void *memory)
{
    unsigned attribute = CU_ATTRIBUTE_MEMORY_TYPE, type = 0;

    CU(cuPointerGetAttributes(1, &attribute, &(void *){ &type }, (uintptr_t)memory));
    return type;
}

void memory_free(void *memory)
{
    cu_address base;
    size_t size;

    enter();
    unsigned type = type_of(memory);

    if (type == CU_MEMORY_HOST)
        CU(cuMemHostUnregister(memory));
    if (type == CU_MEMORY_DEVICE) {
        CU(cuMemGetAddressRange_v2(&base, &size, (uintptr_t)memory));
        CU(cuMemFree_v2(base));
    } else {
        free(memory);
    }
    leave();
}

void memory_write(void *memory, const void *host, size_t size)
{
    enter();
    if (type_of(memory) == CU_MEMORY_DEVICE)
        CU(cuMemcpyHtoD_v2((uintptr_t)memory, host, size));
    else
        memcpy(memory, host, size);
    leave();
}

void memory_read(void *host, const void *memory, size_t size)
{
    enter();
    if (type_of(memory) == CU_MEMORY_DEVICE)
        CU(cuMemcpyDtoH_v2(host, (uintptr_t)memory, size));
    else
        memcpy(host, memory, size);
    leave();
}
