/* The window that senders in rounds keep. */
#include "support/unit.h"

#include "support/bottleneck.h"

#define ROUND_TRIP MILLISECOND
#define MEAN_RATE (1.0F / MICROSECOND) /* 1,000 bytes in a millisecond */

/* A report on @bytes of a message of @length, which met a queue of @queued.  Returns the cushion.
 */
static float report(struct congestion *congestion, uint32_t bytes, uint32_t length, uint32_t queued)
{
    struct congestion_sample sample = { .round_trip = ROUND_TRIP + queued,
                                        .window = (uint32_t)congestion->window,
                                        .in_flight = (uint32_t)congestion->window,
                                        .sending = length,
                                        .mean_rate = MEAN_RATE };

    congestion_delivered(congestion, bytes, sample.in_flight);
    congestion_sample(congestion, &sample, SECOND);
    return congestion->cushion.window;
}

/* It has sent 128 KiB through a queue of @queued. */
static struct congestion early_in_round(uint32_t senders, uint32_t queued)
{
    struct congestion congestion;

    congestion_init(&congestion, PACKET, FIRST_WINDOW);
    congestion_count_senders(&congestion, senders);
    report(&congestion, 0, 0, 0);
    for (unsigned i = 0; i < 16; i++)
        report(&congestion, 8 * KIB, 0, queued);
    return congestion;
}

static void congestion_sample__divides_one_cushion_among_the_senders(void **state)
{
    (void)state;
    assert_float_equal(early_in_round(1, 10 * MILLISECOND).cushion.window, 0, 0);
    assert_float_equal(early_in_round(2, 10 * MILLISECOND).cushion.window, 32 * KIB, 0);
    assert_float_equal(early_in_round(64, 10 * MILLISECOND).cushion.window, 4 * KIB, 0);
}

static void congestion_sample__holds_the_window_at_the_cushion_in_a_long_queue(void **state)
{
    (void)state;
    assert_float_equal(early_in_round(8, 10 * MILLISECOND).window, 32 * KIB, KIB);
}

static void congestion_sample__keeps_no_cushion_where_the_queue_was_always_short(void **state)
{
    (void)state;
    assert_float_equal(early_in_round(8, 900 * MICROSECOND).cushion.window, 0, 0);
}

static void congestion_sample__keeps_a_cushion_only_in_short_rounds(void **state)
{
    struct congestion congestion = early_in_round(8, 10 * MILLISECOND);

    (void)state;
    assert_float_equal(report(&congestion, PACKET, 256 * KIB, 0), 0, 0);
    assert_float_equal(report(&congestion, 128 * KIB, 64 * KIB, 0), 0, 0);
    congestion_end_round(&congestion);
    assert_float_equal(report(&congestion, PACKET, 64 * KIB, 0), 32 * KIB, 0);
}

/* The path's own millisecond, and half of a queue of 10. */
static void congestion_sample__fills_half_of_a_queue_that_has_lost_or_marked(void **state)
{
    struct congestion lossy = early_in_round(8, 10 * MILLISECOND), marked = lossy;

    (void)state;
    congestion_lost(&lossy, 1, PACKET);
    congestion_marked(&marked, PACKET);
    assert_float_equal(report(&lossy, PACKET, 0, 0), 6000, 1);
    assert_float_equal(report(&marked, PACKET, 0, 0), 6000, 1);
}

static void cushion_note_loss__forgets_a_longer_queue_than_that_which_overflowed(void **state)
{
    struct cushion cushion = { .window = 32 * KIB, .longest_queue = 100 * MILLISECOND };

    (void)state;
    assert_int_equal(cushion_queue(&cushion, MEAN_RATE), 8 * MILLISECOND);
    cushion_note_loss(&cushion, 4 * MILLISECOND);
    assert_int_equal(cushion_queue(&cushion, MEAN_RATE), 2 * MILLISECOND);
}

static void cushion_queue__excuses_no_more_than_the_cushions_could_have_queued(void **state)
{
    struct cushion cushion = { .window = 32000, .longest_queue = 100 * MILLISECOND };

    (void)state;
    assert_int_equal(cushion_queue(&cushion, 16), 2 * MICROSECOND);
    assert_int_equal(cushion_queue(&cushion, 0), 0);
}

static void congestion_undo__gives_the_whole_cushion_back(void **state)
{
    struct congestion congestion = early_in_round(8, 10 * MILLISECOND);

    (void)state;
    congestion_lost(&congestion, 1, PACKET);
    congestion_undo(&congestion);
    assert_float_equal(report(&congestion, PACKET, 0, 0), 32 * KIB, 0);
}

static void congestion_lost__sets_a_ceiling_only_after_the_cushion_has_been_tried(void **state)
{
    struct congestion congestion = early_in_round(8, 10 * MILLISECOND);

    (void)state;
    congestion_lost(&congestion, 8, PACKET);
    assert_true(congestion.window < 24 * KIB);
    assert_float_equal(congestion.bounds.capacity, 0, 0);
    report(&congestion, PACKET, 0, 10 * MILLISECOND);
    congestion_lost(&congestion, 8, PACKET);
    assert_true(congestion.bounds.capacity > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(congestion_sample__divides_one_cushion_among_the_senders),
        cmocka_unit_test(congestion_sample__holds_the_window_at_the_cushion_in_a_long_queue),
        cmocka_unit_test(congestion_sample__keeps_no_cushion_where_the_queue_was_always_short),
        cmocka_unit_test(congestion_sample__keeps_a_cushion_only_in_short_rounds),
        cmocka_unit_test(congestion_sample__fills_half_of_a_queue_that_has_lost_or_marked),
        cmocka_unit_test(cushion_note_loss__forgets_a_longer_queue_than_that_which_overflowed),
        cmocka_unit_test(cushion_queue__excuses_no_more_than_the_cushions_could_have_queued),
        cmocka_unit_test(congestion_undo__gives_the_whole_cushion_back),
        cmocka_unit_test(congestion_lost__sets_a_ceiling_only_after_the_cushion_has_been_tried),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
