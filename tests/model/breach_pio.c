/* Breaks the rules of the PIO ring, of a packet's header and of the receive registers. */
#include "scenario.h"

static struct client me;
static struct head head;
static uint8_t data[PAGE];

static void prepare(unsigned length)
{
    client_open(&me);
    head = head_for(&me, &me, length);
}

static void expect_halt(void)
{
    AWAIT(*me.credits & HALTED);
}

static void expect_discard(unsigned length)
{
    pio_send(&me, &head, data, length);
    pio_flush(&me);
    REQUIRE(!client_has_arrival(&me));
}

static void send_and_halt(unsigned length)
{
    expect_discard(length);
    REQUIRE(*me.credits & HALTED);
}

BREACH(pio_sop_missing, "")
{
    prepare(0);
    block_write(me.pio, 0, &head);
    expect_halt();
}

BREACH(pio_sop_in_body, "")
{
    prepare(64);
    block_write(me.sop, 0, &head);
    block_write(me.sop, 1, data);
    expect_halt();
}

BREACH(pio_no_credit, "")
{
    prepare(0);
    pio_send(&me, &head, NULL, 0);
    pio_flush(&me);
    block_write(me.sop, 0, &head);
    expect_halt();
}

BREACH(pio_no_credit__long_packet, "--credits 16")
{
    prepare(1024);
    block_write(me.sop, 0, &head);
    expect_halt();
}

BREACH(pio_outside_ring, "--credits 101")
{
    prepare(0);
    block_write(me.pio, 101, data);
    expect_halt();
}

BREACH(pio_too_short, "")
{
    prepare(0);
    head.pbc--;
    send_and_halt(0);
}

BREACH(pio_lengths, "")
{
    prepare(0);
    head.dwords = htobe16(16);
    send_and_halt(0);
}

BREACH(pio_bypass, "")
{
    prepare(0);
    head.pbc |= BIT(28);
    send_and_halt(0);
}

BREACH(pio_test_bits, "")
{
    prepare(0);
    head.pbc |= BIT(23);
    send_and_halt(0);
}

BREACH(pio_pacing, "--no-static-rate")
{
    prepare(0);
    head.pbc |= BIT(32);
    send_and_halt(0);
}

BREACH(pio_not_kdeth, "")
{
    prepare(0);
    head.bth[1] ^= htobe32(BIT(23));
    send_and_halt(0);
}

BREACH(pio_pkey, "")
{
    prepare(0);
    head.bth[0] ^= htobe32(2);
    send_and_halt(0);
}

BREACH(pio_job_key, "")
{
    prepare(0);
    head.job_key++;
    send_and_halt(0);
}

BREACH(send_opcode, "")
{
    prepare(0);
    head.bth[0] ^= htobe32(BIT(30));
    send_and_halt(0);
}

BREACH(send_next_header, "")
{
    prepare(0);
    head.lane |= htobe16(3);
    send_and_halt(0);
}

BREACH(send_vl, "")
{
    prepare(0);
    head.pbc ^= BIT(13);
    send_and_halt(0);
}

BREACH(send_slid, "--lmc 1")
{
    prepare(0);
    head.slid = htobe16(me.lid + 2);
    send_and_halt(0);
}

BREACH(pio_pkey_unset, "")
{
    client_map(&me, 0);
    head = head_for(&me, &me, 0);
    send_and_halt(0);
}

BREACH(send_too_long, "--mtu 2048")
{
    prepare(2052);
    send_and_halt(2052);
}

BREACH(send_hcrc, "")
{
    prepare(0);
    head.pbc |= BIT(27);
    expect_discard(0);
}

BREACH(header_head, "")
{
    prepare(0);
    me.registers[HEADER_HEAD] = 1;
    expect_discard(0);
}

BREACH(eager_head, "")
{
    prepare(64);
    me.registers[EAGER_HEAD] = me.info.egrtids;
    pio_send(&me, &head, data, 64);
    REQUIRE(client_receive(&me).rhf & BIT(59));
}
