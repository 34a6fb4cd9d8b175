/* Packets between two processes, on any kind of adapter. */
#include "hal_gen1/context.h"

#include "rig.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PIO_PACKETS = 600, BULK_RUNS = 60, REGIONS = 12 };

static void with_peer(void (*ours)(struct end *), void (*theirs)(struct end *))
{
    struct end end;
    uint64_t locator;

    end_open(&end);
    pid_t peer = peer_start(&end, theirs, &locator);

    end_aim(&end, locator);
    ours(&end);
    peer_finish(peer);
    end_close(&end);
}

/* Every short length, and then long ones that wrap the ring at different blocks. */
static uint32_t pio_length(const struct end *end, uint32_t id)
{
    uint32_t longest = end->hal->caps.short_mtu;

    return id < 256 ? id : id % 7 ? id * 7919 % longest : longest;
}

static void send_packets(struct end *end)
{
    for (uint32_t id = 0; id < PIO_PACKETS; id++) {
        end_send(end, id, pio_length(end, id));
        if (id % 4 == 3)
            end_expect(end, id, 0);
    }
}

static void check_packets(struct end *end)
{
    for (uint32_t id = 0; id < PIO_PACKETS; id++) {
        end_expect(end, id, pio_length(end, id));
        if (id % 4 == 3)
            end_send(end, id, 0);
    }
}

static void traffic__block_copy_at_every_width(void **state)
{
    static const char *const widths[] = { "8", "16", "32", "64" };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(widths); i++) {
        setenv("PSM2_PIO_WIDTH", widths[i], 1);
        with_peer(send_packets, check_packets);
    }
}

static void block_copy__each_width_that_the_cpu_has_is_chosen_and_exact(void **state)
{
    const bool cpu_has[] = { true, true, __builtin_cpu_supports("avx2"),
                             __builtin_cpu_supports("avx512f") };
    alignas(BLOCK) uint8_t ring[5 * BLOCK], wanted[sizeof(ring)];

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cpu_has); i++) {
        gen1_block_copy *copy = gen1_choose_copy(8 << i);

        print_message("%d-byte stores: %s\n", 8 << i, cpu_has[i] ? "tested" : "not on this CPU");
        if (i)
            assert_int_equal(copy != gen1_choose_copy(4 << i), cpu_has[i]);
        for (size_t blocks = 0; blocks <= 3; blocks++) {
            for (uint32_t misalignment = 0; misalignment < BLOCK; misalignment++) {
                memcpy(ring, pattern(1000), sizeof(ring));
                memcpy(wanted, ring, sizeof(ring));
                memcpy(wanted + BLOCK, pattern(misalignment), blocks * BLOCK);
                copy(ring + BLOCK, pattern(misalignment), blocks);
                assert_memory_equal(ring, wanted, sizeof(ring));
            }
        }
    }
}

static struct hal_bulk bulk_for(const struct end *end, uint32_t id)
{
    const struct hal_caps *caps = &end->hal->caps;
    uint32_t fragment = id % 3 ? caps->mtu : 256;
    uint32_t longest = MIN(caps->burst, 5 * fragment);
    uint32_t length = id < 10 ? id : id < 30 ? fragment + id - 20 : id * 7919 % longest;

    return (struct hal_bulk){ NULL, pattern(id), MIN(length, longest), fragment, 0 };
}

/* The data ends where its mapping does, so reading past it faults. */
static void send_runs(struct end *end)
{
    uint8_t *pages = pages_map(LARGEST + HAL_PAGE);

    assert_return_code(mprotect(pages + LARGEST, HAL_PAGE, PROT_NONE), 0);
    for (uint32_t id = 0; id < BULK_RUNS; id++) {
        struct hal_header header = header_for(id);
        struct hal_bulk bulk = bulk_for(end, id);

        bulk.header = &header;
        bulk.data = memcpy(pages + LARGEST - bulk.length, bulk.data, bulk.length);
        header_set_psn(&header, id, true);
        for (uint64_t limit = deadline(); !end->hal->ops->send_bulk(end->hal, end->route, &bulk);)
            end_idle(end, limit);
        end_await_release(end);
        end_expect(end, id, 0);
    }
    munmap(pages, LARGEST + HAL_PAGE);
}

static void check_runs(struct end *end)
{
    for (uint32_t id = 0; id < BULK_RUNS; id++) {
        struct hal_bulk bulk = bulk_for(end, id);
        uint32_t offset = 0, psn = id;

        do {
            const struct hal_packet *packet = end_await(end);
            uint32_t length = MIN(bulk.fragment, bulk.length - offset);

            assert_int_equal(packet->status, HAL_RECEIVED);
            assert_int_equal(header_psn(packet->header), psn++);
            assert_int_equal(packet->header->word[HAL_OFFSET_WORD],
                             header_for(id).word[HAL_OFFSET_WORD] + offset);
            assert_int_equal(packet->length, ALIGN_UP(length, 4));
            assert_true(!length || !memcmp(packet->payload, bulk.data + offset, length));
            offset += length;
            assert_int_equal(header_wants_ack(packet->header), offset == bulk.length);
        } while (offset < bulk.length);
        end_send(end, id, 0);
    }
}

static void traffic__bulk_with_odd_tails(void **state)
{
    (void)state;
    with_peer(send_runs, check_runs);
}

static void fill_regions(struct end *end)
{
    for (uint32_t id = 0; id < REGIONS; id++) {
        const struct hal_packet *grant = end_await(end);
        struct hal_region region = { 0 };

        memcpy(&region, grant->payload, grant->length);
        end_send_expected(end, &region, id, 0, region.length, 0, id % 4 ? end->hal->caps.mtu : 256);
        end_await_release(end);
    }
}

static void grant_regions(struct end *end)
{
    struct hal *hal = end->hal;
    uint8_t *pages = pages_map(LARGEST);

    assert_true(hal->caps.has_regions);
    for (uint32_t id = 0; id < REGIONS; id++) {
        uint32_t length = id == 1 ? HAL_PAGE : ((id * 23 + 63) % 64 + 1) * HAL_PAGE;
        struct hal_header header = header_for(id);
        const struct hal_packet *packet;
        struct hal_region region;

        assert_true(hal->ops->region_open(hal, pages, length, &region));
        assert_in_range(region.length, HAL_PAGE, length);
        for (uint64_t limit = deadline();
             !hal->ops->send(hal, end->route, &header, &region,
                             offsetof(struct hal_region, tids[region.count]));)
            end_idle(end, limit);
        do {
            packet = end_await(end);
            assert_int_equal(packet->status, HAL_PLACED);
        } while (!header_wants_ack(packet->header));
        assert_int_equal(packet->header->word[HAL_OFFSET_WORD] + packet->length, region.length);
        assert_int_equal(header_psn(packet->header) + 1,
                         (region.generation << HEADER_SEQUENCE_BITS) +
                             hal->ops->region_progress(hal, &region));
        hal->ops->region_close(hal, &region);
        assert_int_equal(memcmp(pages, pattern(id), region.length), 0);
    }
    munmap(pages, LARGEST);
}

static void placing__regions_of_many_sizes(void **state)
{
    (void)state;
    with_peer(grant_regions, fill_regions);
}

static void send_later(struct end *end)
{
    for (uint32_t id = 0; id < 3; id++) {
        end_expect(end, id, 0);
        fd_wait(NULL, 0, 5 * MILLISECOND);
        end_send(end, id, 100);
    }
}

static void sleep_until_woken(struct end *end)
{
    struct pollfd device = { .fd = end->hal->fd, .events = POLLIN };

    for (uint32_t id = 0; id < 3; id++) {
        assert_true(end->hal->ops->prepare_sleep(end->hal) > 0);
        assert_int_equal(gen1_of(end->hal)->registers[ur_rcvhdrhead] >> 32,
                         1); /* packets to wait for */
        assert_int_equal(poll(&device, 1, 0), 0);
        end_send(end, id, 0);
        fd_wait(&device, 1, 60 * SECOND);
        assert_true(device.revents & POLLIN);
        assert_int_equal(end->hal->ops->prepare_sleep(end->hal), 0);
        end_expect(end, id, 100);
    }
}

static void traffic__a_packet_wakes_a_sleeper(void **state)
{
    (void)state;
    with_peer(sleep_until_woken, send_later);
}

/* Past the prctl, any system call but read, write and exit kills the process. */
static void bounce_in_silence(struct end *end)
{
    struct hal *hal = end->hal;
    struct hal_packet packet;

    end_aim(end, hal->locator);
    pair_check(end, end, 1);
    size_t allocated = mallinfo2().uordblks;

    assert_return_code(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), errno);
    for (uint32_t id = 0; id < 200; id++) {
        while (!end_try_send(end, id, id))
            continue;
        while (!hal->ops->receive(hal, &packet, 1))
            continue;
        assert_packet(&packet, id, id);
    }
    syscall(SYS_exit, mallinfo2().uordblks != allocated);
}

static void stand_by(struct end *end)
{
    (void)end;
}

static void frugal__small_packets_take_no_system_call_or_memory(void **state)
{
    (void)state;
    with_peer(stand_by, bounce_in_silence);
}

/* Returns the set of offsets from the base LID that the first eight paths have. */
static unsigned offsets_of_paths(const char *policy)
{
    struct end a, b;
    unsigned offsets = 0;

    setenv("PSM2_PATH_SELECTION", policy, 1);
    pair_open(&a, &b);
    for (uint32_t path = 0; path < 8; path++) {
        a.route = a.hal->ops->route(a.hal, a.peer, path == 7 ? 15 : path, path);
        end_send(&a, path, 8);
        end_expect(&b, path, 8);
        unsigned offset = be16toh(b.received[0].header->cookie[0] >> 16) - (uint16_t)(a.peer >> 16);

        assert_in_range(offset, 0, path ? 3 : 0);
        offsets |= 1U << offset;
    }
    assert_false(b.hal->ops->is_from(b.hal, b.received, b.peer + (4 << 16)));
    if (!strcmp(policy, "static_src") || !strcmp(policy, "static_dest"))
        assert_int_equal(offsets, 1 | 1 << (policy[7] == 's' ? b.peer : a.peer) % 4);
    pair_close(&a, &b);
    return offsets;
}

static void paths__four_lids(void **state)
{
    (void)state;
    assert_int_equal(offsets_of_paths("adaptive"), 0xf);
    assert_int_equal(offsets_of_paths("static_base"), 1);
    assert_int_not_equal(offsets_of_paths("static_src"), offsets_of_paths("static_dest"));
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(block_copy__each_width_that_the_cpu_has_is_chosen_and_exact),
    cmocka_unit_test(traffic__block_copy_at_every_width),
    cmocka_unit_test(traffic__bulk_with_odd_tails),
    cmocka_unit_test(traffic__a_packet_wakes_a_sleeper),
    cmocka_unit_test(placing__regions_of_many_sizes),
    cmocka_unit_test(frugal__small_packets_take_no_system_call_or_memory),
    cmocka_unit_test(paths__four_lids),
};

const struct cases traffic_cases = { tests, ARRAY_SIZE(tests) };
