#include "link.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { DELAY = 10, LID = 7, ADAPTER_BUFFER = 34, SWITCH_BUFFER = 136 };

static struct link_config config_with(int64_t adapter_training, int64_t switch_training)
{
    return (struct link_config){
        .ends = { [ADAPTER_END] = { adapter_training, 3, ADAPTER_BUFFER },
                  [SWITCH_END] = { switch_training, 0, SWITCH_BUFFER } },
        .delay = DELAY,
        .lid = LID,
        .managed = true,
    };
}

static void start(struct link *link, struct link_config config, int64_t adapter_at,
                  int64_t switch_at)
{
    link_init(link, &config);
    link_enable(link, ADAPTER_END, adapter_at);
    link_enable(link, SWITCH_END, switch_at);
}

static void step(struct link *link)
{
    assert_true(link_next_event(link) != INT64_MAX);
    link_advance(link, link_next_event(link));
}

static void finish(struct link *link)
{
    while (link_next_event(link) != INT64_MAX)
        step(link);
}

static void deferred_credits__lose_nothing_at_any_moment(void **state)
{
    struct link link;

    (void)state;
    for (int64_t enable = 0; enable <= 100; enable += 5) {
        for (int64_t training = 0; training <= 400; training += 5) {
            start(&link, config_with(training, 200), enable, 50);
            finish(&link);
            assert_true(link_carries_data(&link));
            assert_int_equal(link.lid, LID);
            assert_int_equal(link.sent, 8);
            assert_int_equal(link.lost, 0);
        }
    }
}

static void deferred_credits__set_early_lose_a_packet(void **state)
{
    struct link_config config = config_with(300, 20);
    struct link link;

    (void)state;
    config.early_credits = true;
    start(&link, config, 0, 50);
    finish(&link);
    assert_int_equal(link.lost, 1);
    assert_true(link_carries_data(&link));
}

static void deferred_credits__are_cached_until_link_up(void **state)
{
    struct link link;
    const struct link_end *adapter = &link.ends[ADAPTER_END];

    (void)state;
    start(&link, config_with(300, 20), 0, 0);
    while (!adapter->cached_vl15)
        step(&link);
    assert_int_equal(adapter->credits.unit_code, 1);
    assert_int_equal(link.ends[SWITCH_END].credits.unit_code, 3);
    while (adapter->state != LINK_INIT) {
        assert_int_equal(adapter->credits.total + adapter->credits.vl15_limit, 0);
        step(&link);
    }
    assert_int_equal(link.ends[SWITCH_END].state, LINK_EXCHANGE);
    assert_int_equal(adapter->credits.total, SWITCH_BUFFER);
    assert_int_equal(adapter->credits.vl15_limit, SWITCH_BUFFER);
    assert_int_equal(adapter->credits.shared_limit + adapter->credits.data_limit, 0);
    assert_int_equal(link.lid, 0);
    assert_false(link_carries_data(&link));
}

static void data__flows_as_soon_as_the_adapter_is_active(void **state)
{
    struct link link;

    (void)state;
    start(&link, config_with(100, 200), 0, 50);
    for (; link.ends[ADAPTER_END].state != LINK_ACTIVE; step(&link))
        assert_false(link_carries_data(&link));
    assert_true(link_carries_data(&link));
}

static void drop__clears_credits_and_cache(void **state)
{
    const struct credit_register none = { 0 };
    struct link link;

    (void)state;
    start(&link, config_with(300, 20), 0, 0);
    finish(&link);
    link_drop(&link);
    for (int side = 0; side < 2; side++) {
        assert_memory_equal(&link.ends[side].credits, &none, sizeof(none));
        assert_int_equal(link.ends[side].cached_vl15, 0);
    }
    link_enable(&link, ADAPTER_END, 0);
    finish(&link);
    assert_int_equal(link.ends[ADAPTER_END].state, LINK_POLLING);
    link_enable(&link, SWITCH_END, 0);
    finish(&link);
    assert_true(link_carries_data(&link));
}

static void quick_link_up__sets_credits_without_exchange(void **state)
{
    struct link_config config = config_with(300, 20);
    struct link link;

    (void)state;
    config.quick = true;
    start(&link, config, 0, 50);
    finish(&link);
    assert_true(link_carries_data(&link));
    assert_int_equal(link.ends[SWITCH_END].cached_vl15, 0);
    assert_int_equal(link.ends[SWITCH_END].credits.vl15_limit, ADAPTER_BUFFER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deferred_credits__lose_nothing_at_any_moment),
        cmocka_unit_test(deferred_credits__set_early_lose_a_packet),
        cmocka_unit_test(deferred_credits__are_cached_until_link_up),
        cmocka_unit_test(data__flows_as_soon_as_the_adapter_is_active),
        cmocka_unit_test(drop__clears_credits_and_cache),
        cmocka_unit_test(quick_link_up__sets_credits_without_exchange),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
