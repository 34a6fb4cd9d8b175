/* Connecting. */
#include "rig.h"

#include "ptl_ips/wire.h"
#include "world/memory.h"

#define HANDSHAKE "a CONNECT; b CHALLENGE; a CONNECT; b ACCEPT; a ACK 0"

static void call(struct rig *rig)
{
    rig_open(rig);
    rig_call(rig, A);
    rig_run_until_idle(rig);
}

static void assert_one_connection(struct rig *rig)
{
    rig_transfer(rig, 100);
    rig_receive(rig, A, 100);
    rig_send(rig, B, 100);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_counters(rig, A)->connects, 1);
    assert_int_equal(rig_counters(rig, B)->connects, 1);
}

static void assert_refused(struct rig *rig, enum status error)
{
    assert_string_equal(rig_log(rig), "a CONNECT; b REFUSE");
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
    assert_int_equal(rig_peer(rig, A)->error, error);
    assert_int_equal(rig->nodes[B].mq.host.peers.count, 0);
}

static struct wire_hello *hello_in(struct packet *packet)
{
    return (void *)packet->payload;
}

static void handshake__takes_two_round_trips(void **state)
{
    call(*state);
    assert_string_equal(rig_log(*state), HANDSHAKE);
    assert_one_connection(*state);
}

static void handshake__tells_each_end_the_others_rank(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    rig->nodes[A].mq.host.rank = 0;
    rig->nodes[B].mq.host.rank = 70000;
    assert_int_equal(rig_peer(rig, A)->rank, RANK_UNKNOWN);
    rig_call(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, A)->rank, 70000);
    assert_int_equal(rig_peer(rig, B)->rank, 0);
}

static void handshake__survives_a_lost_connect(void **state)
{
    rig_lose_once(*state, "a CONNECT");
    call(*state);
    assert_string_equal(rig_log(*state), "a CONNECT lost; " HANDSHAKE);
    assert_one_connection(*state);
}

static void handshake__survives_a_lost_challenge(void **state)
{
    rig_lose_once(*state, "b CHALLENGE");
    call(*state);
    assert_string_equal(rig_log(*state), "a CONNECT; b CHALLENGE lost; " HANDSHAKE);
    assert_one_connection(*state);
}

static void handshake__survives_a_lost_second_connect(void **state)
{
    rig_script(*state, "a CONNECT", FATE_NONE, 1);
    rig_lose_once(*state, "a CONNECT");
    call(*state);
    assert_string_equal(rig_log(*state),
                        "a CONNECT; b CHALLENGE; a CONNECT lost; a CONNECT; b ACCEPT; a ACK 0");
    assert_one_connection(*state);
}

static void handshake__survives_a_lost_accept(void **state)
{
    rig_lose_once(*state, "b ACCEPT");
    call(*state);
    assert_string_equal(rig_log(*state), "a CONNECT; b CHALLENGE; a CONNECT; b ACCEPT lost; "
                                         "a CONNECT; b ACCEPT; a ACK 0");
    assert_one_connection(*state);
}

static void handshake__of_crossing_calls_the_lower_epids_stands(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    rig_call(rig, A);
    rig_call(rig, B);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "a CHALLENGE"), 1);
    assert_int_equal(rig_count(rig, "b CHALLENGE"), 1);
    assert_int_equal(rig_count(rig, "a ACCEPT"), 0);
    assert_int_equal(rig_count(rig, "b ACCEPT"), 1);
    assert_one_connection(rig);
}

static void handshake__refuses_another_job_key(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].job_key[0] ^= 1;
    call(rig);
    assert_refused(rig, STATUS_OTHER_KEY);
}

static void handshake__never_shows_the_job_key(void **state)
{
    struct rig *rig = *state;

    call(rig);
    list_for_each(at, &rig->history) {
        const struct packet *packet = packet_at(at);

        assert_null(memmem(&packet->header, sizeof(packet->header) + packet->length,
                           rig->specs[A].job_key, 8));
    }
}

static void raise_version(struct packet *packet)
{
    hello_in(packet)->version++;
}

static void handshake__refuses_another_version(void **state)
{
    rig_edit_once(*state, "a CONNECT", raise_version);
    call(*state);
    assert_refused(*state, STATUS_OTHER_VERSION);
}

static void handshake__refuses_another_user_of_the_same_host(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].host = rig->specs[A].host;
    rig->specs[B].port++;
    rig->specs[B].uid++;
    call(rig);
    assert_refused(rig, STATUS_REFUSED);
}

static void handshake__ignores_the_uid_of_another_host(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].uid++;
    call(rig);
    assert_string_equal(rig_log(rig), HANDSHAKE);
}

static void raise_credits(struct packet *packet)
{
    hello_in(packet)->credits++;
}

static void handshake__ignores_an_altered_accept(void **state)
{
    rig_edit_once(*state, "b ACCEPT", raise_credits);
    call(*state);
    assert_string_equal(rig_log(*state), "a CONNECT; b CHALLENGE; a CONNECT; b ACCEPT; "
                                         "a CONNECT; b ACCEPT; a ACK 0");
    assert_int_equal(rig_counters(*state, A)->strays, 1);
}

static void move_source(struct packet *packet)
{
    packet->from += 7 << 16;
}

static void handshake__refuses_a_call_from_the_wrong_address(void **state)
{
    rig_edit_once(*state, "a CONNECT", move_source);
    call(*state);
    assert_string_equal(rig_log(*state), "a CONNECT; b REFUSE; " HANDSHAKE);
}

static void handshake__keeps_no_state_before_the_challenge_is_met(void **state)
{
    struct rig *rig = *state;

    rig_script(rig, "b CHALLENGE", FATE_LOST, RIG_ALWAYS);
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, SECOND);
    assert_int_equal(rig->nodes[B].mq.host.peers.count, 0);
    assert_true(ips_deadline(rig->nodes[B].ips) == NEVER);
}

static void handshake__a_replayed_call_achieves_nothing(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_disconnect(rig, A);
    rig_run_until_idle(rig);
    rig_connect(rig);
    rig_replay(rig, rig_packet(rig, "a CONNECT", 1));
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "b CHALLENGE");
    assert_int_equal(rig_counters(rig, B)->connects, 2);
    rig_transfer(rig, 8);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void handshake__refuses_a_call_to_an_earlier_endpoint(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    struct peer *earlier = rig_peer(rig, A);

    rig_restart(rig, B, rig->specs[B].seed + 1);
    node_connect(&rig->nodes[A], earlier);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a CONNECT; b REFUSE");
    assert_int_equal(earlier->error, STATUS_UNREACHABLE);
}

static void handshake__fails_soon_on_a_closed_port(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    node_close(&rig->nodes[B]);
    rig_call(rig, A);
    rig_run(rig, 1600 * MILLISECOND);
    assert_int_equal(rig_peer(rig, A)->error, STATUS_UNREACHABLE);
}

static void handshake__times_out_in_silence(void **state)
{
    struct rig *rig = *state;
    uint64_t start = rig->world.now;

    rig->specs[A].config.peer_timeout_s = 3;
    rig_script(rig, "a CONNECT", FATE_LOST, RIG_ALWAYS);
    call(rig);
    assert_int_equal(rig_peer(rig, A)->error, STATUS_TIMED_OUT);
    assert_in_range(rig->world.now - start, 3 * SECOND, 4 * SECOND);
}

static void handshake__can_be_abandoned(void **state)
{
    struct rig *rig = *state;

    rig_open(rig);
    rig_call(rig, A);
    ips_abandon_connect(rig_peer(rig, A));
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a CONNECT; b CHALLENGE");
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
}

static bool refuses_one(void *countdown)
{
    return (*(int *)countdown)-- == 0;
}

static void handshake__survives_each_failed_allocation_of_the_listeners(void **state)
{
    struct rig *rig = *state;
    int failing = 0, countdown;

    rig_open(rig);
    do {
        rig_restart(rig, B, 10 + failing);
        rig_call(rig, A);
        countdown = failing++;
        memory_set_judge(refuses_one, &countdown);
        rig_run_until_idle(rig);
        memory_set_judge(NULL, NULL);
        assert_string_equal(rig_log(rig), countdown >= 0 ? HANDSHAKE
                                                         : "a CONNECT; b CHALLENGE; a CONNECT; "
                                                           "a CONNECT; b ACCEPT; a ACK 0");
    } while (countdown < 0);
    assert_true(failing > 2);
}

static void mtu_discovery__takes_the_smaller_of_the_two_ends(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.mtu = 1024;
    rig_connect(rig);
    assert_int_equal(ips_peer_mtu(rig_peer(rig, A)), 1024);
    assert_int_equal(ips_peer_mtu(rig_peer(rig, B)), 1024);
}

static void mtu_discovery__finds_a_narrow_path(void **state)
{
    static const uint32_t sizes[] = {
        1408, 1408, 1408, 1408, 1408, 1360, 1312, 1184, 912, 480, 256
    };
    struct rig *rig = *state;

    rig->world.path_mtu = 1200;
    call(rig);
    for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++)
        assert_int_equal(rig_packet(rig, "a CONNECT", i)->length, sizes[i]);
    assert_int_equal(rig_count(rig, "b CHALLENGE"), 4);
    assert_int_equal(ips_peer_mtu(rig_peer(rig, A)), 1184);
    assert_int_equal(ips_peer_mtu(rig_peer(rig, B)), 1184);
    rig_transfer(rig, 100 * KIB);
    assert_one_connection(rig);
}

static void reconnect__starts_afresh(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, 8);
    rig_run_until_idle(rig);
    rig_disconnect(rig, B);
    rig_run_until_idle(rig);
    rig_connect(rig);
    rig_transfer(rig, 8);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a TINY 0; a PROBE 1; b ACK 1");
    rig_assert_delivered(rig);
}

static void reconnect__replaces_a_connection_that_the_caller_has_lost(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *offered = rig_send_synchronously(rig, B, 8);

    rig_run(rig, MILLISECOND);
    rig_log(rig);
    rig_restart(rig, A, rig->specs[A].seed + (1 << EPID_INCARNATION_BITS));
    rig_call(rig, A);
    rig_run(rig, MILLISECOND);
    assert_string_equal(rig_log(rig), HANDSHAKE);
    assert_int_equal(offered->error, STATUS_UNREACHABLE);
    assert_int_equal(rig_peer(rig, B)->session, 2);
}

static void reconnect__is_not_ended_by_the_close_of_an_unanswered_accept(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig_lose_once(rig, "b ACCEPT");
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, MILLISECOND);
    rig_disconnect(rig, B);
    rig_run_until_idle(rig);
    assert_true(rig_time_of(rig, "a RESET", 0) > rig_time_of(rig, "b ACCEPT", 1));
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
    assert_int_equal(rig_peer(rig, B)->state, PEER_UP);
}

static void reconnect__ignores_the_accept_of_an_earlier_challenge(void **state)
{
    struct rig *rig = *state;

    rig_script(rig, "b ACCEPT", FATE_LOST, 2);
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, MILLISECOND);
    rig_disconnect(rig, B);
    rig_run(rig, 2 * MILLISECOND);
    assert_int_equal(rig_count(rig, "b ACCEPT"), 2);
    rig_replay(rig, rig_packet(rig, "b ACCEPT", 0));
    rig_run(rig, 100 * MICROSECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_CONNECTING);
    rig_run_until_idle(rig);
    rig_transfer(rig, 8);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void deferred_credits__are_not_spent_until_the_caller_is_heard(void **state)
{
    struct rig *rig = *state;

    rig_lose_once(rig, "b ACCEPT");
    rig_open(rig);
    rig_call(rig, A);
    rig_run(rig, 100 * MICROSECOND);
    assert_string_equal(rig_log(rig), "a CONNECT; b CHALLENGE; a CONNECT; b ACCEPT lost");
    rig_receive(rig, A, 8);
    rig_send(rig, B, 8);
    rig_run_until_idle(rig);
    assert_non_null(strstr(rig_log(rig), "b PROBE 0; a CONNECT; b ACCEPT; a ACK 0; b TINY 0"));
    assert_int_equal(rig_count(rig, "b TINY"), 1);
    rig_assert_delivered(rig);
}

static void deferred_credits__a_probe_makes_up_for_the_callers_lost_word(void **state)
{
    struct rig *rig = *state;

    rig_lose_once(rig, "a ACK");
    rig_connect(rig);
    rig_receive(rig, A, 8);
    rig_send(rig, B, 8);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "b PROBE 0; a ACK 0; b TINY 0; b PROBE 1; a ACK 1");
    rig_assert_delivered(rig);
}

static void deferred_credits__are_forgotten_on_disconnect(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig->specs[B].config.flow_credits = 2;
    rig_restart(rig, B, rig->specs[B].seed + (1 << EPID_INCARNATION_BITS));
    rig_disconnect(rig, A);
    rig_connect(rig);
    rig_transfer(rig, 3 * 1408);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0; a MORE 1!; b ACK 2; a MORE 2!; b ACK 3");
}

RIG_GROUP("handshake", RIG_TEST(handshake__takes_two_round_trips),
          RIG_TEST(handshake__tells_each_end_the_others_rank),
          RIG_TEST(handshake__survives_a_lost_connect),
          RIG_TEST(handshake__survives_a_lost_challenge),
          RIG_TEST(handshake__survives_a_lost_second_connect),
          RIG_TEST(handshake__survives_a_lost_accept),
          RIG_TEST(handshake__of_crossing_calls_the_lower_epids_stands),
          RIG_TEST(handshake__refuses_another_job_key),
          RIG_TEST(handshake__never_shows_the_job_key),
          RIG_TEST(handshake__refuses_another_version),
          RIG_TEST(handshake__refuses_another_user_of_the_same_host),
          RIG_TEST(handshake__ignores_the_uid_of_another_host),
          RIG_TEST(handshake__ignores_an_altered_accept),
          RIG_TEST(handshake__refuses_a_call_from_the_wrong_address),
          RIG_TEST(handshake__keeps_no_state_before_the_challenge_is_met),
          RIG_TEST(handshake__a_replayed_call_achieves_nothing),
          RIG_TEST(handshake__refuses_a_call_to_an_earlier_endpoint),
          RIG_TEST(handshake__fails_soon_on_a_closed_port),
          RIG_TEST(handshake__times_out_in_silence), RIG_TEST(handshake__can_be_abandoned),
          RIG_TEST(handshake__survives_each_failed_allocation_of_the_listeners),
          RIG_TEST(mtu_discovery__takes_the_smaller_of_the_two_ends),
          RIG_TEST(mtu_discovery__finds_a_narrow_path), RIG_TEST(reconnect__starts_afresh),
          RIG_TEST(reconnect__replaces_a_connection_that_the_caller_has_lost),
          RIG_TEST(reconnect__is_not_ended_by_the_close_of_an_unanswered_accept),
          RIG_TEST(reconnect__ignores_the_accept_of_an_earlier_challenge),
          RIG_TEST(deferred_credits__are_not_spent_until_the_caller_is_heard),
          RIG_TEST(deferred_credits__a_probe_makes_up_for_the_callers_lost_word),
          RIG_TEST(deferred_credits__are_forgotten_on_disconnect))
