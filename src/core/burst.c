#include "core/wait.h"
#include "network/network.h"

enum {
    PROMPT_SENDS = 12,
    MOST_PACKETS = 64 /* that one send flushes */,
    LONG_BURSTS_IN_A_STREAM = 4,
    NUMBER_MASK = (1 << 23) - 1
};

#define PAUSE (50 * MICROSECOND)
#define PAUSE_IN_A_STREAM MILLISECOND
#define TIME_FOR_A_PACKET (10 * MICROSECOND) /* our own system calls, which are not a pause */
#define WAIT_FOR_THE_WINDOW (2 * MILLISECOND)

static void follow_burst(struct endpoint *ep)
{
    struct burst *burst = &ep->burst, last = *burst;

    burst->at = clock_rough();
    burst->packets_sent = network_count_packets(ep->transports[PTL_IPS]).sent;
    burst->messages_received = ep->mq.received[PTL_IPS].messages;
    uint64_t packets = MIN(burst->packets_sent - last.packets_sent, MOST_PACKETS);

    if (burst->messages_received == last.messages_received &&
        burst->at - last.at <= PAUSE + packets * TIME_FOR_A_PACKET)
        return;
    bool is_streaming = last.is_long && burst->at - last.at <= PAUSE_IN_A_STREAM;

    burst->number = (burst->number + 1) & NUMBER_MASK;
    burst->long_before = is_streaming ? MIN(last.long_before + 1, LONG_BURSTS_IN_A_STREAM) : 0;
    burst->is_long = false;
}

static bool has_left(void *subject)
{
    const struct peer *peer = subject;

    return !peer->ops->has_unsent || !peer->ops->has_unsent(peer);
}

/* Returns whether the send is among the first of its burst. */
static bool count_send(struct endpoint *ep, struct peer *peer)
{
    follow_burst(ep);
    if (peer->burst_number != ep->burst.number) {
        peer->burst_number = ep->burst.number;
        peer->burst_length = 0;
    }
    if (peer->burst_length == PROMPT_SENDS) {
        ep->burst.is_long = true;
        return false;
    }
    peer->burst_length++;
    return true;
}

NOINLINE void burst_complete_inject(struct endpoint *ep, struct peer *peer)
{
    if (!has_left(peer) && count_send(ep, peer) && ep->burst.long_before < LONG_BURSTS_IN_A_STREAM)
        peer->ops->flush(peer);
}

NOINLINE void burst_complete_send(struct endpoint *ep, struct peer *peer, bool may_wait)
{
    if (has_left(peer) || !count_send(ep, peer))
        return;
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
