/* FECN and BECN, pacing, and paths. */
#include "cases/tid.h"

#include "ptl_ips/flow/sender.h"
#include "ptl_ips/transfer/xfer.h"

enum { PACKET = HAL_PAGE, FIRST_WINDOW = 64, PATHS = 4 };

#define SETTLING (10 * MILLISECOND) /* too short for the sender to forget the path */

/* All that is sent goes on flow 0, a page in each packet. */
static struct rig *eager_rig(void **state)
{
    struct rig *rig = *state;
    struct personality adapter = personality_adapter();

    adapter.caps.has_dma = false;
    adapter.caps.queue_packets = FIRST_WINDOW;
    adapter.send_room = MIB;
    rig_use(rig, adapter);
    rig->specs[A].config.network_eager_limit = MIB;
    rig_connect(rig);
    return rig;
}

static void transfer(struct rig *rig, uint32_t length)
{
    rig_transfer(rig, length);
    rig_run(rig, SETTLING);
    rig_assert_delivered(rig);
}

/* How many packets leave before the first acknowledgement. */
static unsigned measure_window(struct rig *rig)
{
    unsigned before = rig_count(rig, "a EAGER");

    rig_transfer(rig, 2 * FIRST_WINDOW * PACKET);
    unsigned window = rig_count(rig, "a EAGER") - before;

    rig_run(rig, SETTLING);
    return window;
}

static void congestion__fecn_draws_a_becn(void **state)
{
    struct rig *rig = eager_rig(state);

    rig_script(rig, "a EAGER 1", FATE_CONGESTED, 1);
    transfer(rig, 3 * PACKET);
    assert_string_equal(rig_log(rig),
                        "a EAGER 0; a EAGER 1 congested; a EAGER 2; b BECN 1; a PROBE 3; b ACK 3");
    assert_int_equal(rig_counters(rig, B)->congested, 1);
    assert_int_equal(rig_counters(rig, B)->becns_sent, 1);
    assert_int_equal(rig_counters(rig, A)->becns_received, 1);
}

static void congestion__out_of_order_one_packet_in_16_draws_it(void **state)
{
    struct rig *rig = eager_rig(state);

    rig_lose_once(rig, "a EAGER 0");
    rig_script(rig, "a EAGER", FATE_CONGESTED, 33);
    transfer(rig, 34 * PACKET);
    assert_int_equal(rig_count(rig, "b BECN"), 3 + 1); /* and one for the long gap */
    assert_int_equal(rig_count(rig, "b BECN 17"), 1);
}

static void congestion__becn_slows_the_flow_once_and_it_recovers(void **state)
{
    struct rig *rig = eager_rig(state);

    assert_int_equal(measure_window(rig), FIRST_WINDOW);
    rig_script(rig, "a EAGER", FATE_CONGESTED, 4);
    transfer(rig, 4 * PACKET);
    assert_int_equal(rig_count(rig, "b BECN"), 4);
    assert_in_range(measure_window(rig), FIRST_WINDOW * 4 / 5, FIRST_WINDOW * 4 / 5 + 1);
    for (unsigned i = 0; i < 10; i++)
        measure_window(rig);
    assert_int_equal(measure_window(rig), FIRST_WINDOW);
}

static void congestion__a_gap_slows_the_flow_without_a_becn(void **state)
{
    struct rig *rig = eager_rig(state);

    rig_script(rig, "a EAGER", FATE_LOST, 8);
    transfer(rig, 12 * PACKET);
    assert_int_equal(rig_count(rig, "b BECN"), 0);
    assert_in_range(measure_window(rig), (FIRST_WINDOW - 8) * 4 / 5,
                    (FIRST_WINDOW - 8) * 4 / 5 + 1);
}

static void congestion__a_gap_that_outgrows_its_nak_draws_one_becn(void **state)
{
    struct rig *rig = eager_rig(state);

    rig_lose_once(rig, "a EAGER 0");
    transfer(rig, 60 * PACKET);
    assert_int_equal(rig_count(rig, "b BECN"), 1);
    assert_true(rig_time_of(rig, "b BECN", 0) > rig_time_of(rig, "b NAK", 0));
    assert_in_range(measure_window(rig), FIRST_WINDOW / 2, FIRST_WINDOW * 4 / 5 + 1);
}

static unsigned measure_regions(struct rig *rig)
{
    rig_transfer(rig, 4 * REGION);
    run_until_sent(rig, "b REGION", rig_count(rig, "b REGION") + 1);
    unsigned regions = regions_open_at_b(rig);

    rig_run_until_idle(rig);
    return regions;
}

static void congestion__fecn_in_a_region_halves_those_in_flight(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_script(rig, "a EXPECTED", FATE_CONGESTED, 4);
    transfer(rig, REGION);
    assert_int_equal(measure_regions(rig), 2);
    assert_int_equal(measure_regions(rig), 4);
    rig_assert_delivered(rig);
}

static struct rig *rig_with_paths(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.paths = rig->specs[B].personality.paths = PATHS;
    rig->specs[A].config.network_eager_limit = REGION;
    rig_connect(rig);
    return rig;
}

/* The packets come in runs of four. */
static void assert_round_robin(struct rig *rig, const char *pattern)
{
    unsigned first = rig_packet(rig, pattern, 0)->path;

    assert_int_equal(rig_count(rig, pattern), 4 * 2 * PATHS);
    for (unsigned i = 0; i < 4 * 2 * PATHS; i++)
        assert_int_equal(rig_packet(rig, pattern, i)->path, (first + i / 4) % PATHS);
}

/* Probes acknowledge each slow packet before the next, so none need ask for a report. */
static void pacing__recovers_from_a_round_trip_that_was_far_too_long(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    transfer(rig, 20 * KIB);
    struct xfer_conn *conn = rig_peer(rig, A)->link;

    flow_congestion(conn->flow.flows)->delay.smoothed = 500 * MILLISECOND;
    uint64_t start = rig->world.now;
    struct rig_request *receive = rig_transfer(rig, 60 * KIB);

    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_in_range(receive->completed - start, 0, 200 * MILLISECOND);
}

static void paths__regions_take_them_in_turn(void **state)
{
    struct rig *rig = rig_with_paths(state);

    transfer(rig, 2 * PATHS * REGION);
    assert_round_robin(rig, "a EXPECTED");
}

static void paths__a_bulk_flow_moves_on_only_when_it_is_empty(void **state)
{
    struct rig *rig = rig_with_paths(state);

    for (unsigned i = 0; i < 2 * PATHS; i++)
        transfer(rig, REGION);
    assert_round_robin(rig, "a EAGER/1");
    rig_transfer(rig, REGION);
    transfer(rig, REGION);
    assert_int_equal(rig_packet(rig, "a EAGER/1 32", 0)->path,
                     rig_packet(rig, "a EAGER/1 39", 0)->path);
}

static void paths__control_packets_keep_to_the_base(void **state)
{
    static const char *const patterns[] = { "b", "a OFFER", "a TINY", "a ACK", "a CONNECT" };
    struct rig *rig = rig_with_paths(state);

    rig_lose_once(rig, "a EAGER/1 1");
    rig_lose_once(rig, "a EXPECTED t0.1");
    transfer(rig, REGION);
    transfer(rig, 2 * REGION);
    transfer(rig, 1);
    for (unsigned i = 0; i < ARRAY_SIZE(patterns); i++) {
        assert_int_not_equal(rig_count(rig, patterns[i]), 0);
        for (unsigned index = 0; index < rig_count(rig, patterns[i]); index++)
            assert_int_equal(rig_packet(rig, patterns[i], index)->path, 0);
    }
}

RIG_GROUP("congestion", RIG_TEST(congestion__fecn_draws_a_becn),
          RIG_TEST(congestion__out_of_order_one_packet_in_16_draws_it),
          RIG_TEST(congestion__becn_slows_the_flow_once_and_it_recovers),
          RIG_TEST(congestion__a_gap_slows_the_flow_without_a_becn),
          RIG_TEST(congestion__a_gap_that_outgrows_its_nak_draws_one_becn),
          RIG_TEST(congestion__fecn_in_a_region_halves_those_in_flight),
          RIG_TEST(pacing__recovers_from_a_round_trip_that_was_far_too_long),
          RIG_TEST(paths__regions_take_them_in_turn),
          RIG_TEST(paths__a_bulk_flow_moves_on_only_when_it_is_empty),
          RIG_TEST(paths__control_packets_keep_to_the_base))
