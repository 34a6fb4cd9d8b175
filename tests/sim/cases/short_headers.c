/* MORE: the packets after a send's first, which say only that they continue it. */
#include "rig.h"

#include "ptl_ips/wire.h"
#include "world/memory.h"

enum { PACKET = 1408, MORE = 1440, EAGER_LIMIT = 8 * KIB };

static void connect_with_few_eager(struct rig *rig)
{
    rig->specs[A].config.network_eager_limit = EAGER_LIMIT;
    rig_connect(rig);
}

static void more__holds_what_its_header_saves(void **state)
{
    struct rig *rig = *state;
    unsigned mores = 0;

    rig->world.path_mtu = PACKET;
    connect_with_few_eager(rig);
    for (unsigned full = 0; full < 10; full++) {
        for (unsigned extra = 0; extra < 2; extra++) {
            rig_transfer(rig, PACKET + full * MORE + extra);
            rig_run_until_idle(rig);
            mores += full + extra;
            assert_int_equal(rig_count(rig, "a MORE"), mores);
        }
    }
    rig_assert_delivered(rig);
    assert_int_equal(rig_count(rig, "a DATA"), 10);
    assert_int_equal(rig_counters(rig, A)->packets_resent, 0);
}

static void more__waits_for_the_data_that_it_continues(void **state)
{
    struct rig *rig = *state;

    connect_with_few_eager(rig);
    rig_script(rig, "a DATA", FATE_LOST, 3);
    for (unsigned i = 0; i < 3; i++)
        rig_transfer(rig, EAGER_LIMIT + 1 + i);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
    assert_int_equal(rig_counters(rig, A)->packets_resent, 3);
}

static void starve(struct packet *packet)
{
    (void)packet;
    memory_refuse_all();
}

static void more__is_put_off_while_its_place_cannot_be_noted(void **state)
{
    struct rig *rig = *state;

    connect_with_few_eager(rig);
    rig_edit_once(rig, "a DATA", starve);
    struct rig_request *receive = rig_transfer(rig, 2 * EAGER_LIMIT);

    rig_run(rig, 10 * MILLISECOND);
    memory_set_judge(NULL, NULL);
    assert_true(receive->handle && rig_count(rig, "b RNR/1") > 0);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void more__resumes_in_its_middle_after_a_pause(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_transfer(rig, 100);
    rig_transfer(rig, PACKET + 100);
    rig_send(rig, A, 200);
    rig_edit_once(rig, "a MORE", starve);
    rig_run(rig, 100 * MICROSECOND);
    memory_set_judge(NULL, NULL);
    assert_string_equal(rig_log(rig), "a EAGER 0; a EAGER 1; a MORE 2; b RNR 2 code 14");
    rig_receive(rig, B, 200);
    rig_assert_conversation(rig, "a PROBE 3; a MORE 2!; b NAK 2; b ACK 3");
}

static void make_eager(struct packet *packet)
{
    packet->header.opcode = OP_EAGER;
    packet->header.word[WORD_OFFSET] = PACKET;
}

static void more__of_data_cannot_be_replaced_by_part_of_an_eager_message(void **state)
{
    struct rig *rig = *state;

    connect_with_few_eager(rig);
    rig_edit_once(rig, "a MORE/1", make_eager);
    struct rig_request *receive = rig_transfer(rig, 2 * EAGER_LIMIT);

    rig_run_until_idle(rig);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

static void more__of_an_eager_message_cannot_be_replaced_by_data(void **state)
{
    struct rig *rig = *state;

    connect_with_few_eager(rig);
    rig_script(rig, "a DATA", FATE_LOST, RIG_ALWAYS);
    rig_script(rig, "a MORE 2", FATE_LOST, RIG_ALWAYS);
    struct rig_request *large = rig_transfer(rig, 2 * EAGER_LIMIT);

    rig_run(rig, 100 * MICROSECOND);
    struct rig_request *eager = rig_transfer(rig, PACKET + MORE);

    rig_run(rig, 100 * MICROSECOND);
    struct packet *data = rig_packet(rig, "a DATA", 0);

    data->header.psn = rig_packet(rig, "a MORE 2", 0)->header.psn;
    data->header.kdeth = 0;
    rig_replay(rig, data);
    rig_run(rig, 100 * MICROSECOND);
    assert_int_equal(eager->error, STATUS_UNREACHABLE);
    assert_int_equal(large->error, STATUS_UNREACHABLE);
}

RIG_GROUP("short_headers", RIG_TEST(more__holds_what_its_header_saves),
          RIG_TEST(more__waits_for_the_data_that_it_continues),
          RIG_TEST(more__is_put_off_while_its_place_cannot_be_noted),
          RIG_TEST(more__resumes_in_its_middle_after_a_pause),
          RIG_TEST(more__of_data_cannot_be_replaced_by_part_of_an_eager_message),
          RIG_TEST(more__of_an_eager_message_cannot_be_replaced_by_data))
