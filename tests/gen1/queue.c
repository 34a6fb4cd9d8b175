/* Full queues and bad packets. */
#include "hal_gen1/queue.h"

#include "rig.h"

#include <stdlib.h>

enum { FLOOD = 400, MARKER = 1000000, LONG = 4096 };

/* Returns when all that @from has sent has met its fate. */
static void let_arrive(struct end *from)
{
    uint64_t peer = from->peer;

    end_aim(from, from->hal->locator);
    end_send(from, MARKER, 0);
    end_expect(from, MARKER, 0);
    end_aim(from, peer);
}

static void full__eager_buffers_lose_payloads_and_recover(void **state)
{
    unsigned lost = 0;
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    for (uint32_t id = 0; id < 50; id++)
        end_send(&a, id, LONG);
    let_arrive(&a);
    for (uint32_t id = 0; id < 50; id++) {
        const struct hal_packet *packet = end_await(&b);

        assert_int_equal(packet->header->word[0], id);
        if (packet->status == HAL_PAYLOAD_LOST)
            lost++;
        else
            assert_packet(packet, id, LONG);
    }
    assert_in_range(lost, 1, 49);
    assert_null(end_poll(&b));
    pair_check(&a, &b, 100);
    pair_close(&a, &b);
}

static void full__header_queue_drops_packets_and_recovers(void **state)
{
    const struct hal_packet *packet;
    uint32_t count = 0;
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    for (uint32_t id = 0; id < FLOOD; id++)
        end_send(&a, id, 0);
    let_arrive(&a);
    while ((packet = end_poll(&b)))
        assert_packet(packet, count++, 0);
    assert_in_range(count, 1, FLOOD - 1);
    pair_check(&a, &b, 100);
    pair_close(&a, &b);
}

/* Payloads whose headers were dropped would leave the ring so.  The model stores none, so the test
 * moves the head and hides the headers itself. */
static void full__eager_ring_that_no_header_refers_to_is_freed(void **state)
{
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    struct gen1 *gen1 = gen1_of(b.hal);

    gen1->registers[ur_rcvegrindexhead] = gen1->queue.eager_head = 1;
    for (uint32_t id = 0; id < 8; id++)
        end_send(&a, id, LONG);
    let_arrive(&a);
    struct hal_packet packet = { .status = HAL_RECEIVED };

    while (packet.status == HAL_RECEIVED) {
        assert_true(gen1_queue_take(&gen1->queue, &packet));
        gen1->queue.eager_head = 1; /* as if the header had been dropped */
    }
    while (end_poll(&b))
        assert_int_equal(b.received[b.received_used - 1].status, HAL_PAYLOAD_LOST);
    pair_check(&a, &b, 100);
    pair_close(&a, &b);
}

/* The model spoils some packets in one way, and STATUS says what they must be reported as. */
static void errors__have_their_status(void **state)
{
    const char *name = getenv("STATUS");
    uint8_t status = name && *name == 'd' ? HAL_DAMAGED : HAL_BAD_HEADER;
    unsigned spoilt = 0;
    struct end a, b;

    (void)state;
    pair_open(&a, &b);
    for (uint32_t id = 0; id < FLOOD; id++) {
        end_send(&a, id, id % 2 * LONG);
        const struct hal_packet *packet = end_await(&b);

        if (packet->status == status)
            spoilt++;
        else
            assert_packet(packet, id, id % 2 * LONG);
    }
    assert_in_range(spoilt, 1, FLOOD - 1);
    pair_close(&a, &b);
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(full__eager_buffers_lose_payloads_and_recover),
    cmocka_unit_test(full__header_queue_drops_packets_and_recovers),
    cmocka_unit_test(full__eager_ring_that_no_header_refers_to_is_freed),
    cmocka_unit_test(errors__have_their_status),
};

const struct cases queue_cases = { tests, ARRAY_SIZE(tests) };
