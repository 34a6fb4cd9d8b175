/* A receiver's count of its senders, and their mean rate. */
#include "support/unit.h"

#include "base/timer.h"
#include "ptl_ips/flow/census.h"

#define START SECOND
#define EPOCH (100 * MILLISECOND)

static uint32_t count_senders(struct census *census, uint8_t *epochs, unsigned count, uint64_t now)
{
    for (unsigned i = 0; i < count; i++)
        census_count_sender(census, i, &epochs[i], now);
    return census_senders(census);
}

static void census_count_sender__counts_each_once_in_this_epoch_or_the_last(void **state)
{
    struct census census = { 0 };
    uint8_t epochs[5] = { 0 };

    (void)state;
    assert_int_equal(count_senders(&census, epochs, 3, START), 3);
    assert_int_equal(count_senders(&census, epochs, 5, START + EPOCH - 1), 5);
    assert_int_equal(count_senders(&census, epochs, 2, START + EPOCH), 5);
    assert_int_equal(count_senders(&census, epochs, 1, START + 2 * EPOCH), 2);
    assert_int_equal(count_senders(&census, epochs, 4, START + 2 * EPOCH), 4);
    assert_int_equal(count_senders(&census, epochs, 1, START + 4 * EPOCH), 1);
}

static void census_count_sender__counts_a_new_sender_in_every_epoch(void **state)
{
    struct census census = { 0 };
    uint8_t old = 0;

    (void)state;
    for (unsigned i = 0; i < 600; i++) {
        count_senders(&census, &old, 1, START + 2 * EPOCH * i);
        assert_int_equal(count_senders(&census, &(uint8_t){ 0 }, 1, START + 2 * EPOCH * i), 2);
    }
}

static void census_senders__stops_at_what_a_report_holds(void **state)
{
    struct census census = { 0 };

    (void)state;
    for (unsigned i = 0; i < 70000; i++)
        census_count_sender(&census, i, &(uint8_t){ 0 }, START);
    assert_int_equal(census_senders(&census), 65535);
}

static void census_rate_code__gives_the_mean_of_the_last_epoch(void **state)
{
    struct census census = { 0 };
    uint8_t epochs[4] = { 0 };

    (void)state;
    count_senders(&census, epochs, 4, START);
    for (uint32_t conn = 0; conn < 4; conn++)
        census_count_bytes(&census, conn, 150000);
    assert_int_equal(census_rate_code(&census), 0);
    count_senders(&census, epochs, 1, START + 150 * MILLISECOND);
    assert_float_equal(census_rate_of(census_rate_code(&census)), 1e6F, 1e6F / 64);
    for (uint32_t conn = 0; conn < 4; conn++)
        census_count_bytes(&census, conn, 150000);
    count_senders(&census, epochs, 1, START + SECOND);
    assert_int_equal(census_rate_code(&census), 0);
}

static void census_rate_of__returns_any_rate_to_within_a_64th(void **state)
{
    uint32_t last = 1;

    (void)state;
    assert_int_equal(census_rate_code(&(struct census){ .mean_rate = 63 }), 0);
    assert_true(census_rate_of(0) == 0);
    for (uint64_t rate = 64; rate < UINT64_MAX / 2; rate += rate / 100 + 1) {
        uint32_t code = census_rate_code(&(struct census){ .mean_rate = rate });

        assert_in_range(code, last, (1 << CENSUS_RATE_BITS) - 1);
        assert_in_range((uint64_t)census_rate_of(code), rate - rate / 64, rate + rate / 64);
        last = code;
    }
}

static void census_rate_code__leaves_out_light_senders(void **state)
{
    static const uint32_t bytes[] = { 90000, 60000, 29000, 100, 500000 };
    struct census census = { 0 };
    uint8_t epochs[4] = { 0 };

    (void)state;
    count_senders(&census, epochs, 4, START);
    for (uint32_t conn = 0; conn < ARRAY_SIZE(bytes); conn++)
        census_count_bytes(&census, conn, bytes[conn]); /* the last sends no bulk data */
    assert_int_equal(count_senders(&census, epochs, 1, START + EPOCH), 4);
    assert_float_equal(census_rate_of(census_rate_code(&census)), 750e3F, 750e3F / 64);
}

/* The first group's six light senders add up to over a third of the second group's five. */
static void census_rate_code__divides_a_group_among_its_senders(void **state)
{
    struct census census = { 0 };
    uint8_t epochs[5 * CENSUS_GROUPS + 1] = { 0 };

    (void)state;
    count_senders(&census, epochs, ARRAY_SIZE(epochs), START);
    for (uint32_t conn = 0; conn < ARRAY_SIZE(epochs); conn++)
        census_count_bytes(&census, conn, conn % CENSUS_GROUPS == 1 ? 1000 : 300);
    count_senders(&census, epochs, 1, START + EPOCH);
    assert_float_equal(census_rate_of(census_rate_code(&census)), 1e4F, 1e4F / 64);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(census_count_sender__counts_each_once_in_this_epoch_or_the_last),
        cmocka_unit_test(census_count_sender__counts_a_new_sender_in_every_epoch),
        cmocka_unit_test(census_senders__stops_at_what_a_report_holds),
        cmocka_unit_test(census_rate_code__gives_the_mean_of_the_last_epoch),
        cmocka_unit_test(census_rate_of__returns_any_rate_to_within_a_64th),
        cmocka_unit_test(census_rate_code__leaves_out_light_senders),
        cmocka_unit_test(census_rate_code__divides_a_group_among_its_senders),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
