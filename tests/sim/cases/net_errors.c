/* Closed ports, firewalls that reject, and keepalives. */
#include "rig.h"

/* As the endpoint's housekeeping does. */
static void run_with_keepalives(struct rig *rig, uint64_t duration)
{
    for (uint64_t end = rig->world.now + duration; rig->world.now < end;) {
        rig_run(rig, 50 * MILLISECOND);
        for (enum side side = A; side < SIDES; side++) {
            if (rig->nodes[side].ips)
                ips_keep_alive(rig->nodes[side].ips, rig->world.now);
        }
    }
}

static void reject_for(struct rig *rig, uint64_t duration)
{
    rig_script(rig, "a", FATE_REJECTED, RIG_ALWAYS);
    rig_transfer(rig, 100);
    rig_transfer(rig, MIB);
    rig_run(rig, duration);
    rig_end_script(rig);
}

static void rejects__of_a_second_are_survived_again_and_again(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    for (unsigned round = 0; round < 5; round++) {
        reject_for(rig, SECOND);
        rig_run(rig, 300 * MILLISECOND);
        rig_log(rig);
        rig_assert_delivered(rig);
    }
}

static void rejects__are_survived_by_a_peer_that_is_stopped_meanwhile(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig->nodes[B].away_until = rig->world.now + 10 * SECOND;
    reject_for(rig, SECOND);
    rig_run(rig, 10 * SECOND);
    rig_assert_delivered(rig);
}

static void rejects__that_are_read_late_are_not_taken_for_lasting_ones(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a", FATE_REJECTED, 2);
    rig_transfer(rig, 100);
    while (!rig_count(rig, "a PROBE"))
        rig_run(rig, MICROSECOND);
    rig->nodes[A].away_until = rig->world.now + 2 * SECOND;
    rig_run(rig, 3 * SECOND);
    rig_assert_delivered(rig);
}

static void rejects__are_survived_by_a_call(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    rig_script(rig, "a", FATE_REJECTED, RIG_ALWAYS);
    rig_call(rig, A);
    rig_run(rig, SECOND);
    rig_end_script(rig);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
}

static void rejects__in_one_direction_are_a_silence_and_no_death(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 8;
    rig_connect(rig);
    rig_script(rig, "a", FATE_REJECTED, RIG_ALWAYS);
    struct rig_request *send = rig_send(rig, A, MIB);

    run_with_keepalives(rig, 7 * SECOND);
    assert_non_null(send->handle);
    assert_int_equal(ips_net_error(rig_peer(rig, A)).kind, NET_ERROR_CLOSED_PORT);
    run_with_keepalives(rig, 7 * SECOND);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(rig_peer(rig, A)->loss, LOSS_SILENT);
}

static void death__is_noticed_by_a_sender(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    node_close(&rig->nodes[B]);
    struct rig_request *send = rig_send(rig, A, MIB);

    rig_run(rig, 1600 * MILLISECOND);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(rig_peer(rig, A)->loss, LOSS_DIED);
}

static void death__is_noticed_by_a_receiver(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *receive = rig_receive_from_peer(rig, A, 8);

    rig_run(rig, 1001 * MILLISECOND);
    node_close(&rig->nodes[B]);
    rig_run(rig, 2400 * MILLISECOND);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

/* As if other processes of this host had used up the peer's ICMP messages but one. */
static void death__is_believed_on_one_bounce_in_a_fresh_silence(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a", FATE_LOST, RIG_ALWAYS);
    struct rig_request *receive = rig_receive_from_peer(rig, A, 8);

    rig_run(rig, 2700 * MILLISECOND);
    rig_end_script(rig);
    rig_script(rig, "a", FATE_REJECTED, 1);
    rig_run(rig, 20 * MILLISECOND);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

static void rejects__are_survived_by_a_peer_that_has_long_been_stopped(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig->nodes[B].away_until = rig->world.now + 20 * SECOND;
    rig_transfer(rig, MIB);
    rig_run(rig, 10 * SECOND);
    reject_for(rig, SECOND);
    rig_run(rig, 10 * SECOND);
    rig_assert_delivered(rig);
}

static void keepalive__goes_once_a_second_and_has_no_answer(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    run_with_keepalives(rig, 10 * SECOND);
    assert_int_equal(rig_count(rig, "a KEEPALIVE"), 10);
    assert_int_equal(rig_count(rig, "b KEEPALIVE"), 10);
    assert_int_equal(rig_counters(rig, A)->acks_sent + rig_counters(rig, B)->acks_sent, 1);
    assert_int_equal(rig_counters(rig, A)->strays, 0);
}

static void keepalive__gives_nobody_up(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = rig->specs[B].config.peer_timeout_s = 1;
    rig_connect(rig);
    rig_script(rig, "a", FATE_REJECTED, RIG_ALWAYS);
    rig_script(rig, "b", FATE_LOST, RIG_ALWAYS);
    run_with_keepalives(rig, 100 * SECOND);
    assert_in_range(rig_count(rig, "a KEEPALIVE"), 35, 37);
    rig_end_script(rig);
    rig_transfer(rig, 100);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void keepalive__is_not_sent_by_an_adapter(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig_connect(rig);
    run_with_keepalives(rig, 10 * SECOND);
    assert_string_equal(rig_log(rig), "");
}

RIG_GROUP("net_errors", RIG_TEST(rejects__of_a_second_are_survived_again_and_again),
          RIG_TEST(rejects__are_survived_by_a_peer_that_is_stopped_meanwhile),
          RIG_TEST(rejects__that_are_read_late_are_not_taken_for_lasting_ones),
          RIG_TEST(rejects__are_survived_by_a_call),
          RIG_TEST(rejects__in_one_direction_are_a_silence_and_no_death),
          RIG_TEST(death__is_noticed_by_a_sender), RIG_TEST(death__is_noticed_by_a_receiver),
          RIG_TEST(death__is_believed_on_one_bounce_in_a_fresh_silence),
          RIG_TEST(rejects__are_survived_by_a_peer_that_has_long_been_stopped),
          RIG_TEST(keepalive__goes_once_a_second_and_has_no_answer),
          RIG_TEST(keepalive__gives_nobody_up), RIG_TEST(keepalive__is_not_sent_by_an_adapter))
