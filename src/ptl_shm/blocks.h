/* Room in an endpoint's pool for the payloads that it sends.
 *
 * A link fills one block after another, and gives each back once its reader has consumed the last
 * cell that points into it.  Blocks are reused oldest first: by then the reader's cache has let go
 * of them.  Only as many are ever touched as keep two cores busy, plus one for each slow peer. */
#pragma once

#include "base/list.h"
#include "ptl_shm/layout.h"

struct block_queue {
    uint16_t first, last, count;
};

struct block_pool {
    struct block_queue free;
    uint16_t touched;
    struct list holders;
    uint16_t next[SHM_BLOCKS];
    uint32_t needed_until[SHM_BLOCKS]; /* the cell after the last that points into the block */
};

/* One link's blocks. */
struct block_holder {
    struct block_queue held;
    uint32_t room; /* at the end of the last block */
    const _Atomic uint32_t *consumed;
    struct list link;
};

enum { BLOCKS_NO_ROOM = -1 };

void block_pool_init(struct block_pool *pool);
void block_holder_init(struct block_holder *holder, const _Atomic uint32_t *consumed);
void blocks_release_all(struct block_pool *pool, struct block_holder *holder);
bool blocks_take(struct block_pool *pool, struct block_holder *holder);

/* Returns the pool offset of @bytes, at most a block, for the cells before @until; or
 * BLOCKS_NO_ROOM. */
static inline int32_t blocks_reserve(struct block_pool *pool, struct block_holder *holder,
                                     uint32_t bytes, uint32_t until)
{
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    if (holder->room < bytes && !blocks_take(pool, holder))
        return BLOCKS_NO_ROOM;
    int32_t where = (holder->held.last + 1) * SHM_BLOCK_BYTES - holder->room;

    holder->room -= bytes;
    pool->needed_until[holder->held.last] = until;
    return where;
}
