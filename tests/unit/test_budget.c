/* The receiver's budget: shares of its queue, and grants. */
#include "support/unit.h"

#include "base/timer.h"
#include "ptl_ips/flow/budget.h"

enum { FRAGMENT = KIB, QUEUE_KIB = 256, LARGEST_GRANT = QUEUE_KIB / 4 };

#define START SECOND
#define GRANT_LIFE (500 * MILLISECOND) /* 96 ranks on two CPUs need over 100 ms to answer */

static void ask(struct budget *budget, uint32_t conn, uint16_t packets, uint32_t from)
{
    budget_ask(budget, (struct budget_claim){
                           .conn = conn, .packets = packets, .fragment = FRAGMENT, .from = from });
}

static void expect_grant(struct budget *budget, uint64_t now, uint32_t conn, uint16_t packets)
{
    struct budget_claim grant = { 0 };
    const struct budget_claim *made = budget_next_grant(budget, now);

    if (made)
        grant = *made;
    assert_int_equal(grant.conn, conn);
    assert_int_equal(grant.packets, packets);
}

static void budget_share__is_equal_until_it_is_too_small(void **state)
{
    (void)state;
    assert_int_equal(budget_share(1024, 0, FRAGMENT), MIB);
    assert_int_equal(budget_share(1024, 1, FRAGMENT), MIB);
    assert_int_equal(budget_share(1024, 32, FRAGMENT), 32 * KIB);
    assert_int_equal(budget_share(1024, 33, FRAGMENT), 0);
    assert_int_equal(budget_share(1024, 32, 17 * KIB), 0);
    assert_int_equal(budget_share(UINT16_MAX, BUDGET_SENDERS_MASK, FRAGMENT), 0);
}

static void budget_share__a_few_senders_make_do_with_two_packets(void **state)
{
    (void)state;
    assert_int_equal(budget_share(16, 8, FRAGMENT), 2 * FRAGMENT);
    assert_int_equal(budget_share(15, 8, FRAGMENT), 0);
    assert_int_equal(budget_share(18, 9, FRAGMENT), 0);
    assert_int_equal(budget_share(0, 1, FRAGMENT), 2 * FRAGMENT);
}

static void budget_next_grant__takes_the_least_backlog_and_every_fourth_the_oldest(void **state)
{
    static const uint32_t order[] = { 1, 9, 8, 7, 2, 6, 5, 4, 3 };
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    for (uint32_t conn = 1; conn <= ARRAY_SIZE(order); conn++)
        ask(&budget, conn, 20 - conn, 0);
    for (size_t i = 0; i < ARRAY_SIZE(order); i++)
        expect_grant(&budget, START, order[i], 20 - order[i]);
    assert_null(budget_next_grant(&budget, START));
    budget_fini(&budget);
}

static void budget_next_grant__is_a_quarter_of_the_queue_within_limits(void **state)
{
    static const uint16_t queues[] = { 0, QUEUE_KIB, UINT16_MAX }, packets[] = { 1, 64, 256 };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
        struct budget budget = { .queue_kib = queues[i] };

        ask(&budget, 1, UINT16_MAX, 0);
        expect_grant(&budget, START, 1, packets[i]);
        budget_fini(&budget);
    }
}

/* Each grant is used up in its turn, so the test knows what is outstanding. */
static void budget_next_grant__serves_all_and_stays_within_the_queue(void **state)
{
    enum { SENDERS = 200 };

    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct budget budget = { .queue_kib = QUEUE_KIB };
        struct budget_claim grants[SENDERS] = { 0 };
        bool is_served[SENDERS] = { 0 };
        uint32_t made = 0, packets = 0;
        uint64_t random = seed;

        for (uint32_t conn = 0; conn < SENDERS; conn++)
            ask(&budget, conn, 1 + random_below(&random, 5 * seed), 0);
        for (uint32_t used = 0; used < SENDERS; used++) {
            for (const struct budget_claim *grant; (grant = budget_next_grant(&budget, START));) {
                assert_false(is_served[grant->conn]);
                is_served[grant->conn] = true;
                grants[made++] = *grant;
                packets += grant->packets;
            }
            assert_in_range(made - used, 1, BUDGET_SLOTS);
            assert_in_range(packets * FRAGMENT, 1, QUEUE_KIB * KIB);
            assert_int_equal(budget_granted(&budget, grants[used].conn, 0, grants[used].packets),
                             0);
            packets -= grants[used].packets;
        }
        budget_fini(&budget);
    }
}

static void budget_next_grant__takes_back_grants_that_are_not_used(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    for (uint32_t conn = 1; conn <= 4; conn++) {
        ask(&budget, conn, 1000, 0);
        expect_grant(&budget, START + conn, conn, LARGEST_GRANT);
    }
    assert_int_equal(budget_deadline(&budget), NEVER);
    ask(&budget, 5, 1000, 0);
    assert_int_equal(budget_deadline(&budget), START + 1 + GRANT_LIFE);
    assert_null(budget_next_grant(&budget, START + GRANT_LIFE));
    expect_grant(&budget, START + 1 + GRANT_LIFE, 5, LARGEST_GRANT);
    assert_int_equal(budget_granted(&budget, 1, 0, 0), 0);
    assert_int_equal(budget_granted(&budget, 2, 0, 0), LARGEST_GRANT);
    budget_fini(&budget);
}

static void budget_forget__frees_the_grants_of_a_connection_at_once(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    for (uint32_t conn = 1; conn <= 5; conn++)
        ask(&budget, conn, LARGEST_GRANT, 0);
    for (uint32_t conn = 1; conn <= 4; conn++)
        expect_grant(&budget, START, conn, LARGEST_GRANT);
    budget_forget(&budget, 6);
    assert_null(budget_next_grant(&budget, START));
    budget_forget(&budget, 2);
    expect_grant(&budget, START, 5, LARGEST_GRANT);
    assert_int_equal(budget_granted(&budget, 4, 0, 0), LARGEST_GRANT);
    budget_fini(&budget);
}

static void budget_granted__counts_down_across_the_wrap(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    ask(&budget, 1, 10, UINT32_MAX - 3);
    expect_grant(&budget, START, 1, 10);
    assert_int_equal(budget_granted(&budget, 1, 1, UINT32_MAX - 3), 0);
    assert_int_equal(budget_granted(&budget, 1, 0, UINT32_MAX - 3), 10);
    assert_int_equal(budget_granted(&budget, 1, 0, 5), 1);
    assert_int_equal(budget_granted(&budget, 1, 0, 6), 0);
    assert_int_equal(budget.grant_count, 0);
    budget_fini(&budget);
}

static void budget_ask__again_replaces_the_ask_and_keeps_its_place(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    ask(&budget, 1, 10, 0);
    ask(&budget, 2, 5, 0);
    ask(&budget, 1, 20, 0);
    expect_grant(&budget, START, 1, 20);
    expect_grant(&budget, START, 2, 5);
    assert_null(budget_next_grant(&budget, START));
    budget_fini(&budget);
}

static void budget_ask__is_ignored_until_the_grant_is_used(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    ask(&budget, 1, 10, 0);
    expect_grant(&budget, START, 1, 10);
    ask(&budget, 1, 30, 9);
    assert_null(budget_next_grant(&budget, START));
    ask(&budget, 1, 30, 10);
    expect_grant(&budget, START, 1, 30);
    assert_int_equal(budget_granted(&budget, 1, 0, 10), 30);
    budget_fini(&budget);
}

static void budget_ask__without_memory_drops_only_the_new_ask(void **state)
{
    struct budget budget = { .queue_kib = QUEUE_KIB };

    (void)state;
    for (uint32_t conn = 1; conn <= BUDGET_SLOTS; conn++)
        ask(&budget, conn, 1, 0);
    memory_refuse(0, 1);
    ask(&budget, BUDGET_SLOTS + 1, 1, 0);
    assert_int_equal(memory_restore(), 1);
    for (uint32_t conn = 1; conn <= BUDGET_SLOTS; conn++)
        expect_grant(&budget, START, conn, 1);
    assert_null(budget_next_grant(&budget, START + GRANT_LIFE));
    budget_fini(&budget);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(budget_share__is_equal_until_it_is_too_small),
        cmocka_unit_test(budget_share__a_few_senders_make_do_with_two_packets),
        cmocka_unit_test(budget_next_grant__takes_the_least_backlog_and_every_fourth_the_oldest),
        cmocka_unit_test(budget_next_grant__is_a_quarter_of_the_queue_within_limits),
        cmocka_unit_test(budget_next_grant__serves_all_and_stays_within_the_queue),
        cmocka_unit_test(budget_next_grant__takes_back_grants_that_are_not_used),
        cmocka_unit_test(budget_forget__frees_the_grants_of_a_connection_at_once),
        cmocka_unit_test(budget_granted__counts_down_across_the_wrap),
        cmocka_unit_test(budget_ask__again_replaces_the_ask_and_keeps_its_place),
        cmocka_unit_test(budget_ask__is_ignored_until_the_grant_is_used),
        cmocka_unit_test(budget_ask__without_memory_drops_only_the_new_ask),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
