/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "base/system.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TURNS_TO_REPAY = 512,
    MOST_TURNS_TO_CONNECT = 1 << 16,
    SILENT_PORT = 9, /* the discard service's, which sends nothing */
};

#define MAIN_POLL_INTERVAL (2 * MICROSECOND)

void dialogue_init(struct dialogue *dialogue)
{
    *dialogue = (struct dialogue){ .fd = -1, .turns_to_connect = DIALOGUE_LEAST_TURNS };
}

static bool connect_to(const struct udp *udp, int fd, struct hal_address peer)
{
    union socket_address address;
    socklen_t length = address_to_socket(&peer, udp->family, &address);

    return !syscall(SYS_connect, fd, &address, length);
}

/* SO_REUSEPORT admits only sockets of the same user, and is set only for this moment. */
static bool bind_beside_main(const struct udp *udp, int fd, uint64_t route)
{
    union socket_address address;
    socklen_t length =
        address_to_socket(&udp->addresses[route >> ROUTE_SOURCE_SHIFT], udp->family, &address);
    bool is_bound = udp_set_option(udp->hal.fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
                    udp_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
                    !bind(fd, &address.any, length);

    udp_set_option(udp->hal.fd, SOL_SOCKET, SO_REUSEPORT, 0);
    udp_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 0);
    return is_bound;
}

static void note_result(struct dialogue *dialogue)
{
    bool has_repaid = dialogue->turns - dialogue->turns_to_connect >= TURNS_TO_REPAY;

    dialogue->turns_to_connect = has_repaid
                                     ? DIALOGUE_LEAST_TURNS
                                     : MIN(2 * dialogue->turns_to_connect, MOST_TURNS_TO_CONNECT);
}

static void close_socket(struct dialogue *dialogue)
{
    fd_close(dialogue->fd);
    dialogue->fd = -1;
}

static bool open_socket(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;

    if (dialogue->route & LOCATOR_PASSING)
        return false;
    struct hal_address peer = udp_destination(udp, dialogue->route);

    if (hal_address_bits(&peer) != dialogue->source)
        return false;
    unsigned plugs = stdio_plug();

    dialogue->fd = udp_open_socket(udp);
    stdio_unplug(plugs);
    if (dialogue->fd >= 0 && bind_beside_main(udp, dialogue->fd, dialogue->route) &&
        connect_to(udp, dialogue->fd, peer))
        return true;
    close_socket(dialogue);
    return false;
}

static COLD void connect_dialogue(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;

    dialogue->is_connected = open_socket(udp);
    if (dialogue->is_connected)
        return;
    note_result(dialogue);
    dialogue->turns = 0;
}

/* Closing it now would lose what it holds.  Connected to another port it keeps that, and further
 * datagrams go to the main socket. */
static COLD void disconnect_dialogue(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;
    struct hal_address nobody = udp_destination(udp, dialogue->route);

    nobody.port = SILENT_PORT;
    dialogue->is_connected = false;
    note_result(dialogue);
    if (!connect_to(udp, dialogue->fd, nobody))
        close_socket(dialogue);
}

void dialogue_end(struct udp *udp)
{
    if (unlikely(udp->dialogue.is_connected))
        disconnect_dialogue(udp);
    udp->dialogue.turns = 0;
}

bool dialogue_note_sending(struct udp *udp, uint64_t route, size_t size)
{
    struct dialogue *dialogue = &udp->dialogue;

    if (route != dialogue->route || size > DIALOGUE_MOST_BYTES ||
        ++dialogue->sent > DIALOGUE_MOST_IN_A_ROW)
        dialogue_end(udp);
    dialogue->route = route;
    dialogue->received = 0;
    return dialogue->is_connected;
}

void dialogue_note_received(struct udp *udp, uint64_t source, size_t size)
{
    struct dialogue *dialogue = &udp->dialogue;

    if (source != dialogue->source || size > DIALOGUE_MOST_BYTES ||
        ++dialogue->received > DIALOGUE_MOST_IN_A_ROW)
        dialogue_end(udp);
    else if (dialogue->sent && ++dialogue->turns >= dialogue->turns_to_connect && dialogue->fd < 0)
        connect_dialogue(udp);
    dialogue->source = source;
    dialogue->sent = 0;
}

bool dialogue_send(struct udp *udp, const void *datagram, size_t size)
{
    if (likely(syscall(SYS_sendto, udp->dialogue.fd, datagram, size, 0, NULL, 0) >= 0))
        return true;
    dialogue_end(udp);
    return false;
}

/* Between its bind and its connect the socket may have been given anybody's datagram, so the source
 * is read too. */
bool dialogue_read(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;
    struct mmsghdr *first = &udp->messages[0];
    socklen_t source_bytes = sizeof(udp->sources[0]);
    long length = syscall(SYS_recvfrom, dialogue->fd, udp->buffers, UDP_BUFFER_BYTES, 0,
                          &udp->sources[0], &source_bytes);

    if (length >= 0) {
        first->msg_len = length;
        first->msg_hdr.msg_controllen = 0;
        return true;
    }
    if (unlikely(errno != EAGAIN))
        dialogue_end(udp);
    else if (unlikely(!dialogue->is_connected))
        close_socket(dialogue);
    return false;
}

bool dialogue_yields(struct dialogue *dialogue)
{
    if (!dialogue->is_connected)
        return true;
    uint64_t now = clock_rough();

    if (now - dialogue->main_polled_at < MAIN_POLL_INTERVAL)
        return false;
    dialogue->main_polled_at = now;
    return true;
}
