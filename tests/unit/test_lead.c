/* A sender's rate beside the mean of its receiver's senders. */
#include "support/unit.h"

#include "ptl_ips/path/lead.h"

enum { SENDERS = 4, BYTES = 10000 }; /* in each millisecond */

#define RATE ((float)BYTES / MILLISECOND)

static void send_for(struct lead *lead, unsigned milliseconds, float mean_rate, uint32_t senders)
{
    while (milliseconds--)
        lead_sample(lead, BYTES, mean_rate, senders, lead->sampled_at + MILLISECOND);
}

static struct lead alone_so_far(void)
{
    struct lead lead = { 0 };

    send_for(&lead, 1000, RATE, 1);
    return lead;
}

static void lead_ratio__is_the_rate_over_the_mean(void **state)
{
    struct lead ahead = alone_so_far(), behind = ahead;

    (void)state;
    send_for(&ahead, 1000, RATE / 1.5F, SENDERS);
    assert_float_equal(lead_ratio(&ahead), 1.5, 0.01);
    send_for(&behind, 1000, 2 * RATE, SENDERS);
    assert_float_equal(lead_ratio(&behind), 0.5, 0.01);
}

static void lead_ratio__is_one_without_a_mean_or_company(void **state)
{
    struct lead unknown = alone_so_far();

    (void)state;
    send_for(&unknown, 1000, 2 * RATE, SENDERS);
    struct lead alone = unknown;

    send_for(&unknown, 1, 0, SENDERS);
    assert_float_equal(lead_ratio(&unknown), 1, 0);
    send_for(&alone, 1, 2 * RATE, 1);
    assert_float_equal(lead_ratio(&alone), 1, 0);
}

static void lead_has_light_company__only_while_the_others_stay_far_behind(void **state)
{
    struct lead lead = alone_so_far();

    (void)state;
    send_for(&lead, 400, RATE / 3, SENDERS);
    assert_false(lead_has_light_company(&lead));
    assert_true(lead_ratio(&lead) > 2.9F);
    send_for(&lead, 100, RATE / 3, SENDERS);
    assert_true(lead_has_light_company(&lead));
    assert_float_equal(lead_ratio(&lead), 1, 0);
    send_for(&lead, 200, RATE / 1.5F, SENDERS);
    assert_false(lead_has_light_company(&lead));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lead_ratio__is_the_rate_over_the_mean),
        cmocka_unit_test(lead_ratio__is_one_without_a_mean_or_company),
        cmocka_unit_test(lead_has_light_company__only_while_the_others_stay_far_behind),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
