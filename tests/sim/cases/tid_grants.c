/* TID flows: what is granted as a region, and what is not. */
#include "cases/tid.h"
#include "ptl_ips/wire.h"

static uint32_t granted_bytes(struct rig *rig, const char *pattern, unsigned index)
{
    return rig_packet(rig, pattern, index)->header.word[WORD_GRANTED];
}

static void transfer(struct rig *rig, uint32_t length)
{
    rig_connect(rig);
    rig_transfer(rig, length);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static void tid_flows__only_the_last_header_is_seen(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    uint64_t before = rig_counters(rig, B)->packets_received;

    rig_transfer(rig, REGION);
    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig),
                        "a OFFER 0; b REGION 0; a EXPECTED t0.0; a EXPECTED t0.1; a EXPECTED t0.2; "
                        "a EXPECTED t0.3; b FINISH 1; b PROBE 2; a ACK 2");
    assert_int_equal(rig_counters(rig, B)->packets_received - before, 3);
    assert_int_equal(regions_open_at_b(rig), 0);
    rig_assert_delivered(rig);
}

static void tid_flows__unaligned_ends_are_granted_plainly(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_receive_at(rig, B, 100 + REGION + 33, HAL_PAGE - 100);
    rig_send(rig, A, 100 + REGION + 33);
    rig_run_until_idle(rig);
    assert_int_equal(granted_bytes(rig, "b GRANT", 0), 100);
    assert_int_equal(granted_bytes(rig, "b REGION", 0), REGION);
    assert_int_equal(granted_bytes(rig, "b GRANT", 1), 33);
    rig_assert_delivered(rig);
}

static void tid_flows__a_short_remainder_is_granted_plainly(void **state)
{
    struct rig *rig = tid_rig(state);

    transfer(rig, REGION + 3 * HAL_PAGE);
    assert_int_equal(rig_count(rig, "b REGION"), 1);
    assert_int_equal(granted_bytes(rig, "b GRANT", 0), 3 * HAL_PAGE);
}

static void tid_flows__a_peer_holds_four_regions_at_most(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_transfer(rig, 10 * REGION);
    run_until_sent(rig, "a EXPECTED", 1);
    assert_int_equal(regions_open_at_b(rig), 4);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "b REGION"), 10);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 40);
    rig_assert_delivered(rig);
}

static void tid_flows__regions_are_striped_over_rails(void **state)
{
    struct rig *rig = tid_rig(state);
    unsigned on_first_rail = 0;

    rig->specs[A].rails = rig->specs[B].rails = 2;
    transfer(rig, 8 * REGION);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 32);
    for (unsigned i = 0; i < 32; i++)
        on_first_rail +=
            rig_packet(rig, "a EXPECTED", i)->to == rig->nodes[B].devices[0]->hal.locator;
    assert_int_equal(on_first_rail, 16);
}

static void tid_flows__a_region_that_is_refused_is_granted_plainly(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].personality.flows = 1;
    transfer(rig, 2 * REGION);
    assert_int_equal(rig_count(rig, "b REGION"), 1);
    assert_int_equal(rig_count(rig, "a DATA"), 4);
    assert_int_equal(rig_counters(rig, B)->windows_refused, 1);
}

static void tid_flows__a_list_of_tids_fits_one_packet(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[B].config.mtu = 256;
    rig->specs[B].personality.caps.grant_size = 64 * HAL_PAGE;
    rig->specs[B].personality.tid_pages = 1;
    transfer(rig, 64 * HAL_PAGE);
    assert_int_equal(rig_packet(rig, "b REGION", 0)->length, 256);
    assert_int_equal(granted_bytes(rig, "b REGION", 0), 60 * HAL_PAGE);
}

static void tid_flows__need_both_ends(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.caps.has_regions = false;
    transfer(rig, REGION);
    assert_int_equal(rig_count(rig, "b REGION"), 0);
}

static void tid_flows__need_a_sender_whose_psn_holds_the_generation(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.caps.psn_bits = 24;
    transfer(rig, REGION);
    assert_int_equal(rig_count(rig, "b REGION"), 0);
}

static void tid_flows__a_sender_without_dma_sends_what_it_can(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.caps.has_dma = false;
    rig->specs[A].personality.caps.short_mtu = HAL_PAGE / 2;
    rig->specs[A].personality.send_room = 1;
    transfer(rig, REGION);
    assert_int_equal(rig_count(rig, "a EXPECTED"), 8);
    assert_int_equal(rig_count(rig, "b RESUME"), 0);
}

static void tid_flows__a_send_waits_for_the_device(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.dma_release_delay = 10 * MILLISECOND;
    rig_connect(rig);
    struct rig_request *receive = rig_receive(rig, B, REGION), *send = rig_send(rig, A, REGION);

    rig_run_until_idle(rig);
    assert_true(send->completed > receive->completed + 9 * MILLISECOND);
    rig_assert_delivered(rig);
}

static void tid_flows__a_stopped_sender_loses_its_regions(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_transfer(rig, 6 * REGION);
    rig->nodes[A].away_until = rig->world.now + 5 * SECOND;
    rig_run(rig, 3 * SECOND);
    assert_int_equal(regions_open_at_b(rig), 0);
    assert_int_equal(rig_counters(rig, B)->windows_revoked, 4);
    rig_run(rig, 3 * SECOND);
    assert_int_equal(rig_count(rig, "b REGION"), 4);
    assert_int_equal(rig_count(rig, "a DATA"), 24);
    rig_assert_delivered(rig);
}

static void tid_flows__a_reset_of_the_device_revokes_them(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_transfer(rig, REGION);
    run_until_sent(rig, "b REGION", 1);
    device_raise(rig->nodes[B].devices[0], HAL_EVENT_RESET);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "b FINISH 1 revoked"), 1);
    assert_int_equal(rig_count(rig, "a DATA"), 4);
    rig_assert_delivered(rig);
}

/* The DATA that takes the region's place never leaves, so it has no wait of its own. */
static void tid_flows__a_revoked_send_still_waits_for_the_device(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].personality.dma_release_delay = 10 * MILLISECOND;
    rig->specs[A].personality.dma_slots = 1;
    rig_connect(rig);
    rig_receive(rig, B, REGION);
    struct rig_request *send = rig_send(rig, A, REGION);

    run_until_sent(rig, "a EXPECTED", 4);
    device_raise(rig->nodes[B].devices[0], HAL_EVENT_RESET);
    rig_run(rig, MILLISECOND);
    assert_int_equal(rig_count(rig, "b FINISH 1 revoked"), 1);
    rig_disconnect(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_count(rig, "a DATA"), 0);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    assert_true(send->completed > rig_time_of(rig, "a EXPECTED", 3) + 10 * MILLISECOND);
}

/* The rig's teardown finds any byte that lands later. */
static void tid_flows__a_disconnect_frees_them(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    struct rig_request *receive = rig_receive(rig, B, 2 * REGION),
                       *send = rig_send(rig, A, 2 * REGION);

    run_until_sent(rig, "a EXPECTED", 1);
    rig_peer(rig, B)->ops->reset(rig_peer(rig, B));
    rig_reap(&rig->nodes[B]);
    assert_int_equal(regions_open_at_b(rig), 0);
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
    rig_run_until_idle(rig);
    assert_int_equal(send->error, STATUS_UNREACHABLE);
    node_check_idle(&rig->nodes[A]);
}

static void lengthen_a_tid(struct packet *region)
{
    region->payload[sizeof(struct wire_region)]++;
}

static void tid_flows__a_region_that_makes_no_sense_ends_the_connection(void **state)
{
    struct rig *rig = tid_rig(state);

    rig_connect(rig);
    rig_edit_once(rig, "b REGION", lengthen_a_tid);
    struct rig_request *receive = rig_transfer(rig, REGION);

    rig_run_until_idle(rig);
    assert_string_equal(rig_log(rig), "a OFFER 0; b REGION 0; a CLOSE; b RESET");
    assert_int_equal(receive->error, STATUS_UNREACHABLE);
}

RIG_GROUP("TID grants", RIG_TEST(tid_flows__only_the_last_header_is_seen),
          RIG_TEST(tid_flows__unaligned_ends_are_granted_plainly),
          RIG_TEST(tid_flows__a_short_remainder_is_granted_plainly),
          RIG_TEST(tid_flows__a_peer_holds_four_regions_at_most),
          RIG_TEST(tid_flows__regions_are_striped_over_rails),
          RIG_TEST(tid_flows__a_region_that_is_refused_is_granted_plainly),
          RIG_TEST(tid_flows__a_list_of_tids_fits_one_packet), RIG_TEST(tid_flows__need_both_ends),
          RIG_TEST(tid_flows__need_a_sender_whose_psn_holds_the_generation),
          RIG_TEST(tid_flows__a_sender_without_dma_sends_what_it_can),
          RIG_TEST(tid_flows__a_send_waits_for_the_device),
          RIG_TEST(tid_flows__a_stopped_sender_loses_its_regions),
          RIG_TEST(tid_flows__a_reset_of_the_device_revokes_them),
          RIG_TEST(tid_flows__a_revoked_send_still_waits_for_the_device),
          RIG_TEST(tid_flows__a_disconnect_frees_them),
          RIG_TEST(tid_flows__a_region_that_makes_no_sense_ends_the_connection))
