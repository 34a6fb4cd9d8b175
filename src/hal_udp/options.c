/* What all sockets of a device have in common. */
#include "base/system.h"
#include "hal_udp/socket.h"

#include <netinet/ip.h>

bool udp_set_option(int fd, int level, int name, int value)
{
    return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* The engine finds the path's MTU by itself, so the kernel is to fragment nothing, and to believe
 * no ICMP message about it.  IPv4's options apply to such traffic on an IPv6 socket too. */
static bool set_ip_options(const struct udp *udp, int fd)
{
    if (udp_set_option(fd, IPPROTO_IP, IP_RECVTOS, 1))
        udp_set_option(fd, IPPROTO_IP, IP_TOS, IPTOS_ECN_ECT0);
    if (udp->family == AF_INET6 && udp_set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1))
        udp_set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, IPTOS_ECN_ECT0);
    if (udp->family == AF_INET6) /* a new address cannot be bound while it is being checked */
        udp_set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
    return udp_set_option(fd, IPPROTO_IP, IP_RECVERR, 1) &&
           udp_set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE) &&
           (udp->family == AF_INET ||
            (udp_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, udp->hal.address_count == 1) &&
             udp_set_option(fd, IPPROTO_IPV6, IPV6_RECVERR, 1) &&
             udp_set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE)));
}

int udp_open_socket(const struct udp *udp)
{
    int fd = fd_adopt(socket(udp->family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

    if (fd >= 0 && set_ip_options(udp, fd) &&
        udp_set_option(fd, SOL_SOCKET, SO_RCVBUF, (int)udp->asked_bytes) &&
        udp_set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)udp->asked_bytes))
        return fd;
    fd_close(fd);
    return -1;
}

void udp_ask_for_notes(const struct udp *udp, int fd)
{
    udp_set_option(fd, IPPROTO_UDP, UDP_GRO, udp->wants_gro);
    udp_set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1);
}
