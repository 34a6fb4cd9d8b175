/* Pinning is slow, so pinned blocks are kept for reuse, within a budget.  They are our own memory,
 * registered with the driver: memory that the driver had allocated would vanish with a context. */
#include "gpu/parts.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { SMALLEST_BLOCK = 64 * KIB };

static struct block *block_at(struct list *link)
{
    return container_of(link, struct block, link);
}

/* A failure to unpin means that the context which pinned it is gone, and the pinning with it. */
static void free_oldest(struct gpu *gpu, bool unpin)
{
    struct block *block = block_at(list_pop(&gpu->idle_blocks));

    if (unpin)
        cu.unpin(block->bytes);
    munmap(block->bytes, block->pinned_size);
    gpu->pinned_bytes -= block->pinned_size;
    gpu->idle_bytes -= block->pinned_size;
    free(block);
}

void block_free_idle(struct gpu *gpu, bool unpin)
{
    while (!list_is_empty(&gpu->idle_blocks))
        free_oldest(gpu, unpin);
}

static struct block *take_idle_block(struct gpu *gpu, size_t size)
{
    for (struct list *at = gpu->idle_blocks.prev; at != &gpu->idle_blocks; at = at->prev) {
        if (block_at(at)->pinned_size == size) {
            list_remove(at);
            gpu->idle_bytes -= size;
            return block_at(at);
        }
    }
    return NULL;
}

static uint8_t *allocate_pinned(struct gpu *gpu, size_t size)
{
    if (!cu.pin || !cu.unpin || gpu->pinned_bytes - gpu->idle_bytes + size > gpu->pinned_budget)
        return NULL;
    while (gpu->pinned_bytes + size > gpu->pinned_budget)
        free_oldest(gpu, true);
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return NULL;
    /* After a fork, copy-on-write could part our pages from those that the device was given. */
    madvise(bytes, size, MADV_DONTFORK);
    if (!cu_check(cu.pin(bytes, size, CU_PORTABLE), "pin memory, so copies will be slower")) {
        munmap(bytes, size);
        return NULL;
    }
    gpu->pinned_bytes += size;
    return bytes;
}

struct block *block_get(struct gpu *gpu, uint64_t size)
{
    size_t rounded = SMALLEST_BLOCK;

    while (rounded < size)
        rounded *= 2;
    struct block *block = take_idle_block(gpu, rounded);

    if (block)
        return block;
    block = malloc(sizeof(*block));
    if (!block)
        return NULL;
    block->bytes = allocate_pinned(gpu, rounded);
    block->pinned_size = block->bytes ? rounded : 0;
    if (!block->bytes)
        block->bytes = malloc(size);
    if (block->bytes)
        return block;
    free(block);
    return NULL;
}

void block_put(struct gpu *gpu, struct block *block)
{
    if (block->pinned_size) {
        list_append(&gpu->idle_blocks, &block->link);
        gpu->idle_bytes += block->pinned_size;
    } else {
        free(block->bytes);
        free(block);
    }
}
