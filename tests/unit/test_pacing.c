/* When the packets of a congestion window may leave. */
#include "support/unit.h"

#include "ptl_ips/path/congestion.h"

enum { PACKET = 1000 };

#define START SECOND

/* One report of an unused window has given the round trip, and the first drain is 262 ms away. */
static struct congestion timed_path(uint32_t window, uint32_t round_trip)
{
    struct congestion congestion;

    congestion_init(&congestion, PACKET, window);
    congestion_sample(&congestion,
                      &(struct congestion_sample){ .round_trip = round_trip, .window = window },
                      START);
    congestion.eagerness = 0; /* as after a queue has formed, near enough */
    return congestion;
}

/* Sends all that it may, with nothing left in flight, and wakes only when told to. */
static uint32_t packets_sent_in(struct congestion *congestion, uint64_t duration)
{
    uint32_t bytes = 0;

    for (uint64_t now = START; now < START + duration;) {
        struct congestion_room room = congestion_room(congestion, 0, now);

        assert_true(room.paced || room.wait);
        congestion_sent(congestion, room.paced, now);
        bytes += room.paced;
        now += room.paced ? 0 : room.wait;
    }
    return bytes / PACKET;
}

static void congestion_room__is_the_window_less_what_is_in_flight(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, PACKET, 24000);
    assert_int_equal(congestion_room(&congestion, 0, START).window, 24000);
    assert_int_equal(congestion_room(&congestion, 23500, START).window, PACKET);
    assert_int_equal(congestion_room(&congestion, 23501, START).window, 0);
    assert_int_equal(congestion_room(&congestion, UINT32_MAX, START).window, 0);
}

static void congestion_room__is_not_paced_without_a_round_trip(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, PACKET, 24000);
    for (uint32_t sent = 0; sent <= 24000; sent += PACKET) {
        struct congestion_room room = congestion_room(&congestion, sent, START);

        assert_int_equal(room.paced, 24000 - sent);
        assert_int_equal(room.wait, 0);
        congestion_sent(&congestion, PACKET, START);
    }
}

static void congestion_room__paces_a_little_above_a_window_a_round_trip(void **state)
{
    struct congestion steady = timed_path(100 * PACKET, 10 * MILLISECOND), eager = steady;

    (void)state;
    assert_in_range(packets_sent_in(&steady, 100 * MILLISECOND), 1150, 1154);
    eager.eagerness = 1;
    assert_in_range(packets_sent_in(&eager, 100 * MILLISECOND), 1550, 1555);
}

/* 200 microseconds are worth 23 packets here, and one more is always allowed. */
static void congestion_room__saves_up_only_a_short_burst(void **state)
{
    struct congestion congestion = timed_path(1010 * PACKET, 10 * MILLISECOND);
    uint64_t now = START + 100 * MILLISECOND;

    (void)state;
    assert_int_equal(congestion_room(&congestion, 0, now).paced, 24 * PACKET);
    assert_int_equal(congestion_room(&congestion, 1005 * PACKET, now).paced, 5 * PACKET);
    congestion_sent(&congestion, 24 * PACKET, now);
    assert_int_equal(congestion_room(&congestion, 24 * PACKET, now).paced, 0);
}

static void congestion_room__keeps_a_window_below_one_packet_by_pacing(void **state)
{
    struct congestion congestion = timed_path(PACKET / 4, MILLISECOND);

    (void)state;
    assert_int_equal(congestion_room(&congestion, 0, START).paced, PACKET);
    assert_int_equal(congestion_room(&congestion, PACKET, START).window, 0);
    assert_in_range(packets_sent_in(&congestion, 200 * MILLISECOND), 50, 51);
}

/* The window by itself would ask for a gap of 3.2 s. */
static void congestion_room__waits_100_ms_for_a_packet_at_most(void **state)
{
    struct congestion congestion = timed_path(PACKET / 8, 400 * MILLISECOND);

    (void)state;
    congestion_sent(&congestion, PACKET, START);
    struct congestion_room room = congestion_room(&congestion, 0, START);

    assert_int_equal(room.paced, 0);
    assert_in_range(room.wait, 99 * MILLISECOND, 100 * MILLISECOND);
    assert_int_equal(congestion_room(&congestion, 0, START + room.wait).paced, PACKET);
}

static void congestion_sample__ends_the_wait_of_a_pace_that_is_past(void **state)
{
    struct congestion congestion = timed_path(PACKET, 40 * MILLISECOND);
    struct congestion_sample sample = { .round_trip = MILLISECOND, .window = PACKET };

    (void)state;
    congestion_sent(&congestion, PACKET, START);
    assert_in_range(congestion_room(&congestion, 0, START).wait, 39 * MILLISECOND,
                    41 * MILLISECOND);
    for (unsigned i = 0; i < 50; i++)
        congestion_sample(&congestion, &sample, START);
    assert_in_range(congestion_room(&congestion, 0, START).wait, 1, 2 * MILLISECOND);
}

static void congestion_room__saves_up_four_packets_in_an_exchange(void **state)
{
    struct congestion congestion = timed_path(20 * PACKET, 20 * MILLISECOND);
    uint64_t now = START + 100 * MILLISECOND;

    (void)state;
    congestion.senders = 7;
    assert_int_equal(congestion_room(&congestion, 0, now).paced, PACKET);
    congestion.is_two_way = true;
    assert_in_range(congestion_room(&congestion, 0, now).paced, 4 * PACKET, 5 * PACKET);
    congestion_lost(&congestion, 1, PACKET);
    assert_int_equal(congestion_room(&congestion, 0, now).paced, PACKET);
}

static void congestion_room__saves_up_nothing_between_the_rounds_of_an_exchange(void **state)
{
    struct congestion congestion = timed_path(20 * PACKET, 20 * MILLISECOND);
    uint64_t now = START + 100 * MILLISECOND;

    (void)state;
    congestion.is_two_way = true;
    congestion_count_senders(&congestion, 7);
    congestion.window = 20 * PACKET;
    congestion_restart(&congestion);
    /* The lone packet of a barrier is in flight. */
    assert_int_equal(congestion_room(&congestion, 100, now).paced, PACKET);
    assert_in_range(congestion_room(&congestion, 100, now + 10 * MILLISECOND).paced, 4 * PACKET,
                    5 * PACKET);
}

static void congestion_room__lets_one_of_several_go_with_nothing_in_flight(void **state)
{
    struct congestion congestion = timed_path(2 * PACKET, 20 * MILLISECOND);

    (void)state;
    congestion_delivered(&congestion, PACKET, 0);
    congestion_sent(&congestion, PACKET, START);
    assert_int_equal(congestion_room(&congestion, 0, START).paced, 0);
    congestion_count_senders(&congestion, 8);
    assert_int_equal(congestion_room(&congestion, PACKET, START).paced, 0);
    assert_int_equal(congestion_room(&congestion, 0, START).paced, PACKET);
    congestion_sent(&congestion, PACKET, START);
    congestion.bounds.capacity = 2 * PACKET; /* the queue has overflowed */
    assert_int_equal(congestion_room(&congestion, 0, START).paced, 0);
}

static void congestion_room__pauses_for_a_drain_and_wakes_for_its_probe(void **state)
{
    struct congestion congestion = timed_path(100 * PACKET, MILLISECOND);
    uint64_t now = congestion.delay.drain_start;

    (void)state;
    for (unsigned i = 0; i < 50; i++)
        delay_sample(&congestion.delay, 5 * MILLISECOND, 0, START);
    assert_true(congestion_room(&congestion, 0, now - 1).paced);
    struct congestion_room room = congestion_room(&congestion, 0, now);

    assert_int_equal(room.paced, 0);
    now += room.wait;
    assert_false(delay_take_probe(&congestion.delay, now - 1));
    assert_true(delay_take_probe(&congestion.delay, now));
    room = congestion_room(&congestion, 0, now);
    assert_int_equal(room.paced, 0);
    assert_int_equal(congestion_room(&congestion, 0, now + room.wait - 1).paced, 0);
    assert_true(congestion_room(&congestion, 0, now + room.wait).paced);
}

static uint32_t report_interval(uint32_t window, uint32_t round_trip)
{
    struct congestion congestion = timed_path(window, round_trip);

    congestion_room(&congestion, 0, START);
    return congestion_report_interval(&congestion);
}

static void congestion_report_interval__follows_the_window_and_the_rate(void **state)
{
    (void)state;
    assert_int_equal(report_interval(8 * PACKET, MILLISECOND), 2 * PACKET);
    assert_int_equal(report_interval(600 * PACKET, MILLISECOND), 100 * PACKET);
    assert_in_range(report_interval(600 * PACKET, 10 * MILLISECOND), 27599, 27600);
    assert_int_equal(report_interval(600 * PACKET, 400 * MILLISECOND), 4 * PACKET);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(congestion_room__is_the_window_less_what_is_in_flight),
        cmocka_unit_test(congestion_room__is_not_paced_without_a_round_trip),
        cmocka_unit_test(congestion_room__paces_a_little_above_a_window_a_round_trip),
        cmocka_unit_test(congestion_room__saves_up_only_a_short_burst),
        cmocka_unit_test(congestion_room__keeps_a_window_below_one_packet_by_pacing),
        cmocka_unit_test(congestion_room__waits_100_ms_for_a_packet_at_most),
        cmocka_unit_test(congestion_sample__ends_the_wait_of_a_pace_that_is_past),
        cmocka_unit_test(congestion_room__saves_up_four_packets_in_an_exchange),
        cmocka_unit_test(congestion_room__saves_up_nothing_between_the_rounds_of_an_exchange),
        cmocka_unit_test(congestion_room__lets_one_of_several_go_with_nothing_in_flight),
        cmocka_unit_test(congestion_room__pauses_for_a_drain_and_wakes_for_its_probe),
        cmocka_unit_test(congestion_report_interval__follows_the_window_and_the_rate),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
