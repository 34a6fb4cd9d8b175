/* Objects of one size, cut from slabs that are kept until the pool is finished.  AddressSanitizer
 * reports any use of one that is free. */
#pragma once

#include "base/compiler.h"

#if HAS_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

struct pool {
    void *free;  /* chained through each object's first word */
    void *slabs; /* likewise */
    size_t object_size;
};

/* Objects are aligned to a cache line if @object_size is a multiple of one. */
void pool_init(struct pool *pool, size_t object_size);
void pool_fini(struct pool *pool);
bool pool_grow(struct pool *pool);

/* How many objects are out.  It walks the whole pool: for leak checks. */
size_t pool_count_used(const struct pool *pool);

static inline bool pool_has_spare(const struct pool *pool)
{
    return pool->free;
}

/* NULL when memory has run out.  A fresh object is zeroed; a reused one keeps all but its first
 * word. */
static inline void *pool_get(struct pool *pool)
{
    if (unlikely(!pool_has_spare(pool)) && !pool_grow(pool))
        return NULL;
    void **object = pool->free;

    ASAN_UNPOISON_MEMORY_REGION(object, pool->object_size);
    pool->free = *object;
    return object;
}

static inline void pool_put(struct pool *pool, void *object)
{
    *(void **)object = pool->free;
    pool->free = object;
    ASAN_POISON_MEMORY_REGION(object, pool->object_size);
}
