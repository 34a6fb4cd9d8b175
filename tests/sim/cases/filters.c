/* The checksum, the fault points, and the counters. */
#include "cases/tid.h"
#include "ptl_ips/wire.h"

#include <stdio.h>

enum { PACKET = 1392 }; /* over UDP, with a checksum */

static struct rig *with_checksums(struct rig *rig)
{
    rig->specs[A].config.checksum = rig->specs[B].config.checksum = true;
    rig_connect(rig);
    return rig;
}

static void transfer(struct rig *rig, uint32_t length)
{
    rig_transfer(rig, length);
    rig_run_until_idle(rig);
    rig_assert_delivered(rig);
}

static uint32_t crc_bit_by_bit(const void *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;

    for (size_t bit = 0; bit < 8 * length; bit++) {
        bool carry = (crc ^ ((const uint8_t *)bytes)[bit / 8] >> bit % 8) & 1;

        crc = crc >> 1 ^ (carry ? 0xedb88320 : 0);
    }
    return ~crc;
}

static void checksum__follows_the_payload_twice(void **state)
{
    struct rig *rig = with_checksums(*state);
    uint32_t trailer[2];

    transfer(rig, 101);
    const struct packet *packet = rig_packet(rig, "a EAGER", 0);

    assert_int_equal(packet->length, 104 + sizeof(trailer));
    memcpy(trailer, packet->payload + 104, sizeof(trailer));
    assert_int_equal(crc_bit_by_bit("123456789", 9), 0xcbf43926);
    assert_int_equal(trailer[0],
                     crc_bit_by_bit((const uint8_t *)packet + offsetof(struct packet, header),
                                    sizeof(packet->header) + 104));
    assert_int_equal(trailer[1], trailer[0]);
}

static void flip_payload(struct packet *packet)
{
    packet->payload[7] ^= 0x10;
}

static void flip_tag(struct packet *packet)
{
    packet->header.word[WORD_TAG] ^= 0x100;
}

static void flip_second_copy(struct packet *packet)
{
    packet->payload[packet->length - 1] ^= 1;
}

static void checksum__a_mismatch_is_a_loss(void **state)
{
    struct rig *rig = with_checksums(*state);

    rig_edit_once(rig, "a EAGER 0", flip_tag);
    rig_edit_once(rig, "a EAGER 1", flip_payload);
    rig_edit_once(rig, "a EAGER 2", flip_second_copy);
    transfer(rig, 4 * PACKET);
    assert_int_equal(rig_count(rig, "b NAK 0 buffered"), 1);
    assert_non_null(strstr(rig_log(rig), "; a EAGER 0; a EAGER 1; a EAGER 2!; b ACK 4"));
    assert_int_equal(rig_counters(rig, B)->damaged, 3);
}

static void checksum__a_damaged_hello_is_a_loss_too(void **state)
{
    struct rig *rig = *state;

    rig_edit_once(rig, "a CONNECT", flip_payload);
    with_checksums(rig);
    assert_int_equal(rig_count(rig, "b REFUSE"), 0);
    assert_int_equal(rig_counters(rig, B)->damaged, 1);
}

static void checksum__covers_large_messages_on_an_adapter(void **state)
{
    struct rig *rig = with_checksums(tid_rig(state));

    rig_edit_once(rig, "a DATA/1 2", flip_payload);
    transfer(rig, 2 * REGION);
    assert_int_equal(rig_count(rig, "b REGION"), 0);
    assert_int_equal(rig_count(rig, "a DATA/1 2"), 2);
}

static void checksum__on_one_side_only_is_refused(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.checksum = true;
    rig_open(rig);
    rig_call(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, A)->error, STATUS_REFUSED);
    rig_call(rig, B);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, B)->error, STATUS_REFUSED);
    assert_string_equal(rig_log(rig), "a CONNECT; b REFUSE; b CONNECT; a REFUSE");
}

/* Returns how many faults were injected into 40 small messages, 40 eager runs and 10 regions. */
static uint64_t suffer(struct rig *rig, enum side side, enum fault_point point)
{
    rig->specs[A].config.network_eager_limit = REGION;
    rig->specs[side].config.fault_one_in[point] = 5;
    rig->specs[A].personality.dma_slots = 1000;
    rig_connect(rig);
    for (unsigned i = 0; i < 40; i++) {
        rig_transfer(rig, 100);
        rig_transfer(rig, REGION);
    }
    transfer(rig, 10 * REGION);
    assert_int_not_equal(rig_counters(rig, side)->faults_injected, 0);
    return rig_counters(rig, side)->faults_injected;
}

/* Of those that carry messages. */
static unsigned packets_on_the_link(struct rig *rig)
{
    return rig_count(rig, "a EAGER") + rig_count(rig, "a OFFER") + rig_count(rig, "a EXPECTED") +
           rig_count(rig, "a DATA");
}

enum { PACKETS_NEEDED = 40 + 40 * 4 + 1 + 10 * 4 };

static void fault_points__recvlost(void **state)
{
    struct rig *rig = tid_rig(state);

    suffer(rig, B, POINT_RECEIVE);
    assert_true(packets_on_the_link(rig) > PACKETS_NEEDED);
    assert_int_equal(packets_on_the_link(rig), rig_counters(rig, A)->packets_sent);
}

static void fault_points__piosend(void **state)
{
    struct rig *rig = tid_rig(state);

    suffer(rig, A, POINT_PIO_SEND);
    assert_int_not_equal(rig_count(rig, "b NAK"), 0);
    assert_int_equal(rig_count(rig, "a EAGER/1") + rig_count(rig, "a EXPECTED"), 40 * 4 + 10 * 4);
    assert_true(packets_on_the_link(rig) < rig_counters(rig, A)->packets_sent);
}

static void fault_points__dmasend_works_with_suppressed_headers(void **state)
{
    struct rig *rig = tid_rig(state);
    uint64_t lost = suffer(rig, A, POINT_DMA_SEND);

    assert_int_not_equal(rig_count(rig, "b NAK/1"), 0);
    assert_int_not_equal(rig_count(rig, "b RESUME"), 0);
    assert_int_equal(packets_on_the_link(rig) + lost, rig_counters(rig, A)->packets_sent);
}

static void only_delays(struct rig *rig, enum fault_point point)
{
    suffer(rig, A, point);
    assert_int_not_equal(rig_counters(rig, A)->stalls, 0);
    assert_int_equal(packets_on_the_link(rig), PACKETS_NEEDED);
}

static void fault_points__piobusy(void **state)
{
    only_delays(tid_rig(state), POINT_PIO_BUSY);
}

static void fault_points__dmabusy(void **state)
{
    only_delays(tid_rig(state), POINT_DMA_BUSY);
}

static void record_run(void **state, uint32_t seed, char log[RIG_LOG_BYTES])
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].config.fault_seed = seed;
    suffer(rig, A, POINT_DMA_SEND);
    snprintf(log, RIG_LOG_BYTES, "%s", rig_log(rig));
    rig_teardown(state);
    rig_setup(state);
}

static void fault_points__repeat_with_their_seed(void **state)
{
    static char first[RIG_LOG_BYTES], again[RIG_LOG_BYTES], other[RIG_LOG_BYTES];

    record_run(state, 7, first);
    record_run(state, 7, again);
    record_run(state, 8, other);
    assert_string_equal(first, again);
    assert_string_not_equal(first, other);
}

static void counters__agree_with_the_link(void **state)
{
    struct rig *rig = tid_rig(state);

    rig->specs[A].config.network_eager_limit = REGION;
    rig_connect(rig);
    const struct ips_counters *a = rig_counters(rig, A), *b = rig_counters(rig, B);

    rig_lose_once(rig, "a EAGER/1 1");
    rig_lose_once(rig, "a EXPECTED t1.3");
    rig_script(rig, "a TINY", FATE_CONGESTED, 1);
    transfer(rig, REGION);
    transfer(rig, 2 * REGION);
    rig->nodes[A].devices[0]->full_until = rig->world.now + MILLISECOND;
    transfer(rig, 1);
    device_raise(rig->nodes[A].devices[0], HAL_EVENT_RESET);
    rig_peer(rig, A)->ops->reset(rig_peer(rig, A));
    rig_run_until_idle(rig);

    assert_int_equal(a->packets_sent, packets_on_the_link(rig) + rig_count(rig, "a TINY"));
    assert_int_equal(a->packets_resent, 2);
    assert_int_equal(a->probes_sent, rig_count(rig, "a PROBE") + rig_count(rig, "a POLL"));
    assert_int_not_equal(a->stalls, 0);
    assert_int_equal(a->device_resets, 1);
    assert_int_equal(b->acks_sent, rig_count(rig, "b ACK"));
    assert_int_equal(b->naks_sent, rig_count(rig, "b NAK"));
    assert_int_equal(b->window_naks_sent, 1);
    assert_int_equal(b->windows_opened, 2);
    assert_int_equal(b->congested, 1);
    assert_int_equal(a->connects + b->connects, 2);
    assert_int_equal(a->disconnects + b->disconnects, 2);
}

RIG_GROUP("filters", RIG_TEST(checksum__follows_the_payload_twice),
          RIG_TEST(checksum__a_mismatch_is_a_loss),
          RIG_TEST(checksum__a_damaged_hello_is_a_loss_too),
          RIG_TEST(checksum__covers_large_messages_on_an_adapter),
          RIG_TEST(checksum__on_one_side_only_is_refused), RIG_TEST(fault_points__recvlost),
          RIG_TEST(fault_points__piosend),
          RIG_TEST(fault_points__dmasend_works_with_suppressed_headers),
          RIG_TEST(fault_points__piobusy), RIG_TEST(fault_points__dmabusy),
          RIG_TEST(fault_points__repeat_with_their_seed), RIG_TEST(counters__agree_with_the_link))
