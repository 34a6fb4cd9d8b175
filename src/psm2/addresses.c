/* Epids, peers' addresses, and finding either. */
#include "core/connect.h"
#include "psm2/error.h"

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
    *epid = from_epaddr(epaddr)->epid;
    return PSM2_OK;
}

void psm2_epaddr_setlabel(psm2_epaddr_t epaddr, const char *epaddr_label_string)
{
    if (epaddr)
        store_release(&from_epaddr(epaddr)->label, epaddr_label_string);
    else
        BAD_ARGUMENT(NULL, "the address is NULL");
}

void psm2_epaddr_setctxt(psm2_epaddr_t epaddr, void *ctxt)
{
    if (epaddr)
        store_release(&from_epaddr(epaddr)->context, ctxt);
    else
        BAD_ARGUMENT(NULL, "the address is NULL");
}

void *psm2_epaddr_getctxt(psm2_epaddr_t epaddr)
{
    if (epaddr)
        return load_acquire(&from_epaddr(epaddr)->context);
    BAD_ARGUMENT(NULL, "the address is NULL");
    return NULL;
}

psm2_error_t psm2_ep_epid_share_memory(psm2_ep_t ep, psm2_epid_t epid, int *result)
{
    if (!ep || !result)
        return BAD_ARGUMENT(ep, "the endpoint or the result is NULL");
    if (epid_kind(epid) == EPID_INVALID)
        return PSM2_EPID_UNKNOWN;
    *result = ep_is_local(&ep->core, epid);
    return PSM2_OK;
}

struct lookup {
    psm2_epid_t epid;
    psm2_epconn_t *result;
    bool any_open;
};

static bool look_up(struct endpoint *ep, void *argument)
{
    struct lookup *lookup = argument;
    struct peer *peer = ep_find_peer(ep, lookup->epid);

    if (peer)
        *lookup->result = (psm2_epconn_t){ to_epaddr(peer), to_ep(ep), to_mq(&ep->mq) };
    lookup->any_open = true;
    return peer;
}

psm2_error_t psm2_ep_epid_lookup(psm2_epid_t epid, psm2_epconn_t *epconn)
{
    struct lookup lookup = { epid, epconn, false };

    if (!registry_has_users())
        return NOT_STARTED();
    if (!epconn)
        return BAD_ARGUMENT(NULL, "the result is NULL");
    if (registry_search(look_up, &lookup))
        return PSM2_OK;
    return lookup.any_open ? PSM2_EPID_UNKNOWN
                           : error_raise(NULL, PSM2_EP_WAS_CLOSED, "no endpoint is open");
}

psm2_error_t psm2_ep_epid_lookup2(psm2_ep_t ep, psm2_epid_t epid, psm2_epconn_t *epconn)
{
    if (!registry_has_users())
        return NOT_STARTED();
    if (!ep || !registry_has(&ep->core))
        return error_raise(NULL, PSM2_EP_WAS_CLOSED, "the endpoint is not open");
    if (!epconn)
        return BAD_ARGUMENT(ep, "the result is NULL");
    return look_up(&ep->core, &(struct lookup){ epid, epconn, false }) ? PSM2_OK
                                                                       : PSM2_EPID_UNKNOWN;
}

struct listing {
    psm2_epinfo_t *entries;
    int count, room;
};

static bool list_endpoint(struct endpoint *ep, void *argument)
{
    struct listing *listing = argument;
    psm2_epinfo_t *entry = &listing->entries[listing->count++];
    const uint8_t *key = ep->mq.host.job_key;

    *entry =
        (psm2_epinfo_t){ .ep = to_ep(ep), .epid = ep->mq.host.epid, .jkey = key[0] << 8 | key[1] };
    uuid_copy(entry->uuid, key);
    uuid_unparse_lower(key, entry->uuid_str);
    return listing->count == listing->room;
}

psm2_error_t psm2_ep_query(int *num_of_epinfo, psm2_epinfo_t *array_of_epinfo)
{
    if (!registry_has_users())
        return NOT_STARTED();
    if (!num_of_epinfo || *num_of_epinfo <= 0 || !array_of_epinfo)
        return BAD_ARGUMENT(NULL, "there is no room for a result");
    struct listing listing = { array_of_epinfo, 0, *num_of_epinfo };

    registry_search(list_endpoint, &listing);
    if (!listing.count)
        return error_raise(NULL, PSM2_EP_WAS_CLOSED, "no endpoint is open");
    *num_of_epinfo = listing.count;
    return PSM2_OK;
}
