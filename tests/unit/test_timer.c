/* The heap of timers, against an array that is searched whole. */
#include "support/unit.h"

#include "base/timer.h"

enum { TIMERS = 200, STEPS = 50000 };

struct model {
    struct timers heap;
    struct timer timers[TIMERS];
    uint64_t due[TIMERS];
};

static uint64_t earliest(const struct model *model)
{
    uint64_t least = NEVER;

    for (unsigned i = 0; i < TIMERS; i++)
        least = MIN(least, model->due[i]);
    return least;
}

static void take_one(struct model *model, uint64_t now)
{
    struct timer *timer = timers_take_due(&model->heap, now);

    assert_int_equal(timer != NULL, earliest(model) <= now);
    if (!timer)
        return;
    assert_int_equal(model->due[timer - model->timers], earliest(model));
    assert_int_equal(timer->due, NEVER);
    model->due[timer - model->timers] = NEVER;
}

/* A small @spread makes many ties. */
static void run_model(uint64_t random, uint32_t spread)
{
    struct model model = { 0 };
    uint64_t now = 0;

    for (unsigned i = 0; i < TIMERS; i++) {
        timer_init(&model.timers[i]);
        model.due[i] = NEVER;
    }
    for (unsigned step = 0; step < STEPS; step++) {
        unsigned i = random_below(&random, TIMERS), action = random_below(&random, 8);

        if (action < 6) {
            model.due[i] = action ? now + random_below(&random, spread) : NEVER;
            timer_set(&model.heap, &model.timers[i], model.due[i]);
        } else {
            now += random_below(&random, spread / 64 + 2);
            take_one(&model, now);
        }
        assert_int_equal(timers_next_due(&model.heap), earliest(&model));
    }
    for (unsigned i = 0; i < TIMERS; i++)
        take_one(&model, NEVER - 1);
    assert_int_equal(timers_next_due(&model.heap), NEVER);
}

static void timers__fire_in_order(void **state)
{
    (void)state;
    run_model(1, 1000000);
}

static void timers__with_equal_deadlines_all_fire(void **state)
{
    (void)state;
    run_model(2, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(timers__fire_in_order),
        cmocka_unit_test(timers__with_equal_deadlines_all_fire),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
