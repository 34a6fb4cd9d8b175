/* Packet trains, on a link whose delays are reckoned. */
#include "support/unit.h"

#include "ptl_ips/path/train.h"

/* 100 Mbit/s, with a queue of 25 packets.  Times are in nanoseconds. */
enum { PACKET = 1000, PACKET_TIME = 80000, FULL = 25 * PACKET_TIME, ROUND_TRIP = 20000000 };
enum { MOST_ROUNDS = 30 };

#define RATE ((float)PACKET / PACKET_TIME)

struct link {
    unsigned allowance;     /* packets that a shaper lets through at no cost */
    unsigned delayed_every; /* one train in so many meets other traffic; or 0 */
    unsigned untimed;       /* the first so many trains draw no sample */
    unsigned trains, longest;
    uint64_t now;
};

/* Returns its packets, or 0 if none is due within a round trip. */
static unsigned send_train(struct train *train, struct link *link)
{
    unsigned packets = 0;

    for (unsigned i = 0; i < 100 && !train_is_leaving(train); i++)
        train_release(train, true, ROUND_TRIP, link->now += ROUND_TRIP / 100);
    for (; train_is_leaving(train); packets++)
        train_sent(train, PACKET, link->now);
    link->longest = MAX(link->longest, packets);
    return packets;
}

static float measure(struct link *link, float least_rate)
{
    struct train train = { 0 };
    float rate = 0;

    train_begin(&train, least_rate, FULL, PACKET);
    for (unsigned i = 0; i < MOST_ROUNDS * TRAINS_IN_ROUND && train_is_wanted(&train); i++) {
        unsigned packets = send_train(&train, link);
        uint32_t queued = (packets - MIN(packets, link->allowance)) * PACKET_TIME;

        link->trains += packets > 0;
        if (link->delayed_every && link->trains % link->delayed_every == 0)
            queued += FULL / 4 + link->trains * PACKET_TIME;
        if (!packets || link->trains > link->untimed)
            rate = train_sample(&train, link->now, queued);
    }
    assert_false(train_is_wanted(&train));
    return rate;
}

static void train_sample__finds_the_rate_without_filling_the_queue(void **state)
{
    (void)state;
    for (unsigned senders = 1; senders <= 8; senders++) {
        struct link link = { 0 };

        assert_float_equal(measure(&link, RATE / (float)senders), RATE, RATE / 100);
        assert_in_range(link.longest, 10, 16);
    }
}

static void train_sample__sees_through_a_shaper(void **state)
{
    struct link link = { .allowance = 6 };

    (void)state;
    assert_float_equal(measure(&link, RATE / 2), RATE, RATE / 100);
    assert_in_range(link.longest - link.allowance, 10, 20);
}

static void train_sample__finds_none_where_a_shaper_hides_the_shorter_train(void **state)
{
    unsigned hidden = 0;

    (void)state;
    for (unsigned allowance = 0; allowance < 60; allowance++) {
        float rate = measure(&(struct link){ .allowance = allowance }, RATE);

        hidden += rate <= 0;
        if (rate > 0)
            assert_float_equal(rate, RATE, RATE / 100);
    }
    assert_true(hidden);
}

static void train_sample__ignores_trains_that_met_other_traffic(void **state)
{
    (void)state;
    for (unsigned every = 2; every <= 4; every++)
        assert_float_equal(measure(&(struct link){ .delayed_every = every }, RATE / 2), RATE,
                           RATE / 100);
}

static void train_sample__sends_again_what_was_not_timed(void **state)
{
    (void)state;
    assert_float_equal(measure(&(struct link){ .untimed = 5 }, RATE / 2), RATE, RATE / 100);
}

static void train_release__waits_for_samples_after_a_round(void **state)
{
    struct train train = { 0 };
    struct link link = { 0 };

    (void)state;
    train_begin(&train, RATE, FULL, PACKET);
    for (unsigned i = 0; i < TRAINS_IN_ROUND; i++)
        assert_int_equal(send_train(&train, &link), 7);
    assert_int_equal(send_train(&train, &link), 0);
}

static void train_release__gives_up_a_train_that_is_slow_to_leave(void **state)
{
    struct train train = { 0 };

    (void)state;
    train_begin(&train, RATE, FULL, PACKET);
    train_release(&train, false, ROUND_TRIP, SECOND);
    assert_false(train_is_leaving(&train));
    train_release(&train, true, ROUND_TRIP, SECOND);
    train_sent(&train, PACKET, SECOND);
    train_release(&train, false, ROUND_TRIP, SECOND + FULL / 10);
    assert_true(train_is_leaving(&train));
    train_release(&train, true, ROUND_TRIP, SECOND + FULL / 2);
    assert_false(train_is_leaving(&train));
    assert_int_equal(send_train(&train, &(struct link){ .now = SECOND + FULL }), 7);
}

static void train_begin__not_in_a_queue_that_noise_would_hide(void **state)
{
    struct train train = { 0 };

    (void)state;
    train_begin(&train, RATE, 500.0F * MICROSECOND, PACKET);
    assert_int_equal(send_train(&train, &(struct link){ 0 }), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(train_sample__finds_the_rate_without_filling_the_queue),
        cmocka_unit_test(train_sample__sees_through_a_shaper),
        cmocka_unit_test(train_sample__finds_none_where_a_shaper_hides_the_shorter_train),
        cmocka_unit_test(train_sample__ignores_trains_that_met_other_traffic),
        cmocka_unit_test(train_sample__sends_again_what_was_not_timed),
        cmocka_unit_test(train_release__waits_for_samples_after_a_round),
        cmocka_unit_test(train_release__gives_up_a_train_that_is_slow_to_leave),
        cmocka_unit_test(train_begin__not_in_a_queue_that_noise_would_hide),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
