#include "hosts.h"

void make_host(struct rank *rank)
{
    isolate_network();
    set("PSM2_DEVICES", NULL);
    shell("ip link set lo up");
    barrier_away(rank);
}

/* A large packet would otherwise cross whole, whatever the MTU. */
void bring_up(const char *device, const char *address, int host, int mtu)
{
    shell("ip address add %s.%d/24 dev %s; ip link set %s mtu %d gso_max_segs 1 up", address, host,
          device, device, mtu);
}

void link_hosts(struct rank *rank, int mtu)
{
    if (rank->index == 0)
        shell("ip link add eth0 type veth peer name eth0 netns %d", board->pids[1]);
    barrier_away(rank);
    bring_up("eth0", "192.0.2", 1 + rank->index, mtu);
    barrier_away(rank);
}

/* The router opens an endpoint too, since every rank must, but talks to nobody. */
void connect_pair(struct rank *rank)
{
    start_library();
    open_endpoint(rank);
    if (rank->index != ROUTER)
        connect_rank(rank, !rank->index);
    barrier(rank);
}
