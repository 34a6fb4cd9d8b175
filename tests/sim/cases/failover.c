/* Links that die and return, among several. */
#include "links.h"

#include "ptl_ips/wire.h"

static const uint32_t mixed[] = { 8, 300 * KIB, 1000, 40 * KIB, 100 * KIB + 3, 0 };
static const uint32_t small[] = { 64, 0 };

static void assert_told(const struct links *links, enum side side, unsigned failures,
                        unsigned returns)
{
    assert_int_equal(links->failures_told[side], failures);
    assert_int_equal(links->returns_told[side], returns);
}

/* The link is down for 1.2 s.  The slow links take up to 100 ms for the messages themselves. */
static void suffer_outage(struct links *links, unsigned rail, bool from_a, bool from_b)
{
    struct link *link = &links->rails[rail];

    memset(links->failures_told, 0, sizeof(links->failures_told));
    memset(links->returns_told, 0, sizeof(links->returns_told));
    link->is_cut_from[A] = from_a;
    link->is_cut_from[B] = from_b;
    rig_run(links->rig, 1200 * MILLISECOND);
    assert_told(links, A, 1, 0);
    assert_told(links, B, 1, 0);
    link_set_cut(link, false);
    rig_run(links->rig, 600 * MILLISECOND);
    assert_told(links, A, 1, 1);
    assert_told(links, B, 1, 1);
    assert_true(link_bytes_in(links, link, A, 200 * MILLISECOND) > 500 * KIB);
}

static void survive_every_outage(struct rig *rig, unsigned rails, bool is_two_way)
{
    struct links *links = links_connect(rig, rails, NULL);

    stream_start(links, A, mixed, 4);
    if (is_two_way)
        stream_start(links, B, mixed, 2);
    rig_run(rig, 100 * MILLISECOND);
    for (unsigned rail = 0; rail < rails; rail++) {
        for (unsigned ways = 1; ways <= 3; ways++)
            suffer_outage(links, rail, ways & 1, ways & 2);
    }
    streams_finish(links);
    assert_in_range(links->streams[A].longest_wait, 400 * MILLISECOND, SECOND);
    assert_in_range(links->streams[B].longest_wait, 0, SECOND);
}

/* As on a real adapter, DMA does not keep PIO waiting for room. */
static void use_adapter(struct rig *rig, struct personality adapter)
{
    adapter.send_room = 4 * MIB;
    rig_use(rig, adapter);
}

static void outage__of_any_udp_link(void **state)
{
    survive_every_outage(*state, 2, true);
}

static void long_outage__of_any_of_four_udp_links(void **state)
{
    survive_every_outage(*state, 4, true);
}

static void outage__of_any_rail_with_dma(void **state)
{
    use_adapter(*state, personality_adapter());
    survive_every_outage(*state, 2, true);
}

static void outage__of_any_rail_with_tids(void **state)
{
    struct rig *rig = *state;

    use_adapter(rig, personality_tids());
    survive_every_outage(rig, 2, false);
    assert_true(rig_counters(rig, B)->windows_revoked > 0);
}

static void long_outage__of_any_of_four_rails_with_tids(void **state)
{
    use_adapter(*state, personality_tids());
    survive_every_outage(*state, 4, true);
}

/* Its receiver has nothing unacknowledged, and so no timeout to warn it. */
static void outage__moves_the_acknowledgements_of_a_pure_receiver(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    links->rails[0].is_cut_from[B] = true;
    rig_receive(rig, B, 64);
    struct rig_request *send = rig_send_at(rig, A, 64, LEVEL_DELIVERED);

    rig_run(rig, SECOND);
    assert_null(send->handle);
    rig_assert_delivered(rig);
}

static void outage__moves_small_messages_and_brings_them_back(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);
    struct stream *stream = stream_start(links, A, small, 1);

    links->rails[0].delay = links->rails[1].delay = MILLISECOND;
    assert_int_equal(link_bytes_in(links, &links->rails[1], A, SECOND), 0);
    link_set_cut(&links->rails[0], true);
    rig_run(rig, 10 * SECOND);
    link_set_cut(&links->rails[0], false);
    rig_run(rig, SECOND);
    assert_int_equal(link_bytes_in(links, &links->rails[1], A, SECOND), 0);
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, SECOND);
    assert_told(links, A, 1, 1);
}

static void outage__of_one_link_as_the_other_returns(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);
    struct stream *stream = stream_start(links, A, mixed, 4);

    for (unsigned turn = 0; turn < 4; turn++) {
        link_set_cut(&links->rails[turn % 2], true);
        link_set_cut(&links->rails[!(turn % 2)], false);
        rig_run(rig, 1100 * MILLISECOND);
    }
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, SECOND);
    assert_told(links, A, 4, 3);
}

static void dead_device__hands_over_at_once(void **state)
{
    struct rig *rig = *state;

    use_adapter(rig, personality_tids());
    struct links *links = links_connect(rig, 3, NULL);
    struct stream *stream = stream_start(links, A, mixed, 4);

    rig_run(rig, 50 * MILLISECOND);
    device_raise(rig->nodes[A].devices[0], HAL_EVENT_DEAD);
    rig_run(rig, MILLISECOND);
    assert_told(links, A, 1, 0);
    rig_run(rig, SECOND);
    device_raise(rig->nodes[B].devices[1], HAL_EVENT_DEAD);
    rig_run(rig, SECOND);
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, SECOND);
    assert_told(links, A, 2, 0);
    assert_told(links, B, 2, 0);
}

static void dead_device__is_left_by_the_peer_though_it_still_carries_packets(void **state)
{
    struct rig *rig = *state;

    use_adapter(rig, personality_tids());
    struct links *links = links_connect(rig, 2, NULL);
    struct stream *stream = stream_start(links, A, mixed, 4);

    device_raise(rig->nodes[A].devices[1], HAL_EVENT_DEAD);
    rig->nodes[A].devices[1]->is_dead = false;
    rig_run(rig, SECOND);
    streams_finish(links);
    assert_in_range(stream->longest_wait, 0, SECOND);
    assert_told(links, B, 1, 0);
}

static void heavy_loss__is_no_outage(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    stream_start(links, A, mixed, 4);
    stream_start(links, B, small, 1);
    for (unsigned percent = 10; percent <= 30; percent += 10) {
        links->rails[0].loss_percent = percent;
        rig_run(rig, 3 * SECOND);
        links->rails[1].loss_percent = percent;
        rig_run(rig, percent * percent * SECOND / 20);
    }
    streams_finish(links);
    for (unsigned side = 0; side < SIDES; side++) {
        assert_told(links, side, 0, 0);
        assert_int_equal(rig_counters(rig, side)->paths_narrowed, 0);
    }
}

/* The link that is down keeps surveys going. */
static void full_device__is_no_outage(void **state)
{
    static const uint32_t large[] = { MIB, 0 };
    struct rig *rig = *state;
    struct personality udp = personality_udp();

    udp.send_room = 1;
    rig_use(rig, udp);
    struct links *links = links_connect(rig, 3, (const uint32_t[]){ 3, 2, 1 });

    stream_start(links, A, large, 4);
    stream_start(links, B, large, 4);
    link_set_cut(&links->rails[1], true);
    rig_run(rig, 10 * SECOND);
    streams_finish(links);
    assert_true(rig_counters(rig, A)->stalls > 1000);
    assert_told(links, A, 1, 0);
    assert_told(links, B, 1, 0);
}

/* Eager messages load only the first link, and its probes wait behind them at the receiver. */
static void peer_short_of_cpu__is_no_outage(void **state)
{
    static const uint32_t eager[] = { 60 * KIB, 0 }, speeds[] = { 1000, 1000 };
    struct rig *rig = *state;
    struct personality without_gro = personality_udp();

    without_gro.most_at_once = 8;
    without_gro.receive_room = without_gro.caps.queue_bytes = MIB;
    without_gro.receive_headers = 1024;
    rig_use(rig, without_gro);
    struct links *links = links_connect(rig, 2, speeds);

    stream_start(links, A, eager, STREAM_MOST_DEPTH);
    rig_run(rig, 100 * MILLISECOND);
    for (unsigned pass = 0; pass < 100; pass++) {
        rig->nodes[B].away_until = rig->world.now + 40 * MILLISECOND;
        rig_run(rig, 40 * MILLISECOND);
    }
    streams_finish(links);
    assert_told(links, A, 0, 0);
    assert_told(links, B, 0, 0);
    assert_in_range(links->streams[A].longest_wait, 40 * MILLISECOND, 200 * MILLISECOND);
}

static void stopped_peer__is_no_outage_and_gets_few_probes(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    stream_start(links, A, mixed, 4);
    rig_run(rig, 100 * MILLISECOND);
    rig->nodes[B].away_until = rig->world.now + 20 * SECOND;
    rig_run(rig, 20 * SECOND + 100 * MILLISECOND);
    assert_in_range(links->packets[OP_PATH_PROBE], 1, 20 * 20);
    streams_finish(links);
    assert_told(links, A, 0, 0);
    assert_told(links, B, 0, 0);
}

static void last_path__takes_the_connection_with_it(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.peer_timeout_s = rig->specs[B].config.peer_timeout_s = 5;
    struct links *links = links_connect(rig, 2, NULL);
    struct stream *stream = stream_start(links, A, mixed, 4);

    link_set_cut(&links->rails[0], true);
    rig_run(rig, 8 * SECOND);
    link_set_cut(&links->rails[1], true);
    rig_run(rig, 4 * SECOND);
    assert_int_equal(stream->failed, 0);
    streams_end(links, 4 * SECOND);
    rig_run(rig, 2 * SECOND);
    assert_true(stream->failed > 0);
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
    assert_int_equal(rig_peer(rig, B)->state, PEER_DOWN);
    assert_told(links, A, 1, 0);
}

static void call_again_at_both_addresses(struct rig *rig)
{
    struct hal_address addresses[] = { hal_address_of(rig->nodes[B].devices[0]->hal.locator),
                                       hal_address_of(rig->nodes[B].devices[1]->hal.locator) };

    peer_set_idle(rig_peer(rig, A));
    assert_int_equal(
        ips_connect_at(rig->nodes[A].ips, rig_peer(rig, A), addresses, 2, rig->world.now),
        STATUS_OK);
    node_reschedule(&rig->nodes[A]);
}

static struct links *connect_and_disconnect(struct rig *rig)
{
    struct links *links = links_connect(rig, 2, NULL);

    rig_disconnect(rig, A);
    rig_run_until_idle(rig);
    return links;
}

/* The listener would otherwise take the first link for proven, and lose half a second on it. */
static void call__is_completed_only_on_a_link_that_has_answered(void **state)
{
    struct rig *rig = *state;

    connect_and_disconnect(rig)->rails[0].is_cut_from[B] = true;
    call_again_at_both_addresses(rig);
    rig_run(rig, 10 * MILLISECOND);
    rig_receive(rig, A, 8);
    rig_send(rig, B, 8);
    rig_run(rig, 10 * MILLISECOND);
    rig_assert_delivered(rig);
}

static void rejects__on_one_link_end_no_call_to_a_stopped_peer(void **state)
{
    struct rig *rig = *state;

    connect_and_disconnect(rig)->rails[1].is_rejecting = true;
    rig->nodes[B].away_until = rig->world.now + 5 * SECOND;
    call_again_at_both_addresses(rig);
    rig_run(rig, 6 * SECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
}

static void rejects__on_every_link_end_a_call(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_and_disconnect(rig);

    links->rails[0].is_rejecting = links->rails[1].is_rejecting = true;
    call_again_at_both_addresses(rig);
    rig_run(rig, 3 * SECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
}

static void rejects__on_one_link_end_no_connection_to_a_stopped_peer(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    stream_start(links, A, mixed, 4);
    rig_run(rig, 100 * MILLISECOND);
    links->rails[0].is_rejecting = true;
    rig->nodes[B].away_until = rig->world.now + 5 * SECOND;
    rig_run(rig, 7 * SECOND);
    streams_finish(links);
}

static void rejects__on_every_link_end_a_connection_in_time(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    rig_transfer(rig, MIB);
    rig_run(rig, SECOND);
    rig_receive_from_peer(rig, A, 8);
    links->rails[0].is_rejecting = links->rails[1].is_rejecting = true;
    rig_run(rig, 3 * SECOND);
    assert_int_equal(rig_peer(rig, A)->state, PEER_DOWN);
}

static void restarted_peer__resets_by_a_link_that_is_not_in_use(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    rig_run(rig, SECOND);
    struct rig_request *receive = rig_receive_from_peer(rig, A, 8);

    link_set_cut(&links->rails[0], true);
    rig_restart(rig, B, rig->specs[B].seed + 1);
    rig_run(rig, 3 * SECOND);
    assert_null(receive->handle);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

/* Its address may be another endpoint's. */
static void unproven_link__invites_no_reset(void **state)
{
    struct rig *rig = *state;
    struct links *links = connect_and_disconnect(rig);

    link_set_cut(&links->rails[1], true);
    links->rails[1].resets_invited = 0;
    links->packets[OP_PATH_PROBE] = 0;
    call_again_at_both_addresses(rig);
    rig_run(rig, 10 * MILLISECOND);
    rig->nodes[B].away_until = rig->world.now + SECOND;
    rig_run(rig, SECOND);
    assert_true(links->packets[OP_PATH_PROBE] > 8);
    assert_int_equal(links->rails[1].resets_invited, 0);
}

static void failed_link__invites_no_reset_while_another_answers(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    stream_start(links, A, mixed, 4);
    link_set_cut(&links->rails[1], true);
    rig_run(rig, 2 * SECOND);
    links->rails[1].resets_invited = links->packets[OP_PATH_PROBE] = 0;
    rig_run(rig, 2 * SECOND);
    assert_true(links->packets[OP_PATH_PROBE] > 8);
    assert_int_equal(links->rails[1].resets_invited, 0);
    streams_finish(links);
}

static void link__that_carries_no_payload_is_down(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);
    struct stream *stream = stream_start(links, A, mixed, 4);

    rig_run(rig, 100 * MILLISECOND);
    links->rails[1].mtu = WIRE_MIN_MTU / 2;
    rig_run(rig, 4 * SECOND);
    streams_finish(links);
    assert_told(links, A, 1, 0);
    assert_in_range(stream->longest_wait, 0, 3 * SECOND);
}

static void close__finds_a_link_that_works(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    link_set_cut(&links->rails[0], true);
    rig_disconnect(rig, A);
    rig_run(rig, 100 * MILLISECOND);
    assert_int_equal(rig_peer(rig, B)->state, PEER_DOWN);
    assert_false(ips_has_connections(rig->nodes[A].ips));
}

static void idle_connection__is_not_probed_for_a_link_that_is_down(void **state)
{
    struct rig *rig = *state;
    struct links *links = links_connect(rig, 2, NULL);

    link_set_cut(&links->rails[0], true);
    rig_transfer(rig, MIB);
    rig_run(rig, 5 * SECOND);
    rig_assert_delivered(rig);
    assert_int_equal(timers_next_due(&rig->world.events), NEVER);
}

RIG_GROUP("failover", RIG_TEST(outage__of_any_udp_link),
          RIG_TEST(long_outage__of_any_of_four_udp_links), RIG_TEST(outage__of_any_rail_with_dma),
          RIG_TEST(outage__of_any_rail_with_tids),
          RIG_TEST(long_outage__of_any_of_four_rails_with_tids),
          RIG_TEST(outage__moves_the_acknowledgements_of_a_pure_receiver),
          RIG_TEST(outage__moves_small_messages_and_brings_them_back),
          RIG_TEST(outage__of_one_link_as_the_other_returns),
          RIG_TEST(dead_device__hands_over_at_once),
          RIG_TEST(dead_device__is_left_by_the_peer_though_it_still_carries_packets),
          RIG_TEST(heavy_loss__is_no_outage), RIG_TEST(full_device__is_no_outage),
          RIG_TEST(peer_short_of_cpu__is_no_outage),
          RIG_TEST(stopped_peer__is_no_outage_and_gets_few_probes),
          RIG_TEST(last_path__takes_the_connection_with_it),
          RIG_TEST(call__is_completed_only_on_a_link_that_has_answered),
          RIG_TEST(rejects__on_one_link_end_no_call_to_a_stopped_peer),
          RIG_TEST(rejects__on_every_link_end_a_call),
          RIG_TEST(rejects__on_one_link_end_no_connection_to_a_stopped_peer),
          RIG_TEST(rejects__on_every_link_end_a_connection_in_time),
          RIG_TEST(restarted_peer__resets_by_a_link_that_is_not_in_use),
          RIG_TEST(failed_link__invites_no_reset_while_another_answers),
          RIG_TEST(unproven_link__invites_no_reset),
          RIG_TEST(link__that_carries_no_payload_is_down), RIG_TEST(close__finds_a_link_that_works),
          RIG_TEST(idle_connection__is_not_probed_for_a_link_that_is_down))
