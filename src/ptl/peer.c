#include "ptl/ptl.h"

#include <string.h>

static bool absent_try_send(struct peer *peer, struct envelope envelope, const void *data,
                            enum message_kind kind)
{
    (void)peer, (void)envelope, (void)data, (void)kind;
    return false;
}

static void absent_send(struct ptl_msg *msg)
{
    ptl_up_done(msg, STATUS_UNREACHABLE);
}

static void absent_accept(struct transfer *transfer)
{
    absent_send(transfer->msg);
}

static const struct ptl_ops absent_ops = {
    .try_send = absent_try_send,
    .send = absent_send,
    .accept = absent_accept,
};

void ptl_host_init(struct ptl_host *host, const uuid_t job_key, uint64_t seed)
{
    *host = (struct ptl_host){ .transfers.random = seed, .rank = RANK_UNKNOWN };
    memcpy(host->job_key, job_key, sizeof(host->job_key));
    pool_init(&host->peer_pool, sizeof(struct peer));
    pool_init(&host->transfer_pool, sizeof(struct transfer));
}

void ptl_host_fini(struct ptl_host *host)
{
    ids_fini(&host->transfers);
    map_fini(&host->peers);
    pool_fini(&host->peer_pool);
    pool_fini(&host->transfer_pool);
}

static struct peer *peer_of(uint64_t *epid)
{
    return epid ? container_of(epid, struct peer, epid) : NULL;
}

struct peer *peer_find(const struct ptl_host *host, epid_t epid)
{
    return peer_of(map_find(&host->peers, epid));
}

struct peer *peer_get(struct ptl_host *host, epid_t epid)
{
    struct peer *peer = peer_find(host, epid);

    if (peer)
        return peer;
    peer = pool_get(&host->peer_pool);
    if (!peer)
        return NULL;
    *peer = (struct peer){
        .ops = &absent_ops,
        .host = host,
        .service_level = host->service_level,
        .unwatched = true,
        .epid = epid,
        .rank = epid == host->epid ? host->rank : RANK_UNKNOWN,
    };
    if (map_add(&host->peers, &peer->epid))
        return peer;
    pool_put(&host->peer_pool, peer);
    return NULL;
}

void peer_hand_out(struct peer *peer)
{
    peer->was_named = peer->connected = true;
    peer->released = false;
}

void peer_release(struct peer *peer)
{
    peer->was_named = peer->released = true;
    peer->connected = false;
    peer->context = NULL;
    peer->label = NULL;
}

void peer_collect(struct peer *peer)
{
    bool in_use = peer->connects || peer->callers || peer->awaited || peer->unexpected ||
                  peer->sends || peer->copies;
    bool unlinked = peer->state == PEER_IDLE || peer->state == PEER_DOWN;

    if (in_use || !unlinked || peer->pinned || peer->connected ||
        (peer->session && !peer->released))
        return;
    map_remove(&peer->host->peers, &peer->epid);
    pool_put(&peer->host->peer_pool, peer);
}

struct peer *peer_next(const struct ptl_host *host, uint32_t *cursor)
{
    while (*cursor < host->peers.size) {
        uint64_t *epid = host->peers.slots[(*cursor)++];

        if (epid)
            return peer_of(epid);
    }
    return NULL;
}

void peer_set_connecting(struct peer *peer, enum ptl_kind kind, void *link)
{
    peer->state = PEER_CONNECTING;
    peer->kind = kind;
    peer->link = link;
}

void peer_set_idle(struct peer *peer)
{
    peer->state = PEER_IDLE;
    peer->link = NULL;
}

void peer_set_up(struct peer *peer, enum ptl_kind kind, const struct ptl_ops *ops, void *link)
{
    peer->state = PEER_UP;
    peer->error = STATUS_OK;
    peer->kind = kind;
    peer->ops = ops;
    peer->link = link;
    peer->unwatched = ops->watch != NULL;
    peer->released = false;
    peer->session++;
    peer->quota = peer->host->quota_grant;
    peer->has_reserve = true;
    peer->asked = peer->grants_heard = peer->grants_given = 0;
    ptl_up_connected(peer);
}

void peer_set_down(struct peer *peer, enum status error)
{
    bool was_up = peer->state == PEER_UP;

    peer->state = PEER_DOWN;
    peer->error = error;
    peer->ops = &absent_ops;
    peer->link = NULL;
    peer->unwatched = true;
    peer->quota = 0;
    if (was_up)
        ptl_up_peer_lost(peer);
    else
        ptl_up_connect_failed(peer);
}
