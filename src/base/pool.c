#include "base/pool.h"

#include <stdlib.h>
#include <string.h>

enum { SLAB_BYTES = 16 * KIB };

static size_t objects_per_slab(const struct pool *pool)
{
    return MAX(SLAB_BYTES / pool->object_size, 1);
}

__attribute__((no_sanitize_address)) static size_t chain_length(void *chain)
{
    size_t length = 0;

    for (; chain; chain = *(void **)chain)
        length++;
    return length;
}

void pool_init(struct pool *pool, size_t object_size)
{
    *pool = (struct pool){ .object_size = ALIGN_UP(object_size, sizeof(void *)) };
}

void pool_fini(struct pool *pool)
{
    while (pool->slabs) {
        void **slab = pool->slabs;

        pool->slabs = *slab;
        free(slab);
    }
    pool->free = NULL;
}

COLD bool pool_grow(struct pool *pool)
{
    size_t count = objects_per_slab(pool);
    size_t bytes = ALIGN_UP(CACHE_LINE + count * pool->object_size, CACHE_LINE);
    void **slab = aligned_alloc(CACHE_LINE, bytes);

    if (!slab)
        return false;
    memset(slab, 0, bytes);
    *slab = pool->slabs;
    pool->slabs = slab;
    while (count--)
        pool_put(pool, (char *)slab + CACHE_LINE + count * pool->object_size);
    return true;
}

size_t pool_count_used(const struct pool *pool)
{
    return chain_length(pool->slabs) * objects_per_slab(pool) - chain_length(pool->free);
}
