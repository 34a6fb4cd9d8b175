/* The connected socket that a UDP device gives a peer with which it takes turns. */
#include "support/udp_rig.h"

#include "hal_udp/socket.h"

#include <errno.h>
#include <unistd.h>

enum { SMALL = 8, LARGE = 1000 };

static struct hal *ours, *theirs;

static int open_two(void **state)
{
    (void)state;
    ours = open_device(true);
    theirs = open_device(true);
    return 0;
}

static int close_two(void **state)
{
    (void)state;
    ours->ops->close(ours);
    if (theirs)
        theirs->ops->close(theirs);
    return 0;
}

static const struct dialogue *dialogue_of(struct hal *hal)
{
    return &udp_of(hal)->dialogue;
}

/* Without the sleep that would end a dialogue. */
static struct hal_packet poll_for(struct hal *hal, uint32_t psn, uint32_t length)
{
    uint64_t deadline = clock_now() + DEADLINE;
    struct hal_packet packet;

    while (!hal->ops->receive(hal, &packet, 1))
        assert_true(clock_now() < deadline);
    assert_int_equal(packet.status, HAL_RECEIVED);
    assert_int_equal(header_psn(packet.header), psn);
    assert_int_equal(packet.length, length);
    assert_memory_equal(packet.payload, data + 1, length);
    return packet;
}

static void pass(struct hal *from, struct hal *to, uint32_t psn, uint32_t length)
{
    send_packet(from, locate(from, to), psn, length);
    struct hal_packet packet = poll_for(to, psn, length);

    assert_int_equal((uint64_t)packet.source << 16 | packet.source_port, from->locator);
}

static void take_turns(struct hal *one, struct hal *other, unsigned turns, uint32_t length)
{
    for (unsigned turn = 0; turn < turns; turn++) {
        pass(one, other, turn, length);
        pass(other, one, turn, length);
    }
}

static void begin_dialogue(struct hal *one, struct hal *other)
{
    take_turns(one, other, 2 * DIALOGUE_LEAST_TURNS, SMALL);
    assert_true(dialogue_of(one)->is_connected && dialogue_of(other)->is_connected);
}

static void dialogue__begins_only_with_small_packets_in_turn(void **state)
{
    (void)state;
    take_turns(ours, theirs, 2 * DIALOGUE_LEAST_TURNS, LARGE);
    for (unsigned psn = 0; psn < 2 * DIALOGUE_LEAST_TURNS; psn++)
        pass(ours, theirs, psn, SMALL);
    assert_true(dialogue_of(ours)->fd < 0 && dialogue_of(theirs)->fd < 0);
    begin_dialogue(ours, theirs);
}

static void dialogue__works_over_ipv6(void **state)
{
    struct hal *one[HAL_MAX_RAILS], *other[HAL_MAX_RAILS];

    (void)state;
    open_both_families("::1,lo", true, one);
    open_both_families("::1,lo", true, other);
    begin_dialogue(one[0], other[0]);
    for (unsigned rail = 0; rail < 2; rail++) {
        one[rail]->ops->close(one[rail]);
        other[rail]->ops->close(other[rail]);
    }
}

static void dialogue__lets_no_other_socket_share_the_port(void **state)
{
    static const int options[] = { SO_REUSEPORT, SO_REUSEADDR };
    struct sockaddr_in address = loopback_address(ours->locator);

    (void)state;
    begin_dialogue(ours, theirs);
    for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
        int fd = socket(AF_INET, SOCK_DGRAM, 0);

        assert_true(udp_set_option(fd, SOL_SOCKET, options[i], 1));
        assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), -1);
        assert_int_equal(errno, EADDRINUSE);
        close(fd);
    }
}

static void dialogue__ends_for_another_peer_and_then_takes_longer_to_begin(void **state)
{
    struct hal *third = open_device(true);

    (void)state;
    begin_dialogue(ours, theirs);
    pass(third, ours, 7, SMALL);
    assert_false(dialogue_of(ours)->is_connected);
    take_turns(ours, theirs, DIALOGUE_LEAST_TURNS + 8, SMALL);
    assert_true(dialogue_of(ours)->fd < 0);
    begin_dialogue(ours, theirs);
    third->ops->close(third);
}

static void dialogue__lets_others_in_though_its_own_packet_is_always_waiting(void **state)
{
    enum { OTHERS_PSN = 7 };
    struct hal *third = open_device(true);
    uint64_t deadline = clock_now() + DEADLINE;
    struct hal_packet packet;

    (void)state;
    begin_dialogue(ours, theirs);
    send_packet(third, ours->locator, OTHERS_PSN, SMALL);
    do {
        assert_true(clock_now() < deadline);
        pass(ours, theirs, 0, SMALL);
        send_packet(theirs, ours->locator, 0, SMALL);
        fd_wait(&(struct pollfd){ .fd = dialogue_of(ours)->fd, .events = POLLIN }, 1, DEADLINE);
        assert_int_equal(ours->ops->receive(ours, &packet, 1), 1);
    } while (header_psn(packet.header) != OTHERS_PSN);
    poll_for(ours, 0, SMALL);
    third->ops->close(third);
}

/* Its socket has no GRO, and so gets the packets one by one. */
static void dialogue__loses_nothing_of_the_bulk_that_ends_it(void **state)
{
    enum { PACKETS = 20, FRAGMENT = 1024 };
    struct hal_header header = header_for(0, false, 0);

    (void)state;
    begin_dialogue(ours, theirs);
    assert_true(theirs->ops->send_bulk(
        theirs, theirs->ops->route(theirs, ours->locator, 0, 0),
        &(struct hal_bulk){ &header, data, PACKETS * FRAGMENT, FRAGMENT, 0 }));
    for (uint32_t psn = 0; psn < PACKETS; psn++)
        expect_packet(ours, header_for(psn, false, psn * FRAGMENT), data + (size_t)psn * FRAGMENT,
                      FRAGMENT);
    pass(theirs, ours, PACKETS, LARGE);
    assert_true(dialogue_of(ours)->fd < 0);
}

static void dialogue__ends_before_a_sleep_with_its_packets_delivered(void **state)
{
    (void)state;
    begin_dialogue(ours, theirs);
    send_packet(theirs, ours->locator, 1, SMALL);
    fd_wait(&(struct pollfd){ .fd = dialogue_of(ours)->fd, .events = POLLIN }, 1, DEADLINE);
    assert_int_equal(ours->ops->prepare_sleep(ours), 0);
    poll_for(ours, 1, SMALL);
    expect_nothing(ours);
    send_packet(theirs, ours->locator, 2, SMALL);
    expect_packet(ours, header_for(2, false, 0), data + 1, SMALL);
}

/* The peer's disconnected socket is kept: it takes no packet, and no other test gets its port. */
static void dialogue__gives_way_to_the_bounces_of_a_peer_that_has_gone(void **state)
{
    (void)state;
    begin_dialogue(ours, theirs);
    uint64_t gone = theirs->locator, deadline = clock_now() + DEADLINE;
    struct hal_packet packet;

    send_packet(theirs, ours->locator, 1, SMALL);
    dialogue_end(udp_of(theirs));
    int holder = dup(dialogue_of(theirs)->fd);

    theirs->ops->close(theirs);
    theirs = NULL;
    send_packet(ours, gone, 2, SMALL);
    poll_for(ours, 1, SMALL);
    do {
        assert_true(clock_now() < deadline);
        send_packet(ours, gone, 3, SMALL);
    } while (!ours->ops->receive(ours, &packet, 1));
    assert_int_equal(packet.status, HAL_BOUNCED);
    close(holder);
}

#define CASE(function) cmocka_unit_test_setup_teardown(function, open_two, close_two)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(dialogue__begins_only_with_small_packets_in_turn),
        CASE(dialogue__works_over_ipv6),
        CASE(dialogue__lets_no_other_socket_share_the_port),
        CASE(dialogue__ends_for_another_peer_and_then_takes_longer_to_begin),
        CASE(dialogue__lets_others_in_though_its_own_packet_is_always_waiting),
        CASE(dialogue__loses_nothing_of_the_bulk_that_ends_it),
        CASE(dialogue__ends_before_a_sleep_with_its_packets_delivered),
        CASE(dialogue__gives_way_to_the_bounces_of_a_peer_that_has_gone),
    };

    return cmocka_run_group_tests(tests, fill_data, NULL);
}
