#include "ptl_shm/blocks.h"

enum {
    SHARES_PER_SWEEP = 4,
    SMALL_BLOCKS_PER_HOLDER = 16,

    /* An endpoint with more links than this is on a big node, where memory counts for more. */
    CROWD = 32,
    ROTATION_IN_A_CROWD = 16,
    BLOCKS_IN_A_STREAM = 4,
};

static void block_queue_push(struct block_tier *tier, struct block_queue *queue, uint16_t block)
{
    if (queue->count++)
        tier->next[queue->last] = block;
    else
        queue->first = block;
    queue->last = block;
}

static uint16_t block_queue_pop(struct block_tier *tier, struct block_queue *queue)
{
    uint16_t block = queue->first;

    queue->first = tier->next[block];
    queue->count--;
    return block;
}

static void tier_init(struct block_tier *tier, uint32_t start, uint32_t bytes, uint32_t block_bytes)
{
    *tier = (struct block_tier){ .start = start,
                                 .block_bytes = block_bytes,
                                 .size = bytes / block_bytes };
    list_init(&tier->shares);
}

void block_pool_init(struct block_pool *pool, uint16_t size)
{
    uint32_t large_bytes = size / 2U * SHM_BLOCK_BYTES;

    pool->size = size;
    pool->holders = 0;
    tier_init(&pool->tiers[BLOCK_LARGE], 0, large_bytes, SHM_BLOCK_BYTES);
    tier_init(&pool->tiers[BLOCK_SMALL], large_bytes, size * SHM_BLOCK_BYTES - large_bytes,
              SMALL_BLOCK_BYTES);
}

static void count_holders(struct block_pool *pool, int change)
{
    struct block_tier *large = &pool->tiers[BLOCK_LARGE];

    pool->holders += change;
    large->rotation = pool->holders > CROWD ? MIN(large->size, ROTATION_IN_A_CROWD) : large->size;
}

void block_holder_init(struct block_pool *pool, struct block_holder *holder,
                       const _Atomic uint32_t *consumed)
{
    for (unsigned size = 0; size < BLOCK_SIZES; size++) {
        holder->shares[size] = (struct block_share){ .consumed = consumed };
        list_init(&holder->shares[size].link);
    }
    count_holders(pool, +1);
}

static void release_share(struct block_tier *tier, struct block_share *share)
{
    while (share->held.count)
        block_queue_push(tier, &tier->free, block_queue_pop(tier, &share->held));
    share->room = 0;
    list_detach(&share->link);
}

void block_holder_fini(struct block_pool *pool, struct block_holder *holder)
{
    for (unsigned size = 0; size < BLOCK_SIZES; size++)
        release_share(&pool->tiers[size], &holder->shares[size]);
    count_holders(pool, -1);
}

static void reclaim_blocks(struct block_tier *tier, struct block_share *share)
{
    if (!share->held.count)
        return;
    uint32_t consumed = load_acquire(share->consumed);

    /* A block in use is needed by one of the next SHM_SLOTS slots.  A test of that range, unlike
     * serial_before(), stays right for a block that was held while billions of small messages
     * passed. */
    while (share->held.count && tier->needed_until[share->held.first] - consumed - 1 >= SHM_SLOTS)
        block_queue_push(tier, &tier->free, block_queue_pop(tier, &share->held));
    if (!share->held.count)
        release_share(tier, share);
}

static void reclaim_from_others(struct block_tier *tier)
{
    for (unsigned i = 0; i < SHARES_PER_SWEEP && !list_is_empty(&tier->shares); i++) {
        struct list *oldest = tier->shares.next;

        list_move(&tier->shares, oldest);
        reclaim_blocks(tier, container_of(oldest, struct block_share, link));
    }
}

/* Half of the small blocks are kept for links that have none. */
static unsigned most_held(const struct block_tier *tier, enum block_size size)
{
    if (size == BLOCK_LARGE)
        return tier->size * 3U / 4;
    return tier->touched - tier->free.count < tier->size / 2 ? SMALL_BLOCKS_PER_HOLDER : 1;
}

/* Past their rotation, large blocks are touched only for a stream. */
NOINLINE bool blocks_take(struct block_pool *pool, struct block_holder *holder,
                          enum block_size size)
{
    struct block_tier *tier = &pool->tiers[size];
    struct block_share *share = &holder->shares[size];

    reclaim_blocks(tier, share);
    if (share->held.count >= most_held(tier, size))
        return false;
    bool grow = tier->touched < tier->rotation;

    if (!grow && !tier->free.count) {
        reclaim_from_others(tier);
        grow = !tier->free.count && tier->touched < tier->size &&
               (size == BLOCK_SMALL || share->held.count >= BLOCKS_IN_A_STREAM);
    }
    if (!grow && !tier->free.count)
        return false;
    if (!share->held.count)
        list_append(&tier->shares, &share->link);
    block_queue_push(tier, &share->held,
                     grow ? tier->touched++ : block_queue_pop(tier, &tier->free));
    share->room_start = tier->start + share->held.last * tier->block_bytes;
    share->room = tier->block_bytes;
    tier->needed_until[share->held.last] = load_relaxed(share->consumed); /* no slot needs it */
    return true;
}
