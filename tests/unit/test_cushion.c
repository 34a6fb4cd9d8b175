/* What senders in rounds keep queued while their hosts wait for a CPU. */
#include "support/unit.h"

#include "support/bottleneck.h"

#define ROUND_TRIP MILLISECOND
#define MEAN_RATE (1.0F / MICROSECOND) /* a packet in a millisecond */

static uint32_t cushion_after(uint32_t waited, uint32_t longest_queue)
{
    struct cushion cushion = { 0 };

    cushion_sample(&cushion, waited, longest_queue);
    for (unsigned i = 0; i < 200; i++)
        cushion_sample(&cushion, waited, 0);
    return (cushion_time(&cushion) + MICROSECOND / 2) / MICROSECOND;
}

static void cushion_time__follows_the_waits_beyond_the_noise(void **state)
{
    (void)state;
    assert_int_equal(cushion_after(DELAY_NOISE, SECOND), 0);
    assert_int_equal(cushion_after(DELAY_NOISE + 500 * MICROSECOND, SECOND), 4000);
}

static void cushion_time__is_bounded_by_8_ms_and_by_what_the_queue_has_held(void **state)
{
    (void)state;
    assert_int_equal(cushion_after(SECOND, SECOND), 8000);
    assert_int_equal(cushion_after(SECOND, 6 * MILLISECOND), 3000);
    assert_int_equal(cushion_after(SECOND, 0), 0);
}

/* Returns the cushion in packets. */
static float report(struct congestion *congestion, uint32_t bytes, uint32_t round_trip)
{
    struct congestion_sample sample = { .round_trip = round_trip,
                                        .waited = 20 * MILLISECOND,
                                        .window = (uint32_t)congestion->window,
                                        .in_flight = bytes,
                                        .mean_rate = MEAN_RATE };

    congestion_delivered(congestion, bytes, bytes);
    congestion_sample(congestion, &sample, SECOND);
    return congestion->cushion_bytes / PACKET;
}

/* Its queue has held 10 ms. */
static struct congestion crowded_path(uint32_t senders)
{
    struct congestion congestion;

    congestion_init(&congestion, PACKET, FIRST_WINDOW);
    congestion_count_senders(&congestion, senders);
    report(&congestion, PACKET, ROUND_TRIP);
    for (unsigned i = 0; i < 2; i++)
        report(&congestion, PACKET, ROUND_TRIP + 10 * MILLISECOND);
    return congestion;
}

static void congestion_sample__keeps_a_cushion_only_beside_other_senders(void **state)
{
    struct congestion alone = crowded_path(1), in_company = crowded_path(2);

    (void)state;
    assert_float_equal(report(&alone, PACKET, ROUND_TRIP), 0, 0);
    assert_float_equal(report(&in_company, PACKET, ROUND_TRIP), 5, 0.01);
}

static void congestion_sample__keeps_a_cushion_only_early_in_a_round(void **state)
{
    struct congestion congestion = crowded_path(2);

    (void)state;
    assert_float_equal(report(&congestion, 256 * KIB, ROUND_TRIP), 0, 0);
    congestion_end_round(&congestion);
    assert_float_equal(report(&congestion, PACKET, ROUND_TRIP), 5, 0.01);
}

static void congestion_sample__keeps_no_cushion_after_a_loss_or_a_mark(void **state)
{
    struct congestion lossy = crowded_path(2), marked = lossy;

    (void)state;
    congestion_lost(&lossy, 1, PACKET);
    congestion_marked(&marked, PACKET);
    assert_float_equal(report(&lossy, 10 * PACKET, ROUND_TRIP), 0, 0);
    assert_float_equal(report(&marked, 10 * PACKET, ROUND_TRIP), 0, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cushion_time__follows_the_waits_beyond_the_noise),
        cmocka_unit_test(cushion_time__is_bounded_by_8_ms_and_by_what_the_queue_has_held),
        cmocka_unit_test(congestion_sample__keeps_a_cushion_only_beside_other_senders),
        cmocka_unit_test(congestion_sample__keeps_a_cushion_only_early_in_a_round),
        cmocka_unit_test(congestion_sample__keeps_no_cushion_after_a_loss_or_a_mark),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
