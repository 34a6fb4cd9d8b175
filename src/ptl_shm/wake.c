/* Getting a peer's attention: its doorbell if it does not poll the link, and a wake-up datagram if
 * it sleeps. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <errno.h>

void link_set_doorbell(struct shm_link *link)
{
    struct shm_segment *segment = link->peer_segment;

    atomic_fetch_or(&segment->doorbell[link->peer_index / 64], UINT64_C(1)
                                                                   << link->peer_index % 64);
    atomic_fetch_or(&segment->doorbell_summary, UINT64_C(1) << link->peer_index / 64);
}

NOINLINE void link_alert_reader(struct shm_link *link)
{
    if (!load_relaxed(&link->out->polled))
        link_set_doorbell(link);
    link_wake_peer(link);
}

static bool send_wakeup(int from, epid_t epid)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(epid, SHM_WAKEUP, &address);

    return sendto(from, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&address, length) >= 0 ||
           errno != EAGAIN;
}

void link_wake_peer(struct shm_link *link)
{
    if (!atomic_load(&link->peer_segment->asleep) ||
        !atomic_exchange(&link->peer_segment->asleep, false))
        return;
    int state = cancel_disable();

    /* A datagram counts against its sender's buffer until it is read, so wake-ups to stopped peers
     * may fill our socket.  A temporary socket then sends this one. */
    if (!send_wakeup(link->shm->wakeup_fd, link->epid)) {
        int spare = fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

        send_wakeup(spare, link->epid);
        fd_close(spare);
    }
    cancel_restore(state);
}
