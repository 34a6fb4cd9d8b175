#include "api/delivery.h"

#include "api/progress.h"

#define LOOK_INTERVAL (100 * MILLISECOND)
#define CONFIRMING_INTERVAL (20 * MILLISECOND)

struct delivery {
    struct ptl_host *host;
    const struct psm2_epaddr *only; /* or NULL */
    enum owed what;
    psm2_epid_t laggard; /* asked first, so that a pass seldom walks all peers */
};

bool peer_may_be_dead(const struct psm2_epaddr *peer)
{
    return peer->ops->may_be_dead && peer->ops->may_be_dead(peer);
}

bool peer_is_owed(const struct psm2_epaddr *peer, enum owed what)
{
    if (peer_may_be_dead(peer))
        what = OWED_MESSAGES;
    if (peer->copies || (what == OWED_SENDS && peer->sends))
        return true;
    if (!peer->ops->is_flushed || peer->ops->is_flushed(peer))
        return false;
    return what != OWED_MESSAGES || mq_undelivered(peer).messages;
}

static const struct psm2_epaddr *next_peer(const struct delivery *delivery, uint32_t *cursor)
{
    if (delivery->only)
        return (*cursor)++ ? NULL : delivery->only;
    return peer_next(delivery->host, cursor);
}

static bool is_delivered(void *subject)
{
    struct delivery *delivery = subject;
    const struct psm2_epaddr *peer = peer_find(delivery->host, delivery->laggard);

    if (peer && peer_is_owed(peer, delivery->what))
        return false;
    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        delivery->laggard = peer->epid;
        if (peer_is_owed(peer, delivery->what))
            return false;
    }
    return true;
}

static struct traffic count_owed(const struct delivery *delivery)
{
    const struct psm2_epaddr *peer;
    struct traffic total = { 0 };

    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        struct traffic undelivered = mq_undelivered(peer);

        total.messages += undelivered.messages + (delivery->what == OWED_SENDS ? peer->sends : 0);
        total.bytes += undelivered.bytes;
    }
    return total;
}

/* A peer that proves dead fails no call, and one behind a firewall may yet take its messages. */
static bool awaits_verdict(const struct delivery *delivery)
{
    const struct psm2_epaddr *peer;

    for (uint32_t cursor = 0; (peer = next_peer(delivery, &cursor));) {
        if (peer_may_be_dead(peer) && peer_is_owed(peer, OWED_MESSAGES))
            return true;
    }
    return false;
}

void delivery_begin(struct psm2_ep *ep)
{
    struct psm2_epaddr *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));)
        mq_begin_leaving(peer);
}

/* The user cannot know how much of what has completed is still here, and so how long to allow. */
bool delivery_await(struct psm2_ep *ep, struct psm2_epaddr *peer, enum owed what,
                    uint64_t *moved_at, uint64_t patience)
{
    struct delivery delivery = { &ep->mq.host, peer, what, 0 };
    struct traffic owed = count_owed(&delivery);
    uint64_t now = clock_now();

    do {
        uint64_t deadline = now + MIN(patience, LOOK_INTERVAL);

        if (ep_wait(ep, &(struct wait){ is_delivered, &delivery, deadline, .visiting = true }))
            return true;
        struct traffic before = owed;

        owed = count_owed(&delivery);
        now = clock_now();
        /* Time for which this process was itself stopped is not held against the peers. */
        if (owed.messages < before.messages || owed.bytes < before.bytes || now > deadline + SECOND)
            *moved_at = now;
    } while (now - *moved_at < patience ||
             (now - *moved_at < PTL_VERDICT_TIME && awaits_verdict(&delivery)));
    return false;
}

void delivery_give_up(struct psm2_ep *ep)
{
    struct psm2_epaddr *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->mq.host, &cursor));) {
        if (peer_is_owed(peer, OWED_MESSAGES)) {
            ptl_up_losing(peer, LOSS_LEAVING);
            ep->mq.reports.lost(peer, &ep->mq.damage);
        }
    }
}

static bool are_receipts_confirmed(void *ips)
{
    return ips_confirm(ips, false);
}

void delivery_confirm_receipts(struct psm2_ep *ep, uint64_t deadline)
{
    struct wait wait = { are_receipts_confirmed, ep->ips, .visiting = true };

    ips_begin_confirming(ep->ips);
    for (uint64_t now = clock_now(); now < deadline && !ips_confirm(ep->ips, true);
         now = clock_now()) {
        wait.deadline = now + CONFIRMING_INTERVAL;
        ep_wait(ep, &wait);
    }
}
