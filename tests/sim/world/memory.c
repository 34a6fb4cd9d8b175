#include "world/memory.h"

#include <malloc.h>
#include <stdlib.h>

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void __real_free(void *block);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes);
void __wrap_free(void *block);

enum { LARGEST_BLOCK = 16 * MIB }; /* a forged length can ask for gigabytes */

static struct {
    bool (*refuses)(void *context);
    void *context;
    size_t blocks, bytes;
} heap;

/* Without this, each new node would fault its heap in again. */
__attribute__((constructor)) static void keep_freed_memory(void)
{
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
}

static bool is_refused(size_t bytes)
{
    return bytes > LARGEST_BLOCK || (heap.refuses && heap.refuses(heap.context));
}

static void *counted(void *block)
{
    if (!block)
        abort();
    heap.blocks++;
    heap.bytes += malloc_usable_size(block);
    return block;
}

void *__wrap_malloc(size_t bytes)
{
    return is_refused(bytes) ? NULL : counted(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refused(count * size) ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes)
{
    return is_refused(bytes) ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

void __wrap_free(void *block)
{
    heap.blocks -= block != NULL;
    heap.bytes -= malloc_usable_size(block);
    __real_free(block);
}

void *memory_take(size_t bytes)
{
    return counted(__real_malloc(bytes));
}

void memory_set_judge(bool (*refuses)(void *context), void *context)
{
    heap.refuses = refuses;
    heap.context = context;
}

static bool refuses_all(void *context)
{
    (void)context;
    return true;
}

void memory_refuse_all(void)
{
    memory_set_judge(refuses_all, NULL);
}

size_t memory_blocks_in_use(void)
{
    return heap.blocks;
}

size_t memory_bytes_in_use(void)
{
    return heap.bytes;
}
