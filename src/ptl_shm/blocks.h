/* Room in an endpoint's pool for the payloads that it sends.
 *
 * A link fills one block after another, and gives each back once its reader has consumed the last
 * slot that points into it.  Blocks are reused oldest first: by then the reader's cache has let go
 * of them.  Only as many are ever touched as keep two cores busy, plus one for each slow peer. */
#pragma once

#include "base/list.h"
#include "ptl_shm/layout.h"

struct block_queue {
    uint16_t first, last, count;
};

struct block_pool {
    struct block_queue free;
    uint16_t size, touched;
    struct list holders;
    uint16_t next[SHM_MOST_BLOCKS];
    uint32_t needed_until[SHM_MOST_BLOCKS]; /* the slot after the last that points into the block */
};

/* One link's blocks. */
struct block_holder {
    struct block_queue held;
    uint32_t room_start, room; /* what is left of the last block, as a pool offset and a length */
    const _Atomic uint32_t *consumed;
    struct list link;
};

enum { BLOCKS_NO_ROOM = -1 };

void block_pool_init(struct block_pool *pool, uint16_t size);
void block_holder_init(struct block_holder *holder, const _Atomic uint32_t *consumed);
void blocks_release_all(struct block_pool *pool, struct block_holder *holder);
bool blocks_take(struct block_pool *pool, struct block_holder *holder);

/* Which end of a block's free room a payload takes.  A burst fills the block upward, as the
 * reader's hardware prefetcher expects.  Lone messages fill it downward, so that the prefetcher
 * runs into old payloads and does not take the next one's lines from the writer. */
enum block_end { BLOCK_BOTTOM, BLOCK_TOP };

/* Moves on to a new block if @bytes, at most a block, do not fit.  Returns the pool offset that
 * they would get, or BLOCKS_NO_ROOM. */
static inline int32_t blocks_make_room(struct block_pool *pool, struct block_holder *holder,
                                       uint32_t bytes, enum block_end end)
{
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    if (holder->room < bytes && !blocks_take(pool, holder))
        return BLOCKS_NO_ROOM;
    return holder->room_start + (end == BLOCK_TOP ? holder->room - bytes : 0);
}

/* As blocks_make_room(), and holds the bytes until the slots before @until have been consumed. */
static inline int32_t blocks_reserve(struct block_pool *pool, struct block_holder *holder,
                                     uint32_t bytes, enum block_end end, uint32_t until)
{
    int32_t pool_offset = blocks_make_room(pool, holder, bytes, end);

    if (pool_offset == BLOCKS_NO_ROOM)
        return pool_offset;
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    holder->room -= bytes;
    holder->room_start += end == BLOCK_BOTTOM ? bytes : 0;
    pool->needed_until[holder->held.last] = until;
    return pool_offset;
}
