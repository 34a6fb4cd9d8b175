/* Epids, peers' addresses, and finding either. */
#include "api/library.h"

#include <uuid.h>

uint64_t psm2_epid_nid(psm2_epid_t epid)
{
    return epid_node(epid);
}

uint64_t psm2_epid_context(psm2_epid_t epid)
{
    return epid_port(epid);
}

uint64_t psm2_epid_port(psm2_epid_t epid)
{
    return epid_port(epid);
}

psm2_error_t psm2_epaddr_to_epid(psm2_epaddr_t epaddr, psm2_epid_t *epid)
{
    if (!epaddr || !epid)
        return BAD_ARGUMENT(NULL, "the address or the result is NULL");
    *epid = epaddr->epid;
    return PSM2_OK;
}

void psm2_epaddr_setlabel(psm2_epaddr_t epaddr, const char *epaddr_label_string)
{
    if (epaddr)
        store_release(&epaddr->label, epaddr_label_string);
    else
        BAD_ARGUMENT(NULL, "the address is NULL");
}

void psm2_epaddr_setctxt(psm2_epaddr_t epaddr, void *ctxt)
{
    if (epaddr)
        store_release(&epaddr->context, ctxt);
    else
        BAD_ARGUMENT(NULL, "the address is NULL");
}

void *psm2_epaddr_getctxt(psm2_epaddr_t epaddr)
{
    if (epaddr)
        return load_acquire(&epaddr->context);
    BAD_ARGUMENT(NULL, "the address is NULL");
    return NULL;
}

psm2_error_t psm2_ep_epid_share_memory(psm2_ep_t ep, psm2_epid_t epid, int *result)
{
    if (!ep || !result)
        return BAD_ARGUMENT(ep, "the endpoint or the result is NULL");
    if (epid_kind(epid) == EPID_INVALID)
        return PSM2_EPID_UNKNOWN;
    lock_visit(&ep->lock);
    const struct psm2_epaddr *peer = peer_find(&ep->mq.host, epid);

    if (peer && peer->session)
        *result = peer->kind != PTL_IPS;
    else
        *result = epid == ep->mq.host.epid || (ep->shm && shm_is_on_this_host(epid));
    lock_release(&ep->lock);
    return PSM2_OK;
}

struct lookup {
    psm2_epid_t epid;
    psm2_epconn_t *result;
    bool any_open;
};

/* Clients connect only if a look-up fails, so it fails for a link that is down.  But a peer that
 * has come, sent and gone for good is found: a connect could only fail, and its messages need it.
 */
static bool can_be_looked_up(const struct psm2_epaddr *peer)
{
    if (!peer->session || peer->released)
        return false;
    return peer->state == PEER_UP || (peer->loss <= LOSS_DIED && !peer->connected);
}

static bool look_up(struct psm2_ep *ep, void *argument)
{
    struct lookup *lookup = argument;

    lock_visit(&ep->lock);
    struct psm2_epaddr *peer = peer_find(&ep->mq.host, lookup->epid);
    bool found = peer && can_be_looked_up(peer);

    lock_release(&ep->lock);
    if (found)
        *lookup->result = (psm2_epconn_t){ peer, ep, &ep->mq };
    lookup->any_open = true;
    return found;
}

psm2_error_t psm2_ep_epid_lookup(psm2_epid_t epid, psm2_epconn_t *epconn)
{
    struct lookup lookup = { epid, epconn, false };

    if (!library_is_started())
        return NOT_STARTED();
    if (!epconn)
        return BAD_ARGUMENT(NULL, "the result is NULL");
    if (library_search(look_up, &lookup))
        return PSM2_OK;
    return lookup.any_open ? PSM2_EPID_UNKNOWN
                           : error_raise(NULL, PSM2_EP_WAS_CLOSED, "no endpoint is open");
}

psm2_error_t psm2_ep_epid_lookup2(psm2_ep_t ep, psm2_epid_t epid, psm2_epconn_t *epconn)
{
    if (!library_is_started())
        return NOT_STARTED();
    if (!library_has(ep))
        return error_raise(NULL, PSM2_EP_WAS_CLOSED, "the endpoint is not open");
    if (!epconn)
        return BAD_ARGUMENT(ep, "the result is NULL");
    return look_up(ep, &(struct lookup){ epid, epconn, false }) ? PSM2_OK : PSM2_EPID_UNKNOWN;
}

struct listing {
    psm2_epinfo_t *entries;
    int count, room;
};

static bool list_endpoint(struct psm2_ep *ep, void *argument)
{
    struct listing *listing = argument;
    psm2_epinfo_t *entry = &listing->entries[listing->count++];
    const uint8_t *key = ep->mq.host.job_key;

    *entry = (psm2_epinfo_t){ .ep = ep, .epid = ep->mq.host.epid, .jkey = key[0] << 8 | key[1] };
    uuid_copy(entry->uuid, key);
    uuid_unparse_lower(key, entry->uuid_str);
    return listing->count == listing->room;
}

psm2_error_t psm2_ep_query(int *num_of_epinfo, psm2_epinfo_t *array_of_epinfo)
{
    if (!library_is_started())
        return NOT_STARTED();
    if (!num_of_epinfo || *num_of_epinfo <= 0 || !array_of_epinfo)
        return BAD_ARGUMENT(NULL, "there is no room for a result");
    struct listing listing = { array_of_epinfo, 0, *num_of_epinfo };

    library_search(list_endpoint, &listing);
    if (!listing.count)
        return error_raise(NULL, PSM2_EP_WAS_CLOSED, "no endpoint is open");
    *num_of_epinfo = listing.count;
    return PSM2_OK;
}
