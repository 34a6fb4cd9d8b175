/* The names of an endpoint's abstract sockets, which follow from its epid. */
#include "base/system.h"
#include "ptl_shm/link.h"

#include <inttypes.h>
#include <stdio.h>

/* Peers of other builds look for these names, so they cannot change. */
socklen_t shm_address(epid_t epid, enum shm_service service, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "anypsm/%016" PRIx64 "%s",
                    epid, service == SHM_WAKEUP ? "/bell" : "");
}

/* Connects to the wake-up socket and sends nothing, since an unread datagram would count against
 * its sender's socket buffer. */
bool shm_is_local(struct transport *transport, epid_t epid)
{
    struct sockaddr_un address;
    socklen_t length = shm_address(epid, SHM_WAKEUP, &address);
    int state = cancel_disable();
    int fd = fd_adopt(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool found = fd >= 0 && !connect(fd, (struct sockaddr *)&address, length);

    (void)transport;
    fd_close(fd);
    cancel_restore(state);
    return found;
}
