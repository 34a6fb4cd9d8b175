/* What a standing queue says of an even share. */
#include "support/unit.h"

#include "ptl_ips/path/standing.h"

/* A queue of a 50th of the round trip, so that an even window is 50 backlogs. */
enum { LEAST = 19000000, BACKLOG = 6000, EVEN = 50 * BACKLOG };

static struct delay delay_with(uint32_t queue)
{
    struct delay delay = { .least = { LEAST, LEAST } };

    delay.smoothed = delay_target(&delay) + queue;
    return delay;
}

static uint32_t even_queue(void)
{
    return delay_with(0).smoothed / 49;
}

static void stand(struct standing *standing, uint32_t queue, unsigned round_trips)
{
    struct delay delay = delay_with(queue);

    for (unsigned i = 0; i < 4 * round_trips; i++)
        standing_sample(standing, &delay, 0.25F, SECOND);
}

static float step(const struct standing *standing, uint32_t queue, float window)
{
    struct delay delay = delay_with(queue);

    return standing_step(standing, &delay, window, BACKLOG);
}

static void standing_step__moves_towards_the_even_window_by_a_backlog_at_most(void **state)
{
    struct standing standing = { 0 };

    (void)state;
    stand(&standing, even_queue(), 20);
    assert_float_equal(step(&standing, even_queue(), EVEN), 0, 50);
    assert_float_equal(step(&standing, even_queue(), EVEN - 20000), 2100, 50);
    assert_float_equal(step(&standing, even_queue(), EVEN + 20000), -2100, 50);
    assert_float_equal(step(&standing, even_queue(), 0.2F * EVEN), BACKLOG, 1);
    assert_float_equal(step(&standing, even_queue(), 2.0F * EVEN), -BACKLOG, 1);
}

static void standing_step__is_none_where_the_present_queue_disagrees(void **state)
{
    struct standing standing = { 0 };

    (void)state;
    stand(&standing, even_queue(), 20);
    assert_float_equal(step(&standing, 2 * even_queue(), EVEN - 20000), 0, 0);
    assert_float_equal(step(&standing, 0, EVEN + 20000), 0, 0);
}

static void standing_step__is_none_in_a_long_queue(void **state)
{
    struct standing standing = { 0 };

    (void)state;
    stand(&standing, LEAST / 4, 20);
    assert_float_equal(step(&standing, LEAST / 4, EVEN), 0, 0);
}

static void standing_sample__needs_over_four_round_trips_and_one_without_ends_it(void **state)
{
    struct standing standing = { 0 };

    (void)state;
    stand(&standing, even_queue(), 4);
    assert_false(standing_is_steady(&standing));
    stand(&standing, even_queue(), 100);
    assert_true(standing_is_steady(&standing));
    stand(&standing, 0, 1);
    assert_false(standing_is_steady(&standing));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(standing_step__moves_towards_the_even_window_by_a_backlog_at_most),
        cmocka_unit_test(standing_step__is_none_where_the_present_queue_disagrees),
        cmocka_unit_test(standing_step__is_none_in_a_long_queue),
        cmocka_unit_test(standing_sample__needs_over_four_round_trips_and_one_without_ends_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
