/* The choice of stores, on a machine whose copying times the test makes up. */
#include "support/unit.h"

#include "ptl_shm/store_choice.h"

enum { SAMPLES = 200000, BLOCK = 32 * KIB, PLAIN = 0, NON_TEMPORAL = 1 };

/* Nanoseconds for a block, by the way that it was written. */
struct machine {
    uint64_t write[2], read[2];
};

struct link {
    struct store_choice choice;
    struct copy_cost write_cost, read_cost;
    uint64_t random;
};

/* With jitter, and now and then an interruption. */
static uint64_t measure(struct link *link, uint64_t time)
{
    if (!random_below(&link->random, 200))
        return 1000 * time;
    return time + random_below(&link->random, time / 10 + 1);
}

/* Returns the percentage of blocks that were written in @kind. */
static unsigned share_of(bool kind, struct link *link, struct machine machine)
{
    unsigned count = 0;

    for (unsigned i = 0; i < SAMPLES; i++) {
        bool non_temporal = link->choice.non_temporal;
        uint32_t writing =
            copy_cost_sample(&link->write_cost, BLOCK, measure(link, machine.write[non_temporal]));
        uint32_t reading =
            copy_cost_sample(&link->read_cost, BLOCK, measure(link, machine.read[non_temporal]));

        count += non_temporal == kind;
        store_choice_sample(&link->choice, writing + reading);
    }
    return 100 * count / SAMPLES;
}

static const struct machine near_cores = { { 1000, 2500 }, { 1000, 2500 } };
static const struct machine far_writer = { { 9000, 2500 }, { 2000, 2500 } };
static const struct machine far_reader = { { 1000, 2500 }, { 9000, 2500 } };

static void store_choice__counts_both_ends(void **state)
{
    (void)state;
    assert_in_range(share_of(PLAIN, &(struct link){ 0 }, near_cores), 85, 100);
    assert_in_range(share_of(NON_TEMPORAL, &(struct link){ 0 }, far_writer), 85, 100);
    assert_in_range(share_of(NON_TEMPORAL, &(struct link){ 0 }, far_reader), 85, 100);
}

/* Moving back changes nothing in the way that is in use, so only a trial can show it. */
static void store_choice__notices_cores_that_move(void **state)
{
    struct link link = { 0 };

    (void)state;
    for (unsigned round = 0; round < 3; round++) {
        assert_in_range(share_of(PLAIN, &link, near_cores), 75, 100);
        assert_in_range(share_of(NON_TEMPORAL, &link, far_reader), 75, 100);
    }
}

static void store_choice__is_not_misled_by_traffic_that_changes_in_a_trial(void **state)
{
    struct store_choice choice = { 0 };
    unsigned non_temporal_samples = 0;

    (void)state;
    for (unsigned i = 0; i < SAMPLES && !choice.non_temporal; i++)
        store_choice_sample(&choice, 400);
    assert_true(choice.non_temporal);
    for (unsigned i = 0; i < 1000; i++) {
        non_temporal_samples += choice.non_temporal;
        store_choice_sample(&choice, choice.non_temporal ? 200 : 100);
    }
    assert_in_range(non_temporal_samples, 1, 100);
}

static void store_choice__recovers_from_absurd_times(void **state)
{
    static const struct machine absurd[] = {
        { { 0, 0 }, { 0, 0 } },
        { { UINT32_MAX, 0 }, { UINT32_MAX, 0 } },
        { { UINT64_C(1) << 33, 1 }, { 1, UINT64_C(1) << 33 } },
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(absurd); i++) {
        struct link link = { 0 };

        share_of(PLAIN, &link, absurd[i]);
        assert_in_range(share_of(PLAIN, &link, near_cores), 75, 100);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(store_choice__counts_both_ends),
        cmocka_unit_test(store_choice__notices_cores_that_move),
        cmocka_unit_test(store_choice__is_not_misled_by_traffic_that_changes_in_a_trial),
        cmocka_unit_test(store_choice__recovers_from_absurd_times),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
