#include "base/system.h"
#include "hal_udp/interface.h"
#include "hal_udp/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/ip.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    OVERHEAD = 20 + 8 + sizeof(struct hal_header),
    LARGEST_MTU = 9000,
    SMALLEST_MTU = 256 + OVERHEAD,
    GRANULE = 16,
    FIRST_WINDOW = 24 * KIB,
    BURST_BYTES = 44 * 1408, /* as many Ethernet frames as one call can take */
};

static void udp_close(struct hal *hal)
{
    fd_close(hal->fd);
    free(udp_of(hal)->buffers);
    free(udp_of(hal));
}

static uint64_t udp_route(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path)
{
    (void)hal, (void)service_level, (void)path;
    return locator;
}

static bool udp_is_from(struct hal *hal, const struct hal_packet *packet, uint64_t locator)
{
    (void)hal;
    return packet->source == locator >> 16;
}

static struct hal_time udp_clock(struct hal *hal)
{
    struct timespec wall;

    (void)hal;
    clock_gettime(CLOCK_REALTIME, &wall);
    return (struct hal_time){ from_timespec(wall), clock_now() };
}

static const struct hal_ops udp_ops = {
    .close = udp_close,
    .route = udp_route,
    .is_from = udp_is_from,
    .send = udp_send,
    .send_bulk = udp_send_bulk,
    .receive = udp_receive,
    .clock = udp_clock,
    .prepare_sleep = udp_prepare_sleep,
};

static bool set_option(int fd, int level, int name, int value)
{
    return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* Starts at a random port of the range, so that the ranks of a host seldom collide. */
static enum status bind_port(struct hal *hal, const struct interface *interface,
                             struct config_range ports, struct failure *why)
{
    uint32_t count = ports.last - ports.first + 1, start = system_random() % count;

    for (uint32_t i = 0; i < count; i++) {
        uint64_t host = (uint64_t)interface->address << 16;
        struct sockaddr_in address = udp_address(host | (ports.first + (start + i) % count));
        socklen_t length = sizeof(address);

        if (!bind(hal->fd, (struct sockaddr *)&address, length) &&
            !getsockname(hal->fd, (struct sockaddr *)&address, &length)) {
            hal->locator = host | ntohs(address.sin_port);
            return STATUS_OK;
        }
        if (errno != EADDRINUSE && errno != EACCES)
            return fail_errno(why, STATUS_NO_NETWORK,
                              "cannot bind a UDP socket on %s (PSM2_UDP_IFACE can name another)",
                              interface->name);
    }
    return fail(why, STATUS_NO_FREE_PORT, "PSM2_UDP_PORT_RANGE=%u-%u has no free port on %s: %s",
                ports.first, ports.last, interface->name,
                errno == EACCES ? "these need privilege, so choose ports from 1024 up"
                                : "widen it, as each endpoint on this host needs its own");
}

static void set_caps_and_name(struct hal *hal, const struct interface *interface,
                              uint32_t socket_bytes)
{
    uint32_t mtu = (MIN(interface->mtu, LARGEST_MTU) - OVERHEAD) / GRANULE * GRANULE;
    /* The kernel charges a datagram up to twice its size, and eager messages need room too. */
    uint32_t queue_bytes = socket_bytes / 5 * 2;
    struct in_addr address = { htonl(interface->address) };
    char dotted[INET_ADDRSTRLEN];

    hal->caps = (struct hal_caps){
        .mtu = mtu,
        .short_mtu = mtu,
        .granule = GRANULE,
        .burst = BURST_BYTES,
        .psn_bits = 31,
        .grant_size = 16 * BURST_BYTES,
        .queue_bytes = queue_bytes,
        .queue_packets = UINT32_MAX,
        .first_window = MAX(FIRST_WINDOW, 4 * (mtu + OVERHEAD)),
        .min_timeout = 200 * MICROSECOND,
        .timer_scale = 1,
        .link_gbps = interface->gbps,
        .has_cookies = true,
        .has_costly_sends = true,
        .has_bounces = true,
        .has_firewalls = true,
        .has_unknown_path = true,
    };
    snprintf(hal->name, sizeof(hal->name), "%s", interface->name);
    snprintf(hal->description, sizeof(hal->description), "udp on %s, %s:%u, MTU %u",
             interface->name, inet_ntop(AF_INET, &address, dotted, sizeof(dotted)),
             (uint16_t)hal->locator, interface->mtu);
}

static enum status set_up_socket(struct udp *udp, const struct config *config, struct failure *why)
{
    int fd = udp->hal.fd, socket_bytes;
    socklen_t length = sizeof(socket_bytes);
    struct interface interface;
    enum status error = interface_choose(config->udp_interface, fd, &interface, why);

    if (error)
        return error;
    if (interface.mtu < SMALLEST_MTU)
        return fail(why, STATUS_NO_NETWORK,
                    "the MTU of %s is %u, and must be at least %d: raise it, or name another "
                    "interface in PSM2_UDP_IFACE",
                    interface.name, interface.mtu, SMALLEST_MTU);
    if (!set_option(fd, IPPROTO_IP, IP_RECVERR, 1) ||
        !set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) ||
        !set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)config->udp_buffer) ||
        !set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)config->udp_buffer) ||
        getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &socket_bytes, &length))
        return fail_errno(why, STATUS_DEVICE_FAILED, "cannot set up a UDP socket");
    udp->has_gso = config->udp_offload && set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
    set_option(fd, IPPROTO_UDP, UDP_GRO, config->udp_offload);
    if (set_option(fd, IPPROTO_IP, IP_RECVTOS, 1))
        set_option(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
    set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1);
    udp->socket_bytes = socket_bytes;
    error = bind_port(&udp->hal, &interface, config->udp_ports, why);
    if (!error)
        set_caps_and_name(&udp->hal, &interface, socket_bytes);
    return error;
}

enum status udp_open(const struct config *config, struct hal **hal, struct failure *why)
{
    struct udp *udp = calloc(1, sizeof(*udp));

    if (!udp)
        return fail_errno(why, STATUS_NO_MEMORY, "cannot open a UDP socket");
    udp->hal.ops = &udp_ops;
    udp->buffers = aligned_alloc(HAL_PAGE, (size_t)(UDP_BUFFERS + 1) * UDP_BUFFER_BYTES);
    udp->hal.fd =
        udp->buffers ? fd_adopt(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) : -1;

    enum status error = udp->hal.fd < 0
                            ? fail_errno(why, STATUS_NO_NETWORK, "cannot open a UDP socket")
                            : set_up_socket(udp, config, why);

    if (error) {
        udp_close(&udp->hal);
        return error;
    }
    udp->outgoing = udp->buffers + (size_t)UDP_BUFFERS * UDP_BUFFER_BYTES;
    udp_prepare_buffers(udp, UDP_BUFFERS);
    *hal = &udp->hal;
    return STATUS_OK;
}
