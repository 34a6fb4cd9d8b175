#include "core/wait.h"
#include "network/network.h"

enum {
    PROMPT_SENDS = 12,
    MOST_PACKETS = 64 /* that one send flushes */,
    NUMBER_MASK = (1 << 23) - 1
};

#define PAUSE (50 * MICROSECOND)
#define TIME_FOR_A_PACKET (10 * MICROSECOND) /* our own system calls, which are not a pause */
#define WAIT_FOR_THE_WINDOW (2 * MILLISECOND)

static void follow_burst(struct endpoint *ep)
{
    struct burst *burst = &ep->burst, last = *burst;

    burst->at = clock_rough();
    burst->packets_sent = network_count_packets(ep->transports[PTL_IPS]).sent;
    burst->messages_received = ep->mq.received[PTL_IPS].messages;
    uint64_t packets = MIN(burst->packets_sent - last.packets_sent, MOST_PACKETS);

    if (burst->messages_received != last.messages_received ||
        burst->at - last.at > PAUSE + packets * TIME_FOR_A_PACKET)
        burst->number = (burst->number + 1) & NUMBER_MASK;
}

static bool has_left(void *subject)
{
    const struct peer *peer = subject;

    return !peer->ops->has_unsent || !peer->ops->has_unsent(peer);
}

NOINLINE void burst_complete_send(struct endpoint *ep, struct peer *peer, bool may_wait)
{
    if (has_left(peer))
        return;
    follow_burst(ep);
    if (peer->burst_number != ep->burst.number) {
        peer->burst_number = ep->burst.number;
        peer->burst_length = 0;
    }
    if (peer->burst_length == PROMPT_SENDS)
        return;
    peer->burst_length++;
    peer->ops->flush(peer);
    if (!may_wait || has_left(peer))
        return;
    /* The congestion window is full.  A receiver that is polling opens it within a round trip. */
    peer->callers++;
    if (!ep_wait(ep,
                 &(struct wait){ has_left, peer, .deadline = clock_now() + WAIT_FOR_THE_WINDOW }))
        peer->burst_length = PROMPT_SENDS;
    peer->callers--;
    ep->mq.host.deferred |= !has_left(peer);
    ep->burst.at = clock_rough();
}
