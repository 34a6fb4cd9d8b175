/* Large buffers of one size.  A few are kept for reuse, so that a stream need not fault their pages
 * in again; the rest go back to the heap, so that a burst does not hold its memory for ever. */
#pragma once

#include "base/pool.h"

#include <stdlib.h>

struct spares {
    void *kept; /* chained through each one's first word */
    uint32_t size, room;
    size_t used; /* buffers that are out: for leak checks */
};

/* @size is a multiple of a cache line, to which the buffers are aligned. */
static inline void spares_init(struct spares *spares, uint32_t size, uint32_t most_kept)
{
    *spares = (struct spares){ .size = size, .room = most_kept };
}

/* NULL when memory has run out. */
static inline void *spares_get(struct spares *spares)
{
    void **buffer = spares->kept;

    if (buffer) {
        ASAN_UNPOISON_MEMORY_REGION(buffer, spares->size);
        spares->kept = *buffer;
        spares->room++;
    } else {
        buffer = aligned_alloc(CACHE_LINE, spares->size);
    }
    spares->used += buffer != NULL;
    return buffer;
}

static inline void spares_put(struct spares *spares, void *buffer)
{
    spares->used--;
    if (!spares->room) {
        free(buffer);
        return;
    }
    *(void **)buffer = spares->kept;
    spares->kept = buffer;
    spares->room--;
    /* LeakSanitizer would not follow a link that was poisoned. */
    ASAN_POISON_MEMORY_REGION((void **)buffer + 1, spares->size - sizeof(void *));
}

static inline void spares_fini(struct spares *spares)
{
    while (spares->kept)
        free(spares_get(spares));
}
