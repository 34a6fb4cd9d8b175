#include "core/connect.h"

#include "core/wait.h"
#include "network/network.h"

enum { MOST_PASSES_TO_CATCH_UP = 16 };

#define LEAST_TIMEOUT SECOND
#define FIRST_RECHECK MILLISECOND
#define LONGEST_RECHECK (20 * MILLISECOND)

uint64_t connect_deadline(const struct endpoint *ep, int64_t timeout)
{
    return deadline_after(timeout > 0 ? MAX((uint64_t)timeout, LEAST_TIMEOUT) : 0,
                          ep->config.connect_timeout_s);
}

/* Reads what has arrived, so that a link which its peer has broken does not count as up. */
static void drain_arrivals(struct endpoint *ep)
{
    for (unsigned passes = 0; passes < MOST_PASSES_TO_CATCH_UP; passes++) {
        if (!ep_progress_thoroughly(ep))
            return;
    }
}

struct connect_wait {
    struct wait wait;
    struct connect *connect;
};

/* The longer a connect has taken, the less often it is checked. */
static bool is_connect_over(void *subject)
{
    struct connect_wait *waiting = subject;
    uint64_t elapsed = clock_now() - waiting->connect->start;

    waiting->wait.recheck = MIN(FIRST_RECHECK + elapsed / 32, LONGEST_RECHECK);
    return connector_advance(waiting->connect);
}

enum status ep_connect(struct connect *connect)
{
    struct endpoint *ep = connect->ep;
    struct connect_wait waiting = {
        { is_connect_over, &waiting, connect->deadline, .visiting = true }, connect
    };

    lock_visit(&ep->lock);
    drain_arrivals(ep);
    connector_start(connect);
    ep_wait(ep, &waiting.wait);
    enum status result = connector_finish(connect);

    ep_unlock(ep);
    return result;
}

void ep_describe_contact(const struct endpoint *ep, struct contact *contact)
{
    *contact = (struct contact){ 0 };
    if (ep->transports[PTL_IPS])
        network_describe_contact(ep->transports[PTL_IPS], contact);
}

struct peer *ep_start_connect(struct endpoint *ep, epid_t epid, const struct contact *contact,
                              uint64_t deadline)
{
    struct connect *connect = connector_create(ep, 1, deadline);

    if (!connect)
        return NULL;
    connect->is_unattended = true;
    if (contact)
        connect->contact = *contact;
    connect->targets[0] = (struct connect_target){ .epid = epid, .is_wanted = true };
    lock_visit(&ep->lock);
    connector_start(connect);
    struct peer *peer = connect->targets[0].peer;

    if (peer)
        peer_hand_out(peer);
    list_append(&ep->connects, &connect->link);
    connector_advance(connect);
    ep_unlock(ep);
    return peer;
}

/* Clients connect only if a look-up fails, so the look-up must fail for a link that is down.  The
 * exception is a peer that has sent and then ended: a connect to it could only fail, and its
 * address is needed to receive its messages. */
static bool can_be_looked_up(const struct peer *peer)
{
    if (!peer->session || peer->released)
        return false;
    return peer->state == PEER_UP || (peer->loss <= LOSS_DIED && !peer->connected);
}

struct peer *ep_find_peer(struct endpoint *ep, epid_t epid)
{
    lock_visit(&ep->lock);
    struct peer *peer = peer_find(&ep->mq.host, epid);
    bool is_found = peer && can_be_looked_up(peer);

    lock_release(&ep->lock);
    return is_found ? peer : NULL;
}

bool ep_is_local(struct endpoint *ep, epid_t epid)
{
    lock_visit(&ep->lock);
    const struct peer *peer = peer_find(&ep->mq.host, epid);
    bool is_known = peer && peer->session;
    bool is_local = is_known ? peer->kind != PTL_IPS : epid == ep->mq.host.epid;

    ep_for_each_transport(transport, ep, is_local)
        is_local = is_local || (!is_known && transport->ops->is_local(transport, epid));
    lock_release(&ep->lock);
    return is_local;
}
