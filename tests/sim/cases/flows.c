/* Flows: acknowledging, resending and probing. */
#include "rig.h"

#include "ptl_ips/wire.h"

enum { PACKET = 1408, MORE = PACKET + HAL_SHORT_SAVING, DMA_PACKET = 8 * KIB };

static void connect_adapters(struct rig *rig)
{
    rig_use(rig, personality_adapter());
    rig_connect(rig);
}

static void flows__n_packets_take_n_psns(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, PACKET + MORE + 1);
    rig_run(rig, 50 * MICROSECOND);
    rig_transfer(rig, 0);
    rig_assert_conversation(rig, "a EAGER 0; a MORE 1; a MORE 2; a TINY 3; a PROBE 4; b ACK 4");
}

static void flows__pio_and_dma_have_psns_of_their_own(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    rig_transfer(rig, 8);
    rig_transfer(rig, 2 * DMA_PACKET);
    rig_assert_conversation(rig,
                            "a TINY 0; a EAGER/1 0; a EAGER/1 1!; b ACK/1 2; a PROBE 1; b ACK 1");
    assert_false(rig_packet(rig, "a TINY", 0)->is_bulk);
    assert_true(rig_packet(rig, "a EAGER", 0)->is_bulk);
}

static void flows__keep_within_the_receivers_credits(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.flow_credits = 2;
    rig_connect(rig);
    rig_transfer(rig, 4 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0; a MORE 1!; b ACK 2; a MORE 2; a MORE 3!; b ACK 4");
}

static void flows__wait_for_room_in_the_device(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    uint64_t room_at = rig->world.now + 100 * MICROSECOND;

    rig->nodes[A].devices[0]->full_until = room_at;
    rig_transfer(rig, 8);
    rig_assert_conversation(rig, "a TINY 0; a PROBE 1; b ACK 1");
    assert_in_range(rig_time_of(rig, "a TINY", 0), room_at, room_at + 50 * MICROSECOND);
    assert_true(rig_counters(rig, A)->stalls > 0);
}

/* The last PSN before the wrap and the first after it are both lost. */
static void lose_across_the_wrap(struct rig *rig, uint32_t last_psn)
{
    rig_connect(rig);
    rig_lose_once(rig, "a EAGER/1 63");
    rig_lose_once(rig, "a EAGER/1 64");
    for (unsigned i = 0; i < 9; i++) {
        rig_run_until_idle(rig);
        rig_log(rig);
        rig_transfer(rig, (i ? 8 : 3) * DMA_PACKET);
    }
    rig_assert_conversation(rig,
                            "a EAGER/1 59; a EAGER/1 60; a EAGER/1 61; a EAGER/1 62; "
                            "a EAGER/1 63 lost; a EAGER/1 64 lost; a EAGER/1 65; a EAGER/1 66!; "
                            "b NAK/1 63 buffered 65-66; a EAGER/1 63; a EAGER/1 64!; b ACK/1 67");
    assert_int_equal(header_psn(&rig_packet(rig, "a EAGER/1 63", 0)->header), last_psn);
    assert_int_equal(header_psn(&rig_packet(rig, "a EAGER/1 64", 0)->header), 0);
}

static void psn_wrap__at_31_bits(void **state)
{
    rig_use(*state, personality_adapter());
    lose_across_the_wrap(*state, INT32_MAX);
}

static void psn_wrap__at_24_bits_if_either_end_has_no_more(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].personality.caps.psn_bits = 24;
    lose_across_the_wrap(rig, (1 << 24) - 1);
}

static void ack_interval__a_steady_sender_asks_every_quarter_window(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[B].config.flow_credits = 16;
    rig_connect(rig);
    for (unsigned i = 0; i < 8; i++)
        rig_transfer(rig, 8);
    rig_assert_conversation(rig, "a TINY 0; a TINY 1; a TINY 2; a TINY 3!; "
                                 "a TINY 4; a TINY 5; a TINY 6; a TINY 7!; b ACK 8");
}

static void ack_interval__an_answer_carries_the_ack(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, 8);
    rig_run(rig, 50 * MICROSECOND);
    rig_receive(rig, A, 8);
    rig_send(rig, B, 8);
    rig_assert_conversation(rig, "a TINY 0; b TINY 0; b PROBE 1; a ACK 1");
}

static void ack_interval__a_packet_out_of_sequence_carries_one_too(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, 8);
    rig_run(rig, 50 * MICROSECOND);
    rig_lose_once(rig, "b EAGER 0");
    rig_lose_once(rig, "a NAK");
    rig_send(rig, B, 2 * PACKET);
    rig_run(rig, 50 * MICROSECOND);
    assert_string_equal(rig_log(rig),
                        "a TINY 0; b EAGER 0 lost; b MORE 1; a NAK 0 buffered 1 lost");
    assert_true(rig_peer(rig, A)->ops->is_flushed(rig_peer(rig, A)));
}

static void send_two_that_ask(struct rig *rig)
{
    connect_adapters(rig);
    rig_transfer(rig, 2 * DMA_PACKET);
    rig_transfer(rig, 2 * DMA_PACKET);
}

static void ack_coalescing__one_ack_leaves_in_a_pass(void **state)
{
    send_two_that_ask(*state);
    rig_assert_conversation(*state,
                            "a EAGER/1 0; a EAGER/1 1!; a EAGER/1 2; a EAGER/1 3!; b ACK/1 4");
}

static void ack_coalescing__can_be_switched_off(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.coalesce_acks = false;
    send_two_that_ask(rig);
    rig_assert_conversation(rig, "a EAGER/1 0; a EAGER/1 1!; a EAGER/1 2; a EAGER/1 3!; "
                                 "b ACK/1 2; b ACK/1 4");
}

static void ack_coalescing__a_gap_that_closes_within_the_pass_draws_no_nak(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].wake_delay = 2 * RIG_LATENESS;
    rig_connect(rig);
    rig_script(rig, "a EAGER 0", FATE_LATE, 1);
    rig_transfer(rig, 2 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0 late; a MORE 1; b ACK 2");
}

static void nak_once__a_gap_draws_one_nak(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].config.coalesce_acks = false;
    rig_connect(rig);
    rig_lose_once(rig, "a MORE 1");
    rig_transfer(rig, 5 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0; a MORE 1 lost; a MORE 2; a MORE 3; a MORE 4!; "
                                 "b NAK 1 buffered 2; b ACK 1 buffered 2-4; a MORE 1!; b ACK 5");
}

static void nak_once__a_duplicate_is_dropped(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a TINY", FATE_DOUBLED, 1);
    rig_transfer(rig, 8);
    rig_assert_conversation(rig, "a TINY 0 doubled; a PROBE 1; b ACK 1");
    assert_int_equal(rig_counters(rig, B)->duplicates, 1);
    assert_true(arrival_queue_is_empty(&rig->nodes[B].mq.unexpected[KIND_TAGGED]));
}

static void nak_once__a_nak_acknowledges_what_is_before_it(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *send = rig_send_synchronously(rig, A, 8);

    rig_receive(rig, B, 8);
    rig_lose_once(rig, "b ACK");
    rig_run(rig, 60 * MICROSECOND);
    assert_string_equal(rig_log(rig), "a OFFER 0; b GRANT 0; a DATA 1!; b ACK 2 lost");
    rig_script(rig, "a EAGER 2", FATE_LOST, RIG_ALWAYS);
    rig_transfer(rig, 2 * PACKET);
    rig_run(rig, 40 * MICROSECOND);
    assert_string_equal(rig_log(rig),
                        "a EAGER 2 lost; a MORE 3; b NAK 2 buffered 3; a EAGER 2! lost");
    assert_null(send->handle);
}

static void go_back_n__resends_all_from_the_gap_if_nothing_is_buffered(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a MORE", FATE_LOST, 3);
    rig_transfer(rig, 4 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0; a MORE 1 lost; a MORE 2 lost; a MORE 3! lost; "
                                 "a PROBE 4; b NAK 1; a MORE 1; a MORE 2; a MORE 3!; b ACK 4");
    assert_int_equal(rig_counters(rig, A)->packets_resent, 3);
}

static void selective_resend__skips_what_the_receiver_holds(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER 0");
    rig_lose_once(rig, "a MORE 3");
    rig_transfer(rig, 5 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0 lost; a MORE 1; a MORE 2; a MORE 3 lost; a MORE 4!; "
                                 "b NAK 0 buffered 1-2,4; a EAGER 0!; a MORE 3!; b ACK 5");
}

static void selective_resend__a_repeated_nak_resends_nothing(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER 0");
    rig_script(rig, "b NAK", FATE_DOUBLED, 1);
    rig_transfer(rig, 2 * PACKET);
    rig_assert_conversation(
        rig, "a EAGER 0 lost; a MORE 1; b NAK 0 buffered 1 doubled; a EAGER 0!; b ACK 2");
}

static void claim_to_have_seen_more(struct packet *report)
{
    report->header.word[WORD_SEEN]++;
}

/* To believe it would be to resend a packet that does not exist. */
static void selective_resend__a_report_of_more_than_was_sent_is_ignored(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER 0");
    rig_edit_once(rig, "b NAK", claim_to_have_seen_more);
    rig_transfer(rig, 2 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0 lost; a MORE 1; b NAK 0 buffered 1; a PROBE 2; "
                                 "b NAK 0 buffered 1; a EAGER 0!; b ACK 2");
}

/* The others could fill the window that the awaited message needs. */
static void selective_resend__goes_on_behind_a_packet_that_waits_for_another_flow(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    rig_script(rig, "a TINY", FATE_LOST, RIG_ALWAYS);
    rig_script(rig, "a EAGER/1 0", FATE_LOST, 5);
    rig_script(rig, "a EAGER/1 5", FATE_LOST, RIG_ALWAYS);
    rig_transfer(rig, 8);
    rig_transfer(rig, 6 * DMA_PACKET);
    rig_run(rig, 50 * MILLISECOND);
    assert_int_equal(rig_count(rig, "a EAGER/1 0"), 6);
    unsigned before = rig_count(rig, "a EAGER/1 5");

    rig_run(rig, 300 * MILLISECOND);
    assert_true(rig_count(rig, "a EAGER/1 5") > before);
    rig_end_script(rig);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void probes__repair_a_lost_ack(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "b ACK");
    rig_transfer(rig, 8);
    rig_assert_conversation(rig, "a TINY 0; a PROBE 1; b ACK 1 lost; a PROBE 1; b ACK 1");
}

static void probes__repair_a_lost_nak(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_lose_once(rig, "a EAGER 0");
    rig_lose_once(rig, "b NAK");
    rig_transfer(rig, 2 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0 lost; a MORE 1; b NAK 0 buffered 1 lost; "
                                 "a PROBE 2; b NAK 0 buffered 1; a EAGER 0!; b ACK 2");
}

static void probes__repair_a_lost_resend(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a EAGER 0", FATE_LOST, 2);
    rig_transfer(rig, 2 * PACKET);
    rig_assert_conversation(rig, "a EAGER 0 lost; a MORE 1; b NAK 0 buffered 1; a EAGER 0! lost; "
                                 "a PROBE 2; b NAK 0 buffered 1; a EAGER 0!; b ACK 2");
}

static void probes__back_off_to_a_quarter_of_a_second(void **state)
{
    struct rig *rig = *state;
    uint64_t wait = 2 * rig->specs[A].personality.caps.min_timeout;
    unsigned probe = 0;

    rig_connect(rig);
    rig_script(rig, "a PROBE", FATE_LOST, 13);
    rig_transfer(rig, 8);
    rig_run_until_idle(rig);
    for (; wait < SECOND / 4; wait *= 2, probe++)
        assert_int_equal(
            rig_time_of(rig, "a PROBE", probe + 1) - rig_time_of(rig, "a PROBE", probe), wait);
    assert_in_range(rig_time_of(rig, "a PROBE", probe + 1) - rig_time_of(rig, "a PROBE", probe),
                    SECOND / 8, SECOND / 4);
}

static void probes__follow_the_measured_round_trip(void **state)
{
    struct rig *rig = *state;
    unsigned before = 0;

    rig->world.latency = 900 * MICROSECOND;
    rig_connect(rig);
    for (unsigned i = 0; i < 12; i++) {
        before = rig_count(rig, "a PROBE");
        rig_transfer(rig, 8);
        rig_run_until_idle(rig);
    }
    assert_int_equal(rig_count(rig, "a PROBE"), before + 1);
    assert_in_range(rig_time_of(rig, "a PROBE", before) - rig_time_of(rig, "a TINY", 11),
                    2 * rig->world.latency, 6 * rig->world.latency);
}

static void probes__that_find_no_room_leave_when_there_is(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    rig_lose_once(rig, "a TINY");
    rig_transfer(rig, 8);
    uint64_t room_at = rig->world.now + 110 * MILLISECOND;

    rig->nodes[A].devices[0]->full_until = room_at;
    rig_assert_conversation(rig, "a TINY 0 lost; a PROBE 1; b NAK 0; a TINY 0!; b ACK 1");
    assert_in_range(rig_time_of(rig, "a PROBE", 0), room_at, room_at + 10 * MILLISECOND);
}

static void probes__of_two_flows_share_room_for_one_packet(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].personality.send_room = rig->specs[B].personality.send_room = 1;
    rig_connect(rig);
    rig_script(rig, "a EAGER/1", FATE_LOST, RIG_ALWAYS);
    rig_transfer(rig, 2 * DMA_PACKET);
    rig_transfer(rig, 8);
    rig_run(rig, SECOND);
    rig_end_script(rig);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void message_order__holds_a_message_that_overtakes_another(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    rig_lose_once(rig, "a EAGER/1 0");
    struct rig_request *first = rig_transfer(rig, 2 * DMA_PACKET), *second = rig_transfer(rig, 8);

    rig_assert_conversation(rig, "a TINY 0; a EAGER/1 0 lost; a EAGER/1 1!; b NAK/1 0 buffered 1; "
                                 "a EAGER/1 0!; b ACK 1; b ACK/1 2");
    assert_true(second->completed >= first->completed);
}

static void message_order__wraps_its_16_bits(void **state)
{
    struct rig *rig = *state;

    connect_adapters(rig);
    for (unsigned i = 0; i < 40; i++)
        rig_transfer(rig, i % 2 ? 2 * DMA_PACKET : 8);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_packet(rig, "a TINY", 15)->header.kdeth & BITS_ORDER, UINT16_MAX - 1);
    assert_int_equal(rig_packet(rig, "a TINY", 16)->header.kdeth & BITS_ORDER, 0);
    assert_true(rig_counters(rig, B)->packets_held > 0);
}

static void bundling__the_first_leaves_at_once_and_the_rest_share_a_packet(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    for (unsigned i = 0; i < 20; i++)
        rig_transfer(rig, i);
    assert_string_equal(rig_log(rig), "a TINY 0");
    rig_assert_conversation(rig, "a EAGER 1; a PROBE 2; b ACK 2");
}

static void bundling__cuts_messages_wherever_a_packet_ends(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    for (unsigned i = 0; i < 5; i++)
        rig_transfer(rig, 1000);
    rig_assert_conversation(rig, "a EAGER 0; a EAGER 1; a MORE 2; a MORE 3!; b ACK 4");
}

RIG_GROUP("flows", RIG_TEST(flows__n_packets_take_n_psns),
          RIG_TEST(flows__pio_and_dma_have_psns_of_their_own),
          RIG_TEST(flows__keep_within_the_receivers_credits),
          RIG_TEST(flows__wait_for_room_in_the_device), RIG_TEST(psn_wrap__at_31_bits),
          RIG_TEST(psn_wrap__at_24_bits_if_either_end_has_no_more),
          RIG_TEST(ack_interval__a_steady_sender_asks_every_quarter_window),
          RIG_TEST(ack_interval__an_answer_carries_the_ack),
          RIG_TEST(ack_interval__a_packet_out_of_sequence_carries_one_too),
          RIG_TEST(ack_coalescing__one_ack_leaves_in_a_pass),
          RIG_TEST(ack_coalescing__can_be_switched_off),
          RIG_TEST(ack_coalescing__a_gap_that_closes_within_the_pass_draws_no_nak),
          RIG_TEST(nak_once__a_gap_draws_one_nak), RIG_TEST(nak_once__a_duplicate_is_dropped),
          RIG_TEST(nak_once__a_nak_acknowledges_what_is_before_it),
          RIG_TEST(go_back_n__resends_all_from_the_gap_if_nothing_is_buffered),
          RIG_TEST(selective_resend__skips_what_the_receiver_holds),
          RIG_TEST(selective_resend__a_repeated_nak_resends_nothing),
          RIG_TEST(selective_resend__a_report_of_more_than_was_sent_is_ignored),
          RIG_TEST(selective_resend__goes_on_behind_a_packet_that_waits_for_another_flow),
          RIG_TEST(probes__repair_a_lost_ack), RIG_TEST(probes__repair_a_lost_nak),
          RIG_TEST(probes__repair_a_lost_resend),
          RIG_TEST(probes__back_off_to_a_quarter_of_a_second),
          RIG_TEST(probes__follow_the_measured_round_trip),
          RIG_TEST(probes__that_find_no_room_leave_when_there_is),
          RIG_TEST(probes__of_two_flows_share_room_for_one_packet),
          RIG_TEST(message_order__holds_a_message_that_overtakes_another),
          RIG_TEST(message_order__wraps_its_16_bits),
          RIG_TEST(bundling__the_first_leaves_at_once_and_the_rest_share_a_packet),
          RIG_TEST(bundling__cuts_messages_wherever_a_packet_ends))
