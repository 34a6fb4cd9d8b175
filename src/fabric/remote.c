#include "fabric/remote.h"

#include "core/connect.h"

#include <stdlib.h>

static bool make_room_for(struct fabric_ep *ep, fi_addr_t address)
{
    if (address < ep->remote_room)
        return true;
    uint64_t room = MAX(2 * ep->remote_room, address + 1);
    struct remote **remotes = reallocarray(ep->remotes, room, sizeof(*remotes));

    if (!remotes)
        return false;
    memset(remotes + ep->remote_room, 0, (room - ep->remote_room) * sizeof(*remotes));
    ep->remotes = remotes;
    ep->remote_room = room;
    return true;
}

/* A peer that has sent to us is known already, even if it has closed since. */
static struct peer *reach_peer(struct endpoint *core, const struct name *name)
{
    struct peer *peer = ep_find_peer(core, name->epid);

    if (!peer)
        return ep_start_connect(core, name->epid, &name->contact, connect_deadline(core, 0));
    peer_hand_out(peer);
    return peer;
}

/* A name that is inserted again finds its old remote, if operations have kept that. */
static struct remote *create_remote(struct fabric_ep *ep, const struct name *name)
{
    struct peer *known = peer_find(&ep->core.mq.host, name->epid);

    if (known && remote_of(known))
        return remote_of(known);
    struct remote *remote = malloc(sizeof(*remote));
    struct peer *peer = remote ? reach_peer(&ep->core, name) : NULL;

    if (!peer) {
        free(remote);
        return NULL;
    }
    *remote = (struct remote){ peer, peer, .address = FI_ADDR_NOTAVAIL };
    list_init(&remote->busy);
    list_init(&remote->deferred);
    list_init(&remote->unanswered);
    store_relaxed(&peer->context, remote);
    return remote;
}

int remote_get(struct fabric_ep *ep, fi_addr_t address, struct remote **out)
{
    struct name name;

    *out = address < ep->remote_room ? ep->remotes[address] : NULL;
    if (*out)
        return 0;
    if (!address_look_up(&ep->av->table, address, &name))
        return -FI_EINVAL;
    *out = make_room_for(ep, address) ? create_remote(ep, &name) : NULL;
    if (!*out)
        return -FI_ENOMEM;
    (*out)->address = address;
    ep->remotes[address] = *out;
    return 0;
}

void remote_forget(struct fabric_ep *ep, fi_addr_t address)
{
    struct remote *remote = address < ep->remote_room ? ep->remotes[address] : NULL;

    if (!remote)
        return;
    ep->remotes[address] = NULL;
    remote->address = FI_ADDR_NOTAVAIL;
    remote_settle(ep, remote);
}

/* Requests that are under way may yet name the peer, and so pin it. */
static void destroy_remote(struct fabric_ep *ep, struct remote *remote)
{
    struct peer *peer = remote->peer;

    peer->pinned = peer->awaited || peer->sends || peer->unexpected;
    mq_pin_named_peers(&ep->core.mq);
    peer_release(peer);
    peer_collect(peer);
    free(remote);
}

void remote_settle(struct fabric_ep *ep, struct remote *remote)
{
    bool is_deferring = !list_is_empty(&remote->deferred);

    remote->direct = is_deferring ? NULL : remote->peer;
    if (!is_deferring && list_is_empty(&remote->unanswered))
        list_detach(&remote->busy);
    else if (list_is_empty(&remote->busy))
        list_append(&ep->busy_remotes, &remote->busy);
    if (remote->address == FI_ADDR_NOTAVAIL && !remote->operations)
        destroy_remote(ep, remote);
}

void remotes_fini(struct fabric_ep *ep)
{
    const struct peer *peer;

    for (uint32_t cursor = 0; (peer = peer_next(&ep->core.mq.host, &cursor));)
        free(remote_of(peer));
    free(ep->remotes);
}
