/* Room for payloads: never given out twice, and never withheld for another reader's sake. */
#include "support/unit.h"

#include "ptl_shm/blocks.h"

#include <string.h>

enum {
    RINGS = 128,
    STEPS = 30000,
    POOL_BYTES = SHM_MOST_BLOCKS * SHM_BLOCK_BYTES,
    MAX_TRIES = RINGS
};

struct ring {
    struct block_holder holder;
    _Atomic uint32_t consumed;
    uint32_t written;
    struct {
        uint32_t first, count;
    } lines[SHM_SLOTS]; /* of the pool, by slot */
};

static struct block_pool pool;
static struct ring rings[RINGS];
static bool line_is_unread[POOL_BYTES / CACHE_LINE];

static int reset(void **state)
{
    (void)state;
    block_pool_init(&pool, SHM_MOST_BLOCKS);
    memset(line_is_unread, 0, sizeof(line_is_unread));
    for (unsigned i = 0; i < RINGS; i++) {
        rings[i].consumed = rings[i].written = SHM_FIRST_SLOT;
        block_holder_init(&pool, &rings[i].holder, &rings[i].consumed);
    }
    return 0;
}

/* A slot of 0 bytes is a small message, which needs no block. */
static bool write_slot(struct ring *ring, uint32_t bytes)
{
    if (ring->written - ring->consumed == SHM_SLOTS)
        return false;
    enum block_end end = bytes % 3 ? BLOCK_BOTTOM : BLOCK_TOP;
    int32_t pool_offset =
        bytes ? blocks_reserve(&pool, &ring->holder, bytes, end, ring->written + 1) : 0;
    uint32_t first = pool_offset / CACHE_LINE, count = ALIGN_UP(bytes, CACHE_LINE) / CACHE_LINE;

    if (pool_offset == BLOCKS_NO_ROOM)
        return false;
    assert_int_equal(pool_offset % CACHE_LINE, 0);
    assert_in_range(pool_offset, 0, POOL_BYTES - bytes);
    assert_null(memchr(line_is_unread + first, true, count));
    memset(line_is_unread + first, true, count);
    ring->lines[ring->written % SHM_SLOTS].first = first;
    ring->lines[ring->written++ % SHM_SLOTS].count = count;
    return true;
}

static void read_slots(struct ring *ring, uint32_t most)
{
    for (; most && ring->consumed != ring->written; most--) {
        uint32_t slot = ring->consumed++ % SHM_SLOTS;

        memset(line_is_unread + ring->lines[slot].first, false, ring->lines[slot].count);
    }
}

/* As a link does: a payload that gets no large block is cut to fit a small one. */
static bool write_some(struct ring *ring, uint32_t bytes)
{
    return write_slot(ring, bytes) || write_slot(ring, MIN(bytes, SMALL_BLOCK_BYTES));
}

/* A refusal may only mean that the search for free blocks has not yet come round. */
static void write_soon(struct ring *ring, uint32_t bytes)
{
    for (unsigned tries = 0; !write_some(ring, bytes); tries++)
        assert_true(tries < MAX_TRIES);
}

static void blocks__never_overlap_what_is_unread(void **state)
{
    static const uint32_t longest[] = { 1, 200, SHM_BLOCK_BYTES / 4, SHM_BLOCK_BYTES + 1 };
    uint64_t random = 1;

    (void)state;
    for (unsigned step = 0; step < STEPS; step++) {
        struct ring *ring = &rings[random_below(&random, 1 + step / 200 % RINGS)];
        uint32_t action = random_below(&random, 100);

        if (action == 0) {
            read_slots(ring, SHM_SLOTS);
            block_holder_fini(&pool, &ring->holder);
            block_holder_init(&pool, &ring->holder, &ring->consumed);
        } else if (action < 10) {
            blocks_make_room(&pool, &ring->holder, BLOCK_LARGE,
                             random_below(&random, SHM_BLOCK_BYTES) + 1, BLOCK_TOP);
        } else if (action < 35) {
            read_slots(ring, random_below(&random, 32));
        } else {
            uint32_t bytes = random_below(&random, longest[action % ARRAY_SIZE(longest)]);

            for (unsigned i = 0; i <= action % 7; i++) {
                if (ring->consumed == ring->written)
                    write_soon(ring, bytes);
                else
                    write_some(ring, bytes);
            }
        }
    }
}

static void blocks__stopped_readers_hold_up_nobody_else(void **state)
{
    (void)state;
    for (unsigned i = 1; i < RINGS; i++) {
        write_soon(&rings[i], SHM_BLOCK_BYTES);
        while (write_some(&rings[i], SHM_BLOCK_BYTES))
            continue;
    }
    for (unsigned i = 0; i < 4 * SHM_MOST_BLOCKS; i++) {
        write_soon(&rings[0], SHM_BLOCK_BYTES);
        read_slots(&rings[0], 1);
    }
}

static void blocks__come_back_after_billions_of_small_messages(void **state)
{
    struct ring *ring = &rings[0];

    (void)state;
    for (unsigned round = 0; round < 2 * SHM_MOST_BLOCKS; round++) {
        write_soon(ring, SHM_BLOCK_BYTES);
        read_slots(ring, 1);
        assert_int_equal(ring->holder.shares[BLOCK_LARGE].held.count, 1);
        ring->consumed = ring->written += UINT32_C(3) << 30;
    }
}

/* Each reader is a round behind.  What gets no block would go by reference. */
static void blocks__an_all_to_all_touches_little_of_the_pool(void **state)
{
    (void)state;
    for (unsigned step = 0; step < 100 * RINGS; step++) {
        struct ring *ring = &rings[step % RINGS];

        write_slot(ring, step / RINGS % 4 ? 24 * KIB : KIB);
        read_slots(ring, ring->written - ring->consumed > 1);
    }
    assert_in_range(pool.tiers[BLOCK_LARGE].touched * SHM_BLOCK_BYTES +
                        pool.tiers[BLOCK_SMALL].touched * SMALL_BLOCK_BYTES,
                    1, MIB + MIB / 4);
}

static void blocks__a_stream_in_a_crowd_gets_as_many_as_alone(void **state)
{
    (void)state;
    while (write_slot(&rings[0], SHM_BLOCK_BYTES))
        continue;
    assert_int_equal(rings[0].written - rings[0].consumed, SHM_MOST_BLOCKS / 2 * 3 / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(blocks__never_overlap_what_is_unread, reset),
        cmocka_unit_test_setup(blocks__stopped_readers_hold_up_nobody_else, reset),
        cmocka_unit_test_setup(blocks__come_back_after_billions_of_small_messages, reset),
        cmocka_unit_test_setup(blocks__an_all_to_all_touches_little_of_the_pool, reset),
        cmocka_unit_test_setup(blocks__a_stream_in_a_crowd_gets_as_many_as_alone, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
