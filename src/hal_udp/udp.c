#include "base/system.h"
#include "hal_udp/interface.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <linux/sock_diag.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    PORT_TRIES = 64, /* to find one that is free on several addresses */
    FIRST_WINDOW = 24 * KIB,
    LEAST_BURST = 44 * 1408, /* as many Ethernet frames as one call can take */
};

static void udp_close(struct hal *hal)
{
    fd_close(udp_of(hal)->dialogue.fd);
    fd_close(hal->fd);
    udp_hosts_fini(udp_of(hal));
    free(udp_of(hal)->buffers);
    free(udp_of(hal));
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

static uint32_t udp_overruns(struct hal *hal)
{
    uint32_t info[SK_MEMINFO_VARS] = { 0 };

    getsockopt(hal->fd, SOL_SOCKET, SO_MEMINFO, info, &(socklen_t){ sizeof(info) });
    return info[SK_MEMINFO_DROPS];
}

static const struct hal_ops udp_ops = {
    .close = udp_close,
    .route = udp_route,
    .is_from = udp_is_from,
    .locate = udp_locate,
    .source = udp_source,
    .send = udp_send,
    .send_bulk = udp_send_bulk,
    .send_in_place = udp_send_in_place,
    .receive = udp_receive,
    .clock = udp_clock,
    .overruns = udp_overruns,
    .prepare_sleep = udp_prepare_sleep,
};

/* Returns 0 or errno.  @port is 0 for any, and is set to the one that was taken. */
static int bind_socket(struct udp *udp, uint16_t *port)
{
    struct hal_address local =
        udp->hal.address_count == 1 ? udp->own[0].address : (struct hal_address){ 0 };
    union socket_address address;

    local.port = *port;
    socklen_t length = address_to_socket(&local, udp->family, &address);

    if (bind(udp->hal.fd, &address.any, length) || getsockname(udp->hal.fd, &address.any, &length))
        return errno;
    *port = address_from_socket(&address).port;
    return 0;
}

static void name_device(struct udp *udp, uint16_t port)
{
    struct hal *hal = &udp->hal;
    bool is_ipv4 = hal_address_is_mapped(&udp->own[0].address);
    char address[INET6_ADDRSTRLEN], others[32] = "";

    for (unsigned i = 0; i < hal->address_count; i++) {
        udp->addresses[i] = udp->own[i].address;
        udp->addresses[i].port = port;
    }
    hal->addresses = udp->addresses;
    hal->locator = hal_address_bits(udp->addresses);
    if (hal->address_count > 1)
        snprintf(others, sizeof(others), ", and %u more address%s", hal->address_count - 1,
                 hal->address_count > 2 ? "es" : "");
    snprintf(hal->name, sizeof(hal->name), "%s", udp->own[0].name);
    snprintf(hal->description, sizeof(hal->description), "udp on %s, %s%s%s:%u, MTU %u%s",
             udp->own[0].name, is_ipv4 ? "" : "[", address_text(udp->addresses, address),
             is_ipv4 ? "" : "]", port, udp->own[0].mtu, others);
}

static void set_caps(struct udp *udp)
{
    struct hal *hal = &udp->hal;
    /* The kernel charges a datagram up to twice its size, and eager messages need room too. */
    uint32_t queue_bytes = udp->socket_bytes / 5 * 2, mtu = 0;

    for (unsigned i = 0; i < hal->address_count; i++)
        mtu = MAX(mtu, udp_payload_for(udp->own[i].mtu, &udp->own[i].address));
    uint32_t burst = MAX(LEAST_BURST, UDP_MAX_DATAGRAM / (mtu + sizeof(struct hal_header)) * mtu);

    hal->caps = (struct hal_caps){
        .mtu = mtu,
        .short_mtu = mtu,
        .granule = UDP_GRANULE,
        .burst = burst,
        .psn_bits = 31,
        .grant_size = 16 * burst,
        .queue_bytes = queue_bytes,
        .queue_packets = UINT32_MAX,
        .first_window = MAX(FIRST_WINDOW, 4 * (mtu + HAL_IPV4_OVERHEAD)),
        .min_timeout = 200 * MICROSECOND,
        .timer_scale = 1,
        .link_gbps = (udp->own[0].address.link & LINK_SPEED_MASK) / 10,
        .has_cookies = true,
        .has_costly_sends = true,
        .has_bounces = true,
        .has_firewalls = true,
        .has_short_headers = true,
        .has_unknown_path = true,
    };
}

static enum status set_up_socket(struct udp *udp, const struct config *config, struct failure *why)
{
    udp->asked_bytes = config->udp_buffer;
    int fd = udp->hal.fd = udp_open_socket(udp), socket_bytes;
    socklen_t length = sizeof(socket_bytes);

    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &socket_bytes, &length))
        return fail_errno(why, STATUS_NO_NETWORK, "cannot open a UDP socket");
    udp->has_gso = config->udp_offload && udp_set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0);
    udp->wants_gro = config->udp_offload;
    udp_ask_for_notes(udp, fd);
    udp->socket_bytes = socket_bytes;
    return STATUS_OK;
}

/* Gives it the chosen addresses for @entry of PSM2_UDP_IFACE, which without that setting is 0. */
static enum status take_addresses(struct udp *udp, const struct interfaces *interfaces,
                                  unsigned entry, struct failure *why)
{
    udp->family = AF_INET;
    for (const struct interface *at = interfaces->all; at < interfaces->all + interfaces->count;
         at++) {
        bool is_wide_enough = udp_payload_for(at->mtu, &at->address);

        if (!at->is_chosen || at->entry != entry || (!is_wide_enough && udp->hal.address_count))
            continue;
        if (!is_wide_enough)
            return fail(why, STATUS_NO_NETWORK,
                        "the MTU of %s is %u, and must be at least %u: raise it, or name another "
                        "interface in PSM2_UDP_IFACE",
                        at->name, at->mtu, udp_overhead_for(&at->address) + UDP_LEAST_PAYLOAD);
        udp->own[udp->hal.address_count++] = *at;
        udp->family = hal_address_is_mapped(&at->address) ? udp->family : AF_INET6;
    }
    return STATUS_OK;
}

static struct udp *create_device(void)
{
    struct udp *udp = calloc(1, sizeof(*udp));
    uint8_t *buffers =
        udp ? aligned_alloc(HAL_PAGE, (size_t)(UDP_BUFFERS + 1) * UDP_BUFFER_BYTES) : NULL;

    if (!buffers) {
        free(udp);
        return NULL;
    }
    udp->hal = (struct hal){ .ops = &udp_ops, .fd = -1 };
    udp->buffers = buffers;
    udp->outgoing = buffers + (size_t)UDP_BUFFERS * UDP_BUFFER_BYTES;
    udp_prepare_buffers(udp, UDP_BUFFERS);
    dialogue_init(&udp->dialogue);
    return udp;
}

static enum status create_rails(const struct interfaces *interfaces, struct hal **rails,
                                unsigned *count, struct failure *why)
{
    enum status error = STATUS_OK;

    for (unsigned entry = 0; entry < HAL_MAX_RAILS && !error; entry++) {
        struct udp *udp = create_device();

        if (!udp)
            return fail_errno(why, STATUS_NO_MEMORY, "cannot open a UDP socket");
        error = take_addresses(udp, interfaces, entry, why);
        if (udp->hal.address_count)
            rails[(*count)++] = &udp->hal;
        else
            udp_close(&udp->hal);
    }
    return error;
}

/* Sets errno with STATUS_NO_FREE_PORT. */
static enum status bind_rails(const struct config *config, struct hal **rails, unsigned count,
                              uint16_t port, struct failure *why)
{
    for (unsigned rail = 0; rail < count; rail++) {
        struct udp *udp = udp_of(rails[rail]);

        fd_close(udp->hal.fd);
        enum status error = set_up_socket(udp, config, why);

        if (error)
            return error;
        errno = bind_socket(udp, &port);
        if (errno == EADDRINUSE || errno == EACCES)
            return STATUS_NO_FREE_PORT;
        if (errno)
            return fail_errno(why, STATUS_NO_NETWORK,
                              "cannot bind a UDP socket on %s (PSM2_UDP_IFACE can name another)",
                              udp->own[0].name);
        name_device(udp, port);
        set_caps(udp);
    }
    return STATUS_OK;
}

/* Starts at a random port of the range, so that the ranks of a host seldom collide. */
static enum status find_port(const struct config *config, struct hal **rails, unsigned count,
                             struct failure *why)
{
    struct config_range ports = config->udp_ports;
    uint32_t size = ports.last - ports.first + 1, start = system_random() % size;

    for (uint32_t i = 0; i < (ports.last ? size : PORT_TRIES); i++) {
        enum status error = bind_rails(config, rails, count, ports.first + (start + i) % size, why);

        if (error != STATUS_NO_FREE_PORT)
            return error;
    }
    return fail(why, STATUS_NO_FREE_PORT, "PSM2_UDP_PORT_RANGE=%u-%u has no free port on %s: %s",
                ports.first, ports.last, udp_of(rails[0])->own[0].name,
                errno == EACCES ? "these need privilege, so choose ports from 1024 up"
                                : "widen it, as each endpoint on this host needs its own");
}

enum status udp_open(const struct config *config, struct hal *rails[HAL_MAX_RAILS], unsigned *count,
                     struct failure *why)
{
    struct interfaces interfaces;
    enum status error = interfaces_choose(config->udp_interface, &interfaces, why);

    *count = 0;
    if (!error)
        error = create_rails(&interfaces, rails, count, why);
    free(interfaces.all);
    if (!error)
        error = find_port(config, rails, *count, why);
    while (error && *count)
        udp_close(rails[--*count]);
    return error;
}
