#include "ptl/ptl.h"

#include <string.h>

static bool absent_try_send(struct psm2_epaddr *peer, struct envelope envelope, const void *data,
                            bool active)
{
    (void)peer, (void)envelope, (void)data, (void)active;
    return false;
}

static void absent_fail(struct ptl_msg *msg)
{
    ptl_up_done(msg, PSM2_EPID_UNREACHABLE);
}

static const struct ptl_ops absent_ops = {
    .try_send = absent_try_send,
    .send = absent_fail,
    .accept = absent_fail,
};

void ptl_host_init(struct ptl_host *host, const psm2_uuid_t job_key, uint64_t seed)
{
    *host = (struct ptl_host){ .transfers.random = seed, .rank = RANK_UNKNOWN };
    memcpy(host->job_key, job_key, sizeof(host->job_key));
    pool_init(&host->peer_pool, sizeof(struct psm2_epaddr));
}

void ptl_host_fini(struct ptl_host *host)
{
    ids_fini(&host->transfers);
    map_fini(&host->peers);
    pool_fini(&host->peer_pool);
}

static struct psm2_epaddr *peer_of(uint64_t *epid)
{
    return epid ? container_of(epid, struct psm2_epaddr, epid) : NULL;
}

struct psm2_epaddr *peer_find(const struct ptl_host *host, psm2_epid_t epid)
{
    return peer_of(map_find(&host->peers, epid));
}

struct psm2_epaddr *peer_get(struct ptl_host *host, psm2_epid_t epid)
{
    struct psm2_epaddr *peer = peer_find(host, epid);

    if (peer)
        return peer;
    peer = pool_get(&host->peer_pool);
    if (!peer)
        return NULL;
    *peer = (struct psm2_epaddr){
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

void peer_collect(struct psm2_epaddr *peer)
{
    bool in_use = peer->callers || peer->awaited || peer->unclaimed || peer->sends || peer->copies;
    bool unlinked = peer->state == PEER_IDLE || peer->state == PEER_DOWN;

    if (in_use || !unlinked || peer->pinned || (peer->session && !peer->released))
        return;
    map_remove(&peer->host->peers, &peer->epid);
    pool_put(&peer->host->peer_pool, peer);
}

struct psm2_epaddr *peer_next(const struct ptl_host *host, uint32_t *cursor)
{
    while (*cursor < host->peers.size) {
        uint64_t *epid = host->peers.slots[(*cursor)++];

        if (epid)
            return peer_of(epid);
    }
    return NULL;
}

void peer_set_connecting(struct psm2_epaddr *peer, enum ptl_kind kind, void *link)
{
    peer->state = PEER_CONNECTING;
    peer->kind = kind;
    peer->link = link;
}

void peer_set_idle(struct psm2_epaddr *peer)
{
    peer->state = PEER_IDLE;
    peer->link = NULL;
}

void peer_set_up(struct psm2_epaddr *peer, enum ptl_kind kind, const struct ptl_ops *ops,
                 void *link)
{
    peer->state = PEER_UP;
    peer->error = PSM2_OK;
    peer->kind = kind;
    peer->ops = ops;
    peer->link = link;
    peer->unwatched = ops->watch != NULL;
    peer->released = false;
    peer->session++;
    peer->quota = peer->host->quota_window;
    peer->has_reserve = true;
    peer->asked = peer->grants_heard = peer->grants_given = 0;
}

void peer_set_down(struct psm2_epaddr *peer, psm2_error_t error)
{
    bool was_up = peer->state == PEER_UP;

    peer->state = PEER_DOWN;
    peer->error = error;
    peer->ops = &absent_ops;
    peer->link = NULL;
    peer->unwatched = true;
    if (was_up)
        ptl_up_peer_lost(peer);
}
