/* When a send completes: its level, and a connect that is still under way. */
#include "rig.h"

static void acknowledged__waits_through_a_loss_and_needs_no_receive(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER");
    struct rig_request *send = rig_send_at(rig, A, 100, LEVEL_ACKNOWLEDGED);

    assert_non_null(send->handle);
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 0);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0! lost; a PROBE 1; b NAK 0; a EAGER 0!; b ACK 1");
    assert_true(send->completed > rig_time_of(rig, "b ACK 1", 0));
    rig_receive(rig, B, 100);
    rig_assert_delivered(rig);
}

static void acknowledged__keeps_its_place_in_a_burst(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    for (unsigned i = 0; i < 300; i++) {
        rig_send_at(rig, A, i * 7 % 3000, i % 5 ? LEVEL_COPIED : LEVEL_ACKNOWLEDGED);
        rig_receive(rig, B, 3000);
    }
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void acknowledged__fails_with_the_link(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a TINY");
    struct rig_request *send = rig_send_at(rig, A, 1, LEVEL_ACKNOWLEDGED);

    rig_disconnect(rig, B);
    rig_run_until_idle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

static void delivered__waits_for_the_receive_to_have_the_data(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a DATA");
    struct rig_request *send = rig_send_at(rig, A, 100, LEVEL_DELIVERED);

    rig_run_until_idle(rig);
    assert_non_null(send->handle);
    struct rig_request *receive = rig_receive(rig, B, 100);

    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_true(send->completed > receive->completed);
}

static void connecting__requests_outlast_calls_that_cross(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    for (enum side side = A; side <= B; side++)
        rig_call(rig, side);
    for (enum side side = A; side <= B; side++) {
        for (uint32_t length = 1; length <= MIB; length *= 32) {
            assert_non_null(rig_send(rig, side, length)->handle);
            assert_non_null(rig_receive_from_peer(rig, side, length)->handle);
        }
    }
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_count(rig, "a OFFER"), 1);
}

static void connecting__a_receive_has_its_source_watched_once_that_is_up(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 3;
    rig_open(rig);
    rig_call(rig, A);
    struct rig_request *receive = rig_receive_from_peer(rig, A, 1);

    rig_run(rig, 100 * MILLISECOND);
    assert_non_null(receive->handle);
    rig_script(rig, "b", FATE_LOST, RIG_ALWAYS);
    rig_run(rig, 10 * SECOND);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

RIG_GROUP("completion", RIG_TEST(acknowledged__waits_through_a_loss_and_needs_no_receive),
          RIG_TEST(acknowledged__keeps_its_place_in_a_burst),
          RIG_TEST(acknowledged__fails_with_the_link),
          RIG_TEST(delivered__waits_for_the_receive_to_have_the_data),
          RIG_TEST(connecting__requests_outlast_calls_that_cross),
          RIG_TEST(connecting__a_receive_has_its_source_watched_once_that_is_up))
