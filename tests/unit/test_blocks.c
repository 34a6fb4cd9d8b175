/* Room for payloads: never given out twice, and never withheld for another reader's sake. */
#include "support/unit.h"

#include "ptl_shm/blocks.h"

#include <string.h>

enum {
    LANES = 40,
    STEPS = 30000,
    POOL_BYTES = SHM_MOST_BLOCKS * SHM_BLOCK_BYTES,
    PATIENCE = LANES
};

struct lane {
    struct block_holder holder;
    _Atomic uint32_t consumed;
    uint32_t written;
    struct {
        uint32_t first, count;
    } lines[SHM_CELLS]; /* of the pool, by cell */
};

static struct block_pool pool;
static struct lane lanes[LANES];
static bool line_is_unread[POOL_BYTES / CACHE_LINE];

static int reset(void **state)
{
    (void)state;
    block_pool_init(&pool, SHM_MOST_BLOCKS);
    memset(line_is_unread, 0, sizeof(line_is_unread));
    for (unsigned i = 0; i < LANES; i++) {
        lanes[i].consumed = lanes[i].written = SHM_FIRST_CELL;
        block_holder_init(&lanes[i].holder, &lanes[i].consumed);
    }
    return 0;
}

/* A cell of 0 bytes is a small message, which needs no block. */
static bool write_cell(struct lane *lane, uint32_t bytes)
{
    if (lane->written - lane->consumed == SHM_CELLS)
        return false;
    enum block_end end = bytes % 3 ? BLOCK_BOTTOM : BLOCK_TOP;
    int32_t where = bytes ? blocks_reserve(&pool, &lane->holder, bytes, end, lane->written + 1) : 0;
    uint32_t first = where / CACHE_LINE, count = ALIGN_UP(bytes, CACHE_LINE) / CACHE_LINE;

    if (where == BLOCKS_NO_ROOM)
        return false;
    assert_int_equal(where % CACHE_LINE, 0);
    assert_in_range(where, 0, POOL_BYTES - bytes);
    assert_null(memchr(line_is_unread + first, true, count));
    memset(line_is_unread + first, true, count);
    lane->lines[lane->written % SHM_CELLS].first = first;
    lane->lines[lane->written++ % SHM_CELLS].count = count;
    return true;
}

static void read_cells(struct lane *lane, uint32_t most)
{
    for (; most && lane->consumed != lane->written; most--) {
        uint32_t cell = lane->consumed++ % SHM_CELLS;

        memset(line_is_unread + lane->lines[cell].first, false, lane->lines[cell].count);
    }
}

/* A refusal may only mean that the search for free blocks has not yet come round. */
static void write_soon(struct lane *lane, uint32_t bytes)
{
    for (unsigned tries = 0; !write_cell(lane, bytes); tries++)
        assert_true(tries < PATIENCE);
}

static void blocks__never_overlap_what_is_unread(void **state)
{
    static const uint32_t longest[] = { 1, 200, SHM_BLOCK_BYTES / 4, SHM_BLOCK_BYTES + 1 };
    uint64_t random = 1;

    (void)state;
    for (unsigned step = 0; step < STEPS; step++) {
        struct lane *lane = &lanes[random_below(&random, 1 + step / 500 % LANES)];
        uint32_t action = random_below(&random, 100);

        if (action == 0) {
            read_cells(lane, SHM_CELLS);
            blocks_release_all(&pool, &lane->holder);
        } else if (action < 10) {
            blocks_make_room(&pool, &lane->holder, random_below(&random, SHM_BLOCK_BYTES) + 1,
                             BLOCK_TOP);
        } else if (action < 35) {
            read_cells(lane, random_below(&random, 32));
        } else {
            uint32_t bytes = random_below(&random, longest[action % ARRAY_SIZE(longest)]);

            for (unsigned i = 0; i <= action % 7; i++) {
                if (lane->consumed == lane->written)
                    write_soon(lane, bytes);
                else
                    write_cell(lane, bytes);
            }
        }
    }
}

static void blocks__stopped_readers_hold_up_nobody_else(void **state)
{
    (void)state;
    for (unsigned i = 1; i < LANES; i++) {
        write_soon(&lanes[i], SHM_BLOCK_BYTES);
        while (write_cell(&lanes[i], SHM_BLOCK_BYTES))
            continue;
    }
    for (unsigned i = 0; i < 4 * SHM_MOST_BLOCKS; i++) {
        write_soon(&lanes[0], SHM_BLOCK_BYTES);
        read_cells(&lanes[0], 1);
    }
}

static void blocks__come_back_after_billions_of_small_messages(void **state)
{
    struct lane *lane = &lanes[0];

    (void)state;
    for (unsigned round = 0; round < 2 * SHM_MOST_BLOCKS; round++) {
        write_soon(lane, SHM_BLOCK_BYTES);
        read_cells(lane, 1);
        assert_int_equal(lane->holder.held.count, 1);
        lane->consumed = lane->written += UINT32_C(3) << 30;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(blocks__never_overlap_what_is_unread, reset),
        cmocka_unit_test_setup(blocks__stopped_readers_hold_up_nobody_else, reset),
        cmocka_unit_test_setup(blocks__come_back_after_billions_of_small_messages, reset),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
