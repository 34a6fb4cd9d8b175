/* Giving way in a tiny queue, on a model of one link. */
#include "support/unit.h"

#include "support/bottleneck.h"

/* 100 Mb/s, on which the path holds PIPE bytes. */
#define PACKET_TIME (80 * MICROSECOND)
#define ROUND_TRIP (20 * MILLISECOND)
#define FULL (2.0F * MILLISECOND)
enum { PIPE = 251 * PACKET };

static struct bottleneck model;

/* We have @percent of the link as the queue overflows. */
static void yield_at(unsigned percent)
{
    struct congestion *congestion = &model.congestion;

    bottleneck_init(&model, PACKET_TIME, ROUND_TRIP);
    bottleneck_run(&model, 2 * SECOND);
    congestion->window = congestion->usual_window = congestion->height =
        1.1F * PIPE * (float)percent / 100;
    congestion->overflow.peak = FULL;
    congestion_lost(congestion, 1, PIPE);
    assert_true(congestion->bounds.is_contested);
}

static void overflow_at(unsigned percent)
{
    yield_at(percent);
    bottleneck_run(&model, SECOND / 2);
    assert_in_range((uint32_t)model.congestion.share.link, PIPE / 100 * 95, PIPE / 100 * 105);
}

/* A loss in a full queue.  Returns the percentage of the link that is used in the second after. */
static unsigned overflow_again(void)
{
    model.congestion.overflow.peak = FULL;
    congestion_lost(&model.congestion, 1, (uint32_t)model.congestion.window);
    return bottleneck_run(&model, SECOND).percent;
}

static void share__holds_back_for_four_seconds_from_most_of_the_link(void **state)
{
    (void)state;
    overflow_at(90);
    assert_in_range(bottleneck_run(&model, 2 * SECOND).percent, 37, 43);
    assert_in_range(overflow_again(), 37, 43);
    bottleneck_run(&model, 2 * SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).percent, 97, 100);
}

static void share__ignores_overflows_once_nobody_has_used_the_room(void **state)
{
    (void)state;
    overflow_at(90);
    bottleneck_run(&model, 6 * SECOND);
    assert_in_range(overflow_again(), 95, 100);
    bottleneck_run(&model, 10 * SECOND);
    assert_in_range(overflow_again(), 37, 55);
}

/* It cannot tell whether the others have left, or have been squeezed to nothing. */
static void share__holds_back_only_once_it_has_had_most_of_the_link_for_long(void **state)
{
    (void)state;
    overflow_at(50);
    assert_false(model.congestion.bounds.is_contested);
    assert_in_range((uint32_t)model.congestion.window, PIPE / 2, 2 * PIPE);
    bottleneck_run(&model, SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).percent, 37, 43);
}

static void share__holds_nothing_back_from_senders_to_the_same_receiver(void **state)
{
    (void)state;
    overflow_at(90);
    congestion_count_senders(&model.congestion, 2);
    bottleneck_run(&model, SECOND);
    assert_in_range(bottleneck_run(&model, SECOND).percent, 95, 100);
}

static void share__sends_no_train_into_the_full_queue_or_after_a_loss_or_timeout(void **state)
{
    (void)state;
    yield_at(90);
    assert_in_range(congestion_room(&model.congestion, 0, model.now).paced, 0, 4 * PACKET);
    bottleneck_run(&model, 2 * ROUND_TRIP);
    struct congestion lossy = model.congestion, silent = lossy;

    assert_true(train_is_wanted(&lossy.share.train));
    lossy.overflow.peak = FULL;
    for (unsigned run = 0; run < 2; run++)
        congestion_lost(&lossy, 3, PIPE / 2);
    assert_false(train_is_wanted(&lossy.share.train));
    congestion_timed_out(&silent, PIPE / 2);
    assert_false(train_is_wanted(&silent.share.train));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(share__holds_back_for_four_seconds_from_most_of_the_link),
        cmocka_unit_test(share__ignores_overflows_once_nobody_has_used_the_room),
        cmocka_unit_test(share__holds_back_only_once_it_has_had_most_of_the_link_for_long),
        cmocka_unit_test(share__holds_nothing_back_from_senders_to_the_same_receiver),
        cmocka_unit_test(share__sends_no_train_into_the_full_queue_or_after_a_loss_or_timeout),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
