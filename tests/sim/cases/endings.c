/* Packets that belong nowhere, and the ways in which a connection ends. */
#include "rig.h"

#include "ptl_ips/conn.h"

#define REPAIR "a PROBE 1; b NAK 0; a TINY 0!; b ACK 1"

static void assert_dropped(struct rig *rig, void (*edit)(struct packet *), const char *conversation)
{
    rig_connect(rig);
    rig_edit_once(rig, "a TINY", edit);
    rig_transfer(rig, 8);
    rig_assert_conversation(rig, conversation);
    assert_int_equal(rig_counters(rig, B)->strays, 1);
}

static void change_opcode(struct packet *packet)
{
    packet->header.opcode = 0xff;
}

static void dispatch__drops_an_unknown_opcode(void **state)
{
    assert_dropped(*state, change_opcode, "a 0xff; " REPAIR);
}

static void change_connection(struct packet *packet)
{
    packet->header.word[WORD_CONN] ^= 1 << 20;
}

static void dispatch__drops_an_unknown_connection(void **state)
{
    assert_dropped(*state, change_connection, "a TINY 0; " REPAIR);
}

static void change_cookie(struct packet *packet)
{
    packet->header.cookie[1] ^= 1;
}

static void dispatch__drops_a_wrong_cookie(void **state)
{
    assert_dropped(*state, change_cookie, "a TINY 0; " REPAIR);
}

static void change_flow(struct packet *packet)
{
    packet->header.kdeth |= 2 << BITS_FLOW_SHIFT;
}

static void dispatch__drops_an_unknown_flow(void **state)
{
    assert_dropped(*state, change_flow, "a TINY/2 0; " REPAIR);
}

static void assert_closed_for_breaking_a_rule(struct rig *rig, const char *conversation)
{
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), conversation);
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
    assert_int_equal(rig_peer(rig, B)->state, PEER_DOWN);
}

static void move_past_the_grant(struct packet *packet)
{
    packet->header.word[WORD_GRANT_START] += 100;
}

static void dispatch__closes_on_data_that_was_not_granted(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_edit_once(rig, "a DATA", move_past_the_grant);
    struct rig_request *receive = rig_receive(rig, B, 100);

    rig_send_synchronously(rig, A, 100);
    assert_closed_for_breaking_a_rule(rig, "a OFFER 0; b GRANT 0; a DATA 1!; b CLOSE; a RESET");
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

static void ask_for_more(struct packet *packet)
{
    packet->header.word[WORD_WANTED]++;
    packet->header.word[WORD_GRANTED]++;
}

static void dispatch__closes_on_a_grant_past_the_message(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_edit_once(rig, "b GRANT", ask_for_more);
    rig_receive(rig, B, 100);
    rig_send_synchronously(rig, A, 100);
    assert_closed_for_breaking_a_rule(rig, "a OFFER 0; b GRANT 0; a CLOSE; b RESET");
}

static void make_older(struct packet *packet)
{
    packet->header.kdeth--;
}

static void dispatch__closes_on_a_new_packet_with_a_past_message(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_edit_once(rig, "a TINY", make_older);
    rig_send(rig, A, 8);
    assert_closed_for_breaking_a_rule(rig, "a TINY 0; b CLOSE; a RESET");
    assert_true(arrival_queue_is_empty(&rig->nodes[B].mq.unexpected[KIND_TAGGED]));
}

static void begin_closing(struct rig *rig, enum side side)
{
    ips_begin_closing(rig->nodes[side].ips, rig->world.now);
    node_reschedule(&rig->nodes[side]);
}

static void close__tells_the_peer_and_is_answered(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *receive = rig_receive_from_peer(rig, B, 8);

    begin_closing(rig, A);
    assert_false(ips_is_closed(rig->nodes[A].ips));
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a CLOSE; b RESET");
    assert_true(ips_is_closed(rig->nodes[A].ips));
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

static void close__returns_the_peers_grant_to_the_budget(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct flow_conn *conn = &conn_of_peer(rig_peer(rig, B))->xfer.flow;
    struct budget *budget = &flow_engine_of(conn)->budget;

    budget_ask(budget, (struct budget_claim){ conn->id, 0, 4, 1000, conn->flows[0].seen, 0 });
    node_poll(&rig->nodes[B]);
    assert_int_equal(budget->grant_count, 1);
    rig_disconnect(rig, A);
    rig_run(rig, MILLISECOND);
    assert_int_equal(budget->grant_count, 0);
}

static void close__is_repeated_until_answered(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a CLOSE");
    rig_lose_once(rig, "b RESET");
    begin_closing(rig, A);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a CLOSE lost; a CLOSE; b RESET lost; a CLOSE; b RESET");
    assert_true(ips_is_closed(rig->nodes[A].ips));
}

static void close__is_repeated_soon_however_slow_the_peer_was(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    conn_of_peer(rig_peer(rig, A))->xfer.flow.path.round_trip = 200 * MILLISECOND / MICROSECOND;
    rig_script(rig, "a CLOSE", FATE_LOST, RIG_ALWAYS);
    begin_closing(rig, A);
    rig_run(rig, 250 * MILLISECOND);
    assert_int_equal(rig_count(rig, "a CLOSE"), 9);
}

static void close__gives_up_on_an_answer(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a CLOSE", FATE_LOST, RIG_ALWAYS);
    begin_closing(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "a CLOSE"), 24);
    assert_true(ips_is_closed(rig->nodes[A].ips));
}

static void close__carries_the_last_acknowledgement(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "b ACK");
    rig_receive(rig, B, 8);
    rig_send_synchronously(rig, A, 8);
    rig_run(rig, 100 * MICROSECOND);
    begin_closing(rig, B);
    rig_assert_conversation(rig, "a OFFER 0; b GRANT 0; a DATA 1!; b ACK 2 lost; b CLOSE; a RESET");
}

static void close__declines_offers_and_refuses_calls(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    mq_begin_closing(&rig->nodes[B].mq);
    struct rig_request *send = rig_send_synchronously(rig, A, 8);

    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a OFFER 0; b DECLINE 0; b PROBE 1; a ACK 1");
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    begin_closing(rig, B);
    rig_run_until_idle(rig);
    rig_call(rig, A);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "b CLOSE; a RESET; a CONNECT; b REFUSE");
}

static void silence__an_idle_peer_needs_no_timer(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, MIB);
    rig_run_until_idle(rig);
    rig_log(rig);
    rig_run(rig, 1000 * SECOND);
    assert_string_equal(rig_log(rig), "");
    assert_true(ips_deadline(rig->nodes[A].ips) == NEVER);
    assert_true(ips_deadline(rig->nodes[B].ips) == NEVER);
}

static void silence__an_awaited_peer_that_answers_is_kept(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.peer_timeout_s = 2;
    rig_connect(rig);
    rig_receive_from_peer(rig, B, 8);
    rig_run(rig, 4500 * MILLISECOND);
    assert_string_equal(rig_log(rig), "b PROBE 0; a ACK 0; b PROBE 0; a ACK 0; "
                                      "b PROBE 0; a ACK 0; b PROBE 0; a ACK 0");
    rig_send(rig, A, 8);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void silence__our_own_absence_is_not_held_against_the_peer(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.peer_timeout_s = 2;
    rig_connect(rig);
    rig_receive_from_peer(rig, B, 8);
    rig->nodes[B].away_until = rig->world.now + 100 * SECOND;
    rig_run(rig, 101 * SECOND);
    assert_string_equal(rig_log(rig), "b PROBE 0; a ACK 0");
    assert_int_equal(rig_peer(rig, B)->state, PEER_UP);
}

static void giving_up__fails_what_depends_on_a_silent_peer(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 3;
    rig_connect(rig);
    rig_script(rig, "b", FATE_LOST, RIG_ALWAYS);
    uint64_t start = rig->world.now;
    struct rig_request *send = rig_send(rig, A, MIB), *named = rig_receive_from_peer(rig, A, 8);
    struct rig_request *any = rig_receive(rig, A, 8);

    rig_run_until_idle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_in_range(send->completed - start, 3 * SECOND, 4 * SECOND);
    assert_int_equal(named->error, STATUS_UNREACHABLE);
    assert_non_null(any->handle);
    assert_true(rig_count(rig, "a CLOSE") > 0);
}

static void giving_up__never_with_a_timeout_of_zero(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 0;
    rig_connect(rig);
    rig_script(rig, "a", FATE_LOST, RIG_ALWAYS);
    rig_transfer(rig, MIB);
    rig_run(rig, 1000 * SECOND);
    rig_end_script(rig);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void giving_up__at_once_on_a_reset_from_a_restarted_peer(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *send = rig_send(rig, A, MIB);

    rig_restart(rig, B, rig->specs[B].seed + 1);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a OFFER 0; a PROBE 1; b RESET");
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

static void giving_up__still_delivers_what_came_before(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_send(rig, A, 5000);
    begin_closing(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, B)->state, PEER_DOWN);
    rig_receive_from_peer(rig, B, 5000);
    rig_assert_delivered(rig);
}

static void dead_rail__fails_a_send_only_when_the_others_dma_has_let_go(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].rails = rig->specs[B].rails = 2;
    rig->specs[A].personality.dma_release_delay = 3 * MILLISECOND;
    rig_connect(rig);
    rig_receive(rig, B, MIB);
    struct rig_request *send = rig_send(rig, A, MIB);

    rig_run(rig, 40 * MICROSECOND);
    device_raise(rig->nodes[A].devices[1], HAL_EVENT_DEAD);
    rig_run(rig, 100 * MICROSECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
    rig_disconnect(rig, A);
    rig_run(rig, MILLISECOND);
    assert_non_null(send->handle);
    rig_run_until_idle(rig);
    assert_null(send->handle);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

static void dead_rail__ends_the_connection_only_if_it_is_the_last(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].rails = rig->specs[B].rails = 2;
    rig_connect(rig);
    struct rig_request *send = rig_send(rig, A, MIB);

    device_raise(rig->nodes[A].devices[0], HAL_EVENT_DEAD);
    rig_run(rig, 5 * SECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
    assert_non_null(send->handle);
    device_raise(rig->nodes[A].devices[1], HAL_EVENT_DEAD);
    rig_run(rig, MILLISECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(node_connect(&rig->nodes[A], rig_peer(rig, A)), STATUS_DEVICE_FAILED);
}

RIG_GROUP("endings", RIG_TEST(dispatch__drops_an_unknown_opcode),
          RIG_TEST(dispatch__drops_an_unknown_connection), RIG_TEST(dispatch__drops_a_wrong_cookie),
          RIG_TEST(dispatch__drops_an_unknown_flow),
          RIG_TEST(dispatch__closes_on_data_that_was_not_granted),
          RIG_TEST(dispatch__closes_on_a_grant_past_the_message),
          RIG_TEST(dispatch__closes_on_a_new_packet_with_a_past_message),
          RIG_TEST(close__tells_the_peer_and_is_answered),
          RIG_TEST(close__returns_the_peers_grant_to_the_budget),
          RIG_TEST(close__is_repeated_until_answered), RIG_TEST(close__gives_up_on_an_answer),
          RIG_TEST(close__is_repeated_soon_however_slow_the_peer_was),
          RIG_TEST(close__carries_the_last_acknowledgement),
          RIG_TEST(close__declines_offers_and_refuses_calls),
          RIG_TEST(silence__an_idle_peer_needs_no_timer),
          RIG_TEST(silence__an_awaited_peer_that_answers_is_kept),
          RIG_TEST(silence__our_own_absence_is_not_held_against_the_peer),
          RIG_TEST(giving_up__fails_what_depends_on_a_silent_peer),
          RIG_TEST(giving_up__never_with_a_timeout_of_zero),
          RIG_TEST(giving_up__at_once_on_a_reset_from_a_restarted_peer),
          RIG_TEST(giving_up__still_delivers_what_came_before),
          RIG_TEST(dead_rail__fails_a_send_only_when_the_others_dma_has_let_go),
          RIG_TEST(dead_rail__ends_the_connection_only_if_it_is_the_last))
