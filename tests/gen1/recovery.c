/* Halts, freezes and changes of the port.  The two contexts here are on one adapter, and are one
 * context if PSM2_RANKS_PER_CONTEXT says so. */
#include "hal_gen1/queue.h"

#include "rig.h"

static struct end a, b;

static int set_up(void **state)
{
    (void)state;
    pair_open(&a, &b);
    pair_check(&a, &b, 21);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    pair_close(&a, &b);
    return 0;
}

/* Neither sends: an idle process must notice too. */
static void await_both(unsigned events)
{
    for (uint64_t limit = deadline(); (a.events & b.events & events) != events;) {
        assert_null(end_poll(&b));
        end_idle(&b, limit);
        assert_null(end_poll(&a));
        end_idle(&a, limit);
    }
    end_idle(&a, NEVER);
    end_idle(&b, NEVER);
    a.events = b.events = 0;
}

static void recovery__halt(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++) {
        inject(&a, "halt");
        assert_null(end_poll(&a));
        assert_true(a.hal->needs_service);
        await_both(HAL_EVENT_RESET);
        pair_check(&a, &b, 50);
    }
}

static void recovery__freeze_keeps_what_had_arrived(void **state)
{
    (void)state;
    for (uint32_t id = 0; id < 3; id++) {
        end_send(&a, id, 100);
        for (uint64_t limit = deadline(); b.hal->ops->prepare_sleep(b.hal);)
            end_idle(&a, limit);
        inject(&a, "freeze");
        end_idle(&b, NEVER);
        end_expect(&b, id, 100);
        await_both(HAL_EVENT_RESET);
        pair_check(&a, &b, 50);
    }
}

static void recovery__freeze_of_a_halted_context(void **state)
{
    (void)state;
    inject(&a, "halt");
    inject(&a, "freeze");
    await_both(HAL_EVENT_RESET);
    /* That reset can come before the thaw.  Receive then starts later, with an empty queue. */
    for (uint64_t limit = deadline();
         !gen1_queue_was_emptied(gen1_of(a.hal)) || !gen1_queue_was_emptied(gen1_of(b.hal));) {
        end_idle(&a, limit);
        end_idle(&b, limit);
    }
    pair_check(&a, &b, 50);
}

static void recovery__link_drops_and_returns(void **state)
{
    struct hal_header header = header_for(0);
    struct hal_bulk bulk = { &header, pattern(0), 4096, 1024, 0 };

    (void)state;
    inject(&a, "link-down");
    end_idle(&a, NEVER);
    assert_false(a.hal->ops->send_bulk(a.hal, a.route, &bulk));
    inject(&a, "link-up");
    await_both(HAL_EVENT_RESET | HAL_EVENT_ROUTES);
    pair_check(&a, &b, 50);
}

static void credits__run_out_while_the_cable_is_pulled_and_come_back(void **state)
{
    uint32_t blocks = gen1_of(a.hal)->pio.blocks, sent = 0;

    (void)state;
    inject(&a, "link-down");
    while (sent <= blocks && end_try_send(&a, sent, 0))
        sent++;
    assert_in_range(sent, blocks / 2, blocks);
    assert_true(a.hal->needs_service);
    end_idle(&a, NEVER);
    assert_false(a.events & HAL_EVENT_DEAD);
    inject(&a, "link-up");
    await_both(HAL_EVENT_RESET | HAL_EVENT_ROUTES);
    pair_check(&a, &b, 50);
    assert_true(gen1_pio_written(gen1_of(a.hal)) > CREDIT_COUNT);
}

/* The low four bits of the SC that a packet from a bears. */
static unsigned channel_in_use(void)
{
    end_send(&a, 0, 8);
    const struct hal_packet *packet = end_await(&b);

    assert_packet(packet, 0, 8);
    return *(const uint8_t *)packet->header >> 4;
}

static void events__an_sl_change_reloads_the_table(void **state)
{
    unsigned before = channel_in_use();

    (void)state;
    for (int i = 0; i < 2; i++) {
        inject(&a, "sl-change");
        await_both(HAL_EVENT_ROUTES);
        assert_int_equal(channel_in_use(),
                         gen1_read_number(&gen1_of(a.hal)->unit, "ports/1/sl2sc/0") % 16);
        assert_int_equal(channel_in_use() == before, i);
    }
}

/* The model halts a context that sends from a LID that its port no longer has. */
static void events__a_new_lid_is_sent_from(void **state)
{
    uint64_t before = gen1_locator(gen1_of(a.hal));

    (void)state;
    for (int i = 0; i < 2; i++) {
        inject(&a, "lid-change");
        await_both(HAL_EVENT_ROUTES);
        assert_int_equal(gen1_locator(gen1_of(a.hal)) == before, i);
        end_aim(&a, gen1_locator(gen1_of(b.hal)));
        end_aim(&b, gen1_locator(gen1_of(a.hal)));
        pair_check(&a, &b, 10);
    }
}

static void events__an_lmc_change_remakes_routes(void **state)
{
    (void)state;
    inject(&a, "lmc-change");
    await_both(HAL_EVENT_ROUTES);
    assert_int_equal(load_relaxed(gen1_of(a.hal)->events), 0);
    pair_check(&a, &b, 10);
}

static void stall__of_a_freeze_that_went_unseen_draws_a_reset(void **state)
{
    unsigned long frozen = HFI1_EVENT_FROZEN;

    (void)state;
    inject(&a, "freeze");
    assert_int_equal(gen1_driver_call(&gen1_of(a.hal)->driver, HFI1_IOCTL_ACK_EVENT, &frozen), 0);
    end_send(&a, 0, 8);
    await_both(HAL_EVENT_RESET);
    assert_int_equal(gen1_of(a.hal)->watch.stalls, 1);
    pair_check(&a, &b, 50);
}

static void fatal__error_is_final(void **state)
{
    (void)state;
    inject(&a, "fatal");
    end_await_events(&a, HAL_EVENT_DEAD);
}

static void fatal__halts_without_progress(void **state)
{
    int halts = 0;

    (void)state;
    for (; halts < 100 && !(a.events & HAL_EVENT_DEAD); halts++) {
        inject(&a, "halt");
        for (uint64_t limit = deadline(); !a.events;)
            end_idle(&a, limit);
        a.events &= HAL_EVENT_DEAD;
    }
    assert_in_range(halts, 10, 99);
}

#define WITH_PAIR(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

static const struct CMUnitTest tests[] = {
    WITH_PAIR(recovery__halt),
    WITH_PAIR(recovery__freeze_keeps_what_had_arrived),
    WITH_PAIR(recovery__freeze_of_a_halted_context),
    WITH_PAIR(recovery__link_drops_and_returns),
    WITH_PAIR(credits__run_out_while_the_cable_is_pulled_and_come_back),
    WITH_PAIR(events__an_sl_change_reloads_the_table),
    WITH_PAIR(events__a_new_lid_is_sent_from),
    WITH_PAIR(events__an_lmc_change_remakes_routes),
    WITH_PAIR(stall__of_a_freeze_that_went_unseen_draws_a_reset),
    WITH_PAIR(fatal__halts_without_progress),
    WITH_PAIR(fatal__error_is_final),
};

const struct cases recovery_cases = { tests, ARRAY_SIZE(tests) };
