/* Breaks the rules of SDMA. */
#include "scenario.h"

static struct client me;
static struct sdma request;
static uint8_t data[2 * PAGE];
static uint32_t tidinfos[2];

static void prepare(unsigned length, unsigned fragment)
{
    client_open(&me);
    sdma_prepare(&request, head_for(&me, &me, 0), data, length, fragment);
}

static void prepare_expected(unsigned length, unsigned fragment)
{
    prepare(length, fragment);
    tidinfos[0] = tid_for_page(&me, pages_map(1));
    sdma_expect(&request, tidinfos, 1);
}

/* The slot stays as it was. */
static void expect_early_refusal(int error)
{
    REQUIRE(sdma_submit(&me, &request) == error);
    REQUIRE(me.completions[0].status == FREE);
}

static void expect_refusal(int error)
{
    REQUIRE(sdma_submit(&me, &request) == error);
    REQUIRE(me.completions[0].status == ERROR && me.completions[0].errcode == (uint32_t)error);
}

static void expect_completion(void)
{
    REQUIRE(sdma_submit(&me, &request) == 0);
    AWAIT(me.completions[0].status == COMPLETE);
}

BREACH(sdma_disabled, "--no-sdma")
{
    prepare(128, 64);
    expect_early_refusal(EINVAL);
}

BREACH(sdma_head, "")
{
    prepare(128, 64);
    request.vectors[0].iov_len--;
    expect_early_refusal(EINVAL);
}

BREACH(sdma_extension, "--driver vendor-2024")
{
    prepare(128, 64);
    request.first.info.ctrl |= BIT(15);
    expect_early_refusal(EINVAL);
}

BREACH(sdma_vectors, "")
{
    prepare(128, 64);
    request.vectors[1].iov_len = 0;
    expect_refusal(EINVAL);
}

BREACH(sdma_vectors__miscounted, "")
{
    prepare(128, 64);
    request.first.info.ctrl |= 4 << 8;
    expect_early_refusal(EINVAL);
}

BREACH(sdma_vector_end, "--driver linux-5.15")
{
    prepare(128, 64);
    request.vectors[1].iov_len = 64;
    request.vectors[request.count++] = (struct iovec){ data + 64, 64 };
    expect_completion();
    request.vectors[1].iov_len = 61;
    request.vectors[2] = (struct iovec){ data + 61, 67 };
    expect_refusal(EFAULT);
}

BREACH(sdma_slot, "")
{
    prepare(128, 64);
    request.first.info.comp_idx = me.info.sdma_ring_size;
    expect_early_refusal(EINVAL);
}

BREACH(sdma_slot_busy, "--sdma-delay 100000000")
{
    prepare(128, 64);
    REQUIRE(sdma_submit(&me, &request) == 0);
    REQUIRE(sdma_submit(&me, &request) == EBADSLT);
}

BREACH(sdma_ring_full, "--sdma-delay 100000000 --sdma-ring 2")
{
    prepare(128, 64);
    REQUIRE(sdma_submit(&me, &request) == 0);
    request.first.info.comp_idx = 1;
    REQUIRE(sdma_submit(&me, &request) == ENOSPC);
}

BREACH(sdma_fragsize, "")
{
    prepare(128, 72);
    expect_refusal(EINVAL);
}

BREACH(sdma_first_payload, "")
{
    prepare(128, 64);
    head_set_length(&request.head, 128);
    expect_refusal(EINVAL);
}

BREACH(sdma_pkey, "")
{
    prepare(128, 64);
    request.head.bth[0] ^= htobe32(2);
    expect_refusal(EINVAL);
}

BREACH(send_vl__sdma, "")
{
    prepare(128, 64);
    request.head.pbc ^= BIT(13);
    expect_refusal(EINVAL);
}

BREACH(send_slid__sdma, "")
{
    prepare(64, 64);
    request.head.slid = htobe16(me.lid + 1);
    expect_completion();
    REQUIRE(!client_has_arrival(&me));
}

BREACH(sdma_no_packets, "")
{
    prepare(128, 64);
    request.first.info.npkts = 0;
    expect_refusal(EINVAL);
}

BREACH(sdma_data_short, "")
{
    prepare(128, 64);
    request.first.info.npkts++;
    expect_refusal(EFAULT);
}

BREACH(sdma_odd_length, "--driver-minor 1")
{
    prepare(65, 64);
    expect_refusal(EINVAL);
}

BREACH(sdma_tid_template, "")
{
    prepare_expected(128, 64);
    request.head.kdeth ^= BIT(16);
    expect_refusal(EINVAL);
}

BREACH(sdma_tid_overrun, "")
{
    prepare_expected(128, 128);
    request.head.kdeth |= (PAGE - 64) / 4;
    expect_refusal(EINVAL);
}

BREACH(sdma_tid_list, "")
{
    prepare_expected(2 * PAGE, PAGE);
    expect_refusal(EINVAL);
}

BREACH(sdma_tid_offset, "")
{
    prepare_expected(128, 64);
    tidinfos[0] += 31; /* now 128 KiB, whose offsets count in 64 bytes */
    head_set_length(&request.head, 60);
    expect_completion();
}

BREACH(sdma_buffer_changed, "--sdma-delay 1000000")
{
    prepare(128, 64);
    REQUIRE(sdma_submit(&me, &request) == 0);
    data[100] = 1;
    AWAIT(me.completions[0].status == COMPLETE);
}
