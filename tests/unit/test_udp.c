/* The UDP device, on loopback. */
#include "support/udp_rig.h"

#include <netinet/ip.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { FIRST_OFFSET = 1000 };

static void udp_send__delivers_every_length_padded_with_zeroes(void **state)
{
    struct hal *from = open_device(true), *to = open_device(true);

    (void)state;
    assert_int_equal(to->locator >> 16, INADDR_LOOPBACK);
    assert_int_equal(to->caps.mtu % to->caps.granule, 0);
    for (uint32_t length = 0; length <= from->caps.short_mtu; length++) {
        send_packet(from, to->locator, length, length);
        struct hal_packet packet =
            expect_packet(to, header_for(length, false, 0), data + 1, length);

        assert_true(to->ops->is_from(to, &packet, from->locator));
        assert_false(to->ops->is_from(to, &packet, from->locator + (1 << 16)));
    }
    expect_nothing(to);
    from->ops->close(from);
    to->ops->close(to);
}

/* The PSNs wrap on the way. */
static void check_bulk(struct hal *from, struct hal *to, uint32_t length, uint32_t fragment)
{
    uint32_t psn = HEADER_PSN_MASK - 2, offset = 0;
    bool wants_ack = length % 2;
    struct hal_header header = header_for(psn, wants_ack, FIRST_OFFSET);
    const uint8_t *start = data + sizeof(data) - length;

    assert_true(from->ops->send_bulk(from, from->ops->route(from, locate(from, to), 0, 0),
                                     &(struct hal_bulk){ &header, start, length, fragment, 0 }));
    do {
        uint32_t bytes = MIN(fragment, length - offset);

        header = header_for(psn++, wants_ack && offset + bytes == length, FIRST_OFFSET + offset);
        expect_packet(to, header, start + offset, bytes);
        offset += bytes;
    } while (offset < length);
    expect_nothing(to);
}

static void udp_open__lets_ip_fragment_nothing(void **state)
{
    struct hal *hal = open_device(true);
    socklen_t length = sizeof(int);
    int mode;

    (void)state;
    assert_int_equal(getsockopt(hal->fd, IPPROTO_IP, IP_MTU_DISCOVER, &mode, &length), 0);
    assert_int_equal(mode, IP_PMTUDISC_PROBE);
    hal->ops->close(hal);
}

/* QEMU's user mode passes on only the first. */
static bool gives_all_memory_figures(int fd)
{
    uint32_t figures[2];
    socklen_t length = sizeof(figures);

    return !getsockopt(fd, SOL_SOCKET, SO_MEMINFO, figures, &length) && length == sizeof(figures);
}

static void udp_overruns__counts_what_a_full_socket_drops(void **state)
{
    enum { SENT = 50 };
    struct hal *from = open_device(true), *to = open_device(true);
    uint32_t received = 0;

    (void)state;
    if (!gives_all_memory_figures(to->fd)) {
        from->ops->close(from);
        to->ops->close(to);
        skip();
    }
    assert_int_equal(setsockopt(to->fd, SOL_SOCKET, SO_RCVBUF, &(int){ 4096 }, sizeof(int)), 0);
    assert_int_equal(to->ops->overruns(to), 0);
    for (uint32_t psn = 0; psn < SENT; psn++)
        send_packet(from, to->locator, psn, 200);
    while (received + to->ops->overruns(to) < SENT)
        expect_packet(to, header_for(received++, false, 0), data + 1, 200);
    expect_nothing(to);
    assert_in_range(received, 1, SENT / 2);
    from->ops->close(from);
    to->ops->close(to);
}

static void udp_send_bulk__cuts_packets_with_any_offloads(void **state)
{
    (void)state;
    for (unsigned offloads = 0; offloads < 4; offloads++) {
        struct hal *from = open_device(offloads & 1), *to = open_device(offloads & 2);
        uint32_t fragments[] = { 256, MIN(1408, from->caps.mtu), from->caps.mtu };

        for (size_t i = 0; i < ARRAY_SIZE(fragments); i++) {
            uint32_t fragment = fragments[i];
            /* No more than the smallest of socket buffers holds. */
            uint32_t most = MIN(from->caps.burst, MIN(100 * fragment, 64 * KIB));
            uint32_t lengths[] = { 0, 1, fragment - 1, fragment, fragment + 1, most - 3, most };

            for (size_t j = 0; j < ARRAY_SIZE(lengths); j++)
                check_bulk(from, to, lengths[j], fragment);
        }
        from->ops->close(from);
        to->ops->close(to);
    }
}

static struct hal_header more_for(uint32_t psn, bool wants_ack)
{
    struct hal_header header = { .opcode = HAL_OPCODE_MORE, .kdeth = 3 << 16, .word = { 1, 2 } };

    header_set_cookie(&header, 0x0123456789abcdef);
    header_set_psn(&header, psn, wants_ack);
    return header;
}

/* @length bytes after a first packet, which with @is_resumed is a MORE too. */
static void check_short_headers(struct hal *from, struct hal *to, uint32_t length,
                                uint32_t fragment, bool is_resumed)
{
    uint32_t psn = HEADER_PSN_MASK - 2, full = fragment + 32, offset = is_resumed ? full : fragment;
    struct hal_header header = is_resumed ? more_for(psn, true) : header_for(psn, true, 0);

    header.kdeth = 3 << 16;
    length += offset;
    assert_true(from->ops->send_bulk(from, from->ops->route(from, locate(from, to), 0, 0),
                                     &(struct hal_bulk){ &header, data, length, fragment, 32 }));
    header_set_psn(&header, psn, offset == length);
    expect_packet(to, header, data, offset);
    for (; offset < length; offset += full)
        expect_packet(to, more_for(++psn, offset + full >= length), data + offset,
                      MIN(full, length - offset));
    expect_nothing(to);
}

static void udp_send_bulk__fills_what_short_headers_save(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 8; variant++) {
        struct hal *from = open_device(variant & 1), *to = open_device(variant & 2);
        uint32_t fragments[] = { 256, MIN(1408, from->caps.mtu), from->caps.mtu };

        for (size_t i = 0; i < ARRAY_SIZE(fragments); i++) {
            uint32_t full = fragments[i] + 32, most = MIN(70 * full, 50 * KIB);
            uint32_t lengths[] = { 0, 1, full - 1, full, full + 1, most - 3, most };

            for (size_t j = 0; j < ARRAY_SIZE(lengths); j++)
                check_short_headers(from, to, lengths[j], fragments[i], variant & 4);
        }
        from->ops->close(from);
        to->ops->close(to);
    }
}

static void udp_send__gives_a_more_a_header_of_24_bytes(void **state)
{
    static const char expected[] = "\xef\xcd\xab\x89\x67\x45\x23\x01\xbf\0\0\x03"
                                   "\x80\0\0\x09\x01\0\0\0\x02\0\0\0payload";
    struct hal *hal = open_device(true);
    struct hal_header more = more_for(9, true);
    uint16_t port = 0;
    int plain = hold_port(&port);
    uint64_t route = hal->ops->route(hal, (uint64_t)INADDR_LOOPBACK << 16 | port, 0, 0);
    char datagram[100];

    (void)state;
    assert_true(hal->ops->send(hal, route, &more, "payload", 7));
    fd_wait(&(struct pollfd){ .fd = plain, .events = POLLIN }, 1, DEADLINE);
    assert_int_equal(recv(plain, datagram, sizeof(datagram), MSG_DONTWAIT), sizeof(expected));
    assert_memory_equal(datagram, expected, sizeof(expected));
    close(plain);
    hal->ops->close(hal);
}

static void udp_receive__marks_datagrams_that_cannot_be_ours(void **state)
{
    static const size_t lengths[] = { 0, 8, 55, 57, 1001 };
    struct hal *hal = open_device(true);
    struct sockaddr_in to = loopback_address(hal->locator);
    int stranger = hold_port(&(uint16_t){ 0 });

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        assert_int_equal(sendto(stranger, data, lengths[i], 0, (struct sockaddr *)&to, sizeof(to)),
                         lengths[i]);
        assert_int_equal(next_packet(hal).status, HAL_DAMAGED);
    }
    for (size_t length = 16; length <= 25; length++) {
        uint8_t more[32] = { [8] = HAL_OPCODE_MORE };

        assert_int_equal(sendto(stranger, more, length, 0, (struct sockaddr *)&to, sizeof(to)),
                         length);
        assert_int_equal(next_packet(hal).status, length == 24 ? HAL_RECEIVED : HAL_DAMAGED);
    }
    send_packet(hal, hal->locator, 1, 5);
    expect_packet(hal, header_for(1, false, 0), data + 1, 5);
    close(stranger);
    hal->ops->close(hal);
}

static void set_ip_option(int fd, int name, int value)
{
    assert_int_equal(setsockopt(fd, IPPROTO_IP, name, &value, sizeof(value)), 0);
}

/* Of the next datagram on a plain socket that has IP_RECVTOS; or -1. */
static int next_tos(int fd)
{
    alignas(struct cmsghdr) char controls[CMSG_SPACE(sizeof(int))];
    char byte;
    struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
                              .msg_iovlen = 1,
                              .msg_control = controls,
                              .msg_controllen = sizeof(controls) };

    fd_wait(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, DEADLINE);
    assert_int_equal(recvmsg(fd, &message, MSG_DONTWAIT), 1);
    const struct cmsghdr *control = CMSG_FIRSTHDR(&message);

    return control && control->cmsg_type == IP_TOS ? *CMSG_DATA(control) : -1;
}

static void udp_send__marks_every_packet_as_capable_of_ecn(void **state)
{
    (void)state;
    for (unsigned offload = 0; offload < 2; offload++) {
        struct hal *hal = open_device(offload);
        struct hal_header header = header_for(1, false, 0);
        uint16_t port = 0;
        int plain = hold_port(&port);
        uint64_t locator = (uint64_t)INADDR_LOOPBACK << 16 | port;

        set_ip_option(plain, IP_RECVTOS, 1);
        send_packet(hal, locator, 0, 8);
        assert_true(hal->ops->send_bulk(hal, hal->ops->route(hal, locator, 0, 0),
                                        &(struct hal_bulk){ &header, data, 3 * 256, 256, 0 }));
        for (unsigned i = 0; i < 1 + 3; i++)
            assert_int_equal(next_tos(plain), IPTOS_ECN_ECT0);
        close(plain);
        hal->ops->close(hal);
    }
}

/* The datagrams all wait before the first is received, so that one call takes several. */
static void udp_receive__reports_congestion_only_for_the_ce_mark(void **state)
{
    static const int marks[] = { IPTOS_ECN_NOT_ECT, IPTOS_ECN_CE,
                                 IPTOS_ECN_ECT0,    IPTOS_LOWDELAY | IPTOS_ECN_CE,
                                 IPTOS_ECN_ECT1,    IPTOS_LOWDELAY };
    struct hal *hal = open_device(true);
    struct sockaddr_in to = loopback_address(hal->locator);
    struct hal_header header = header_for(1, false, 0);
    int plain = hold_port(&(uint16_t){ 0 });

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(marks); i++) {
        set_ip_option(plain, IP_TOS, marks[i]);
        assert_int_equal(
            sendto(plain, &header, sizeof(header), 0, (struct sockaddr *)&to, sizeof(to)),
            sizeof(header));
    }
    for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
        assert_int_equal(expect_packet(hal, header, data, 0).congested, i == 1 || i == 3);
    close(plain);
    hal->ops->close(hal);
}

/* Sends three packets, and returns whether all were stamped before they were asked for. */
static bool are_stamped_on_arrival(struct hal *from, struct hal *to)
{
    struct hal_header header = header_for(1, false, 0);
    uint64_t before = to->ops->clock(to).wall;
    bool are_early = true;

    assert_true(from->ops->send_bulk(from, from->ops->route(from, to->locator, 0, 0),
                                     &(struct hal_bulk){ &header, data, 3 * 256, 256, 0 }));
    fd_wait(&(struct pollfd){ .fd = to->fd, .events = POLLIN }, 1, DEADLINE);
    uint64_t waiting = to->ops->clock(to).wall;

    for (unsigned i = 0; i < 3; i++) {
        struct hal_packet packet = next_packet(to);

        assert_int_not_equal(packet.arrived, 0);
        assert_false(packet.congested);
        are_early &= before <= packet.arrived && packet.arrived <= waiting;
    }
    return are_early;
}

/* The kernel starts to stamp arrivals a while after it is asked to, and until then gives the time
 * of the receive call.  The wall clock may also step.  So one good attempt is enough. */
static void udp_receive__gives_the_time_of_arrival(void **state)
{
    (void)state;
    need_option(SOL_SOCKET, SO_TIMESTAMPNS);
    for (unsigned offload = 0; offload < 2; offload++) {
        struct hal *from = open_device(offload), *to = open_device(offload);
        uint64_t start = clock_now();

        while (!are_stamped_on_arrival(from, to))
            assert_true(clock_now() < start + DEADLINE);
        uint64_t now = to->ops->clock(to).now;

        assert_in_range(now, start, clock_now());
        from->ops->close(from);
        to->ops->close(to);
    }
}

/* A socket that is connected to itself keeps its port, and to everyone else that port is closed. */
static int hold_closed_port(uint64_t *locator)
{
    uint16_t port = 0;
    int fd = hold_port(&port);
    struct sockaddr_in address = loopback_address(port);

    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    *locator = (uint64_t)INADDR_LOOPBACK << 16 | port;
    return fd;
}

static void udp_receive__reports_a_bounce_after_what_came_before_it(void **state)
{
    struct hal *hal = open_device(true), *peer = open_device(true);
    struct hal_header bounced = header_for(9, false, 0);
    uint64_t closed;
    int holder = hold_closed_port(&closed);

    (void)state;
    send_packet(peer, hal->locator, 1, 10);
    fd_wait(&(struct pollfd){ .fd = hal->fd, .events = POLLIN }, 1, DEADLINE);
    send_packet(hal, closed, 9, 3000);
    expect_packet(hal, header_for(1, false, 0), data + 1, 10);
    struct hal_packet packet = next_packet(hal);

    assert_int_equal(packet.status, HAL_BOUNCED);
    assert_memory_equal(packet.header, &bounced, sizeof(bounced));
    expect_nothing(hal);
    close(holder);
    peer->ops->close(peer);
    hal->ops->close(hal);
}

/* Its payload would be taken for the rest of a header. */
static void udp_receive__reports_no_bounce_of_a_short_header(void **state)
{
    struct hal *hal = open_device(true);
    struct hal_header more = more_for(8, false), whole = header_for(9, false, 0);
    uint64_t closed;
    int holder = hold_closed_port(&closed);

    (void)state;
    assert_true(hal->ops->send(hal, hal->ops->route(hal, closed, 0, 0), &more, data, 100));
    send_packet(hal, closed, 9, 100);
    assert_memory_equal(next_packet(hal).header, &whole, sizeof(whole));
    expect_nothing(hal);
    close(holder);
    hal->ops->close(hal);
}

static void udp_send__loses_nothing_to_the_bounces_of_others(void **state)
{
    enum { BOUNCES = 40 };

    (void)state;
    for (unsigned offload = 0; offload < 2; offload++) {
        struct hal *hal = open_device(offload), *peer = open_device(offload);
        uint64_t closed, seen = 0;
        int holder = hold_closed_port(&closed);

        for (uint32_t i = 0; i < BOUNCES; i += 2) {
            send_packet(hal, closed, i, 0);
            send_packet(hal, peer->locator, i, 100 * i);
            expect_packet(peer, header_for(i, false, 0), data + 1, 100 * i);
            send_packet(hal, closed, i + 1, 0);
            check_bulk(hal, peer, 3000, 256);
        }
        for (uint32_t i = 0; i < BOUNCES; i++) {
            struct hal_packet packet = next_packet(hal);

            assert_int_equal(packet.status, HAL_BOUNCED);
            seen |= UINT64_C(1) << header_psn(packet.header);
        }
        assert_int_equal(seen, (UINT64_C(1) << BOUNCES) - 1);
        expect_nothing(hal);
        close(holder);
        peer->ops->close(peer);
        hal->ops->close(hal);
    }
}

static void udp__carries_packets_and_bounces_over_ipv6(void **state)
{
    (void)state;
    for (unsigned offloads = 0; offloads < 4; offloads++) {
        struct hal *ours[HAL_MAX_RAILS], *theirs[HAL_MAX_RAILS];

        open_both_families("::1,lo", offloads & 1, ours);
        open_both_families("lo,[::1]", offloads & 2, theirs);
        struct hal *from = ours[0], *to = theirs[1];
        uint64_t locator = locate(from, to);

        assert_int_equal(locate(from, theirs[0]), 0);
        assert_int_equal(locate(ours[1], to), 0);
        check_bulk(from, to, 40000, 1024);
        send_packet(from, locator, 1, from->caps.mtu);
        struct hal_packet packet =
            expect_packet(to, header_for(1, false, 0), data + 1, from->caps.mtu);

        assert_true(to->ops->is_from(to, &packet, from->locator));
        send_packet(to, hal_source(to, &packet, 0), 2, 8);
        expect_packet(from, header_for(2, false, 0), data + 1, 8);

        struct sockaddr_in6 itself = { AF_INET6, htons(to->addresses->port),
                                       .sin6_addr = IN6ADDR_LOOPBACK_INIT };

        assert_int_equal(connect(to->fd, (struct sockaddr *)&itself, sizeof(itself)), 0);
        send_packet(from, locator, 3, 8);
        packet = next_packet(from);
        assert_int_equal(packet.status, HAL_BOUNCED);
        assert_int_equal(packet.net_error, NET_ERROR_CLOSED_PORT);
        for (unsigned rail = 0; rail < 2; rail++) {
            ours[rail]->ops->close(ours[rail]);
            theirs[rail]->ops->close(theirs[rail]);
        }
    }
}

static void udp_open__takes_the_free_port_of_a_range(void **state)
{
    struct config config = on_loopback();
    struct hal *hal = NULL;
    struct failure why;
    uint16_t first, last;
    int held = -1, freed;

    (void)state;
    do {
        close(held);
        first = 0;
        held = hold_port(&first);
        assert_true(held >= 0);
        last = first + 1;
        freed = last ? hold_port(&last) : -1;
    } while (freed < 0);
    config.udp_ports = (struct config_range){ first, last };
    assert_int_equal(open_one(&config, &hal, &why), STATUS_NO_FREE_PORT);
    assert_non_null(strstr(why.text, "PSM2_UDP_PORT_RANGE"));
    close(freed);
    for (unsigned i = 0; i < 16; i++) {
        assert_int_equal(open_one(&config, &hal, &why), STATUS_OK);
        assert_int_equal((uint16_t)hal->locator, last);
        hal->ops->close(hal);
    }
    close(held);
}

static int lowest_free_fd(void)
{
    int fd = dup(STDERR_FILENO);

    close(fd);
    return fd;
}

static void udp_open__fails_cleanly_at_each_allocation(void **state)
{
    struct config config = on_loopback();
    int free_fd = lowest_free_fd();
    struct hal *hal = NULL;
    struct failure why;
    unsigned allowed = 0;

    (void)state;
    for (;; allowed++) {
        memory_refuse(allowed, 1);
        enum status error = open_one(&config, &hal, &why);

        if (!memory_restore())
            break;
        assert_int_equal(error, STATUS_NO_MEMORY);
        assert_non_null(strstr(why.text, "out of memory"));
        assert_int_equal(lowest_free_fd(), free_fd);
    }
    assert_true(allowed > 0);
    hal->ops->close(hal);
    assert_int_equal(lowest_free_fd(), free_fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(udp_send__delivers_every_length_padded_with_zeroes),
        cmocka_unit_test(udp_open__lets_ip_fragment_nothing),
        cmocka_unit_test(udp_overruns__counts_what_a_full_socket_drops),
        cmocka_unit_test(udp_send_bulk__cuts_packets_with_any_offloads),
        cmocka_unit_test(udp_send_bulk__fills_what_short_headers_save),
        cmocka_unit_test(udp_send__gives_a_more_a_header_of_24_bytes),
        cmocka_unit_test(udp_receive__marks_datagrams_that_cannot_be_ours),
        cmocka_unit_test(udp_send__marks_every_packet_as_capable_of_ecn),
        cmocka_unit_test(udp_receive__reports_congestion_only_for_the_ce_mark),
        cmocka_unit_test(udp_receive__gives_the_time_of_arrival),
        cmocka_unit_test(udp_receive__reports_a_bounce_after_what_came_before_it),
        cmocka_unit_test(udp_receive__reports_no_bounce_of_a_short_header),
        cmocka_unit_test(udp_send__loses_nothing_to_the_bounces_of_others),
        cmocka_unit_test(udp__carries_packets_and_bounces_over_ipv6),
        cmocka_unit_test(udp_open__takes_the_free_port_of_a_range),
        cmocka_unit_test(udp_open__fails_cleanly_at_each_allocation),
    };

    return cmocka_run_group_tests(tests, fill_data, NULL);
}
