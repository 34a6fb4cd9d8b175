/* The connected socket that a UDP device gives a peer with which it takes turns. */
#include "support/udp_rig.h"

#include "hal_udp/socket.h"

#include <errno.h>
#include <unistd.h>

enum { SMALL = 8, LARGE = 1000, RUN_PACKETS = 16, FRAGMENT = 1024 };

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
static struct hal_packet poll_for_bytes(struct hal *hal, uint32_t psn, const uint8_t *payload,
                                        uint32_t length)
{
    uint64_t deadline = clock_now() + DEADLINE;
    struct hal_packet packet;

    while (!hal->ops->receive(hal, &packet, 1))
        assert_true(clock_now() < deadline);
    assert_int_equal(packet.status, HAL_RECEIVED);
    assert_int_equal(header_psn(packet.header), psn);
    assert_int_equal(packet.length, length);
    assert_memory_equal(packet.payload, payload, length);
    return packet;
}

static struct hal_packet poll_for(struct hal *hal, uint32_t psn, uint32_t length)
{
    return poll_for_bytes(hal, psn, data + 1, length);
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

static void send_run(struct hal *from, const struct hal *to)
{
    struct hal_header header = header_for(0, false, 0);

    assert_true(from->ops->send_bulk(
        from, from->ops->route(from, to->locator, 0, 0),
        &(struct hal_bulk){ &header, data, RUN_PACKETS * FRAGMENT, FRAGMENT, 0 }));
}

/* Returns how many of its packets were without a time of arrival. */
static unsigned poll_for_run(struct hal *hal)
{
    unsigned untimed = 0;

    for (uint32_t psn = 0; psn < RUN_PACKETS; psn++)
        untimed += !poll_for_bytes(hal, psn, data + (size_t)psn * FRAGMENT, FRAGMENT).arrived;
    return untimed;
}

/* Reports answer a fast stream too, but only after several of its datagrams. */
static void dialogue__does_not_begin_with_a_fast_stream(void **state)
{
    (void)state;
    for (unsigned turn = 0; turn < 2 * DIALOGUE_LEAST_TURNS; turn++) {
        pass(ours, theirs, turn, LARGE);
        pass(ours, theirs, turn, LARGE);
        pass(theirs, ours, turn, SMALL);
        assert_true(dialogue_of(ours)->fd < 0 && dialogue_of(theirs)->fd < 0);
    }
    for (unsigned psn = 0; psn < 2 * DIALOGUE_LEAST_TURNS; psn++)
        pass(ours, theirs, psn, SMALL);
    assert_true(dialogue_of(ours)->fd < 0 && dialogue_of(theirs)->fd < 0);
    begin_dialogue(ours, theirs);
    assert_false(dialogue_of(ours)->has_notes);
}

/* Congestion control needs their times. */
static void dialogue__carries_runs_in_turn_with_their_times(void **state)
{
    (void)state;
    need_option(SOL_SOCKET, SO_TIMESTAMPNS);
    take_turns(ours, theirs, 2 * DIALOGUE_LEAST_TURNS, LARGE);
    for (unsigned turn = 0; turn < 2 * DIALOGUE_TURNS_TO_REPAY; turn++) {
        send_run(ours, theirs);
        assert_int_equal(poll_for_run(theirs), 0);
        pass(theirs, ours, turn, SMALL);
        assert_true(dialogue_of(ours)->is_connected && dialogue_of(theirs)->is_connected);
    }
}

static void dialogue__keeps_notes_only_while_there_are_long_datagrams(void **state)
{
    (void)state;
    begin_dialogue(ours, theirs);
    take_turns(ours, theirs, 3 * DIALOGUE_LEAST_TURNS, LARGE);
    assert_true(dialogue_of(ours)->is_connected && dialogue_of(ours)->has_notes);
    take_turns(ours, theirs, DIALOGUE_TURNS_TO_REPAY + 2 * DIALOGUE_LEAST_TURNS, SMALL);
    assert_true(dialogue_of(ours)->is_connected && !dialogue_of(ours)->has_notes);
}

static void dialogue__with_notes_loses_nothing_of_the_runs_that_end_it(void **state)
{
    enum { RUNS = 3 };

    (void)state;
    need_option(SOL_SOCKET, SO_TIMESTAMPNS);
    take_turns(ours, theirs, 2 * DIALOGUE_LEAST_TURNS, LARGE);
    assert_true(dialogue_of(ours)->is_connected);
    for (unsigned run = 0; run < RUNS; run++)
        send_run(theirs, ours);
    for (unsigned run = 0; run < RUNS; run++)
        assert_int_equal(poll_for_run(ours), 0);
    assert_false(dialogue_of(ours)->is_connected || dialogue_of(theirs)->is_connected);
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
    (void)state;
    begin_dialogue(ours, theirs);
    send_run(theirs, ours);
    for (uint32_t psn = 0; psn < RUN_PACKETS; psn++)
        expect_packet(ours, header_for(psn, false, psn * FRAGMENT), data + (size_t)psn * FRAGMENT,
                      FRAGMENT);
    pass(theirs, ours, RUN_PACKETS, LARGE);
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
        CASE(dialogue__does_not_begin_with_a_fast_stream),
        CASE(dialogue__carries_runs_in_turn_with_their_times),
        CASE(dialogue__keeps_notes_only_while_there_are_long_datagrams),
        CASE(dialogue__with_notes_loses_nothing_of_the_runs_that_end_it),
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
