/* The head of a rendezvous, which follows its offer at once on a long path. */
#include "rig.h"

#include "ptl_ips/wire.h"

/* After the first message, the window is longer than WHOLE and shorter than LONG. */
enum { WHOLE = 70000, FIRST = 200 * KIB, LONG = MIB };

#define ONE_WAY (2 * MILLISECOND)

static void settle(struct rig *rig)
{
    rig_run_unlogged(rig, 100 * ONE_WAY);
}

static void connect_and_measure(struct rig *rig, uint64_t one_way)
{
    rig->world.latency = one_way;
    rig_connect(rig);
    rig_transfer(rig, FIRST);
    settle(rig);
    assert_int_equal(rig_count(rig, "a OFFER head"), 0);
}

static void assert_delivered_with(struct rig *rig, unsigned heads, unsigned taken)
{
    settle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_count(rig, "a OFFER head"), heads);
    assert_int_equal(rig_count(rig, "b GRANT head"), taken);
}

static void head__saves_a_round_trip(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    uint64_t start = rig->world.now;
    struct rig_request *receive = rig_transfer(rig, WHOLE);

    assert_delivered_with(rig, 1, 1);
    assert_in_range(receive->completed - start, ONE_WAY, 3 * ONE_WAY - 1);
}

static void head__is_followed_by_the_rest_and_no_byte_goes_twice(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    unsigned before = rig_count(rig, "a MORE");

    rig_transfer(rig, LONG);
    assert_delivered_with(rig, 1, 1);
    assert_in_range(rig_count(rig, "a MORE") - before, LONG / 1440 - 8, LONG / 1440);
}

static void head__is_not_sent_on_a_short_path(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, 50 * MICROSECOND);
    rig_transfer(rig, WHOLE);
    assert_delivered_with(rig, 0, 0);
}

static void head__is_not_sent_of_a_single_packet(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_receive(rig, B, 8);
    rig_send_synchronously(rig, A, 8);
    assert_delivered_with(rig, 0, 0);
}

static void head__is_not_sent_in_the_first_window(void **state)
{
    struct rig *rig = *state;

    rig->world.latency = ONE_WAY;
    rig_connect(rig);
    rig_transfer(rig, 16 * KIB);
    settle(rig);
    rig_transfer(rig, WHOLE);
    assert_delivered_with(rig, 0, 0);
}

static void head__is_not_sent_behind_other_data(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_transfer(rig, LONG);
    rig_transfer(rig, WHOLE);
    assert_delivered_with(rig, 1, 1);
}

static void head__is_dropped_for_a_late_receive_which_its_send_awaits(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    struct rig_request *send = rig_send(rig, A, WHOLE);

    settle(rig);
    assert_non_null(send->handle);
    rig_receive(rig, B, WHOLE);
    assert_delivered_with(rig, 1, 0);
}

static void head__is_dropped_for_a_receive_that_comes_in_its_middle(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_send(rig, A, LONG);
    rig_run(rig, ONE_WAY + ONE_WAY / 4);
    rig_receive(rig, B, LONG);
    assert_delivered_with(rig, 1, 0);
}

static void head__is_dropped_if_it_comes_after_another_grant(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_lose_once(rig, "a DATA/1 head");
    rig_send(rig, A, WHOLE);
    rig_run(rig, ONE_WAY + ONE_WAY / 4);
    rig_receive(rig, B, WHOLE);
    assert_delivered_with(rig, 1, 0);
}

static void head__is_dropped_if_it_passes_its_offer(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_lose_once(rig, "a OFFER head");
    rig_transfer(rig, WHOLE);
    assert_delivered_with(rig, 2, 0);
}

static void head__is_repaired_like_any_data(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_lose_once(rig, "a DATA/1 head");
    rig_lose_once(rig, "b GRANT head");
    rig_transfer(rig, WHOLE);
    assert_delivered_with(rig, 1, 2);
}

static void head__is_dropped_for_a_receive_that_is_shorter(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    struct rig_request *receive = rig_receive(rig, B, WHOLE - 1), *send = rig_send(rig, A, WHOLE);

    settle(rig);
    assert_int_equal(receive->error, STATUS_TRUNCATED);
    assert_int_equal(receive->received, WHOLE - 1);
    assert_true(!send->handle && !send->error);
    assert_int_equal(rig_count(rig, "a OFFER head"), 1);
    assert_int_equal(rig_count(rig, "b GRANT head"), 0);
}

/* The send's buffer is still being read, though no byte of it is wanted. */
static void head__keeps_its_send_from_completing(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_script(rig, "a DATA/1 head", FATE_LOST, RIG_ALWAYS);
    rig_receive(rig, B, 0);
    struct rig_request *send = rig_send(rig, A, WHOLE);

    rig_run(rig, 4 * ONE_WAY);
    assert_non_null(send->handle);
    rig_end_script(rig);
    settle(rig);
    assert_true(!send->handle && !send->error);
}

static void head__that_is_dropped_does_not_fail_its_send_at_a_close(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_script(rig, "a DATA/1 head", FATE_LOST, RIG_ALWAYS);
    rig_receive(rig, B, 0);
    struct rig_request *send = rig_send(rig, A, WHOLE);

    rig_run(rig, 4 * ONE_WAY);
    rig_disconnect(rig, B);
    settle(rig);
    assert_true(!send->handle && !send->error);
}

static void head__does_not_hide_a_decline(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    mq_begin_closing(&rig->nodes[B].mq);
    struct rig_request *send = rig_send(rig, A, WHOLE);

    settle(rig);
    assert_int_equal(rig_count(rig, "a OFFER head"), 1);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

static void head__fails_both_ends_if_it_is_cut_short(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_script(rig, "a DATA/1 head", FATE_LOST, RIG_ALWAYS);
    struct rig_request *receive = rig_receive(rig, B, WHOLE), *send = rig_send(rig, A, WHOLE);

    rig_run(rig, 4 * ONE_WAY);
    assert_int_equal(rig_count(rig, "b GRANT head"), 1);
    rig_disconnect(rig, B);
    settle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

static void receive_late(struct rig *rig, unsigned messages)
{
    for (unsigned i = 0; i < messages; i++) {
        rig_send(rig, A, WHOLE);
        rig_run(rig, 4 * ONE_WAY);
        rig_receive(rig, B, WHOLE);
        settle(rig);
    }
}

static void head__grows_rare_while_the_receiver_is_late(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    receive_late(rig, 1 + 2 + 4 + 8);
    assert_delivered_with(rig, 4, 0);
    for (unsigned i = 0; i < 2; i++) {
        rig_transfer(rig, WHOLE);
        settle(rig);
    }
    assert_delivered_with(rig, 6, 2);
    receive_late(rig, 2);
    assert_delivered_with(rig, 8, 2);
}

static void head__is_not_granted_to_the_receive_of_an_earlier_offer(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    receive_late(rig, 2); /* so that the next offer has no head */
    rig_transfer(rig, WHOLE);
    receive_late(rig, 1);
    assert_delivered_with(rig, 3, 0);
}

static void shorten(struct packet *grant)
{
    grant->header.word[WORD_GRANTED]--;
}

static void head__granted_with_another_length_ends_the_connection(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_edit_once(rig, "b GRANT head", shorten);
    rig_receive(rig, B, LONG);
    struct rig_request *send = rig_send(rig, A, LONG);

    settle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(rig_peer(rig, A)->loss, LOSS_RULES);
}

static void cut_payload(struct packet *offer)
{
    offer->length = 8;
}

static void head__that_its_offer_does_not_describe_ends_the_connection(void **state)
{
    struct rig *rig = *state;

    connect_and_measure(rig, ONE_WAY);
    rig_edit_once(rig, "a OFFER head", cut_payload);
    struct rig_request *send = rig_send(rig, A, WHOLE);

    settle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(rig_peer(rig, B)->loss, LOSS_RULES);
}

RIG_GROUP(
    "heads", RIG_TEST(head__saves_a_round_trip),
    RIG_TEST(head__is_followed_by_the_rest_and_no_byte_goes_twice),
    RIG_TEST(head__is_not_sent_on_a_short_path), RIG_TEST(head__is_not_sent_of_a_single_packet),
    RIG_TEST(head__is_not_sent_in_the_first_window), RIG_TEST(head__is_not_sent_behind_other_data),
    RIG_TEST(head__is_dropped_for_a_late_receive_which_its_send_awaits),
    RIG_TEST(head__is_dropped_for_a_receive_that_comes_in_its_middle),
    RIG_TEST(head__is_dropped_if_it_comes_after_another_grant),
    RIG_TEST(head__is_dropped_if_it_passes_its_offer), RIG_TEST(head__is_repaired_like_any_data),
    RIG_TEST(head__is_dropped_for_a_receive_that_is_shorter),
    RIG_TEST(head__keeps_its_send_from_completing),
    RIG_TEST(head__that_is_dropped_does_not_fail_its_send_at_a_close),
    RIG_TEST(head__does_not_hide_a_decline), RIG_TEST(head__fails_both_ends_if_it_is_cut_short),
    RIG_TEST(head__grows_rare_while_the_receiver_is_late),
    RIG_TEST(head__is_not_granted_to_the_receive_of_an_earlier_offer),
    RIG_TEST(head__granted_with_another_length_ends_the_connection),
    RIG_TEST(head__that_its_offer_does_not_describe_ends_the_connection))
