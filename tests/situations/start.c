/* Starting is quick and silent, wherever it happens. */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "support.h"

static void compute_until_told(void)
{
    while (!board->counters[0])
        continue;
}

/* Rank 1 makes one call, as a program does, and then computes while rank 0 starts. */
static void start_beside_a_busy_peer(struct rank *rank)
{
    while (rank->index == 0 && !board->epids[1])
        pause_for(MILLISECOND);
    capture_begin();
    const int64_t start = now();

    start_library();
    open_private(rank);
    if (rank->index == 0) {
        rank->peers[1] = connect_epid(rank->ep, board->epids[1]);
        board->epids[0] = rank->epids[0];
        board->counters[0] = 1;
    } else {
        progress(rank);
        board->epids[1] = rank->epids[1];
        compute_until_told();
        rank->peers[0] = connect_epid(rank->ep, board->epids[0]);
    }
    CHECK(!*capture_end());
    if (rank->index == 0)
        check_time("init, open and connect", start, 2 * SECOND);
    capture_begin();
    exchange(rank, 1);
    leave(rank);
    CHECK(!*capture_end());
}

CASE(start_while_the_peer_computes, 2, BARE | NO_HANDLER)
{
    start_beside_a_busy_peer(rank);
}

CASE(start_without_sysfs_procfs_or_devices, 2, BARE | NO_HANDLER)
{
    static const char *const hidden[] = { "/sys", "/dev", "/proc" };

    isolate(CLONE_NEWNS);
    set("PSM2_HAL", NULL);
    for (int i = 0; i < COUNT(hidden); i++)
        EQUAL(mount("none", hidden[i], "tmpfs", MS_RDONLY, NULL), 0);
    start_beside_a_busy_peer(rank);
    vanish(rank); /* a sanitizer's last checks need /proc */
}

static void share_a_new_network(struct rank *rank, const char *setup)
{
    if (rank->index == 0) {
        isolate_network();
        shell("%s", setup);
    }
    barrier_away(rank);
    if (rank->index == 1)
        enter_namespace_of(0, "net");
    set("PSM2_UDP_IFACE", NULL);
    set("PSM2_HAL", NULL);
}

CASE(start_with_only_loopback, 2, BARE | NO_HANDLER)
{
    share_a_new_network(rank, "ip link set lo up");
    start_beside_a_busy_peer(rank);
}

CASE(shm_start_with_no_interface_at_all, 2, BARE | NO_HANDLER)
{
    share_a_new_network(rank, "true");
    set("PSM2_DEVICES", NULL);
    start_beside_a_busy_peer(rank);
}
