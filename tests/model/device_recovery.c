/* Halt, freeze, the link, events, and the faults of single packets. */
#include "scenario.h"

#include <string.h>

static struct client me;
static uint8_t data[64];

static void send_numbered(unsigned number)
{
    struct head head = head_for(&me, &me, sizeof(data));

    head.bth[2] = htobe32(number);
    pio_send(&me, &head, data, sizeof(data));
    pio_flush(&me);
}

static void expect_number(unsigned number)
{
    REQUIRE(be32toh(client_receive(&me).head.bth[2]) == number);
}

static void echo(unsigned number)
{
    send_numbered(number);
    expect_number(number);
}

static void reset(void)
{
    REQUIRE(device_call(me.fd, HFI1_IOCTL_CTXT_RESET, NULL) == 0 && *me.credits == 0);
    me.written = 0;
}

static void restart_queue(void)
{
    REQUIRE(me.registers[HEADER_HEAD] == 0);
    me.next_entry = 0;
    me.sequence = 1;
}

static void acknowledge(uint64_t events)
{
    REQUIRE(*me.events == events);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_ACK_EVENT, &events) == 0 && *me.events == 0);
}

static void start_and_inject(const char *event)
{
    client_open(&me);
    echo(1);
    inject(event);
}

SCENARIO(halt_and_reset, "", "fault_halt=1 resets=1 pio_packets=2")
{
    start_and_inject("halt");
    REQUIRE(*me.credits & HALTED && *me.events == 0);
    send_numbered(2);
    reset();
    echo(3);
}

SCENARIO(reset_needs_a_halt, "", "resets=0")
{
    client_open(&me);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_CTXT_RESET, NULL) == ENOLCK);
}

SCENARIO(freeze_and_reset, "--sdma-delay 100000000", "fault_freeze=1 sdma_aborts=1")
{
    struct sdma request;

    client_open(&me);
    echo(1);
    sdma_prepare(&request, head_for(&me, &me, 0), data, 64, 64);
    REQUIRE(sdma_submit(&me, &request) == 0);
    inject("freeze");
    REQUIRE(me.completions[0].status == ERROR && me.completions[0].errcode == (uint32_t)-2);
    send_numbered(2);
    reset();
    restart_queue();
    acknowledge(BIT(0));
    echo(3);
}

SCENARIO(freeze_while_halted_leaves_receive_stopped, "", "dropped_stopped=1")
{
    start_and_inject("halt");
    inject("freeze");
    reset();
    send_numbered(2);
    AWAIT(device_call(me.fd, HFI1_IOCTL_CREDIT_UPD, NULL) == 0 && BITS(*me.credits, 10, 0) == 2);
    REQUIRE(device_call(me.fd, HFI1_IOCTL_RECV_CTRL, &(int){ 1 }) == 0);
    restart_queue();
    echo(3);
}

SCENARIO(receive_is_stopped_late_in_a_freeze, "--freeze-time 1000", "")
{
    start_and_inject("halt");
    inject("freeze");
    reset();
    REQUIRE(device_call(me.fd, HFI1_IOCTL_RECV_CTRL, &(int){ 1 }) == 0);
    send_numbered(2);
    AWAIT(device_call(me.fd, HFI1_IOCTL_CREDIT_UPD, NULL) == 0 && BITS(*me.credits, 10, 0) == 2);
    REQUIRE(!client_has_arrival(&me));
}

SCENARIO(tail_updates_may_hide_the_sequence, "--tail-hides-sequence", "")
{
    start_and_inject("freeze");
    reset();
    restart_queue();
    send_numbered(2);
    AWAIT(me.registers[HEADER_TAIL] != 0);
    REQUIRE(!client_has_arrival(&me));
}

SCENARIO(slot_may_stay_busy_after_ecomm, "--busy-after-ecomm", "sdma_aborts=1")
{
    struct sdma request;

    start_and_inject("link-down");
    sdma_prepare(&request, head_for(&me, &me, 0), data, 64, 64);
    REQUIRE(sdma_submit(&me, &request) == ECOMM);
    AWAIT(me.completions[0].status == ERROR);
    REQUIRE(me.completions[0].errcode == (uint32_t)-2);
}

SCENARIO(each_step_of_a_recovery_is_struck, "--strike-recovery 1",
         "struck_acks=1 struck_resets=1 struck_starts=1 faults=6")
{
    start_and_inject("freeze");
    REQUIRE(device_call(me.fd, HFI1_IOCTL_ACK_EVENT, &(uint64_t){ BIT(0) }) == 0);
    inject("freeze");
    REQUIRE(device_call(me.fd, HFI1_IOCTL_RECV_CTRL, &(int){ 1 }) == 0);
    inject("freeze");
    REQUIRE(device_call(me.fd, HFI1_IOCTL_CTXT_RESET, NULL) == 0);
}

SCENARIO(link_goes_and_returns, "", "management_packets=16 lost_management_packets=0")
{
    struct sdma request;

    start_and_inject("link-down");
    REQUIRE(!(me.status[1] & 0x40) && sysfs_number("ports/1/phys_state") == 2);
    sdma_prepare(&request, head_for(&me, &me, 0), data, 64, 64);
    REQUIRE(sdma_submit(&me, &request) == ECOMM);
    REQUIRE(me.completions[0].status == ERROR && me.completions[0].errcode == ECOMM);
    reset();
    restart_queue();
    acknowledge(BIT(0) | BIT(1));
    send_numbered(2);
    REQUIRE(!client_has_arrival(&me));
    inject("link-up");
    expect_number(2);
    REQUIRE(me.status[1] & 0x40 && sysfs_number("ports/1/state") == 4);
}

SCENARIO(link_drop_mends_itself, "--link-outage 1", "fault_link_drop=1")
{
    start_and_inject("link-drop");
    reset();
    restart_queue();
    echo(2);
}

SCENARIO(fatal_error_is_final, "", "")
{
    start_and_inject("fatal");
    REQUIRE(me.status[0] & 0x200 && device_call(me.fd, HFI1_IOCTL_CTXT_RESET, NULL) == ENODEV);
    REQUIRE(device_assign(device_open(), VERSION, 0) == EIO);
}

SCENARIO(port_events, "", "")
{
    start_and_inject("lid-change@1");
    acknowledge(BIT(2));
    REQUIRE(sysfs_number("ports/1/lid") == 0xbfff);
    me.lid = 0xbfff;
    echo(2);
    inject("lmc-change");
    inject("sl-change");
    acknowledge(BIT(3));
    REQUIRE(sysfs_number("ports/1/sl2sc/0") == 2);
}

SCENARIO(packets_vanish, "", "faults=3")
{
    static const char *const faults[] = { "loss", "headers-full", "rhf-hcrc" };

    client_open(&me);
    for (unsigned i = 0; i < 3; i++) {
        inject(faults[i]);
        send_numbered(1);
        echo(2);
    }
}

SCENARIO(packet_is_duplicated, "", "fault_duplicate=1")
{
    start_and_inject("duplicate");
    echo(2);
    expect_number(2);
}

SCENARIO(packet_is_overtaken, "", "fault_reorder=1")
{
    start_and_inject("reorder");

    /* The first block comes last, so the two packets leave together. */
    struct head head = head_for(&me, &me, 0);
    unsigned first = me.written++;
    send_numbered(3);
    head.bth[2] = htobe32(2);
    block_write(me.sop, first, &head);
    expect_number(3);
    expect_number(2);
}

SCENARIO(each_rhf_error, "", "faults=12")
{
    static const struct {
        const char *fault;
        unsigned type, high_bits; /* 63:53 */
    } cases[] = {
        { "rhf-kdeth-length", 1, 1 },
        { "rhf-link-uncorrectable", 1, 2 },
        { "rhf-link", 1, 4 },
        { "eager-full", 1, 64 },
        { "rhf-length", 1, 128 },
        { "rhf-ecc", 1, 256 },
        { "damage", 1, 1024 },
        { "rhf-opcode", 3, 1 << 3 },
        { "rhf-kdeth-short", 3, 2 << 3 },
        { "rhf-version", 3, 4 << 3 },
        { "rhf-context", 3, 5 << 3 },
        { "rhf-kdeth-tid", 3, 6 << 3 },
    };

    client_open(&me);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        inject(cases[i].fault);
        send_numbered(i);

        struct arrival arrival = client_receive(&me);
        REQUIRE(arrival.type == cases[i].type && arrival.rhf >> 53 == cases[i].high_bits);
        REQUIRE(!arrival.payload || memcmp(arrival.payload, data, sizeof(data)) != 0);
    }
}

/* Another fault may strike at any step.  If one reset ends two, the next finds nothing to do. */
static void recover(void)
{
    uint64_t events = *me.events;

    REQUIRE(device_call(me.fd, HFI1_IOCTL_ACK_EVENT, &events) == 0);
    int error = device_call(me.fd, HFI1_IOCTL_CTXT_RESET, NULL);

    REQUIRE(error == 0 || error == ENOLCK);
    if (!error)
        me.written = 0;
    AWAIT(me.status[1] & 0x40);
}

/* Sends without heed of what arrives, and recovers from every halt and freeze. */
static void flood(unsigned packets)
{
    uint8_t *page = pages_map(1);

    client_open(&me);
    uint32_t tid = tid_for_page(&me, page);
    for (unsigned i = 0; i < packets; i++) {
        struct head head = head_for(&me, &me, sizeof(data));
        head.bth[2] = htobe32(1 << 11 | i % 2048);
        head.software[0] = i;
        if (i % 2)
            head_aim(&head, tid, 0);
        pio_send(&me, &head, data, sizeof(data));
        pio_flush(&me);
        while (*me.credits & HALTED || *me.events)
            recover();
    }
}

DEFINE_SCENARIO("traffic", short_flood, "", "")
{
    flood(1000);
}

DEFINE_SCENARIO("traffic", long_flood, "", "")
{
    flood(30000);
}
