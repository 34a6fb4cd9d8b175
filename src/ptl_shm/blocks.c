#include "ptl_shm/blocks.h"

enum { LARGEST_WORKING_SET = 64, HOLDERS_PER_SWEEP = 4 };

static void block_queue_push(struct block_pool *pool, struct block_queue *queue, uint16_t block)
{
    if (queue->count++)
        pool->next[queue->last] = block;
    else
        queue->first = block;
    queue->last = block;
}

static uint16_t block_queue_pop(struct block_pool *pool, struct block_queue *queue)
{
    uint16_t block = queue->first;

    queue->first = pool->next[block];
    queue->count--;
    return block;
}

void block_pool_init(struct block_pool *pool, uint16_t size)
{
    *pool = (struct block_pool){ .size = size };
    list_init(&pool->holders);
}

void block_holder_init(struct block_holder *holder, const _Atomic uint32_t *consumed)
{
    *holder = (struct block_holder){ .consumed = consumed };
    list_init(&holder->link);
}

void blocks_release_all(struct block_pool *pool, struct block_holder *holder)
{
    while (holder->held.count)
        block_queue_push(pool, &pool->free, block_queue_pop(pool, &holder->held));
    holder->room = 0;
    list_detach(&holder->link);
}

static void reclaim_blocks(struct block_pool *pool, struct block_holder *holder)
{
    uint32_t consumed = load_acquire(holder->consumed);

    /* A block in use is needed by one of the next SHM_SLOTS slots.  A test of that range, unlike
     * serial_before(), stays right for a block that was held while billions of small messages
     * passed. */
    while (holder->held.count && pool->needed_until[holder->held.first] - consumed - 1 >= SHM_SLOTS)
        block_queue_push(pool, &pool->free, block_queue_pop(pool, &holder->held));
    if (!holder->held.count)
        blocks_release_all(pool, holder);
}

static void reclaim_from_others(struct block_pool *pool)
{
    for (unsigned i = 0; i < HOLDERS_PER_SWEEP && !list_is_empty(&pool->holders); i++) {
        struct list *oldest = pool->holders.next;

        list_move(&pool->holders, oldest);
        reclaim_blocks(pool, container_of(oldest, struct block_holder, link));
    }
}

NOINLINE bool blocks_take(struct block_pool *pool, struct block_holder *holder)
{
    unsigned working_set = MIN(pool->size / 2, LARGEST_WORKING_SET);

    reclaim_blocks(pool, holder);
    if (holder->held.count >= working_set * 3 / 4)
        return false;
    bool grow = pool->touched < working_set;

    if (!grow && !pool->free.count) {
        reclaim_from_others(pool);
        grow = !pool->free.count && !holder->held.count && pool->touched < pool->size;
    }
    if (!grow && !pool->free.count)
        return false;
    if (!holder->held.count)
        list_append(&pool->holders, &holder->link);
    block_queue_push(pool, &holder->held,
                     grow ? pool->touched++ : block_queue_pop(pool, &pool->free));
    holder->room_start = holder->held.last * SHM_BLOCK_BYTES;
    holder->room = SHM_BLOCK_BYTES;
    pool->needed_until[holder->held.last] = load_relaxed(holder->consumed); /* no slot needs it */
    return true;
}
