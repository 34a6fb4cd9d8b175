/* Real networks. Each rank is a host, in a network namespace of its own. Ranks 0 and 1 talk, over
 * one link or by way of rank 2, a router.
 */
#include "hosts.h"

static void route_between_hosts(struct rank *rank)
{
    static const char *const networks[] = { "192.0.2", "198.51.100" };
    static const char *const ports[] = { "a0", "b0" };

    make_host(rank);
    for (int host = 0; rank->index == ROUTER && host < 2; host++) {
        shell("ip link add name %s type veth peer name eth0 netns %d", ports[host],
              board->pids[host]);
        bring_up(ports[host], networks[host], 254, 9000);
        shell("echo 1 >/proc/sys/net/ipv4/ip_forward");
    }
    barrier_away(rank);
    if (rank->index != ROUTER) {
        bring_up("eth0", networks[rank->index], 1, 9000);
        shell("ip route add default via %s.254", networks[rank->index]);
    }
    barrier_away(rank);
}

static void narrow_the_path(struct rank *rank, int mtu)
{
    if (rank->index == ROUTER)
        shell("ip route replace 192.0.2.0/24 dev a0 mtu lock %d;"
              "ip route replace 198.51.100.0/24 dev b0 mtu lock %d",
              mtu, mtu);
    barrier(rank);
}

static void check_nothing_was_fragmented(void)
{
    shell("awk '/^Ip: [0-9]/ { exit $15 + $18 != 0 }' /proc/net/snmp"); /* ReasmReqds, FragOKs */
}

static void talk_in_whole_packets(struct rank *rank)
{
    connect_pair(rank);
    exchange_all_kinds(rank, 1);
    check_nothing_was_fragmented();
    leave(rank);
}

CASE(udp_container_bridges_are_not_chosen, 2, BARE)
{
    static const char *const bridges[] = { "docker0", "br-0123456789ab", "unheard-of" };

    make_host(rank);
    for (int i = 0; i < COUNT(bridges); i++) {
        shell("ip link add %s type bridge; ip address add 172.%d.0.1/16 dev %s;"
              "ip link add in%d type veth peer name out%d; ip link set in%d master %s up;"
              "ip link set out%d up; ip link set %s up",
              bridges[i], 17 + i, bridges[i], i, i, i, bridges[i], i, bridges[i]);
    }
    barrier_away(rank);
    link_hosts(rank, 1500);
    connect_pair(rank);
    EQUAL(psm2_epid_nid(rank->epids[rank->index]), 0xc0000201 + rank->index);
    exchange(rank, 1);
    leave(rank);
}

CASE(udp_hosts_with_unequal_mtus, 2, BARE)
{
    make_host(rank);
    link_hosts(rank, rank->index ? 1300 : 9000);
    talk_in_whole_packets(rank);
}

CASE(udp_path_with_a_smaller_mtu, 3, BARE)
{
    route_between_hosts(rank);
    narrow_the_path(rank, 1280);
    talk_in_whole_packets(rank);
}

CASE(udp_path_with_a_smaller_mtu_and_no_icmp, 3, BARE)
{
    need_program("nft");
    route_between_hosts(rank);
    shell("nft 'add table ip f; add chain ip f c { type filter hook input priority 0; };"
          "add rule ip f c ip protocol icmp drop'");
    narrow_the_path(rank, 600);
    talk_in_whole_packets(rank);
}

CASE(udp_path_mtu_shrinks_later, 3, BARE)
{
    route_between_hosts(rank);
    connect_pair(rank);
    for (int mtu = 9000; mtu > 500; mtu /= 3) {
        narrow_the_path(rank, mtu);
        exchange_all_kinds(rank, mtu);
        barrier(rank);
    }
    leave(rank);
}

CASE(udp_interface_mtu_shrinks_later, 2, BARE)
{
    make_host(rank);
    link_hosts(rank, 1500);
    connect_pair(rank);
    shell("ip link set eth0 mtu 1000");
    barrier(rank);
    exchange_all_kinds(rank, 1);
    leave(rank);
}

CASE(udp_link_goes_down_and_comes_back, 2, BARE)
{
    make_host(rank);
    link_hosts(rank, 1500);
    connect_pair(rank);
    if (rank->index == 0)
        shell("ip link set eth0 down");
    barrier(rank);
    struct transfer *small = start_send(rank, !rank->index, numbered(1, SMALL));
    struct transfer *large = start_send(rank, !rank->index, numbered(2, LARGE));

    if (rank->index == 0)
        shell("sleep 0.5; ip link set eth0 up");
    receive_blocking(rank, !rank->index, numbered(1, SMALL));
    receive_blocking(rank, !rank->index, numbered(2, LARGE));
    finish_send(small);
    finish_send(large);
    leave(rank);
}

CASE(udp_killed_on_another_host, 2, BARE)
{
    make_host(rank);
    link_hosts(rank, 1500);
    connect_pair(rank);
    exchange(rank, 1);
    if (rank->index == 1)
        receive_blocking(rank, 0, numbered(2, SMALL)); /* which never comes */
    struct transfer *receive = post_for(rank, 1, numbered(2, SMALL));

    open_namespace_of(1, "net"); /* so that the host outlives its rank */
    const int64_t start = now();

    kill_rank(1);
    finish_unreachable(receive);
    check_time("kill to error", start, 15 * SECOND);
    leave(rank);
}

CASE(udp_port_range_passes_a_firewall, 2, BARE)
{
    psm2_epid_t epid;
    psm2_ep_t ep;

    need_program("nft");
    make_host(rank);
    link_hosts(rank, 1500);
    shell(
        "nft 'add table ip f; add chain ip f c { type filter hook input priority 0; policy drop; };"
        "add rule ip f c udp sport 7000-7002 udp dport 7000-7002 accept'");
    set("PSM2_UDP_PORT_RANGE", "7000-7002");
    connect_pair(rank);
    exchange_all_kinds(rank, 1);

    for (int i = 0; i < 2; i++) {
        OK(psm2_ep_open(board->key, NULL, &ep, &epid));
        CHECK(psm2_epid_port(epid) >= 7000 && psm2_epid_port(epid) <= 7002);
    }
    OK(psm2_error_register_handler(NULL, remember_error));
    EQUAL(psm2_ep_open(board->key, NULL, &ep, &epid), PSM2_EP_NO_PORTS_AVAIL);
    check_contains(last_error, "PSM2_UDP_PORT_RANGE");
    leave(rank);
}
