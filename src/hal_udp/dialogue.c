/* System calls are made through syscall(), because libc's wrappers are cancellation points. */
#include "base/system.h"
#include "hal_udp/socket.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    MOST_TURNS_TO_CONNECT = 4096,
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
    bool has_repaid = dialogue->turns - dialogue->turns_to_connect >= DIALOGUE_TURNS_TO_REPAY;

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
    dialogue->has_notes = dialogue->needs_notes_for;
    if (dialogue->fd >= 0 && dialogue->has_notes) {
        udp_ask_for_notes(udp, dialogue->fd);
        dialogue->needs_notes_for = DIALOGUE_TURNS_TO_REPAY;
    }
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
    dialogue_end(udp);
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
    udp->dialogue.turns = udp->dialogue.needs_notes_for = 0;
}

/* False if the datagram is too much for the turn, or for the socket. */
static bool add_to_turn(struct dialogue *dialogue, struct turn *turn, size_t size)
{
    if (size > DIALOGUE_SHORT_BYTES) {
        dialogue->needs_notes_for =
            dialogue->is_connected ? DIALOGUE_TURNS_TO_REPAY : dialogue->turns_to_connect / 2;
        if (size > DIALOGUE_MOST_BYTES || turn->has_long ||
            (dialogue->is_connected && !dialogue->has_notes))
            return false;
        turn->has_long = true;
    }
    return ++turn->datagrams <= DIALOGUE_MOST_IN_A_ROW;
}

bool dialogue_note_sending(struct udp *udp, uint64_t route, size_t size)
{
    struct dialogue *dialogue = &udp->dialogue;

    if (route != dialogue->route || !add_to_turn(dialogue, &dialogue->sent, size))
        dialogue_end(udp);
    dialogue->route = route;
    dialogue->received = (struct turn){ 0 };
    return dialogue->is_connected;
}

/* A socket cannot give up GRO while it may hold joined packets, so another takes its place. */
static void count_turn(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;

    dialogue->turns++;
    if (dialogue->needs_notes_for && !--dialogue->needs_notes_for && dialogue->is_connected)
        dialogue_end(udp);
    else if (dialogue->turns >= dialogue->turns_to_connect && dialogue->fd < 0)
        connect_dialogue(udp);
}

void dialogue_note_received(struct udp *udp, uint64_t source, size_t size)
{
    struct dialogue *dialogue = &udp->dialogue;

    if (source != dialogue->source || !add_to_turn(dialogue, &dialogue->received, size))
        dialogue_end(udp);
    else if (dialogue->sent.datagrams)
        count_turn(udp);
    dialogue->source = source;
    dialogue->sent = (struct turn){ 0 };
}

static bool was_sent(struct udp *udp, long result)
{
    if (unlikely(result < 0))
        dialogue_end(udp);
    return result >= 0;
}

bool dialogue_send(struct udp *udp, const void *datagram, size_t size)
{
    return was_sent(udp, syscall(SYS_sendto, udp->dialogue.fd, datagram, size, 0, NULL, 0));
}

bool dialogue_send_message(struct udp *udp, const struct msghdr *message)
{
    return was_sent(udp, syscall(SYS_sendmsg, udp->dialogue.fd, message, 0));
}

/* Between its bind and its connect the socket may have been given anybody's datagram, so the source
 * is read too. */
static long read_without_notes(struct udp *udp)
{
    socklen_t source_bytes = sizeof(udp->sources[0]);
    long length = syscall(SYS_recvfrom, udp->dialogue.fd, udp->buffers, UDP_BUFFER_BYTES, 0,
                          &udp->sources[0], &source_bytes);

    if (length >= 0)
        udp->messages[0].msg_hdr.msg_controllen = 0;
    return length;
}

bool dialogue_read(struct udp *udp)
{
    struct dialogue *dialogue = &udp->dialogue;
    struct mmsghdr *first = &udp->messages[0];
    long length = dialogue->has_notes ? syscall(SYS_recvmsg, dialogue->fd, &first->msg_hdr, 0)
                                      : read_without_notes(udp);

    if (length >= 0) {
        first->msg_len = length;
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
