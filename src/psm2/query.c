/* Facts about the devices, and about the way to a peer. */
#include "core/names.h"
#include "network/network.h"
#include "psm2/error.h"

#include <stdio.h>

static const uint8_t argument_counts[PSM2_INFO_QUERY_LAST] = {
    [PSM2_INFO_QUERY_UNIT_STATUS] = 1,
    [PSM2_INFO_QUERY_UNIT_PORT_STATUS] = 2,
    [PSM2_INFO_QUERY_NUM_FREE_CONTEXTS] = 1,
    [PSM2_INFO_QUERY_NUM_CONTEXTS] = 1,
    [PSM2_INFO_QUERY_CONFIG] = 2,
    [PSM2_INFO_QUERY_THRESH] = 3,
    [PSM2_INFO_QUERY_DEVICE_NAME] = 3,
    [PSM2_INFO_QUERY_MTU] = 2,
    [PSM2_INFO_QUERY_LINK_SPEED] = 2,
    [PSM2_INFO_QUERY_NETWORK_TYPE] = 1,
};

psm2_error_t psm2_ep_num_devunits(uint32_t *num_units)
{
    if (!registry_has_users())
        return NOT_STARTED();
    if (!num_units)
        return BAD_ARGUMENT(NULL, "the result is NULL");
    *num_units = network_count_units();
    return PSM2_OK;
}

static psm2_error_t return_number(void *out, uint32_t value)
{
    memcpy(out, &value, sizeof(value));
    return PSM2_OK;
}

static psm2_error_t return_text(void *out, size_t room, const char *text)
{
    if (!room)
        return PSM2_PARAM_ERR;
    snprintf(out, room, "%s", text);
    return PSM2_OK;
}

static psm2_error_t query_unit(psm2_info_query_t query, void *out,
                               const psm2_info_query_arg_t *args)
{
    struct unit_info info;

    if (!network_query_unit(args[0].unit, &info))
        info = (struct unit_info){ 0 };
    switch (query) {
    case PSM2_INFO_QUERY_UNIT_STATUS:
        return return_number(out, info.active);
    case PSM2_INFO_QUERY_UNIT_PORT_STATUS:
        return return_number(out, info.active && args[1].port == 1);
    case PSM2_INFO_QUERY_NUM_FREE_CONTEXTS:
        return return_number(out, info.free_contexts);
    default:
        return return_number(out, info.contexts);
    }
}

static uint32_t describe_transport(const struct peer *peer, const struct route_facts *route)
{
    if (peer->kind != PTL_IPS)
        return peer->kind == PTL_SELF ? PSM2_INFO_QUERY_CONFIG_SELF : PSM2_INFO_QUERY_CONFIG_AMSH;
    return PSM2_INFO_QUERY_CONFIG_IPS | PSM2_INFO_QUERY_CONFIG_PIO |
           (route->has_dma ? PSM2_INFO_QUERY_CONFIG_DMA : 0);
}

static psm2_error_t query_threshold(enum psm2_info_query_thresh_et which, void *out,
                                    const struct peer *peer, const struct route_facts *route)
{
    uint32_t eager_limit = mq_of(peer)->eager_limit[peer->kind];

    if (peer->kind != PTL_IPS) {
        bool is_own = which == (peer->kind == PTL_SHM ? PSM2_INFO_QUERY_THRESH_AMSH_START
                                                      : PSM2_INFO_QUERY_THRESH_SELF_START);

        return is_own ? return_number(out, eager_limit) : PSM2_IQ_INVALID_QUERY;
    }
    switch (which) {
    case PSM2_INFO_QUERY_THRESH_IPS_PIO_DMA:
        return return_number(out, route->has_dma ? route->dma_threshold : UINT32_MAX);
    case PSM2_INFO_QUERY_THRESH_IPS_TINY:
        return return_number(out, route->tiny_bytes);
    case PSM2_INFO_QUERY_THRESH_IPS_PIO_FRAG_SIZE:
        return return_number(out, route->short_mtu);
    case PSM2_INFO_QUERY_THRESH_IPS_DMA_FRAG_SIZE:
        return return_number(out, route->mtu);
    case PSM2_INFO_QUERY_THRESH_IPS_RNDV:
        return return_number(out, eager_limit);
    default:
        return PSM2_IQ_INVALID_QUERY;
    }
}

static psm2_error_t query_peer_locked(psm2_info_query_t query, void *out,
                                      const psm2_info_query_arg_t *args)
{
    const struct peer *peer = from_epaddr(args[1].epaddr);

    if (peer->state != PEER_UP)
        return PSM2_EPID_UNREACHABLE;
    const struct transport *transport = transport_of(peer);
    struct route_facts route = { .device = ptl_names[peer->kind], .mtu = AM_MAX_PAYLOAD };

    if (transport->ops->describe_route)
        transport->ops->describe_route(transport, peer, &route);
    switch (query) {
    case PSM2_INFO_QUERY_CONFIG:
        return return_number(out, describe_transport(peer, &route) |
                                      (ep_of_peer(peer)->gpu ? PSM2_INFO_QUERY_CONFIG_CUDA : 0));
    case PSM2_INFO_QUERY_THRESH:
        return query_threshold(args[2].mstq, out, peer, &route);
    case PSM2_INFO_QUERY_DEVICE_NAME:
        return return_text(out, args[2].length, route.device);
    case PSM2_INFO_QUERY_MTU:
        return return_number(out, route.mtu);
    default:
        return return_number(out, route.link_gbps);
    }
}

static psm2_error_t query_peer(psm2_info_query_t query, void *out,
                               const psm2_info_query_arg_t *args)
{
    if (!args[1].epaddr || mq_of(from_epaddr(args[1].epaddr)) != from_mq(args[0].mq))
        return BAD_ARGUMENT(NULL, "the address is NULL, or is not the queue's");
    psm2_ep_t ep = owner_of_mq(args[0].mq);

    lock_visit(&ep->core.lock);
    psm2_error_t error = query_peer_locked(query, out, args);

    lock_release(&ep->core.lock);
    return error;
}

/* Clients try queries to see whether they exist, so only a bad argument goes to the handler. */
psm2_error_t psm2_info_query(psm2_info_query_t query, void *out, size_t nargs,
                             psm2_info_query_arg_t args[])
{
    if ((unsigned)query >= PSM2_INFO_QUERY_LAST)
        return PSM2_IQ_INVALID_QUERY;
    if (!out || nargs != argument_counts[query] || (nargs && !args))
        return BAD_ARGUMENT(NULL, "the result is NULL, or the query takes other arguments");
    switch (query) {
    case PSM2_INFO_QUERY_NUM_UNITS:
        return return_number(out, network_count_units());
    case PSM2_INFO_QUERY_NUM_PORTS:
        return return_number(out, 1);
    case PSM2_INFO_QUERY_FEATURE_MASK:
        return return_number(out, PSM2_INFO_QUERY_FEATURE_CUDA);
    case PSM2_INFO_QUERY_NETWORK_TYPE:
        return return_text(out, args[0].length, network_uses_adapter() ? "Omni-Path" : "UDP");
    case PSM2_INFO_QUERY_UNIT_STATUS:
    case PSM2_INFO_QUERY_UNIT_PORT_STATUS:
    case PSM2_INFO_QUERY_NUM_FREE_CONTEXTS:
    case PSM2_INFO_QUERY_NUM_CONTEXTS:
        return query_unit(query, out, args);
    default:
        return query_peer(query, out, args);
    }
}
