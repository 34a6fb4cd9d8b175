/* The congestion window, by itself and on a model of one link. */
#include "support/unit.h"

#include "support/bottleneck.h"

#include <math.h>

/* 100 Mb/s, on which the path holds PIPE bytes. */
#define PACKET_TIME (80 * MICROSECOND)
#define ROUND_TRIP (10 * MILLISECOND)
enum { PIPE = 126 * PACKET, VAST_WINDOW = 10000 * PACKET, MOST_WINDOW = 64 * MIB };

#define assert_window(congestion, bytes) assert_float_equal((congestion)->window, (bytes), 1)
#define assert_window_in(congestion, least, most) \
    assert_in_range((uint32_t)(congestion)->window, (uint32_t)(least), (uint32_t)(most))

static struct bottleneck model;

static struct congestion unused_path(void)
{
    struct congestion congestion;

    congestion_init(&congestion, PACKET, FIRST_WINDOW);
    return congestion;
}

/* With the link full, between two drains. */
static struct congestion settled_path(void)
{
    bottleneck_init(&model, PACKET_TIME, ROUND_TRIP);
    bottleneck_run(&model, 2 * SECOND);
    assert_window_in(&model.congestion, PIPE, PIPE + 10 * PACKET);
    return model.congestion;
}

/* Delivers a whole window that was all in flight, with no sample. */
static void deliver_window(struct congestion *congestion)
{
    congestion_delivered(congestion, (uint32_t)congestion->window, (uint32_t)congestion->window);
}

/* No report has timed it.  It is past its first window, and has four times that. */
static struct congestion untimed_path(void)
{
    struct congestion congestion = unused_path();

    for (unsigned i = 0; i < 3; i++)
        deliver_window(&congestion);
    assert_window(&congestion, 96000);
    return congestion;
}

static void report(struct congestion *congestion, uint32_t in_flight, uint32_t round_trip)
{
    struct congestion_sample sample = { .round_trip = round_trip,
                                        .window = (uint32_t)congestion->window,
                                        .in_flight = in_flight };

    congestion_delivered(congestion, in_flight, in_flight);
    congestion_sample(congestion, &sample, 3 * SECOND); /* after settled_path() has run */
}

static void congestion_count_senders__divides_the_first_window(void **state)
{
    struct congestion congestion = unused_path();

    (void)state;
    assert_window(&congestion, FIRST_WINDOW);
    congestion_count_senders(&congestion, 4);
    assert_window(&congestion, 6000);
    congestion_count_senders(&congestion, 4);
    assert_window(&congestion, 6000);
    congestion_count_senders(&congestion, 8);
    assert_window(&congestion, 3000);
    congestion_count_senders(&congestion, 1);
    assert_window(&congestion, 3000);
    congestion_count_senders(&congestion, 1000);
    assert_window(&congestion, 2 * PACKET);
}

static void congestion_count_senders__takes_back_a_head_start(void **state)
{
    struct congestion congestion = untimed_path();

    (void)state;
    congestion_count_senders(&congestion, 2);
    assert_window(&congestion, 48000);
    congestion_count_senders(&congestion, 8);
    assert_window(&congestion, FIRST_WINDOW);
}

static void congestion_count_senders__later_divides_only_the_floor(void **state)
{
    struct congestion before = settled_path(), congestion = before;

    (void)state;
    assert_in_range((uint32_t)before.bounds.floor, PIPE / 3, PIPE / 2);
    congestion_count_senders(&congestion, 4);
    assert_window(&congestion, before.window);
    assert_float_equal(congestion.bounds.floor, before.bounds.floor / 4, 1);
}

/* Each round trip adds the 4.5 packets of a lone sender's backlog too, and the target's margin. */
static void congestion_sample__doubles_the_window_with_no_queue(void **state)
{
    struct congestion congestion = unused_path();

    (void)state;
    report(&congestion, PACKET, ROUND_TRIP);
    for (unsigned i = 0; i < 8; i++) {
        float before = congestion.window;

        report(&congestion, (uint32_t)before, ROUND_TRIP);
        assert_window_in(&congestion, 2 * before, 2.02F * before + 4500);
    }
}

static void congestion_sample__grows_by_a_fifth_beside_other_senders(void **state)
{
    struct congestion congestion = unused_path();

    (void)state;
    report(&congestion, PACKET, ROUND_TRIP);
    congestion_count_senders(&congestion, 2);
    for (unsigned i = 0; i < 8; i++) {
        float before = congestion.window;

        report(&congestion, (uint32_t)before, ROUND_TRIP);
        assert_window_in(&congestion, 1.2F * before, 1.22F * before + 2500);
    }
}

static void congestion_delivered__leaves_the_first_window_to_its_sample(void **state)
{
    struct congestion congestion = unused_path();

    (void)state;
    deliver_window(&congestion);
    assert_window(&congestion, FIRST_WINDOW);
    deliver_window(&congestion);
    assert_window(&congestion, 2 * FIRST_WINDOW);
}

static void congestion_sample__leaves_an_unused_window_as_it_is(void **state)
{
    struct congestion timed = unused_path(), untimed = unused_path();

    (void)state;
    for (unsigned i = 0; i < 100; i++) {
        report(&timed, FIRST_WINDOW / 2 - 1, ROUND_TRIP);
        congestion_delivered(&untimed, PACKET, FIRST_WINDOW / 2 - 1);
    }
    assert_window(&timed, FIRST_WINDOW);
    assert_window(&untimed, FIRST_WINDOW);
}

static void congestion_sample__does_not_grow_by_a_packet_from_before_a_cut(void **state)
{
    struct congestion before_cut = untimed_path(), since_cut = before_cut;
    struct congestion_sample sample = { .round_trip = ROUND_TRIP, .in_flight = 192000 };

    (void)state;
    sample.window = 192000;
    congestion_sample(&before_cut, &sample, SECOND);
    assert_window(&before_cut, 96000);
    sample.window = 96000;
    congestion_sample(&since_cut, &sample, SECOND);
    assert_true(since_cut.window > 100000);
}

static void congestion_sample__fills_a_link_and_keeps_its_queue_short(void **state)
{
    static const struct {
        uint32_t packet_time, round_trip;
        unsigned longest_queue;
    } paths[] = {
        { 800 * MICROSECOND, MILLISECOND, 8 },
        { PACKET_TIME, 200 * MICROSECOND, 10 },
        { PACKET_TIME, ROUND_TRIP, 12 },
        { PACKET_TIME, 40 * MILLISECOND, 25 },
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        bottleneck_init(&model, paths[i].packet_time, paths[i].round_trip);
        bottleneck_run(&model, 3 * SECOND);
        struct bottleneck_use use = bottleneck_run(&model, 3 * SECOND);

        assert_in_range(use.percent, 97, 100);
        assert_in_range(use.longest_queue, 2, paths[i].longest_queue);
        assert_false(delay_is_shared(&model.congestion.delay));
    }
}

static void congestion_sample__follows_the_rate_down_and_up(void **state)
{
    (void)state;
    settled_path();
    model.packet_time = 3 * PACKET_TIME / 2;
    bottleneck_run(&model, SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).longest_queue, 2, 12);
    model.packet_time = PACKET_TIME / 2;
    bottleneck_run(&model, SECOND / 2);
    assert_in_range(bottleneck_run(&model, SECOND).percent, 97, 100);
}

/* Delay alone would leave a window of a few packets. */
static void congestion_sample__holds_its_share_behind_a_foreign_queue(void **state)
{
    (void)state;
    settled_path();
    model.round_trip += 20 * MILLISECOND;
    bottleneck_run(&model, 3 * SECOND);
    assert_true(delay_is_shared(&model.congestion.delay));
    assert_in_range(bottleneck_run(&model, SECOND).percent, 50, 100);
}

/* The first drain comes while the queue is still growing, and so leaves some of it. */
static void congestion_sample__keeps_the_queue_short_after_an_early_drain(void **state)
{
    (void)state;
    bottleneck_init(&model, PACKET_TIME, 50 * MILLISECOND);
    bottleneck_run(&model, 10 * SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).longest_queue, 2, 25);
}

static void congestion_sample__shortens_the_queue_once_others_have_left(void **state)
{
    (void)state;
    settled_path();
    model.round_trip += 20 * MILLISECOND;
    bottleneck_run(&model, 3 * SECOND);
    model.round_trip = ROUND_TRIP;
    bottleneck_run(&model, 10 * SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).longest_queue, 2, 12);
}

/* At 25 Mb/s the sender's own backlog lasts for more than a millisecond. */
static void congestion_sample__keeps_the_queue_of_a_slow_link_short(void **state)
{
    (void)state;
    bottleneck_init(&model, 4 * PACKET_TIME, ROUND_TRIP);
    bottleneck_run(&model, 10 * SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).longest_queue, 2, 12);
}

/* The drains have shown 4 ms of other traffic, and a packet is lost in a queue of @full. */
static struct congestion lost_beside_others(uint32_t full)
{
    struct congestion congestion = settled_path();

    congestion.delay.others_part = 1;
    congestion.delay.base = delay_least(&congestion.delay) + 4 * MILLISECOND;
    congestion.overflow.peak = (float)full;
    congestion.height = congestion.window;
    congestion_lost(&congestion, 1, (uint32_t)congestion.window);
    return congestion;
}

static void congestion_lost__yields_where_the_queue_cannot_hold_both(void **state)
{
    (void)state;
    struct congestion roomy = lost_beside_others(20 * MILLISECOND);
    struct congestion cramped = lost_beside_others(6 * MILLISECOND);

    assert_window_in(&roomy, 0.95 * PIPE, PIPE + 10 * PACKET);
    assert_window_in(&cramped, 0.7 * PIPE, 0.7 * (PIPE + 10 * PACKET));
}

/* A fast flow loses a packet in a queue of a tenth of the round trip. */
static struct congestion lost_in_a_tiny_queue(void)
{
    struct congestion congestion = settled_path();

    congestion.window = congestion.usual_window = congestion.height = VAST_WINDOW;
    congestion.overflow.peak = (float)delay_least(&congestion.delay) / 10;
    congestion_lost(&congestion, 1, VAST_WINDOW);
    return congestion;
}

static void report_for(struct congestion *congestion, unsigned round_trips, uint32_t queued)
{
    while (round_trips--)
        report(congestion, (uint32_t)congestion->window, delay_least(&congestion->delay) + queued);
}

static void congestion_lost__yields_more_in_a_tiny_queue_and_regains_it_by_the_clock(void **state)
{
    struct congestion congestion = lost_in_a_tiny_queue();

    (void)state;
    assert_window_in(&congestion, 0.52 * VAST_WINDOW, 0.53 * VAST_WINDOW);
    report_for(&congestion, SECOND / ROUND_TRIP, 0);
    assert_window_in(&congestion, 0.57 * VAST_WINDOW, 0.6 * VAST_WINDOW);
    report_for(&congestion, 8 * SECOND / ROUND_TRIP, 0);
    assert_true(congestion.window >= VAST_WINDOW);
}

static void congestion_delivered__forgets_a_tiny_queue_that_stands_during_a_yield(void **state)
{
    struct congestion congestion = lost_in_a_tiny_queue();

    (void)state;
    report_for(&congestion, 10, 0);
    assert_true(congestion.bounds.is_contested && congestion.overflow.full > 0);
    report_for(&congestion, 10, ROUND_TRIP / 30);
    assert_false(congestion.bounds.is_contested || congestion.overflow.full > 0);
}

static void congestion_lost__lowers_the_full_queue_only_beside_others(void **state)
{
    (void)state;
    for (unsigned is_shared = 0; is_shared <= 1; is_shared++) {
        struct congestion congestion = settled_path();

        congestion.delay.others_part = (float)is_shared;
        congestion.overflow.full = 12 * MILLISECOND;
        congestion.overflow.peak = 4 * MILLISECOND;
        congestion_lost(&congestion, 1, (uint32_t)congestion.window);
        assert_int_equal((uint32_t)congestion.overflow.full, (is_shared ? 11 : 12) * MILLISECOND);
    }
}

static void congestion_lost__a_light_loss_costs_next_to_nothing(void **state)
{
    (void)state;
    for (uint32_t count = 1; count <= 2; count++) {
        struct congestion congestion = settled_path();
        float before = congestion.window;

        congestion_lost(&congestion, count, PIPE);
        assert_window_in(&congestion, before - PACKET, before);
        assert_float_equal(congestion.bounds.ceiling, MOST_WINDOW, 1);
    }
}

static void congestion_lost__a_heavy_loss_leaves_four_fifths_of_what_arrived(void **state)
{
    struct congestion congestion = settled_path(), swamped = congestion;
    float before = congestion.window;

    (void)state;
    congestion_lost(&congestion, 3, PIPE);
    assert_window(&congestion, 0.8F * (before - 3 * PACKET));
    assert_float_equal(congestion.bounds.ceiling, congestion.window, 1);
    congestion_lost(&swamped, 120, PIPE);
    assert_window(&swamped, 0.8F * before / 2);
}

static void congestion_lost__the_losses_of_one_round_trip_make_one_cut(void **state)
{
    struct congestion congestion = untimed_path();

    (void)state;
    congestion_lost(&congestion, 3, 96000);
    assert_window(&congestion, 0.8F * 93000);
    congestion_delivered(&congestion, 95999, 96000);
    congestion_lost(&congestion, 3, 96000);
    assert_window(&congestion, 0.8F * 90000);
    congestion_delivered(&congestion, 1, 96000);
    congestion_lost(&congestion, 3, 72000);
    assert_window(&congestion, 0.8F * 69000);
}

static void congestion_lost__in_a_growing_window_is_not_charged_to_an_earlier_loss(void **state)
{
    struct congestion congestion = untimed_path();

    (void)state;
    congestion_lost(&congestion, 1, 96000);
    congestion_delivered(&congestion, 48000, 96000);
    assert_window(&congestion, 144000);
    congestion_lost(&congestion, 4, 144000);
    assert_window(&congestion, 0.8F * (144000 - 4 * PACKET));
    congestion_delivered(&congestion, 50000, 0);
    congestion_lost(&congestion, 10, 90000);
    assert_window(&congestion, 0.8F * (144000 - 14 * PACKET));
}

static void congestion_lost__in_the_first_window_sets_no_ceiling(void **state)
{
    struct congestion congestion = unused_path();

    (void)state;
    congestion_lost(&congestion, 4, FIRST_WINDOW);
    assert_window(&congestion, 16000);
    congestion_delivered(&congestion, FIRST_WINDOW, FIRST_WINDOW);
    deliver_window(&congestion);
    assert_window(&congestion, 32000);
}

static void congestion_lost__the_link_fills_again_afterwards(void **state)
{
    (void)state;
    settled_path();
    congestion_lost(&model.congestion, 60, PIPE);
    assert_in_range(bottleneck_run(&model, 5 * ROUND_TRIP).percent, 30, 60);
    bottleneck_run(&model, SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).percent, 97, 100);
}

/* The queue overflowed at a few packets, which is a small part of the round trip. */
static void congestion_lost__in_a_short_queue_slows_all_later_growth(void **state)
{
    (void)state;
    settled_path();
    congestion_lost(&model.congestion, 3, PIPE);
    model.packet_time /= 8;
    bottleneck_run(&model, 40 * ROUND_TRIP);
    float before = model.congestion.window;

    bottleneck_run(&model, 4 * ROUND_TRIP);
    assert_window_in(&model.congestion, 1.1F * before, 1.35F * before);
}

/* The ceiling after one loss, beside other senders, in a tiny queue that has overflowed. */
static float ceiling_with_lead(float lead)
{
    struct congestion congestion = settled_path();

    congestion_count_senders(&congestion, 4);
    congestion.safe_growth = 0.04F;
    congestion.bounds.capacity = congestion.bounds.ceiling = 2 * PIPE;
    congestion.lead.ratio = lead;
    congestion_lost(&congestion, 1, PIPE);
    return congestion.bounds.ceiling;
}

static void congestion_lost__in_a_tiny_queue_cuts_only_those_ahead_of_the_mean(void **state)
{
    (void)state;
    assert_float_equal(ceiling_with_lead(0.9F), 2 * PIPE, 0);
    assert_in_range((uint32_t)ceiling_with_lead(1.25F), PIPE * 6 / 10, PIPE * 7 / 10);
}

static void congestion_undo__takes_back_the_last_cut_once(void **state)
{
    struct congestion before = settled_path(), congestion = before;

    (void)state;
    congestion_lost(&congestion, 10, PIPE);
    assert_true(congestion.window < 0.8F * before.window);
    congestion_undo(&congestion);
    assert_window(&congestion, before.window);
    assert_float_equal(congestion.bounds.floor, before.bounds.floor, 1);
    assert_float_equal(congestion.bounds.ceiling, before.bounds.ceiling, 1);
    congestion_lost(&congestion, 10, PIPE);
    congestion_undo(&congestion);
    assert_true(congestion.window < 0.8F * before.window);
}

static void congestion_undo__leaves_the_cut_of_a_mark(void **state)
{
    struct congestion congestion = untimed_path();

    (void)state;
    congestion_lost(&congestion, 1, 96000);
    congestion_marked(&congestion, 96000);
    congestion_undo(&congestion);
    assert_window(&congestion, 0.8F * 95000);
}

static void congestion_marked__cuts_a_fifth_once_a_round_trip(void **state)
{
    struct congestion paths[] = { untimed_path(), settled_path() };

    (void)state;
    for (struct congestion *path = paths; path < paths + ARRAY_SIZE(paths); path++) {
        float before = path->window;

        for (unsigned i = 0; i < 10; i++) {
            congestion_marked(path, 10 * PACKET);
            assert_window(path, 0.8F * before);
            congestion_delivered(path, PACKET, PIPE);
        }
        congestion_marked(path, 10 * PACKET);
        assert_window(path, 0.64F * before);
    }
}

static void congestion_marked__leaves_two_packets_or_an_eighth_if_paced(void **state)
{
    struct congestion untimed = untimed_path(), timed = settled_path();

    (void)state;
    for (unsigned i = 0; i < 50; i++) {
        congestion_delivered(&untimed, PACKET, PACKET);
        congestion_marked(&untimed, PACKET);
        congestion_delivered(&timed, PACKET, PACKET);
        congestion_marked(&timed, PACKET);
    }
    assert_window(&untimed, 2 * PACKET);
    assert_window(&timed, 0.125F * PACKET);
}

static void congestion_overran__cuts_only_if_it_soon_recurs(void **state)
{
    struct congestion congestion = settled_path();
    float before = congestion.window;

    (void)state;
    congestion_overran(&congestion, PIPE);
    congestion_delivered(&congestion, PIPE / 2, PACKET);
    congestion_overran(&congestion, PIPE);
    congestion_delivered(&congestion, 6 * PIPE, PACKET);
    congestion_overran(&congestion, PIPE);
    assert_window(&congestion, before);
    congestion_delivered(&congestion, 4 * PIPE, PACKET);
    congestion_overran(&congestion, PIPE);
    assert_window(&congestion, 0.8F * before);
}

static void congestion_timed_out__leaves_two_packets_which_soon_grow(void **state)
{
    struct congestion congestion = settled_path();

    (void)state;
    congestion_timed_out(&congestion, 0);
    assert_window(&congestion, 2 * PACKET);
    for (unsigned i = 0; i < 5; i++)
        report(&congestion, (uint32_t)congestion.window, ROUND_TRIP);
    assert_true(congestion.window > 64 * PACKET);
}

static void congestion_restart__returns_to_the_window_that_was_shared(void **state)
{
    struct congestion congestion = settled_path();
    float shared = congestion.window;

    (void)state;
    congestion_restart(&congestion);
    assert_window(&congestion, shared);
    congestion_count_senders(&congestion, 2);
    congestion_marked(&congestion, PIPE);
    congestion.window = 2 * shared;
    congestion_restart(&congestion);
    assert_window(&congestion, 0.8F * shared);
}

/* Nothing could raise that window again. */
static void congestion_restart__changes_nothing_without_a_round_trip(void **state)
{
    struct congestion congestion = untimed_path();

    (void)state;
    congestion_count_senders(&congestion, 2);
    congestion_marked(&congestion, 96000);
    for (unsigned i = 0; i < 50; i++)
        deliver_window(&congestion);
    float window = congestion.window;

    congestion_restart(&congestion);
    assert_true(window > 96000);
    assert_window(&congestion, window);
}

#define PICK(random, values) (values)[random_below(random, ARRAY_SIZE(values))]

static void apply_extreme_input(struct congestion *congestion, uint64_t *random, uint64_t now)
{
    static const uint32_t times[] = { 1, MICROSECOND, MILLISECOND, SECOND };
    static const uint32_t sizes[] = { 0, 1, PACKET, PIPE, MOST_WINDOW };
    static const uint32_t counts[] = { 1, 1, 2, 3, 65535 };
    static const float rates[] = { 0, 1e-7F, 1, 1e12F };
    struct congestion_sample sample = { .window = (uint32_t)congestion->window };
    uint32_t count = PICK(random, counts);

    sample.round_trip = PICK(random, times);
    sample.waited = PICK(random, times) - 1;
    sample.in_flight = PICK(random, sizes);
    sample.mean_rate = PICK(random, rates);
    sample.their_clock = (uint32_t)random_next(random);
    switch (random_below(random, 16)) {
    case 0:
        congestion_count_senders(congestion, count);
        break;
    case 1:
        congestion_lost(congestion, count, sample.in_flight);
        break;
    case 2:
        congestion_marked(congestion, sample.in_flight);
        break;
    case 3:
        congestion_undo(congestion);
        break;
    case 4:
        congestion_timed_out(congestion, PACKET);
        break;
    default:
        congestion_delivered(congestion, sample.in_flight, sample.in_flight);
        congestion_sample(congestion, &sample, now);
    }
}

/* MIN and MAX would hide a NaN from the window, so its sources are checked too. */
static void assert_sound(const struct congestion *congestion)
{
    assert_true(congestion->window >= 0.125F * PACKET && congestion->window <= MOST_WINDOW);
    assert_true(congestion->bounds.ceiling > 0 && congestion->bounds.ceiling <= MOST_WINDOW);
    assert_true(isfinite(congestion->bounds.floor) && congestion->bounds.floor >= 0);
    assert_true(congestion->eagerness > 0 && congestion->eagerness <= 1);
    assert_true(isfinite(congestion->to_mean) && isfinite(congestion->on_wire));
    assert_true(isfinite(congestion->shared_window));
}

static void congestion__survives_extreme_inputs(void **state)
{
    static const uint64_t pauses[] = { 0, 1, MILLISECOND, SECOND };

    (void)state;
    for (uint64_t seed = 1; seed <= 500; seed++) {
        struct congestion congestion = unused_path();
        uint64_t random = seed, now = SECOND;

        for (unsigned i = 0; i < 500; i++) {
            now += PICK(&random, pauses);
            apply_extreme_input(&congestion, &random, now);
            struct congestion_room room = congestion_room(&congestion, 0, now);

            assert_sound(&congestion);
            assert_true(room.window >= PACKET && room.paced <= room.window);
            assert_in_range(room.wait, 0, SECOND / 2);
            congestion_sent(&congestion, MIN(room.paced, PACKET), now);
            if (delay_take_probe(&congestion.delay, now))
                delay_sample_probe(&congestion.delay, congestion.delay.last, now, now);
        }
    }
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
        cmocka_unit_test(congestion_count_senders__divides_the_first_window),
        cmocka_unit_test(congestion_count_senders__takes_back_a_head_start),
        cmocka_unit_test(congestion_count_senders__later_divides_only_the_floor),
        cmocka_unit_test(congestion_sample__doubles_the_window_with_no_queue),
        cmocka_unit_test(congestion_sample__grows_by_a_fifth_beside_other_senders),
        cmocka_unit_test(congestion_delivered__leaves_the_first_window_to_its_sample),
        cmocka_unit_test(congestion_sample__leaves_an_unused_window_as_it_is),
        cmocka_unit_test(congestion_sample__does_not_grow_by_a_packet_from_before_a_cut),
        cmocka_unit_test(congestion_sample__fills_a_link_and_keeps_its_queue_short),
        cmocka_unit_test(congestion_sample__follows_the_rate_down_and_up),
        cmocka_unit_test(congestion_sample__holds_its_share_behind_a_foreign_queue),
        cmocka_unit_test(congestion_sample__keeps_the_queue_short_after_an_early_drain),
        cmocka_unit_test(congestion_sample__shortens_the_queue_once_others_have_left),
        cmocka_unit_test(congestion_sample__keeps_the_queue_of_a_slow_link_short),
        cmocka_unit_test(congestion_lost__yields_where_the_queue_cannot_hold_both),
        cmocka_unit_test(congestion_lost__yields_more_in_a_tiny_queue_and_regains_it_by_the_clock),
        cmocka_unit_test(congestion_delivered__forgets_a_tiny_queue_that_stands_during_a_yield),
        cmocka_unit_test(congestion_lost__lowers_the_full_queue_only_beside_others),
        cmocka_unit_test(congestion_lost__a_light_loss_costs_next_to_nothing),
        cmocka_unit_test(congestion_lost__a_heavy_loss_leaves_four_fifths_of_what_arrived),
        cmocka_unit_test(congestion_lost__the_losses_of_one_round_trip_make_one_cut),
        cmocka_unit_test(congestion_lost__in_a_growing_window_is_not_charged_to_an_earlier_loss),
        cmocka_unit_test(congestion_lost__in_the_first_window_sets_no_ceiling),
        cmocka_unit_test(congestion_lost__the_link_fills_again_afterwards),
        cmocka_unit_test(congestion_lost__in_a_short_queue_slows_all_later_growth),
        cmocka_unit_test(congestion_lost__in_a_tiny_queue_cuts_only_those_ahead_of_the_mean),
        cmocka_unit_test(congestion_undo__takes_back_the_last_cut_once),
        cmocka_unit_test(congestion_undo__leaves_the_cut_of_a_mark),
        cmocka_unit_test(congestion_marked__cuts_a_fifth_once_a_round_trip),
        cmocka_unit_test(congestion_marked__leaves_two_packets_or_an_eighth_if_paced),
        cmocka_unit_test(congestion_overran__cuts_only_if_it_soon_recurs),
        cmocka_unit_test(congestion_timed_out__leaves_two_packets_which_soon_grow),
        cmocka_unit_test(congestion_restart__changes_nothing_without_a_round_trip),
        cmocka_unit_test(congestion_restart__returns_to_the_window_that_was_shared),
        cmocka_unit_test(congestion__survives_extreme_inputs),
        cmocka_unit_test(congestion_region_limit__halves_on_a_mark_and_else_adds_one),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
