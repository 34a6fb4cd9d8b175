/* A sender's rate beside the mean of its receiver's senders. */
#include "support/unit.h"

#include "ptl_ips/path/lead.h"

enum { BYTES = 10000 }; /* in each millisecond */

#define RATE ((float)BYTES / MILLISECOND)

static void send_for(struct lead *lead, unsigned milliseconds, float mean_rate)
{
    while (milliseconds--)
        lead_sample(lead, BYTES, mean_rate, lead->sampled_at + MILLISECOND);
}

static struct lead alone_so_far(void)
{
    struct lead lead = { 0 };

    send_for(&lead, 1000, 0);
    return lead;
}

static void lead_sample__finds_the_rate_over_the_mean(void **state)
{
    struct lead lead = alone_so_far();

    (void)state;
    assert_float_equal(lead.ratio, 1, 0);
    send_for(&lead, 1000, RATE / 1.5F);
    assert_float_equal(lead.ratio, 1.5, 0.01);
    send_for(&lead, 1000, 2 * RATE);
    assert_float_equal(lead.ratio, 0.5, 0.01);
    send_for(&lead, 1, 0);
    assert_float_equal(lead.ratio, 1, 0);
}

static void lead_sample__makes_little_of_one_odd_mean(void **state)
{
    struct lead lead = alone_so_far();

    (void)state;
    send_for(&lead, 1, RATE / 1e6F);
    assert_float_equal(lead.ratio, 1.03, 0.01);
}

static void lead_rate__fades_without_samples(void **state)
{
    struct lead lead = alone_so_far();

    (void)state;
    assert_float_equal(lead_rate(&lead, 0, lead.sampled_at) / RATE, 1, 0.01);
    assert_float_equal(lead_rate(&lead, 0, lead.sampled_at + 900 * MILLISECOND) / RATE, 0.1, 0.01);
}

/* Else a lane that is seldom sampled would seem to carry less than its part. */
static void lead_rate__counts_the_bytes_since_the_last_sample(void **state)
{
    struct lead lead = alone_so_far();

    (void)state;
    assert_float_equal(
        lead_rate(&lead, UINT64_C(50) * BYTES, lead.sampled_at + 50 * MILLISECOND) / RATE, 1, 0.01);
}

static void lead_sample__puts_a_newcomer_behind(void **state)
{
    struct lead lead = { .ratio = 1 };

    (void)state;
    lead_sample(&lead, BYTES, RATE, 1000 * SECOND);
    assert_float_equal(lead.ratio, 0, 0.01);
    send_for(&lead, 1000, RATE);
    assert_float_equal(lead.ratio, 1, 0.01);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lead_sample__finds_the_rate_over_the_mean),
        cmocka_unit_test(lead_sample__makes_little_of_one_odd_mean),
        cmocka_unit_test(lead_rate__fades_without_samples),
        cmocka_unit_test(lead_rate__counts_the_bytes_since_the_last_sample),
        cmocka_unit_test(lead_sample__puts_a_newcomer_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
