/* Telling the losses of a full queue from random ones. */
#include "support/unit.h"

#include "ptl_ips/path/overflow.h"

/* In nanoseconds. */
enum { OWN_QUEUE = 500000, FULL = 4000000 };

/* Loses one packet in every @interval, and returns how many of @losses were heavy. */
static unsigned lose_singly(struct overflow *overflow, unsigned losses, float interval,
                            bool has_queue)
{
    unsigned heavy = 0;

    while (losses--) {
        overflow_delivered(overflow, interval);
        heavy += overflow_lost(overflow, 1, has_queue, OWN_QUEUE) == LOSS_HEAVY;
    }
    return heavy;
}

/* Other traffic has filled the queue, and we have lost a packet to it. */
static struct overflow overflowed(void)
{
    struct overflow overflow = { 0 };

    assert_false(overflow_sample(&overflow, FULL, 1, false));
    assert_int_equal(overflow_lost(&overflow, 1, true, OWN_QUEUE), LOSS_BY_OTHERS);
    assert_int_equal((uint32_t)overflow.full, FULL);
    return overflow;
}

/* The queue empties and then grows to @queued.  Returns whether that counts as full. */
static bool refill(struct overflow *overflow, uint32_t queued, bool by_drain)
{
    for (unsigned i = 0; i < 4; i++)
        assert_false(overflow_sample(overflow, 0, 1, by_drain));
    return overflow_sample(overflow, queued, 1, false);
}

static void overflow_lost__three_in_a_row_are_heavy(void **state)
{
    (void)state;
    assert_int_equal(overflow_lost(&(struct overflow){ 0 }, 2, true, OWN_QUEUE), LOSS_AT_RANDOM);
    assert_int_equal(overflow_lost(&(struct overflow){ 0 }, 3, false, OWN_QUEUE), LOSS_HEAVY);
}

static void overflow_lost__a_queue_lowers_the_rate_that_is_heavy(void **state)
{
    (void)state;
    assert_int_equal(lose_singly(&(struct overflow){ 0 }, 200, 33, true), 0);
    assert_in_range(lose_singly(&(struct overflow){ 0 }, 200, 20, true), 170, 190);
    assert_int_equal(lose_singly(&(struct overflow){ 0 }, 200, 6, false), 0);
    assert_in_range(lose_singly(&(struct overflow){ 0 }, 200, 3, false), 100, 150);
}

static void overflow_lost__a_queue_that_is_our_own_is_not_full(void **state)
{
    struct overflow overflow = { 0 };

    (void)state;
    overflow_sample(&overflow, OWN_QUEUE, 1, false);
    assert_int_equal(overflow_lost(&overflow, 1, true, OWN_QUEUE), LOSS_AT_RANDOM);
    assert_false(refill(&overflow, OWN_QUEUE, false));
}

static void overflow_lost_beside_others__forgets_a_stall(void **state)
{
    (void)state;
    for (uint32_t stalled = FULL / 4 * 5; stalled <= 4 * FULL; stalled += FULL / 4) {
        struct overflow overflow = overflowed();

        refill(&overflow, stalled, false);
        overflow_lost(&overflow, 1, true, OWN_QUEUE);
        assert_false(refill(&overflow, FULL, false));
        lose_singly(&overflow, 25, 100, true);
        assert_int_equal((uint32_t)overflow.full, stalled);
        for (unsigned i = 0; i < 25; i++)
            overflow_lost_beside_others(&overflow, OWN_QUEUE);
        assert_int_equal(overflow_lost(&overflow, 1, true, OWN_QUEUE), LOSS_BY_OTHERS);
        assert_true(refill(&overflow, FULL, false));
    }
}

static void overflow_answered__makes_the_next_lone_loss_light(void **state)
{
    struct overflow overflow = { 0 };

    (void)state;
    overflow_lost(&overflow, 100, true, OWN_QUEUE);
    assert_int_equal(lose_singly(&overflow, 1, 1, true), 1);
    overflow_answered(&overflow);
    assert_int_equal(lose_singly(&overflow, 1, 1, true), 0);
}

static void overflow_loses_at_random__follows_the_rate_of_light_losses(void **state)
{
    struct overflow overflow = { 0 };

    (void)state;
    overflow_lost(&overflow, 100, false, OWN_QUEUE);
    assert_false(overflow_loses_at_random(&overflow));
    lose_singly(&overflow, 50, 100, false);
    assert_true(overflow_loses_at_random(&overflow));
    lose_singly(&overflow, 10, 1000, false);
    assert_false(overflow_loses_at_random(&overflow));
}

static void overflow_loses_at_random__outlasts_a_while_in_a_full_queue(void **state)
{
    struct overflow overflow = { 0 };

    (void)state;
    lose_singly(&overflow, 50, 100, false);
    overflow_sample(&overflow, FULL, 1, false);
    lose_singly(&overflow, 30, 100, true);
    assert_true(overflow_loses_at_random(&overflow));
    lose_singly(&overflow, 100, 100, true);
    assert_false(overflow_loses_at_random(&overflow));
}

static void overflow_lost__measures_the_queue_anew_at_a_heavy_loss(void **state)
{
    struct overflow overflow = overflowed();

    (void)state;
    refill(&overflow, FULL / 3, false);
    assert_int_equal(overflow_lost(&overflow, 1, true, OWN_QUEUE), LOSS_AT_RANDOM);
    assert_int_equal(overflow_lost(&overflow, 3, true, FULL / 2.0F), LOSS_HEAVY);
    assert_int_equal((uint32_t)overflow.full, FULL);
    assert_int_equal(overflow_lost(&overflow, 3, true, OWN_QUEUE), LOSS_HEAVY);
    assert_int_equal((uint32_t)overflow.full, FULL / 3);
    assert_int_equal(overflow_lost(&overflow, 1, false, OWN_QUEUE), LOSS_BY_OTHERS);
}

static void overflow_may_be_chance__only_among_light_losses_and_within_bounds(void **state)
{
    struct overflow overflow = { 0 };

    (void)state;
    assert_false(overflow_may_be_chance(&overflow, 3));
    assert_int_equal(lose_singly(&overflow, 30, 50, true), 0);
    assert_true(overflow_may_be_chance(&overflow, 6));
    assert_false(overflow_may_be_chance(&overflow, 7));
    lose_singly(&overflow, 30, 2, true);
    assert_false(overflow_may_be_chance(&overflow, 1));
}

static void overflow_sample__reports_each_return_to_full_once(void **state)
{
    struct overflow overflow = overflowed();

    (void)state;
    assert_false(overflow_sample(&overflow, FULL, 1, false));
    assert_false(refill(&overflow, FULL / 10 * 8, false));
    assert_true(overflow_sample(&overflow, FULL / 10 * 9, 1, false));
    assert_false(overflow_sample(&overflow, FULL, 1, false));
    assert_true(refill(&overflow, FULL, false));
}

static void overflow_sample__ignores_the_return_after_a_drain(void **state)
{
    struct overflow overflow = overflowed();

    (void)state;
    assert_false(refill(&overflow, FULL, true));
}

static void overflow_sample__forgets_a_length_that_no_loss_confirms(void **state)
{
    struct overflow overflow = overflowed(), outgrown = overflow;

    (void)state;
    for (unsigned i = 0; i < 4; i++)
        assert_true(refill(&overflow, FULL, false));
    assert_false(refill(&overflow, FULL, false));
    assert_false(refill(&outgrown, 2 * FULL, false));
    assert_false(refill(&outgrown, FULL, false));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overflow_lost__three_in_a_row_are_heavy),
        cmocka_unit_test(overflow_lost__a_queue_lowers_the_rate_that_is_heavy),
        cmocka_unit_test(overflow_lost__a_queue_that_is_our_own_is_not_full),
        cmocka_unit_test(overflow_lost_beside_others__forgets_a_stall),
        cmocka_unit_test(overflow_answered__makes_the_next_lone_loss_light),
        cmocka_unit_test(overflow_loses_at_random__follows_the_rate_of_light_losses),
        cmocka_unit_test(overflow_loses_at_random__outlasts_a_while_in_a_full_queue),
        cmocka_unit_test(overflow_lost__measures_the_queue_anew_at_a_heavy_loss),
        cmocka_unit_test(overflow_may_be_chance__only_among_light_losses_and_within_bounds),
        cmocka_unit_test(overflow_sample__reports_each_return_to_full_once),
        cmocka_unit_test(overflow_sample__ignores_the_return_after_a_drain),
        cmocka_unit_test(overflow_sample__forgets_a_length_that_no_loss_confirms),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
