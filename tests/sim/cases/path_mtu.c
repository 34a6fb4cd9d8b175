/* Paths that narrow with no word from the network, and widen again. */
#include "links.h"

#include "ptl_ips/conn.h"
#include "world/memory.h"

enum { JUMBO = 8912, ETHERNET = 1408 };

static const uint32_t mixed[] = { 8, 300 * KIB, 1000, 40 * KIB, 5000, 0 };

static struct links *connect_with_jumbo_frames(struct rig *rig, unsigned rails)
{
    struct personality udp = personality_udp();

    udp.caps.mtu = udp.caps.short_mtu = JUMBO;
    rig_use(rig, udp);
    return links_connect(rig, rails, NULL);
}

static uint32_t mtu_of(struct rig *rig, enum side side)
{
    return ips_peer_mtu(rig_peer(rig, side));
}

static void run_until_mtu(struct rig *rig, uint32_t mtu)
{
    uint64_t end = rig->world.now + 3 * SECOND;

    while (mtu_of(rig, A) != mtu && rig->world.now < end)
        rig_run(rig, 100 * MICROSECOND);
    assert_int_equal(mtu_of(rig, A), mtu);
}

static void narrowing__is_followed_and_undone(void **state)
{
    static const uint32_t limits[][2] = {
        { 4100, 4000 }, { 1416, ETHERNET }, { 1200, 1184 }, { 500, 480 }, { 300, 256 }
    };
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    stream_start(links, A, mixed, 4);
    stream_start(links, B, mixed, 2);
    for (unsigned i = 0; i < ARRAY_SIZE(limits); i++) {
        rig_run(rig, 50 * MILLISECOND);
        links->rails[0].mtu = limits[i][0];
        rig_run(rig, SECOND);
        assert_int_equal(mtu_of(rig, A), limits[i][1]);
        assert_int_equal(mtu_of(rig, B), limits[i][1]);
        links->rails[0].mtu = UINT32_MAX;
        rig_run(rig, 1200 * MILLISECOND);
        assert_int_equal(mtu_of(rig, A), JUMBO);
        assert_int_equal(mtu_of(rig, B), JUMBO);
    }
    streams_finish(links);
    assert_in_range(links->streams[A].longest_wait, 0, SECOND);
    assert_in_range(links->streams[B].longest_wait, 0, SECOND);
    assert_true(links->packets[OP_PIECE] > 0);
}

static void narrowing__draws_few_resends(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    rig->nodes[A].devices[0]->personality.bytes_per_us = 1250;
    stream_start(links, A, mixed, 4);
    for (uint64_t phase = 0; phase < 6; phase++) {
        rig_run(rig, 20 * MILLISECOND + phase * 50 * MICROSECOND);
        links->rails[0].mtu = ETHERNET;
        uint64_t before = links->rails[0].bytes_from[A];

        run_until_mtu(rig, ETHERNET);
        assert_in_range(links->rails[0].bytes_from[A] - before, 0, 2 * MIB);
        links->rails[0].mtu = UINT32_MAX;
        run_until_mtu(rig, JUMBO);
    }
    streams_finish(links);
}

static void narrowing__that_has_lasted_is_undone_within_three_seconds(void **state)
{
    static const uint32_t lengths[] = { 20 * KIB, 0 };
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    links->rails[0].delay = 20 * MILLISECOND;
    links->rails[0].mtu = ETHERNET;
    struct stream *stream = stream_start(links, A, lengths, 1);

    rig_run(rig, 60 * SECOND);
    assert_int_equal(mtu_of(rig, A), ETHERNET);
    assert_in_range(links->packets[OP_PATH_PROBE], 1, 60 * 20);
    links->rails[0].mtu = UINT32_MAX;
    rig_run(rig, 3 * SECOND);
    assert_int_equal(mtu_of(rig, A), JUMBO);
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, 3 * SECOND);
}

static void narrowing__of_a_lone_packet_is_followed(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 1, NULL);

    links->rails[0].mtu = 1000;
    rig_transfer(rig, 1300);
    rig_run(rig, SECOND);
    rig_assert_delivered(rig);
    assert_int_equal(links->packets[OP_PIECE], 2);
}

/* The answers to a round's probes come several rounds later. */
static void narrowing__of_a_long_path_finds_its_true_size(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    links->rails[0].delay = 100 * MILLISECOND;
    stream_start(links, A, mixed, 4);
    rig_run(rig, 5 * SECOND);
    links->rails[0].mtu = ETHERNET;
    rig_run(rig, 3 * SECOND);
    assert_int_equal(mtu_of(rig, A), ETHERNET);
    links->rails[0].mtu = 4000;
    rig_run(rig, 3 * SECOND);
    assert_int_equal(mtu_of(rig, A), 4000);
    streams_finish(links);
}

static void narrowing__to_more_pieces_than_a_queue_holds_is_followed(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    rig->nodes[A].devices[0]->personality.bytes_per_us = 12500;
    rig->nodes[B].devices[0]->personality.receive_headers = 24;
    links->rails[0].mtu = 300;
    rig_transfer(rig, JUMBO);
    rig_run(rig, 3 * SECOND);
    rig_assert_delivered(rig);
    assert_true(rig->nodes[B].devices[0]->overflows > 0);
}

static void narrowing__under_loss_is_followed(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);

    stream_start(links, A, mixed, 4);
    rig_run(rig, 50 * MILLISECOND);
    links->rails[0].mtu = ETHERNET;
    links->rails[0].loss_percent = 10;
    rig_run(rig, 3 * SECOND);
    streams_finish(links);
    assert_int_equal(mtu_of(rig, A), ETHERNET);
    assert_in_range(links->streams[A].longest_wait, 0, 3 * SECOND);
}

static void narrowing__of_one_link_leaves_the_other_wide(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 2);
    struct stream *stream = stream_start(links, A, mixed, 4);

    links->rails[1].mtu = ETHERNET;
    rig_run(rig, SECOND);
    links->rails[0].longest_carried = links->rails[1].longest_carried = 0;
    rig_run(rig, 200 * MILLISECOND);
    assert_int_equal(links->rails[0].longest_carried, JUMBO);
    assert_int_equal(links->rails[1].longest_carried, ETHERNET);
    assert_int_equal(links->failures_told[A], 0);

    link_set_cut(&links->rails[0], true); /* whose packets must then be cut to fit the other */
    rig_run(rig, SECOND);
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, SECOND);
}

static void handshake__that_shrank_by_chance_is_corrected_at_once(void **state)
{
    struct rig *rig = *state;
    struct personality udp = personality_udp();

    udp.caps.mtu = udp.caps.short_mtu = JUMBO;
    rig_use(rig, udp);
    rig_open(rig);
    rig_script(rig, "a CONNECT", FATE_LOST, 12);
    rig_call(rig, A);
    rig_run(rig, 31 * MILLISECOND);
    assert_in_range(rig_packet(rig, "b CHALLENGE", 0)->length, WIRE_MIN_MTU, 1000);
    assert_int_equal(mtu_of(rig, A), JUMBO);
    assert_int_equal(mtu_of(rig, B), JUMBO);
}

static void narrowing__does_not_revive_a_device_that_dies_meanwhile(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 2);

    stream_start(links, A, mixed, 4);
    rig_run(rig, SECOND);
    links->rails[1].mtu = ETHERNET;
    rig_run(rig, 210 * MILLISECOND);
    assert_int_equal(rig_counters(rig, A)->paths_narrowed, 0);
    device_raise(rig->nodes[A].devices[1], HAL_EVENT_DEAD);
    rig_run(rig, SECOND);
    assert_int_equal(links->returns_told[A], 0);
    streams_finish(links);
}

static void unacknowledged_data__times_out_though_probes_are_answered(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 5;
    struct links *links = links_connect(rig, 1, NULL);

    links->rails[0].dropped_opcode = OP_DATA;
    struct rig_request *receive = rig_receive(rig, B, MIB), *send = rig_send(rig, A, MIB);

    rig_run(rig, 4 * SECOND);
    assert_int_equal(ips_net_error(rig_peer(rig, A)).kind, NET_ERROR_SELECTIVE);
    rig_run(rig, 3 * SECOND);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
    assert_in_range(links->packets[OP_DATA], 1, 300);
}

static void unacknowledged_data__is_waited_for_while_the_receiver_is_not_ready(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = 2;
    links_connect(rig, 1, NULL);
    rig_send(rig, A, 1000);
    memory_refuse_all();
    rig_run(rig, 6 * SECOND);
    memory_set_judge(NULL, NULL);
    assert_true(rig_counters(rig, B)->rnr_naks_sent > 1000);
    rig_receive(rig, B, 1000);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

/* The sizes of an idle connection's own parts are pinned in scale.c. */
static void idle_peer__keeps_nothing_of_a_narrow_path(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_with_jumbo_frames(rig, 1);
    const struct conn *conn = conn_of_peer(rig_peer(rig, A));

    assert_false(conn->has_paths);
    links->rails[0].mtu = ETHERNET;
    rig_transfer(rig, MIB);
    rig_run(rig, 500 * MILLISECOND);
    assert_true(conn->has_paths);
    rig_run(rig, 4 * SECOND);
    rig_assert_delivered(rig);
    assert_int_equal(mtu_of(rig, A), ETHERNET);
    assert_int_equal(timers_next_due(&rig->world.events), NEVER);
    for (unsigned side = 0; side < SIDES; side++) {
        assert_int_equal(rig->nodes[side].ips->path_sets.count, 0);
        node_check_idle(&rig->nodes[side]);
    }
    links->rails[0].mtu = UINT32_MAX;
    rig_transfer(rig, MIB);
    rig_run(rig, 200 * MILLISECOND);
    assert_int_equal(mtu_of(rig, A), JUMBO);
}

RIG_GROUP("path MTU", RIG_TEST(narrowing__is_followed_and_undone),
          RIG_TEST(narrowing__draws_few_resends),
          RIG_TEST(narrowing__that_has_lasted_is_undone_within_three_seconds),
          RIG_TEST(narrowing__of_a_lone_packet_is_followed),
          RIG_TEST(narrowing__of_a_long_path_finds_its_true_size),
          RIG_TEST(narrowing__to_more_pieces_than_a_queue_holds_is_followed),
          RIG_TEST(narrowing__under_loss_is_followed),
          RIG_TEST(narrowing__of_one_link_leaves_the_other_wide),
          RIG_TEST(handshake__that_shrank_by_chance_is_corrected_at_once),
          RIG_TEST(narrowing__does_not_revive_a_device_that_dies_meanwhile),
          RIG_TEST(unacknowledged_data__times_out_though_probes_are_answered),
          RIG_TEST(unacknowledged_data__is_waited_for_while_the_receiver_is_not_ready),
          RIG_TEST(idle_peer__keeps_nothing_of_a_narrow_path))
