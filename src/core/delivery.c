#include "core/delivery.h"

#include "core/wait.h"

#define CHECK_INTERVAL (100 * MILLISECOND)
#define DEPARTURE_CHECK_INTERVAL (5 * MILLISECOND)

struct delivery {
    struct ptl_host *host;
    const struct peer *only; /* or NULL */
    enum owed what;
    epid_t laggard; /* asked first, so that a pass seldom walks all peers */
};

static const struct peer *next_peer(const struct delivery *delivery, uint32_t *cursor)
{
    if (delivery->only)
        return (*cursor)++ ? NULL : delivery->only;
    return peer_next(delivery->host, cursor);
}

static bool is_delivered(void *subject)
{
    struct delivery *delivery = subject;
    const struct peer *peer = peer_find(delivery->host, delivery->laggard);

    if (peer && mq_owes(peer, delivery->what))
        return false;
    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        delivery->laggard = peer->epid;
        if (mq_owes(peer, delivery->what))
            return false;
    }
    return true;
}

static struct traffic count_owed(const struct delivery *delivery)
{
    const struct peer *peer;
    struct traffic total = { 0 };

    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        struct traffic undelivered = mq_undelivered(peer);

        total.messages += undelivered.messages + (delivery->what == OWED_SENDS ? peer->sends : 0);
        total.bytes += undelivered.bytes;
    }
    return total;
}

/* Whether a peer that is owed messages may be dead.  The answer is worth waiting for: a dead peer
 * makes no error, and one behind a firewall may yet take its messages. */
static bool awaits_proof_of_death(const struct delivery *delivery)
{
    const struct peer *peer;

    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        if (mq_may_be_dead(peer) && mq_owes(peer, OWED_MESSAGES))
            return true;
    }
    return false;
}

void delivery_begin(struct endpoint *ep)
{
    struct peer *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));)
        mq_begin_leaving(peer);
}

/* The timeout restarts at any progress, since the user cannot know how much is left to deliver. */
bool delivery_await(struct endpoint *ep, struct peer *peer, enum owed what, uint64_t *moved_at,
                    uint64_t timeout)
{
    struct delivery delivery = { &ep->mq.host, peer, what, 0 };
    struct traffic owed = count_owed(&delivery);
    uint64_t now = clock_now();

    do {
        uint64_t deadline = now + MIN(timeout, CHECK_INTERVAL);

        if (ep_wait(ep, &(struct wait){ is_delivered, &delivery, deadline, .visiting = true }))
            return true;
        struct traffic before = owed;

        owed = count_owed(&delivery);
        now = clock_now();
        /* Time for which this process was itself stopped does not count against the peers. */
        if (owed.messages < before.messages || owed.bytes < before.bytes || now > deadline + SECOND)
            *moved_at = now;
    } while (now - *moved_at < timeout ||
             (now - *moved_at < PTL_TIME_TO_CONFIRM_DEATH && awaits_proof_of_death(&delivery)));
    return false;
}

void delivery_give_up(struct endpoint *ep)
{
    struct peer *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));) {
        if (mq_owes(peer, OWED_MESSAGES)) {
            ptl_up_losing(peer, LOSS_LEAVING);
            ep->mq.reports.lost(peer, &ep->mq.damage);
        }
    }
}

static bool has_departed(void *subject)
{
    struct transport *transport = subject;

    return transport->ops->has_departed(transport);
}

void delivery_depart(struct endpoint *ep, enum departure how, uint64_t time_left)
{
    ep_for_each_transport(transport, ep, begin_departure) {
        transport->ops->begin_departure(transport, how, time_left);
        ep_wait(ep, &(struct wait){ has_departed, transport, NEVER, DEPARTURE_CHECK_INTERVAL,
                                    .visiting = true });
    }
}
