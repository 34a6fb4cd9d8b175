/* The limit between the hosts of two-hosts: datagrams with no header, sent in GSO batches and
 * received in place. Nothing is resent, so the receive buffer is made large enough for all that
 * can be in flight, which takes root. */
#include "backend.h"
#include "bare.h"
#include "base/platform.h"
#include "meeting.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <sys/socket.h>

enum { SEGMENT = 1472, BATCH = 44 * SEGMENT, RECEIVE_BUFFER = 128 << 20 };

static const char *const hosts[] = { "192.0.2.1", "192.0.2.2" };
static int my_side, udp;

static void set_option(int level, int name, int value)
{
    if (setsockopt(udp, level, name, &value, sizeof(value)))
        err(1, "cannot set socket option %d", name);
}

int backend_start(int side)
{
    if ((udp = socket(AF_INET, SOCK_DGRAM, 0)) < 0)
        err(1, "socket");
    set_option(SOL_SOCKET, SO_RCVBUFFORCE, RECEIVE_BUFFER);
    set_option(SOL_UDP, UDP_SEGMENT, SEGMENT);
    set_option(SOL_UDP, UDP_GRO, 1);
    return my_side = side;
}

void backend_connect(void)
{
    struct sockaddr_in mine = { .sin_family = AF_INET }, theirs;
    socklen_t size = sizeof(mine);

    mine.sin_addr.s_addr = inet_addr(hosts[my_side]);
    if (bind(udp, (struct sockaddr *)&mine, size) ||
        getsockname(udp, (struct sockaddr *)&mine, &size))
        err(1, "cannot bind to %s", hosts[my_side]);
    meeting_swap(&mine, size, &theirs, size);
    if (connect(udp, (struct sockaddr *)&theirs, size))
        err(1, "connect");
}

const char *backend_identity(void)
{
    return "a UDP socket";
}

void backend_send(uint32_t tag, const void *data, size_t size)
{
    size_t done = 0;

    (void)tag;
    do {
        ssize_t more =
            send(udp, (const char *)data + done, size - done < BATCH ? size - done : BATCH, 0);

        if (more < 0)
            err(1, "send");
        done += more;
    } while (done < size);
}

void bare_receive(void *data, size_t size)
{
    size_t done = 0;
    ssize_t more;

    do {
        more = recv(udp, (char *)data + done, size - done, MSG_DONTWAIT);
        if (more < 0 && errno != EAGAIN)
            err(1, "recv");
        done += more > 0 ? more : 0;
    } while (more < 0 || done < size);
}
