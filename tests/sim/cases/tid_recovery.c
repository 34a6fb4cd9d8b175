/* TID flows: what the receive queue may report, and the response to each. */
#include "cases/tid.h"
#include "ptl_ips/wire.h"

#define FROM_1 "a EXPECTED t0.1; a EXPECTED t0.2; a EXPECTED t0.3; "
#define FROM_0 "a EXPECTED t0.0; " FROM_1
#define THE_END "b FINISH 1; b PROBE 2; a ACK 2"

static struct rig *connected(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    return rig;
}

/* Moves one region, and returns the log from the first of @words. */
static const char *one_region(struct rig *rig, const char *words)
{
    rig_transfer(rig, REGION);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(regions_open_at_b(rig), 0);
    return log_from(rig, words);
}

static uint32_t generation_of(struct rig *rig, unsigned index)
{
    return header_psn(&rig_packet(rig, "a EXPECTED", index)->header) >> HEADER_SEQUENCE_BITS;
}

static void crc_error__the_region_starts_again(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.2", FATE_DAMAGED, 1);
    assert_string_equal(one_region(rig, "a EXPECTED t0.2"),
                        "a EXPECTED t0.2 damaged; a EXPECTED t0.3; b RESUME 0; " FROM_0 THE_END);
    assert_int_not_equal(generation_of(rig, 4), generation_of(rig, 0));
    assert_int_equal(rig_counters(rig, B)->damaged, 1);
}

static void crc_error__a_flow_that_counted_the_packet_is_not_believed(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].personality.damage_advances = true;
    rig_connect(rig);
    rig_script(rig, "a EXPECTED t0.2", FATE_DAMAGED, 1);
    assert_string_equal(one_region(rig, "b RESUME"), "b RESUME 0; " FROM_0 THE_END);
}

/* The duplicate's header is a whole pass behind the region's last. */
static void crc_error__a_late_duplicate_spoils_a_whole_region(void **state)
{
    struct rig *rig = connected(state);

    rig_transfer(rig, REGION);
    run_until_sent(rig, "a EXPECTED", 4);
    rig->nodes[B].away_until = rig->world.now + 100 * MICROSECOND;
    rig_run(rig, 20 * MICROSECOND);
    for (unsigned i = 0; i < 300; i++)
        rig_replay(rig, rig_packet(rig, "a OFFER", 0));
    rig_run(rig, 20 * MICROSECOND);
    rig_packet(rig, "a EXPECTED", 1)->status = HAL_DAMAGED;
    rig_replay(rig, rig_packet(rig, "a EXPECTED", 1));
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "b FINISH 1 revoked"), 1);
    assert_int_equal(rig_count(rig, "a DATA"), 4);
    rig_assert_delivered(rig);
}

static void crc_error__a_region_that_keeps_failing_is_granted_plainly(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.1", FATE_DAMAGED, RIG_ALWAYS);
    one_region(rig, "");
    assert_int_equal(rig_count(rig, "b RESUME"), 6);
    assert_int_equal(rig_count(rig, "b FINISH 1 revoked"), 1);
    assert_int_equal(rig_count(rig, "a DATA"), 4);
}

static void header_error__is_counted_and_dropped(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.1", FATE_BAD_HEADER, 1);
    assert_string_equal(one_region(rig, "b RESUME"), "b RESUME 1; " FROM_1 THE_END);
    assert_int_equal(rig_counters(rig, B)->damaged, 1);
    assert_int_equal(rig_counters(rig, B)->window_resyncs, 0);
}

static void eager_full__is_naked_without_a_timeout(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EAGER 0", FATE_PAYLOAD_LOST, 1);
    rig_transfer(rig, 100);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0 emptied; b NAK 0; a EAGER 0!; b ACK 1");
    rig_assert_delivered(rig);
}

static void eager_full__also_for_a_packet_that_fecn_made_eager(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].personality.receive_room = HAL_PAGE / 2;
    rig_connect(rig);
    rig_script(rig, "a EXPECTED t0.1", FATE_CONGESTED, 1);
    assert_string_equal(one_region(rig, "b RESUME"), "b RESUME 1; " FROM_1 THE_END);
    assert_int_equal(rig_count(rig, "a POLL"), 0);
}

static void fecn__a_packet_made_eager_is_copied(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.1", FATE_CONGESTED, 1);
    assert_string_equal(one_region(rig, "a EXPECTED t0.1"),
                        "a EXPECTED t0.1 congested; a EXPECTED t0.2; a EXPECTED t0.3; " THE_END);
}

static void bad_tid__fails_the_message_and_no_other(void **state)
{
    struct rig *rig = connected(state);
    struct rig_request *receive = rig_receive(rig, B, 8 * REGION),
                       *send = rig_send(rig, A, 8 * REGION);
    struct rig_request *next = rig_transfer(rig, REGION);

    rig_script(rig, "a EXPECTED t0.1", FATE_BAD_TID, 1);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "b FINISH 4 failed"), 1);
    assert_int_equal(rig_count(rig, "b REGION"), 4 + 1);
    assert_int_equal(receive->error, STATUS_DEVICE_FAILED);
    assert_int_equal(send->error, STATUS_DEVICE_FAILED);
    assert_int_equal(next->received, REGION);
    node_check_idle(&rig->nodes[A]);
    node_check_idle(&rig->nodes[B]);
}

/* Without the device's check of generations, it is only the region's id that gives it away. */
static void bad_tid__a_stale_packet_fails_nothing(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].personality.checks_flows = false;
    rig_connect(rig);
    one_region(rig, "");
    rig_transfer(rig, REGION);
    run_until_sent(rig, "b REGION", 2);
    rig_replay(rig, rig_packet(rig, "a EXPECTED", 1));
    rig_run_until_idle(rig);
    assert_int_equal(rig_counters(rig, B)->stale_expected, 1);
    assert_int_equal(rig_counters(rig, B)->bad_tids, 0);
    rig_assert_delivered(rig);
}

static void sequence_error__draws_one_nak_in_the_same_generation(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.1");
    assert_string_equal(one_region(rig, "a EXPECTED t0.1"),
                        "a EXPECTED t0.1 lost; a EXPECTED t0.2; a EXPECTED t0.3; "
                        "b RESUME 1; " FROM_1 THE_END);
    assert_int_equal(generation_of(rig, 4), generation_of(rig, 0));
}

static void move_past_the_region(struct packet *packet)
{
    header_set_psn(&packet->header, header_psn(&packet->header) + 100, false);
}

static void sequence_error__a_psn_outside_the_region_is_dropped(void **state)
{
    struct rig *rig = connected(state);

    rig_edit_once(rig, "a EXPECTED t0.1", move_past_the_region);
    assert_string_equal(one_region(rig, "b RESUME"), "b RESUME 1; " FROM_1 THE_END);
    assert_int_equal(rig_counters(rig, B)->strays, 1);
}

static void software_psn__a_second_gap_draws_a_second_nak(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.0");
    rig_script(rig, "a EXPECTED t0.2", FATE_LOST, 2);
    assert_string_equal(one_region(rig, "b RESUME"),
                        "b RESUME 0; a EXPECTED t0.0; a EXPECTED t0.1; a EXPECTED t0.2 lost; "
                        "a EXPECTED t0.3; b RESUME 2; a EXPECTED t0.2; a EXPECTED t0.3; " THE_END);
}

static void software_psn__a_past_packet_is_dropped(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.1", FATE_DOUBLED, 1);
    assert_string_equal(one_region(rig, "a EXPECTED t0.3"), "a EXPECTED t0.3; " THE_END);
    assert_int_equal(rig_counters(rig, B)->duplicates, 1);
}

static void generation_error__an_old_packet_is_not_placed(void **state)
{
    struct rig *rig = connected(state);

    one_region(rig, "");
    rig_transfer(rig, REGION);
    run_until_sent(rig, "a EXPECTED", 8);
    rig->nodes[B].away_until = rig->world.now + 100 * MICROSECOND;
    rig_run(rig, 50 * MICROSECOND);
    rig_replay(rig, rig_packet(rig, "a EXPECTED", 1));
    rig_run_until_idle(rig);
    assert_int_equal(rig_counters(rig, B)->stale_expected, 1);
    assert_int_equal(rig_count(rig, "b RESUME"), 0);
    rig_assert_delivered(rig);
}

static void generation_error__a_sender_that_may_be_behind_is_told_again(void **state)
{
    struct rig *rig = connected(state);

    rig_script(rig, "a EXPECTED t0.0", FATE_DAMAGED, 1);
    rig_script(rig, "a EXPECTED t0.3", FATE_LATE, 1);
    rig_lose_once(rig, "b RESUME");
    assert_string_equal(one_region(rig, "b RESUME"),
                        "b RESUME 0 lost; b RESUME 0; " FROM_0 THE_END);
    assert_true(rig_time_of(rig, "b RESUME", 1) - rig_time_of(rig, "b RESUME", 0) <=
                RIG_LATENESS + MICROSECOND);
}

static void retry__the_sender_polls_after_a_lost_tail(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.3");
    one_region(rig, "");
    assert_int_equal(rig_count(rig, "a POLL"), 1);
    assert_int_equal(rig_count(rig, "b RESUME 3"), 1);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 5);
}

static void retry__the_receiver_repeats_its_nak(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.1");
    rig_script(rig, "b RESUME", FATE_LOST, 3);
    rig_script(rig, "a POLL", FATE_LOST, RIG_ALWAYS);
    one_region(rig, "");
    assert_int_equal(rig_count(rig, "b RESUME 1"), 4);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 4 + 3);
}

static void retry__a_nak_is_served_once(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.1");
    rig_transfer(rig, REGION);
    run_until_sent(rig, "a EXPECTED", 4 + 3);
    rig_replay(rig, rig_packet(rig, "b RESUME", 0));
    rig->nodes[B].away_until = rig->world.now + 100 * MICROSECOND;
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 4 + 3);
    rig_assert_delivered(rig);
}

static void resume_past_the_end(struct packet *resume)
{
    resume->header.word[WORD_NEXT] = REGION / HAL_PAGE;
}

static void retry__a_nak_outside_the_region_is_dropped(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.1");
    rig_edit_once(rig, "b RESUME", resume_past_the_end);
    one_region(rig, "");
    assert_int_equal(rig_counters(rig, A)->strays, 1);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 4 + 3);
}

static void retry__the_message_fails_only_with_its_peer(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].config.peer_timeout_s = 10;
    rig_connect(rig);
    struct rig_request *receive = rig_transfer(rig, REGION);

    rig_script(rig, "a", FATE_LOST, RIG_ALWAYS);
    rig_run(rig, 10 * SECOND);
    assert_non_null(receive->handle);
    rig_run(rig, 3 * SECOND);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
    assert_int_equal(regions_open_at_b(rig), 0);
}

static void resync__resumes_at_the_first_missing_packet_in_a_new_generation(void **state)
{
    struct rig *rig = connected(state);

    rig_lose_once(rig, "a EXPECTED t0.0");
    rig_script(rig, "a EXPECTED t0.2", FATE_LOST, 2);
    rig_script(rig, "a EXPECTED t0.3", FATE_LOST, 2);
    assert_string_equal(one_region(rig, "a POLL"),
                        "a POLL/1; b RESUME 2; a EXPECTED t0.0; a EXPECTED t0.1; " THE_END);
    assert_int_not_equal(generation_of(rig, 8), generation_of(rig, 7));
    assert_int_equal(rig_counters(rig, B)->window_resyncs, 1);
}

/* Whether b's flow has left the generation of the last packet. */
static bool was_armed_again(struct rig *rig)
{
    return rig->nodes[B].devices[0]->regions->flows[0].generation !=
           generation_of(rig, rig_count(rig, "a EXPECTED") - 1);
}

static void resync__ends_a_region_that_may_have_stragglers(void **state)
{
    struct rig *rig = connected(state);

    one_region(rig, "");
    assert_false(was_armed_again(rig));
    rig_script(rig, "a EXPECTED t0.1", FATE_LATE, 1);
    one_region(rig, "");
    assert_true(was_armed_again(rig));
    rig_script(rig, "a EXPECTED t0.1", FATE_BAD_TID, 1);
    rig_transfer(rig, REGION);
    rig_run_until_idle(rig);
    assert_true(was_armed_again(rig));
}

RIG_GROUP("TID recovery", RIG_TEST(crc_error__the_region_starts_again),
          RIG_TEST(crc_error__a_flow_that_counted_the_packet_is_not_believed),
          RIG_TEST(crc_error__a_late_duplicate_spoils_a_whole_region),
          RIG_TEST(crc_error__a_region_that_keeps_failing_is_granted_plainly),
          RIG_TEST(header_error__is_counted_and_dropped),
          RIG_TEST(eager_full__is_naked_without_a_timeout),
          RIG_TEST(eager_full__also_for_a_packet_that_fecn_made_eager),
          RIG_TEST(fecn__a_packet_made_eager_is_copied),
          RIG_TEST(bad_tid__fails_the_message_and_no_other),
          RIG_TEST(bad_tid__a_stale_packet_fails_nothing),
          RIG_TEST(sequence_error__draws_one_nak_in_the_same_generation),
          RIG_TEST(sequence_error__a_psn_outside_the_region_is_dropped),
          RIG_TEST(software_psn__a_second_gap_draws_a_second_nak),
          RIG_TEST(software_psn__a_past_packet_is_dropped),
          RIG_TEST(generation_error__an_old_packet_is_not_placed),
          RIG_TEST(generation_error__a_sender_that_may_be_behind_is_told_again),
          RIG_TEST(retry__the_sender_polls_after_a_lost_tail),
          RIG_TEST(retry__the_receiver_repeats_its_nak), RIG_TEST(retry__a_nak_is_served_once),
          RIG_TEST(retry__a_nak_outside_the_region_is_dropped),
          RIG_TEST(retry__the_message_fails_only_with_its_peer),
          RIG_TEST(resync__ends_a_region_that_may_have_stragglers),
          RIG_TEST(resync__resumes_at_the_first_missing_packet_in_a_new_generation))
