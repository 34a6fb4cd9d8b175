/* Writing and reading a peer's memory. */
#include "rig.h"

enum { OFFSET = 13 };

static uint8_t fetched[ROOM];
static const size_t sizes[] = { 8, INJECT, MEDIUM, LARGE };

static uint64_t expose(void *start, size_t length, uint64_t access)
{
    return fi_mr_key(node_register(receiver, start, length, access));
}

static void write_and_read_each_length(uint64_t base)
{
    uint64_t key = expose(landed, ROOM, REMOTE_ACCESS);

    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        size_t length = lengths[i];

        OK(fi_write(sender->ep, sent + i, length, NULL, sender->peer, base + OFFSET, key, sent));
        EQUAL(expect_done(sender->tx, sent).entry.flags, FI_RMA | FI_WRITE);
        OK(memcmp(landed + OFFSET, sent + i, length));
        OK(fi_read(sender->ep, fetched, length, NULL, sender->peer, base + OFFSET, key, fetched));
        EQUAL(expect_done(sender->tx, fetched).entry.flags, FI_RMA | FI_READ);
        expect_bytes(fetched, sent + i, length);
        expect_bytes(landed + OFFSET, sent + i, length);
        expect_untouched(landed, OFFSET);
    }
    expect_nothing(receiver->rx);
}

TEST(rma__moves_each_length_by_offset)
{
    pair_open((struct wishes){ 0 });
    write_and_read_each_length(0);
}

TEST(rma__moves_each_length_by_virtual_address)
{
    pair_open((struct wishes){ .mr_mode = MR_BASIC });
    write_and_read_each_length((uintptr_t)landed);
}

TEST(rma__progresses_while_the_target_makes_no_call)
{
    pair_open((struct wishes){ 0 });
    receiver->is_away = true;
    write_and_read_each_length(0);
}

TEST(rma__gathers_and_scatters)
{
    pair_open((struct wishes){ 0 });
    uint64_t key = expose(landed, ROOM, REMOTE_ACCESS);

    for (size_t unit = 5; unit < LARGE; unit *= 30) {
        struct iovec from[] = { { sent + unit, 2 * unit }, { sent, unit } };
        struct iovec into[] = { { fetched + 2 * unit, 2 * unit }, { fetched, unit } };

        OK(fi_writev(sender->ep, from, NULL, 2, sender->peer, 0, key, NULL));
        expect_done(sender->tx, NULL);
        OK(fi_readv(sender->ep, into, NULL, 2, sender->peer, 0, key, NULL));
        expect_done(sender->tx, NULL);
        expect_bytes(fetched, sent, unit);
        expect_bytes(fetched + 2 * unit, sent + unit, 2 * unit);
        expect_bytes(landed + 2 * unit, sent, unit);
        expect_bytes(landed, sent + unit, 2 * unit);
    }
}

TEST(rma__with_cq_data_tells_the_target_once_the_bytes_are_there)
{
    pair_open((struct wishes){ 0 });
    uint64_t key = expose(landed, ROOM, FI_REMOTE_WRITE);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(i ? fi_writedata(sender->ep, sent, sizes[i], NULL, ~i, sender->peer, 0, key, NULL)
             : fi_inject_writedata(sender->ep, sent, sizes[i], ~i, sender->peer, 0, key));
        struct event event = expect_done(receiver->rx, NULL);

        EQUAL(event.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        EQUAL(event.entry.data, (uint32_t)~i);
        EQUAL(event.entry.len, sizes[i]);
        EQUAL(event.source, receiver->peer);
        expect_bytes(landed, sent, sizes[i]);
        expect_many_done(sender->tx, i != 0);
    }
    expect_nothing(sender->tx);
}

/* More are posted than the queue holds, and the first of them before the connect. */
TEST(rma__keeps_reads_and_writes_in_order)
{
    enum { COUNT = 1500 };
    static uint32_t seen[COUNT];

    pair_open((struct wishes){ 0 });
    uint64_t key = expose(landed, ROOM, REMOTE_ACCESS);

    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t values[INJECT / sizeof(uint32_t)] = { i + 1 };

        POST(fi_inject_write(sender->ep, values, i % 50 ? 4 : INJECT, sender->peer, 0, key));
        POST(fi_read(sender->ep, &seen[i], 4, NULL, sender->peer, 0, key, NULL));
    }
    expect_many_done(sender->tx, COUNT);
    for (uint32_t i = 0; i < COUNT; i++)
        EQUAL(seen[i], i + 1);
}

TEST(rma__many_large_ones_at_once_keep_their_bytes_apart)
{
    enum { COUNT = 10, STRIDE = 100 * KIB };

    pair_open((struct wishes){ 0 });
    uint64_t into = expose(landed, ROOM, FI_REMOTE_WRITE),
             from = expose(sent, ROOM, FI_REMOTE_READ);

    for (size_t i = 0, at = 0; i < COUNT; i++, at += STRIDE) {
        OK(fi_write(sender->ep, sent + at, INJECT + 1 + i * 9000, NULL, sender->peer, at, into,
                    NULL));
        OK(fi_read(sender->ep, fetched + at, STRIDE - 1 - i * 9000, NULL, sender->peer, at, from,
                   NULL));
    }
    expect_many_done(sender->tx, 2 * COUNT);
    for (size_t i = 0, at = 0; i < COUNT; i++, at += STRIDE) {
        expect_bytes(landed + at, sent + at, INJECT + 1 + i * 9000);
        expect_bytes(fetched + at, sent + at, STRIDE - 1 - i * 9000);
    }
}

static void expect_refused_write(size_t length, uint64_t at, uint64_t key, int error)
{
    OK(fi_writedata(sender->ep, sent, length, NULL, 1, sender->peer, at, key, sent));
    EQUAL(expect_error(sender->tx, sent, error).entry.flags, FI_RMA | FI_WRITE);
}

static void expect_refused_read(size_t length, uint64_t at, uint64_t key, int error)
{
    memset(fetched, 1, length);
    OK(fi_read(sender->ep, fetched, length, NULL, sender->peer, at, key, fetched));
    EQUAL(expect_error(sender->tx, fetched, error).entry.flags, FI_RMA | FI_READ);
    assert_null(memchr(fetched, UNTOUCHED, length));
    memset(fetched, UNTOUCHED, length);
}

static void expect_refused(size_t length, uint64_t at, uint64_t key, int error)
{
    expect_refused_write(length, at, key, error);
    expect_refused_read(length, at, key, error);
}

static void try_wrong_accesses(uint64_t base)
{
    uint8_t *start = landed + KIB;
    uint64_t key = expose(start, LARGE, REMOTE_ACCESS);
    uint64_t readable = expose(start, LARGE, FI_REMOTE_READ);
    uint64_t writable = expose(start, LARGE, FI_REMOTE_WRITE);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        expect_refused(sizes[i], base, key ^ UINT64_C(1) << 40, FI_EKEYREJECTED);
        expect_refused(sizes[i], base + LARGE - sizes[i] + 1, key, FI_EACCES);
        expect_refused(sizes[i], base - 1, key, FI_EACCES);
        expect_refused(sizes[i], UINT64_MAX - 3, key, FI_EACCES);
        expect_refused_write(sizes[i], base, readable, FI_EACCES);
        expect_refused_read(sizes[i], base, writable, FI_EACCES);
    }
    OK(fi_inject_write(sender->ep, sent, 8, sender->peer, base, readable));
    expect_error(sender->tx, NULL, FI_EACCES);
    expect_untouched(landed, ROOM);
    expect_nothing(receiver->rx);
    OK(write_with(sender, sent, LARGE, base, key, NULL, 0));
    expect_done(sender->tx, NULL);
    expect_bytes(start, sent, LARGE);
}

TEST(rma__with_a_wrong_key_offset_or_access_touches_nothing)
{
    pair_open((struct wishes){ 0 });
    try_wrong_accesses(0);
}

TEST(rma__with_a_wrong_virtual_address_touches_nothing)
{
    pair_open((struct wishes){ .mr_mode = MR_BASIC });
    try_wrong_accesses((uintptr_t)landed + KIB);
}

/* Whichever comes first, each write is whole or absent, and none lands after the close. */
TEST(region__closed_in_use_is_not_touched_afterwards)
{
    enum { COUNT = 3 };

    pair_connect();
    for (unsigned passes = 0; passes < 8; passes++) {
        struct fid_mr *region;
        bool has_landed[COUNT];

        OK(fi_mr_reg(receiver->domain, landed, ROOM, REMOTE_ACCESS, 0, 5, 0, &region, NULL));
        for (size_t i = 0; i < COUNT; i++)
            OK(write_with(sender, sent, LARGE, i * (LARGE + 1), 5, CONTEXT(i), 0));
        for (unsigned i = 0; i < passes; i++)
            rig_wait(&(struct patience){ now_ms() });
        AWAIT(fi_close(&region->fid) != -FI_EBUSY);
        for (size_t i = 0; i < COUNT; i++) {
            has_landed[i] = landed[i * (LARGE + 1)] != UNTOUCHED;
            expect_bytes(landed + i * (LARGE + 1), sent, has_landed[i] ? LARGE : 0);
        }
        for (size_t i = 0; i < COUNT; i++) {
            struct fi_cq_err_entry entry = next_event(sender->tx).entry;

            EQUAL(entry.err, has_landed[(uintptr_t)entry.op_context] ? 0 : FI_EKEYREJECTED);
        }
        expect_untouched(landed, ROOM);
    }
}

GROUP(rma, CASE(rma__moves_each_length_by_offset), CASE(rma__moves_each_length_by_virtual_address),
      CASE(rma__progresses_while_the_target_makes_no_call), CASE(rma__gathers_and_scatters),
      CASE(rma__with_cq_data_tells_the_target_once_the_bytes_are_there),
      CASE(rma__keeps_reads_and_writes_in_order),
      CASE(rma__many_large_ones_at_once_keep_their_bytes_apart),
      CASE(rma__with_a_wrong_key_offset_or_access_touches_nothing),
      CASE(rma__with_a_wrong_virtual_address_touches_nothing),
      CASE(region__closed_in_use_is_not_touched_afterwards))
