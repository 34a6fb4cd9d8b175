/* Room in an endpoint's pool for the payloads that it sends.
 *
 * A link fills one block after another, and gives each back once its reader has consumed the last
 * slot that points into it.  Half of the pool is large blocks.  They are reused oldest first: by
 * then the reader's cache has let go of them.  The other half is small blocks, for links that can
 * get no large one, so that many slow readers cost little memory and hold up nobody else. */
#pragma once

#include "base/list.h"
#include "ptl_shm/layout.h"

enum block_size { BLOCK_LARGE, BLOCK_SMALL, BLOCK_SIZES };

enum {
    SMALL_BLOCK_BYTES = 4 * KIB,
    MOST_SMALL_BLOCKS = (SHM_MOST_BLOCKS + 1) / 2 * (SHM_BLOCK_BYTES / SMALL_BLOCK_BYTES),
};

struct block_queue {
    uint16_t first, last, count;
};

/* The blocks of one size. */
struct block_tier {
    uint32_t start, block_bytes; /* in the pool */
    struct block_queue free;
    uint16_t size, touched;
    uint16_t rotation; /* so many are used in turn, even if fewer would do */
    struct list shares;
    uint16_t next[MOST_SMALL_BLOCKS];
    uint32_t needed_until[MOST_SMALL_BLOCKS]; /* the slot after the last that points into it */
};

struct block_pool {
    uint16_t size; /* in units of SHM_BLOCK_BYTES */
    unsigned holders;
    struct block_tier tiers[BLOCK_SIZES];
};

/* One link's blocks of one size. */
struct block_share {
    struct block_queue held;
    uint32_t room_start, room; /* what is left of the last block, as a pool offset and a length */
    const _Atomic uint32_t *consumed;
    struct list link;
};

struct block_holder {
    struct block_share shares[BLOCK_SIZES];
};

enum { BLOCKS_NO_ROOM = -1 };

void block_pool_init(struct block_pool *pool, uint16_t size);
void block_holder_init(struct block_pool *pool, struct block_holder *holder,
                       const _Atomic uint32_t *consumed);
void block_holder_fini(struct block_pool *pool, struct block_holder *holder);
bool blocks_take(struct block_pool *pool, struct block_holder *holder, enum block_size size);

/* After a failure to reserve: whether a payload for a small block might fare better. */
static inline bool blocks_may_take_small(const struct block_holder *holder)
{
    return !holder->shares[BLOCK_LARGE].held.count;
}

/* Which end of a block's free room a payload takes.  A burst of long payloads fills the block
 * upward, as the reader's hardware prefetcher expects.  Others fill it downward, so that the
 * prefetcher runs into old payloads and does not take the next one's lines from the writer. */
enum block_end { BLOCK_BOTTOM, BLOCK_TOP };

/* Moves on to a new block if @bytes, at most a block, do not fit.  Returns the pool offset that
 * they would get, or BLOCKS_NO_ROOM. */
static inline int32_t blocks_make_room(struct block_pool *pool, struct block_holder *holder,
                                       enum block_size size, uint32_t bytes, enum block_end end)
{
    const struct block_share *share = &holder->shares[size];

    bytes = ALIGN_UP(bytes, CACHE_LINE);
    if (share->room < bytes && !blocks_take(pool, holder, size))
        return BLOCKS_NO_ROOM;
    return share->room_start + (end == BLOCK_TOP ? share->room - bytes : 0);
}

static ALWAYS_INLINE int32_t blocks_reserve_in(struct block_pool *pool, struct block_holder *holder,
                                               enum block_size size, uint32_t bytes,
                                               enum block_end end, uint32_t until)
{
    struct block_share *share = &holder->shares[size];
    int32_t pool_offset = blocks_make_room(pool, holder, size, bytes, end);

    if (pool_offset == BLOCKS_NO_ROOM)
        return pool_offset;
    bytes = ALIGN_UP(bytes, CACHE_LINE);
    share->room -= bytes;
    share->room_start += end == BLOCK_BOTTOM ? bytes : 0;
    pool->tiers[size].needed_until[share->held.last] = until;
    return pool_offset;
}

/* Finds room for @bytes, at most a large block, and holds it until the slots before @until have
 * been consumed.  Returns its pool offset, or BLOCKS_NO_ROOM. */
static inline int32_t blocks_reserve(struct block_pool *pool, struct block_holder *holder,
                                     uint32_t bytes, enum block_end end, uint32_t until)
{
    int32_t pool_offset = blocks_reserve_in(pool, holder, BLOCK_LARGE, bytes, end, until);

    if (likely(pool_offset != BLOCKS_NO_ROOM) || bytes > SMALL_BLOCK_BYTES ||
        !blocks_may_take_small(holder))
        return pool_offset;
    return blocks_reserve_in(pool, holder, BLOCK_SMALL, bytes, end, until);
}
