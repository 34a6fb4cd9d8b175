/* Round trips, and the drains that show whose a queue is. */
#include "support/unit.h"

#include "ptl_ips/path/delay.h"

#define START (100 * SECOND)
#define LEAST (2 * MILLISECOND)
#define QUEUE (8 * MILLISECOND)
enum { PERIOD_US = 1 << 18 };

/* Enough samples for the average to settle. */
static void settle(struct delay *delay, uint32_t round_trip, uint64_t now)
{
    for (unsigned i = 0; i < 100; i++)
        delay_sample(delay, round_trip, now / MICROSECOND, now);
}

static struct delay new_with_queue(uint32_t queue)
{
    struct delay delay;

    delay_init(&delay);
    settle(&delay, LEAST, START);
    settle(&delay, LEAST + queue, START);
    return delay;
}

/* Past its first drain, which is longer. */
static struct delay with_queue(uint32_t queue)
{
    struct delay delay = new_with_queue(queue);

    delay.drains = 1;
    return delay;
}

/* Runs the next drain, whose probe finds @left of the queue.  Then the queue is as before. */
static void drain(struct delay *delay, uint32_t left)
{
    assert_true(delay_is_draining(delay, delay->drain_start));
    uint64_t now = delay->probe_due;

    assert_true(delay_take_probe(delay, now));
    delay_sample_probe(delay, LEAST + left, now, now + LEAST + left);
    settle(delay, delay->last, now + 100 * MILLISECOND);
}

static void delay_has_queue__ignores_noise_and_a_lone_late_report(void **state)
{
    struct delay delay = with_queue(DELAY_NOISE);

    (void)state;
    assert_false(delay_has_queue(&delay));
    delay_sample(&delay, SECOND, 0, START);
    assert_false(delay_has_queue(&delay));
    assert_in_range(delay_queued(&delay), DELAY_NOISE - 4, DELAY_NOISE + 4);
    settle(&delay, LEAST + 2 * DELAY_NOISE, START);
    assert_true(delay_has_queue(&delay));
    delay_sample(&delay, LEAST, 0, START);
    assert_false(delay_has_queue(&delay));
}

static void delay_least__forgets_within_a_minute_or_so(void **state)
{
    struct delay delay = with_queue(QUEUE);
    uint64_t now = START;

    (void)state;
    for (; now <= START + 60 * SECOND; now += SECOND) {
        delay_sample(&delay, LEAST + QUEUE, 0, now);
        assert_int_equal(delay_least(&delay), LEAST);
    }
    delay_sample(&delay, LEAST + QUEUE, 0, now + SECOND);
    assert_int_equal(delay_least(&delay), LEAST + QUEUE);
    assert_int_equal(delay.base, LEAST + QUEUE);
    assert_false(delay_has_queue(&delay));
    delay_sample(&delay, LEAST, 0, now + SECOND);
    assert_int_equal(delay_least(&delay), LEAST);
}

/* The receiver's clock at the first drain of a sender that first hears it read @their_clock. */
static uint32_t first_drain(uint32_t round_trip, uint32_t their_clock, uint64_t now)
{
    struct delay delay;

    delay_init(&delay);
    delay_sample(&delay, round_trip, their_clock, now);
    return their_clock + (delay.drain_start - now) / MICROSECOND;
}

static void delay_sample__senders_drain_together_by_the_receivers_clock(void **state)
{
    (void)state;
    assert_int_equal(first_drain(LEAST, 5 * PERIOD_US + 17, START), 6 * PERIOD_US);
    assert_int_equal(first_drain(QUEUE, 5 * PERIOD_US + 200000, 987654321987), 6 * PERIOD_US);
    assert_int_equal(first_drain(LEAST, UINT32_MAX - 5, START), 0);
}

static void delay_sample__a_long_path_joins_only_some_of_the_drains(void **state)
{
    (void)state;
    assert_int_equal(first_drain(32 * MILLISECOND, 17, START), PERIOD_US);
    assert_int_equal(first_drain(33 * MILLISECOND, 17, START), 2 * PERIOD_US);
    assert_int_equal(first_drain(SECOND, 17, START), 32 * PERIOD_US);
}

static uint64_t drain_length(struct delay delay)
{
    uint64_t start = delay.drain_start, now = start;

    assert_false(delay_is_draining(&delay, start - 1));
    while (now < start + 2 * SECOND && delay_is_draining(&delay, now))
        now += 10 * MICROSECOND;
    return now - start;
}

/* A quarter more than the queue, and half a millisecond.  The wait for the probe is capped at
 * 250 ms, and an eighth of the queue follows it. */
static void delay_is_draining__lasts_as_the_queue_does_up_to_a_limit(void **state)
{
    (void)state;
    assert_int_equal(drain_length(with_queue(DELAY_NOISE)), 0);
    assert_in_range(drain_length(with_queue(QUEUE)), 10490 * MICROSECOND, 10510 * MICROSECOND);
    assert_in_range(drain_length(with_queue(SECOND - LEAST)), 250 * MILLISECOND, 282 * MILLISECOND);
}

static void delay_take_probe__says_so_once_and_only_within_the_drain(void **state)
{
    struct delay delay = with_queue(QUEUE), unaware = delay;
    uint64_t start = delay.drain_start, empty = start + 9250 * MICROSECOND;

    (void)state;
    assert_true(delay_is_draining(&delay, start));
    struct delay late = delay;

    assert_false(delay_take_probe(&delay, start + QUEUE));
    assert_true(delay_take_probe(&delay, empty + MICROSECOND));
    assert_false(delay_take_probe(&delay, empty + MICROSECOND));
    assert_false(delay_take_probe(&late, late.drain_end + 1));
    assert_true(delay_is_draining(&unaware, empty));
    assert_false(delay_take_probe(&unaware, empty + MICROSECOND));
}

static void delay_is_shared__not_if_drains_empty_the_queue(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    for (unsigned i = 0; i < 10; i++) {
        drain(&delay, QUEUE / 5);
        assert_false(delay_is_shared(&delay));
    }
}

static void delay_is_shared__while_drains_leave_a_queue(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    drain(&delay, 6 * MILLISECOND);
    assert_true(delay_is_shared(&delay));
    assert_int_equal(delay.base, LEAST + 6 * MILLISECOND);
    assert_int_equal(delay_shared_target(&delay), 15 * MILLISECOND + DELAY_NOISE);
    assert_true(drain_length(delay) > LEAST + QUEUE + QUEUE / 4 + LEAST / 4);
    drain(&delay, 0);
    assert_false(delay_is_shared(&delay));
    assert_int_equal(delay.base, LEAST + 3 * MILLISECOND);
}

static void delay_is_shared__takes_two_drains_after_several_that_left_nothing(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    for (unsigned i = 0; i < 3; i++)
        drain(&delay, 0);
    drain(&delay, QUEUE);
    assert_false(delay_is_shared(&delay));
    drain(&delay, QUEUE / 2);
    assert_true(delay_is_shared(&delay));
}

/* The queue was empty before the first drain, and never again. */
static unsigned drains_to_show_others(enum company company)
{
    struct delay delay = with_queue(QUEUE);
    unsigned drains = 0;

    delay.company = company;
    for (; drains < 10 && !delay_is_shared(&delay); drains++)
        drain(&delay, 6 * MILLISECOND);
    return drains;
}

static void delay_is_shared__takes_more_drains_in_company(void **state)
{
    (void)state;
    assert_int_equal(drains_to_show_others(COMPANY_NONE), 1);
    assert_int_equal(drains_to_show_others(COMPANY_SENDERS), 2);
    assert_int_equal(drains_to_show_others(COMPANY_EXCHANGE), 4);
}

static void delay_is_shared__not_in_company_if_the_queue_empties_between_drains(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    delay.company = COMPANY_SENDERS;
    for (unsigned i = 0; i < 10; i++) {
        drain(&delay, 6 * MILLISECOND);
        assert_false(delay_is_shared(&delay));
        delay_sample(&delay, LEAST, 0, delay.drain_start - 1);
        settle(&delay, LEAST + QUEUE, delay.drain_start - 1);
    }
}

static void delay_is_draining__at_first_though_no_queue_shows(void **state)
{
    struct delay delay = new_with_queue(0);

    (void)state;
    assert_true(drain_length(delay) > LEAST);
    drain(&delay, 0);
    assert_false(delay_is_draining(&delay, delay.drain_start));
}

static void delay_is_draining__not_behind_the_first_windows_of_a_company(void **state)
{
    struct delay alone, delay;

    (void)state;
    delay_init(&alone);
    delay_sample(&alone, LEAST + QUEUE, PERIOD_US - 1000, START);
    delay = alone;
    delay.company = COMPANY_SENDERS;
    assert_true(delay_is_draining(&alone, START + MILLISECOND));
    assert_false(delay_is_draining(&delay, START + MILLISECOND));
    delay_sample(&delay, LEAST + QUEUE, PERIOD_US + 1000, START + 2 * MILLISECOND);
    assert_true(delay_is_draining(&delay, START + MILLISECOND + PERIOD_US * MICROSECOND));
}

static void delay_is_draining__not_if_rounds_have_emptied_the_queue(void **state)
{
    struct delay in_rounds = with_queue(QUEUE), behind_others = in_rounds;

    (void)state;
    drain(&behind_others, QUEUE);
    in_rounds.resumed_at = in_rounds.drain_start - MILLISECOND;
    behind_others.resumed_at = behind_others.drain_start - MILLISECOND;
    assert_false(delay_is_draining(&in_rounds, in_rounds.drain_start));
    assert_true(delay_is_draining(&behind_others, behind_others.drain_start));
}

static void delay_recall_least__shows_a_queue_at_once_and_is_forgotten(void **state)
{
    struct delay delay;

    (void)state;
    delay_init(&delay);
    delay_recall_least(&delay, LEAST, START);
    settle(&delay, LEAST + QUEUE, START + SECOND);
    assert_true(delay_has_queue(&delay));
    settle(&delay, LEAST + QUEUE, START + 31 * SECOND);
    assert_int_equal(delay_least(&delay), LEAST + QUEUE);
}

/* A TCP stream's queue empties for a moment now and then. */
static void delay_sample__leaves_the_base_that_a_drain_has_shown(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    drain(&delay, 6 * MILLISECOND);
    delay_sample(&delay, LEAST, 0, delay.drain_start - 1);
    assert_int_equal(delay.base, LEAST + 6 * MILLISECOND);
}

static void delay_sample_probe__takes_the_base_only_from_the_drains_probe(void **state)
{
    struct delay delay = with_queue(QUEUE);

    (void)state;
    drain(&delay, 0);
    delay_sample_probe(&delay, LEAST + QUEUE, delay.probed_at + MICROSECOND, START + SECOND);
    assert_int_equal(delay.base, LEAST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delay_has_queue__ignores_noise_and_a_lone_late_report),
        cmocka_unit_test(delay_least__forgets_within_a_minute_or_so),
        cmocka_unit_test(delay_sample__senders_drain_together_by_the_receivers_clock),
        cmocka_unit_test(delay_sample__a_long_path_joins_only_some_of_the_drains),
        cmocka_unit_test(delay_is_draining__lasts_as_the_queue_does_up_to_a_limit),
        cmocka_unit_test(delay_take_probe__says_so_once_and_only_within_the_drain),
        cmocka_unit_test(delay_is_shared__not_if_drains_empty_the_queue),
        cmocka_unit_test(delay_is_shared__while_drains_leave_a_queue),
        cmocka_unit_test(delay_is_shared__takes_two_drains_after_several_that_left_nothing),
        cmocka_unit_test(delay_is_shared__takes_more_drains_in_company),
        cmocka_unit_test(delay_is_shared__not_in_company_if_the_queue_empties_between_drains),
        cmocka_unit_test(delay_is_draining__at_first_though_no_queue_shows),
        cmocka_unit_test(delay_is_draining__not_behind_the_first_windows_of_a_company),
        cmocka_unit_test(delay_is_draining__not_if_rounds_have_emptied_the_queue),
        cmocka_unit_test(delay_recall_least__shows_a_queue_at_once_and_is_forgotten),
        cmocka_unit_test(delay_sample__leaves_the_base_that_a_drain_has_shown),
        cmocka_unit_test(delay_sample_probe__takes_the_base_only_from_the_drains_probe),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
