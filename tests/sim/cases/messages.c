/* Rendezvous, throttling, and a receiver that is not ready. */
#include "rig.h"

#include "ptl_ips/flow/rnr.h"
#include "ptl_ips/wire.h"
#include "world/memory.h"

enum { PACKET = 1408 };

static void connect_without_eager(struct rig *rig)
{
    rig->specs[A].config.network_eager_limit = 0;
    rig_connect(rig);
}

static void rendezvous__moves_no_data_before_the_match(void **state)
{
    struct rig *rig = *state;

    connect_without_eager(rig);
    struct rig_request *send = rig_send(rig, A, 2 * PACKET);

    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a OFFER 0; a PROBE 1; b ACK 1");
    assert_non_null(send->handle);
    rig_receive(rig, B, 2 * PACKET);
    rig_assert_conversation(rig,
                            "b GRANT 0; a DATA/1 0; a MORE/1 1!; b ACK/1 2; b PROBE 1; a ACK 1");
}

static void rendezvous__survives_the_loss_of_each_step(void **state)
{
    struct rig *rig = *state;

    connect_without_eager(rig);
    rig_lose_once(rig, "a OFFER");
    rig_lose_once(rig, "b GRANT");
    rig_lose_once(rig, "a DATA");
    rig_lose_once(rig, "b ACK 2");
    rig_transfer(rig, 100);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_count(rig, "a OFFER"), 2);
    assert_int_equal(rig_count(rig, "b GRANT"), 2);
    assert_int_equal(rig_count(rig, "a DATA"), 2);
}

static void rendezvous__fetches_only_what_the_buffer_holds(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    struct rig_request *receive = rig_receive(rig, B, 100), *send = rig_send(rig, A, MIB);

    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a OFFER 0; b GRANT 0; a DATA 1!; b ACK 2");
    assert_int_equal(receive->error, STATUS_TRUNCATED);
    assert_int_equal(receive->received, 100);
    assert_true(!send->handle && !send->error);
}

static void rendezvous__of_no_bytes_ends_with_the_grant(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_receive(rig, B, 0);
    rig_send_synchronously(rig, A, 0);
    rig_assert_conversation(rig, "a OFFER 0; b GRANT 0; b PROBE 1; a ACK 1");
}

static void rendezvous__sends_no_more_than_the_receive_queue_holds(void **state)
{
    struct rig *rig = *state;
    uint32_t queue = rig->specs[B].personality.caps.queue_bytes;

    rig->specs[A].personality.caps.first_window = MIB;
    rig_connect(rig);
    rig_script(rig, "a DATA", FATE_LOST, RIG_ALWAYS);
    rig_script(rig, "a MORE", FATE_LOST, RIG_ALWAYS);
    rig_transfer(rig, MIB);
    rig_run(rig, 190 * MICROSECOND);
    assert_int_equal(rig_count(rig, "a DATA/1") + rig_count(rig, "a MORE/1"), queue / PACKET);
    rig_end_script(rig);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void rendezvous__stripes_over_the_rails(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].rails = 3;
    rig->specs[B].rails = 2;
    rig_connect(rig);
    rig_transfer(rig, MIB);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_count(rig, "a DATA/1"), 64);
    assert_int_equal(rig_count(rig, "a DATA/2"), 64);
    assert_int_equal(rig_packet(rig, "a DATA/2", 0)->to, rig->nodes[B].devices[1]->hal.locator);
}

static void rendezvous__completes_only_when_dma_has_let_go(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].personality.dma_release_delay = 3 * MILLISECOND;
    connect_without_eager(rig);
    struct rig_request *receive = rig_receive(rig, B, 16 * KIB), *send = rig_send(rig, A, 16 * KIB);

    rig_assert_conversation(rig, "a OFFER 0; b GRANT 0; a DATA/1 0; a DATA/1 1!; b ACK/1 2; "
                                 "b PROBE 1; a ACK 1");
    assert_true(send->completed > receive->completed + 2 * MILLISECOND);
}

static void rendezvous__keeps_its_buffer_from_an_engine_that_stops_under_dma(void **state)
{
    struct rig *rig = *state;

    rig_use(rig, personality_adapter());
    rig->specs[A].personality.dma_read_delay = 3 * MILLISECOND;
    connect_without_eager(rig);
    rig_receive(rig, B, 16 * KIB);
    struct rig_request *send = rig_send(rig, A, 16 * KIB);

    rig_run(rig, MILLISECOND);
    ips_stop(rig->nodes[A].ips);
    assert_int_equal(send->handle->state, REQUEST_MOVING);
    rig_restart(rig, A, 7);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
}

/* b has no memory for a's message until it has said so once. */
static void meet_a_receiver_without_room(struct rig *rig)
{
    unsigned before = rig_count(rig, "b RNR");

    rig_send(rig, A, 1000);
    memory_refuse_all();
    rig_run(rig, 100 * MICROSECOND);
    memory_set_judge(NULL, NULL);
    assert_int_equal(rig_count(rig, "b RNR"), before + 1);
    rig_receive(rig, B, 1000);
}

static void rnr__the_sender_waits_as_long_as_it_is_told(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    meet_a_receiver_without_room(rig);
    rig_assert_conversation(rig,
                            "a EAGER 0; b RNR 0 code 14; a PROBE 1; b NAK 0; a EAGER 0!; b ACK 1");
    assert_in_range(rig_time_of(rig, "a EAGER", 1) - rig_time_of(rig, "b RNR", 0),
                    1280 * MICROSECOND, 1400 * MICROSECOND);
}

static void rnr__resumes_in_the_middle_of_a_bundle(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    for (unsigned i = 0; i < 3; i++)
        rig_transfer(rig, 100);
    rig_send(rig, A, 200);
    rig_send(rig, A, 200);
    memory_refuse_all();
    rig_run(rig, 100 * MICROSECOND);
    memory_set_judge(NULL, NULL);
    assert_string_equal(rig_log(rig), "a EAGER 0; a EAGER 1; b RNR 1 code 14");
    rig_receive(rig, B, 200);
    rig_receive(rig, B, 200);
    rig_assert_conversation(rig, "a PROBE 2; b NAK 1; a EAGER 1!; b ACK 2");
}

static void rnr__never_counts_towards_giving_up(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 1;
    rig_connect(rig);
    rig_send(rig, A, 1000);
    memory_refuse_all();
    rig_run(rig, 4 * SECOND);
    memory_set_judge(NULL, NULL);
    rig_receive(rig, B, 1000);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void rnr__codes_are_infinibands(void **state)
{
    static const uint32_t microseconds[] = {
        655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,    320,
        480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240,  15360,
        20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
    };

    (void)state;
    for (unsigned code = 0; code < ARRAY_SIZE(microseconds); code++) {
        assert_int_equal(rnr_code_time(code), microseconds[code] * MICROSECOND);
        assert_int_equal(rnr_code_for(rnr_code_time(code), 1), code);
    }
}

static void timer_quirk__maps_each_code_at_500_times(void **state)
{
    (void)state;
    assert_int_equal(rnr_code_for(rnr_code_time(1), 500), 18);
    for (unsigned code = 2; code <= 32; code++)
        assert_int_equal(rnr_code_for(rnr_code_time(code % 32), 500), code <= 13 ? code + 18 : 0);
}

static void timer_quirk__a_fast_timer_is_sent_a_longer_code(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].personality.caps.timer_scale = 500;
    rig_connect(rig);
    meet_a_receiver_without_room(rig);
    rig_assert_conversation(rig,
                            "a EAGER 0; b RNR 0 code 0; a PROBE 1; b NAK 0; a EAGER 0!; b ACK 1");
    assert_in_range(rig_time_of(rig, "a EAGER", 1) - rig_time_of(rig, "b RNR", 0),
                    1310 * MICROSECOND, 1400 * MICROSECOND);
}

static void timer_quirk__of_the_responder_changes_nothing(void **state)
{
    struct rig *rig = *state;

    rig->specs[B].personality.caps.timer_scale = 500;
    rig_connect(rig);
    meet_a_receiver_without_room(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0; b RNR 0 code 14");
}

static void timer_quirk__is_forgotten_on_reconnect(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].personality.caps.timer_scale = 500;
    rig_connect(rig);
    rig->specs[A].personality.caps.timer_scale = 1;
    rig_restart(rig, A, rig->specs[A].seed + (1 << EPID_INCARNATION_BITS));
    rig_connect(rig);
    meet_a_receiver_without_room(rig);
    assert_string_equal(rig_log(rig), "a EAGER 0; b RNR 0 code 14");
}

RIG_GROUP("messages", RIG_TEST(rendezvous__moves_no_data_before_the_match),
          RIG_TEST(rendezvous__survives_the_loss_of_each_step),
          RIG_TEST(rendezvous__fetches_only_what_the_buffer_holds),
          RIG_TEST(rendezvous__of_no_bytes_ends_with_the_grant),
          RIG_TEST(rendezvous__sends_no_more_than_the_receive_queue_holds),
          RIG_TEST(rendezvous__stripes_over_the_rails),
          RIG_TEST(rendezvous__completes_only_when_dma_has_let_go),
          RIG_TEST(rendezvous__keeps_its_buffer_from_an_engine_that_stops_under_dma),
          RIG_TEST(rnr__the_sender_waits_as_long_as_it_is_told),
          RIG_TEST(rnr__resumes_in_the_middle_of_a_bundle),
          RIG_TEST(rnr__never_counts_towards_giving_up), RIG_TEST(rnr__codes_are_infinibands),
          RIG_TEST(timer_quirk__maps_each_code_at_500_times),
          RIG_TEST(timer_quirk__a_fast_timer_is_sent_a_longer_code),
          RIG_TEST(timer_quirk__of_the_responder_changes_nothing),
          RIG_TEST(timer_quirk__is_forgotten_on_reconnect))
