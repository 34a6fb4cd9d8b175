/* PIO, the header queue, eager buffers and eager SDMA. */
#include "scenario.h"

#include <string.h>

static struct client me;
static uint8_t data[3 * PAGE];

static void send_numbered(unsigned number, unsigned length)
{
    struct head head = head_for(&me, &me, length);

    head.software[0] = number;
    pio_send(&me, &head, data + number % 64, length);
}

/* Enough to wrap the PIO ring, the credit count, the header queue and the eager buffers. */
static void echo_many(void)
{
    client_open(&me);
    fill_pattern(data, sizeof(data));
    for (unsigned i = 0; i < 300; i++) {
        unsigned length = i * 52 % 2048;
        send_numbered(i, length);
        pio_flush(&me);

        struct arrival arrival = client_receive(&me);
        REQUIRE(arrival.type == 1 && arrival.rhf >> 53 == 0 && arrival.head.software[0] == i);
        REQUIRE(arrival.length == length && !arrival.payload == !length);
        if (arrival.payload) {
            REQUIRE(memcmp(arrival.payload, data + i % 64, length) == 0);
            me.registers[EAGER_HEAD] = BITS(arrival.rhf, 26, 16);
        }
    }
}

#define SMALL "--credits 101 --header-count 64 --eager-count 8 --eager-size 16384"

SCENARIO(rings_wrap, SMALL, "pio_packets=300")
{
    echo_many();
}

SCENARIO(rings_wrap_with_tail, SMALL " --dma-rtail --header-size 64 --no-multi-packet", "")
{
    echo_many();
    REQUIRE(me.tail);
}

SCENARIO(starting_receive_clears_only_the_copy_of_the_tail, "--dma-rtail", "")
{
    client_open(&me);
    send_numbered(0, 0);
    AWAIT(me.registers[HEADER_TAIL] != 0);
    REQUIRE(*me.tail == me.registers[HEADER_TAIL]);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_RECV_CTRL, &(int){ 1 }) == 0);
    REQUIRE(*me.tail == 0 && me.registers[HEADER_TAIL] != 0);
}

SCENARIO(packet_waits_for_all_its_blocks, "", "pio_packets=1")
{
    client_open(&me);

    struct head head = head_for(&me, &me, 128);
    block_write(me.pio, 2, data);
    block_write(me.sop, 0, &head);
    pio_flush(&me);
    REQUIRE(!client_has_arrival(&me));
    block_write(me.pio, 1, data);
    REQUIRE(client_receive(&me).length == 128);
}

SCENARIO(credits_return_lazily, "--credits 100", "credit_returns=3")
{
    client_open(&me);
    send_numbered(0, 31 * 64);
    pio_flush(&me);
    REQUIRE(*me.credits == 0);
    send_numbered(1, 0);
    AWAIT(*me.credits == (33 | BIT(13)));

    struct head head = head_for(&me, &me, 0);
    head.pbc |= BIT(25);
    pio_send(&me, &head, NULL, 0);
    AWAIT(*me.credits == (34 | BIT(12)));
    send_numbered(2, 0);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_CREDIT_UPD, NULL) == 0);
    REQUIRE(*me.credits == (35 | BIT(15)));
}

SCENARIO(full_header_queue_drops, "--header-count 64", "dropped_headers_full=7")
{
    client_open(&me);
    for (unsigned i = 0; i < 70; i++)
        send_numbered(i, 0);
    pio_flush(&me);
    for (unsigned i = 0; i < 63; i++)
        REQUIRE(client_receive(&me).head.software[0] == i);
    REQUIRE(!client_has_arrival(&me));
}

SCENARIO(full_eager_ring_keeps_header, "--eager-count 8 --no-multi-packet", "dropped_eager_full=1")
{
    client_open(&me);
    for (unsigned i = 0; i < 9; i++) {
        send_numbered(i, 64);
        struct arrival arrival = client_receive(&me);
        REQUIRE(arrival.type == 1 && !arrival.payload == (i == 8));
        REQUIRE(BITS(arrival.rhf, 59, 59) == (i == 8));
    }
    me.registers[EAGER_HEAD] = 1;
    send_numbered(9, 64);
    REQUIRE(client_receive(&me).payload == me.eager);
}

SCENARIO(strays_are_dropped, "--no-integrity",
         "dropped_job_key=1 dropped_no_route=1 dropped_no_context=1")
{
    client_open(&me);

    struct head heads[4];
    for (unsigned i = 0; i < 4; i++)
        heads[i] = head_for(&me, &me, 0);
    heads[0].job_key++;
    heads[1].dlid = htobe16(999);
    heads[2].bth[1] ^= htobe32(1);
    heads[3].kdeth = 0;
    for (unsigned i = 0; i < 4; i++)
        pio_send(&me, &heads[i], NULL, 0);

    struct arrival arrival = client_receive(&me);
    REQUIRE(arrival.type == 3 && BITS(arrival.rhf, 58, 56) == 4);
}

SCENARIO(every_lid_of_an_lmc_arrives, "--lmc 2", "dropped_no_route=1")
{
    client_open(&me);
    REQUIRE(sysfs_number("ports/1/lid_mask_count") == 2 && me.lid % 4 == 0);
    for (unsigned i = 0; i <= 4; i++) {
        struct head head = head_for(&me, &me, 0);
        head.slid = htobe16(me.lid + i % 4);
        head.dlid = htobe16(me.lid + i);
        pio_send(&me, &head, NULL, 0);
        pio_flush(&me);
        REQUIRE(i == 4 ? !client_has_arrival(&me) : client_receive(&me).head.dlid == head.dlid);
    }
}

static void split_eager(uint32_t last_psn)
{
    enum { LENGTH = 2 * PAGE + 5 };
    struct sdma request;

    client_open(&me);
    fill_pattern(data, sizeof(data));
    sdma_prepare(&request, head_for(&me, &me, 0), data + 1, LENGTH, PAGE);
    request.head.bth[2] = htobe32(last_psn);
    request.head.software[6] = 1000;
    request.vectors[1].iov_len = 7;
    request.vectors[request.count++] = (struct iovec){ data + 8, LENGTH - 7 };
    REQUIRE(sdma_submit(&me, &request) == 0 && me.completions[0].status != FREE);

    const uint32_t psns[] = { last_psn, 0, 1 | BIT(31) };
    for (unsigned k = 0; k < 3; k++) {
        struct arrival arrival = client_receive(&me);
        REQUIRE(be32toh(arrival.head.bth[2]) == psns[k]);
        REQUIRE(arrival.head.software[6] == 1000 + k * PAGE);
        REQUIRE(arrival.length == (k < 2 ? PAGE : 8));
        REQUIRE(memcmp(arrival.payload, data + 1 + k * PAGE, k < 2 ? PAGE : 5) == 0);
    }
    AWAIT(me.completions[0].status == COMPLETE);
}

SCENARIO(sdma_splits_eager, "", "sdma_packets=3")
{
    split_eager(0x7fffffff);
}

SCENARIO(sdma_wraps_short_psn, "--no-extended-psn", "")
{
    split_eager(0xffffff);
}

SCENARIO(gpu_driver_takes_both_heads, "--driver vendor-gpu", "sdma_packets=2")
{
    struct sdma request;
    uint8_t longer[sizeof(request.first) + 2] = { 0 };

    client_open(&me);
    sdma_prepare(&request, head_for(&me, &me, 0), data, 64, 64);
    REQUIRE(me.info.runtime_flags & BIT(63) && sdma_submit(&me, &request) == 0);
    request.first.info.ctrl++;
    request.first.info.comp_idx++;
    memcpy(longer, &request.first.info, 8);
    memcpy(longer + 10, &request.head, sizeof(request.head));
    request.vectors[0] = (struct iovec){ longer, sizeof(longer) };
    REQUIRE(writev(me.fd, request.vectors, 2) == 1);
    AWAIT(me.completions[1].status == COMPLETE);
}

SCENARIO(writev_counts_requests, "", "sdma_requests=2 sdma_packets=2")
{
    struct sdma requests[2];
    struct iovec vectors[4];

    client_open(&me);
    for (size_t i = 0; i < 2; i++) {
        sdma_prepare(&requests[i], head_for(&me, &me, 0), data, 64, 64);
        requests[i].first.info.comp_idx = i;
        requests[i].first.info.ctrl |= 2 << 8;
        memcpy(requests[i].first.head, &requests[i].head, sizeof(struct head));
        memcpy(&vectors[2 * i], requests[i].vectors, 2 * sizeof(struct iovec));
    }
    REQUIRE(writev(me.fd, vectors, 4) == 2);
    AWAIT(me.completions[0].status == COMPLETE && me.completions[1].status == COMPLETE);
}
