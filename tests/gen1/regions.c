/* TID flows and registrations. */
#include "hal_gen1/context.h"

#include "rig.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { LENGTH = 4 * HAL_PAGE, FRAGMENT = 1024, FLOWS = 32 };

struct rig {
    struct end sender, receiver;
    struct hal *hal; /* the receiver's */
    uint8_t *pages;
    struct hal_region region;
};

static int set_up(void **state)
{
    static struct rig rig;

    pair_open(&rig.sender, &rig.receiver);
    rig.hal = rig.receiver.hal;
    rig.pages = pages_map(LARGEST);
    *state = &rig;
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    pair_close(&rig->sender, &rig->receiver);
    return munmap(rig->pages, LARGEST);
}

static void open_region(struct rig *rig)
{
    assert_true(rig->hal->ops->region_open(rig->hal, rig->pages, LENGTH, &rig->region));
    assert_int_equal(rig->region.length, LENGTH);
}

static void close_region(struct rig *rig)
{
    rig->hal->ops->region_close(rig->hal, &rig->region);
}

/* Sends one packet of pattern(@id), and returns what the receiver is told. */
static const struct hal_packet *place(struct rig *rig, const struct hal_region *region, uint32_t id,
                                      uint32_t sequence)
{
    end_send_expected(&rig->sender, region, id, sequence * FRAGMENT, FRAGMENT, sequence, FRAGMENT);
    return end_await(&rig->receiver);
}

static bool holds(const struct rig *rig, uint32_t id, uint32_t sequence)
{
    return !memcmp(rig->pages + sequence * FRAGMENT, pattern(id) + sequence * FRAGMENT, FRAGMENT);
}

static void region__sequence_error_keeps_payload_and_progress(void **state)
{
    struct rig *rig = *state;

    open_region(rig);
    assert_int_equal(place(rig, &rig->region, 1, 0)->status, HAL_PLACED);
    assert_int_equal(place(rig, &rig->region, 1, 2)->status, HAL_SEQUENCE_ERROR);
    assert_int_equal(rig->hal->ops->region_progress(rig->hal, &rig->region), 1);
    assert_true(holds(rig, 1, 0) && !holds(rig, 1, 1) && holds(rig, 1, 2));
    close_region(rig);
}

static void region__old_generation_is_not_placed(void **state)
{
    struct rig *rig = *state;

    open_region(rig);
    struct hal_region old = rig->region;

    rig->hal->ops->region_rearm(rig->hal, &rig->region);
    assert_int_equal(place(rig, &old, 1, 0)->status, HAL_GENERATION_ERROR);
    assert_false(holds(rig, 1, 0));
    assert_int_equal(place(rig, &rig->region, 2, 0)->status, HAL_PLACED);
    assert_true(holds(rig, 2, 0));
    close_region(rig);
}

static void region__closed_takes_no_byte(void **state)
{
    struct rig *rig = *state;

    open_region(rig);
    struct hal_region old = rig->region;

    close_region(rig);
    open_region(rig); /* on the same pages, and likely with the same TIDs */
    end_send_expected(&rig->sender, &old, 1, FRAGMENT, FRAGMENT, 0, FRAGMENT);
    assert_int_equal(place(rig, &rig->region, 2, 0)->status, HAL_PLACED);
    assert_false(holds(rig, 1, 1));
    close_region(rig);
}

static void region__shows_drained_once_earlier_packets_are_received(void **state)
{
    struct rig *rig = *state;
    const struct hal_ops *ops = rig->hal->ops;
    uint64_t limit = deadline();

    open_region(rig);
    end_send_expected(&rig->sender, &rig->region, 1, 0, FRAGMENT, 0, FRAGMENT);
    /* The flow's count moves before the header is queued, so it alone shows no arrival. */
    while (!ops->region_progress(rig->hal, &rig->region) || ops->prepare_sleep(rig->hal))
        end_idle(&rig->sender, limit);
    close_region(rig);
    assert_false(ops->region_is_drained(rig->hal, &rig->region));
    assert_int_equal(end_await(&rig->receiver)->status, HAL_PLACED);
    assert_true(ops->region_is_drained(rig->hal, &rig->region));
}

/* The adapter may show an entry before it moves the tail register past it.  The test stands in for
 * the registers during the close. */
static void region__shows_drained_though_the_tail_register_lags(void **state)
{
    struct rig *rig = *state;
    struct gen1 *gen1 = gen1_of(rig->hal);
    volatile uint64_t *registers = gen1->registers;
    uint64_t lagging[ur_rcvtidflowtable + FLOWS] = { [ur_rcvhdrtail] = registers[ur_rcvhdrtail] };

    open_region(rig);
    assert_int_equal(place(rig, &rig->region, 1, 0)->status, HAL_PLACED);
    gen1->registers = lagging;
    close_region(rig);
    gen1->registers = registers;
    assert_true(rig->hal->ops->region_is_drained(rig->hal, &rig->region));
}

static void region__unmapped_tid_is_reported(void **state)
{
    struct rig *rig = *state;

    open_region(rig);
    struct hal_region wrong = rig->region;

    wrong.tids[0] ^= 1U << 30;
    assert_int_equal(place(rig, &wrong, 1, 0)->status, HAL_BAD_TID);
    close_region(rig);
}

static void region__flows_run_out_and_generations_move_on(void **state)
{
    static struct hal_region regions[FLOWS];
    struct rig *rig = *state;
    const struct hal_ops *ops = rig->hal->ops;
    uint32_t generations[FLOWS], seen = 0;

    for (size_t i = 0; i < FLOWS; i++) {
        assert_true(ops->region_open(rig->hal, rig->pages + i * HAL_PAGE, HAL_PAGE, &regions[i]));
        generations[regions[i].flow] = regions[i].generation;
        seen |= 1U << regions[i].flow;
    }
    assert_int_equal(seen, UINT32_MAX);
    assert_false(ops->region_open(rig->hal, rig->pages + FLOWS * HAL_PAGE, HAL_PAGE, &rig->region));
    for (size_t i = 0; i < FLOWS; i++)
        ops->region_close(rig->hal, &regions[i]);
    open_region(rig);
    assert_int_not_equal(rig->region.generation, generations[rig->region.flow]);
    close_region(rig);
}

static void region__buffer_that_is_mapped_again_gets_its_data(void **state)
{
    struct rig *rig = *state;

    for (uint32_t id = 0; id < 12; id++) {
        open_region(rig);
        assert_int_equal(place(rig, &rig->region, id, 0)->status, HAL_PLACED);
        close_region(rig);
        assert_true(holds(rig, id, 0));
        if (id % 3 == 2) {
            assert_return_code(munmap(rig->pages, HAL_PAGE), 0);
            assert_ptr_equal(mmap(rig->pages, HAL_PAGE, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                             rig->pages);
        }
    }
}

static void cache__keeps_no_pages_of_a_region_that_was_armed_again(void **state)
{
    struct rig *rig = *state;
    struct list *idle = &gen1_of(rig->hal)->tids.idle;

    open_region(rig);
    close_region(rig);
    assert_false(list_is_empty(idle));
    open_region(rig);
    rig->hal->ops->region_rearm(rig->hal, &rig->region);
    close_region(rig);
    assert_true(list_is_empty(idle) && list_is_empty(&gen1_of(rig->hal)->tids.busy));
}

/* With few TIDs or little memory to pin: regions shrink, then fail, and come back. */
static void scarce__regions_fail_and_come_back(void **state)
{
    static struct hal_region regions[FLOWS];
    struct rig *rig = *state;
    const struct hal_ops *ops = rig->hal->ops;
    uint8_t *pages = pages_map((size_t)2 * FLOWS * LARGEST), *at = pages;

    for (int round = 0; round < 2; round++) {
        size_t count = 0;

        for (; count < FLOWS && ops->region_open(rig->hal, at, LARGEST, &regions[count]); count++)
            at += LARGEST;
        assert_in_range(count, 1, FLOWS - 1);
        while (count--)
            ops->region_close(rig->hal, &regions[count]);
    }
    munmap(pages, (size_t)2 * FLOWS * LARGEST);
}

static void congested__expected_packet_turns_eager(void **state)
{
    struct rig *rig = *state;

    open_region(rig);
    end_send_expected(&rig->sender, &rig->region, 1, 0, 2 * FRAGMENT, 0, FRAGMENT);
    const struct hal_packet *packet = end_await(&rig->receiver);

    assert_true(packet->congested);
    assert_int_equal(packet->status, HAL_RECEIVED);
    assert_memory_equal(packet->payload, pattern(1), FRAGMENT);
    assert_int_equal(end_await(&rig->receiver)->status, HAL_SEQUENCE_ERROR);
    close_region(rig);
}

static void unchecked__adapter_offers_no_regions(void **state)
{
    const struct rig *rig = *state;

    assert_false(rig->hal->caps.has_regions);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static const struct CMUnitTest tests[] = {
    WITH_RIG(region__sequence_error_keeps_payload_and_progress),
    WITH_RIG(region__old_generation_is_not_placed),
    WITH_RIG(region__closed_takes_no_byte),
    WITH_RIG(region__shows_drained_once_earlier_packets_are_received),
    WITH_RIG(region__shows_drained_though_the_tail_register_lags),
    WITH_RIG(region__unmapped_tid_is_reported),
    WITH_RIG(region__flows_run_out_and_generations_move_on),
    WITH_RIG(region__buffer_that_is_mapped_again_gets_its_data),
    WITH_RIG(cache__keeps_no_pages_of_a_region_that_was_armed_again),
    WITH_RIG(scarce__regions_fail_and_come_back),
    WITH_RIG(congested__expected_packet_turns_eager),
    WITH_RIG(unchecked__adapter_offers_no_regions),
};

const struct cases region_cases = { tests, ARRAY_SIZE(tests) };
