/* Congestion control, by itself. */
#include "support/unit.h"

#include "ptl_ips/path/congestion.h"

enum { LIMIT = 1000, FIRST_WINDOW = 64, PACKET = KIB };

/* For the first packet of a full window. */
static struct congestion_signal signal_in(const struct congestion *congestion)
{
    return (struct congestion_signal){ .unacknowledged = congestion->window,
                                       .packet_bytes = PACKET };
}

/* Acknowledges a window of packets one by one, and returns the new window. */
static uint32_t round_trip(struct congestion *congestion, uint32_t *total)
{
    for (uint32_t left = congestion->window; left; left--)
        congestion_acknowledged(congestion, 1, ++*total, LIMIT);
    return congestion->window;
}

static void congestion_room__is_the_window_less_what_is_in_flight(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, LIMIT);
    assert_int_equal(congestion_room(&congestion, 0), FIRST_WINDOW);
    assert_int_equal(congestion_room(&congestion, FIRST_WINDOW - 1), 1);
    assert_int_equal(congestion_room(&congestion, FIRST_WINDOW + 1), 0);
    congestion_init(&congestion, 8);
    assert_int_equal(congestion_room(&congestion, 0), 8);
}

static void congestion_acknowledged__doubles_the_window_up_to_the_limit(void **state)
{
    struct congestion congestion;
    uint32_t total = UINT32_MAX - 100;

    (void)state;
    congestion_init(&congestion, LIMIT);
    for (uint32_t window = 2 * FIRST_WINDOW; window < 4 * LIMIT; window *= 2)
        assert_int_equal(round_trip(&congestion, &total), MIN(window, LIMIT));
}

static void congestion_acknowledged__adds_a_packet_a_window_after_a_cut(void **state)
{
    struct congestion congestion;
    uint32_t total = 0;

    (void)state;
    congestion_init(&congestion, LIMIT);
    congestion_marked(&congestion, signal_in(&congestion));
    for (uint32_t window = 48; window < 60; window++) {
        assert_int_equal(congestion.window, window);
        total += window;
        congestion_acknowledged(&congestion, window, total, LIMIT);
    }
}

static void congestion_lost__a_run_cuts_a_quarter_once_a_window(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, LIMIT);
    struct congestion_signal signal = signal_in(&congestion);

    congestion_lost(&congestion, signal, 2);
    assert_int_equal(congestion.window, 48);
    congestion_acknowledged(&congestion, 10, 10, LIMIT);
    signal.position = FIRST_WINDOW - 10 - 1;
    congestion_lost(&congestion, signal, 2);
    assert_int_equal(congestion.window, 48);
    signal.position++;
    congestion_lost(&congestion, signal, 2);
    assert_int_equal(congestion.window, 36);
}

static void congestion_lost__a_lone_packet_costs_a_32nd(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, LIMIT);
    congestion_lost(&congestion, signal_in(&congestion), 1);
    assert_int_equal(congestion.window, 62);
    congestion_acknowledged(&congestion, 10, 10, LIMIT);
    assert_int_equal(congestion.window, 62); /* slow start is over */
}

static void congestion_marked__ignores_a_packet_that_is_acknowledged(void **state)
{
    struct congestion congestion;

    (void)state;
    congestion_init(&congestion, LIMIT);
    congestion_marked(&congestion, (struct congestion_signal){ -1, FIRST_WINDOW, PACKET });
    assert_int_equal(congestion.window, FIRST_WINDOW);
}

static uint32_t window_after_many_marks(uint32_t packet_bytes)
{
    struct congestion congestion;

    congestion_init(&congestion, LIMIT);
    for (unsigned i = 0; i < 50; i++)
        congestion_marked(&congestion, (struct congestion_signal){ .packet_bytes = packet_bytes });
    return congestion.window;
}

static void congestion_marked__leaves_16_kib_and_two_packets(void **state)
{
    (void)state;
    assert_int_equal(window_after_many_marks(KIB), 16);
    assert_int_equal(window_after_many_marks(16 * KIB), 2);
}

static void congestion_region_limit__halves_on_a_mark_and_else_adds_one(void **state)
{
    (void)state;
    assert_int_equal(congestion_region_limit(8, 8, true), 4);
    assert_int_equal(congestion_region_limit(1, 8, true), 1);
    assert_int_equal(congestion_region_limit(4, 8, false), 5);
    assert_int_equal(congestion_region_limit(8, 8, false), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(congestion_room__is_the_window_less_what_is_in_flight),
        cmocka_unit_test(congestion_acknowledged__doubles_the_window_up_to_the_limit),
        cmocka_unit_test(congestion_acknowledged__adds_a_packet_a_window_after_a_cut),
        cmocka_unit_test(congestion_lost__a_run_cuts_a_quarter_once_a_window),
        cmocka_unit_test(congestion_lost__a_lone_packet_costs_a_32nd),
        cmocka_unit_test(congestion_marked__ignores_a_packet_that_is_acknowledged),
        cmocka_unit_test(congestion_marked__leaves_16_kib_and_two_packets),
        cmocka_unit_test(congestion_region_limit__halves_on_a_mark_and_else_adds_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
