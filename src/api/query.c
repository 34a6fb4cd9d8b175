/* Facts about the devices, and about the way to a peer. */
#include "api/library.h"
#include "ptl_ips/wire.h"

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
    if (!library_is_started())
        return NOT_STARTED();
    if (!num_units)
        return BAD_ARGUMENT(NULL, "the result is NULL");
    *num_units = network_count_units();
    return PSM2_OK;
}

static psm2_error_t put_number(void *out, uint32_t value)
{
    memcpy(out, &value, sizeof(value));
    return PSM2_OK;
}

static psm2_error_t put_text(void *out, size_t room, const char *text)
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
        return put_number(out, info.active);
    case PSM2_INFO_QUERY_UNIT_PORT_STATUS:
        return put_number(out, info.active && args[1].port == 1);
    case PSM2_INFO_QUERY_NUM_FREE_CONTEXTS:
        return put_number(out, info.free_contexts);
    default:
        return put_number(out, info.contexts);
    }
}

static uint32_t describe_transport(const struct psm2_epaddr *peer, const struct hal *hal)
{
    if (!hal)
        return peer->kind == PTL_SELF ? PSM2_INFO_QUERY_CONFIG_SELF : PSM2_INFO_QUERY_CONFIG_AMSH;
    return PSM2_INFO_QUERY_CONFIG_IPS | PSM2_INFO_QUERY_CONFIG_PIO |
           (hal->caps.has_dma ? PSM2_INFO_QUERY_CONFIG_DMA : 0);
}

static psm2_error_t query_threshold(enum psm2_info_query_thresh_et which, void *out,
                                    const struct psm2_epaddr *peer, const struct hal *hal,
                                    uint32_t mtu)
{
    uint32_t eager_limit = mq_of(peer)->eager_limit[peer->kind];

    if (!hal) {
        bool is_own = which == (peer->kind == PTL_SHM ? PSM2_INFO_QUERY_THRESH_AMSH_START
                                                      : PSM2_INFO_QUERY_THRESH_SELF_START);

        return is_own ? put_number(out, eager_limit) : PSM2_IQ_INVALID_QUERY;
    }
    switch (which) {
    case PSM2_INFO_QUERY_THRESH_IPS_PIO_DMA:
        return put_number(out, hal->caps.has_dma ? hal->caps.dma_threshold : UINT32_MAX);
    case PSM2_INFO_QUERY_THRESH_IPS_TINY:
        return put_number(out, WIRE_TINY_BYTES);
    case PSM2_INFO_QUERY_THRESH_IPS_PIO_FRAG_SIZE:
        return put_number(out, MIN(mtu, hal->caps.short_mtu));
    case PSM2_INFO_QUERY_THRESH_IPS_DMA_FRAG_SIZE:
        return put_number(out, mtu);
    case PSM2_INFO_QUERY_THRESH_IPS_RNDV:
        return put_number(out, eager_limit);
    default:
        return PSM2_IQ_INVALID_QUERY;
    }
}

static psm2_error_t query_peer_locked(psm2_info_query_t query, void *out,
                                      const psm2_info_query_arg_t *args)
{
    const struct psm2_epaddr *peer = args[1].epaddr;
    const struct hal *hal = peer->kind == PTL_IPS ? ep_of_peer(peer)->rails[0] : NULL;

    if (peer->state != PEER_UP)
        return PSM2_EPID_UNREACHABLE;
    uint32_t mtu = hal ? ips_peer_mtu(peer) : AM_MAX_PAYLOAD;

    switch (query) {
    case PSM2_INFO_QUERY_CONFIG:
        return put_number(out, describe_transport(peer, hal) |
                                   (mq_of(peer)->gpu ? PSM2_INFO_QUERY_CONFIG_CUDA : 0));
    case PSM2_INFO_QUERY_THRESH:
        return query_threshold(args[2].mstq, out, peer, hal, mtu);
    case PSM2_INFO_QUERY_DEVICE_NAME:
        return put_text(out, args[2].length,
                        hal                     ? hal->name
                        : peer->kind == PTL_SHM ? "shm"
                                                : "self");
    case PSM2_INFO_QUERY_MTU:
        return put_number(out, mtu);
    default:
        return put_number(out, hal ? hal->caps.link_gbps : 0);
    }
}

static psm2_error_t query_peer(psm2_info_query_t query, void *out,
                               const psm2_info_query_arg_t *args)
{
    if (!args[1].epaddr || mq_of(args[1].epaddr) != args[0].mq)
        return BAD_ARGUMENT(NULL, "the address is NULL, or is not the queue's");
    struct psm2_ep *ep = ep_of_mq(args[0].mq);

    lock_visit(&ep->lock);
    psm2_error_t error = query_peer_locked(query, out, args);

    lock_release(&ep->lock);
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
        return put_number(out, network_count_units());
    case PSM2_INFO_QUERY_NUM_PORTS:
        return put_number(out, 1);
    case PSM2_INFO_QUERY_FEATURE_MASK:
        return put_number(out, PSM2_INFO_QUERY_FEATURE_CUDA);
    case PSM2_INFO_QUERY_NETWORK_TYPE:
        return put_text(out, args[0].length, network_uses_adapter() ? "Omni-Path" : "UDP");
    case PSM2_INFO_QUERY_UNIT_STATUS:
    case PSM2_INFO_QUERY_UNIT_PORT_STATUS:
    case PSM2_INFO_QUERY_NUM_FREE_CONTEXTS:
    case PSM2_INFO_QUERY_NUM_CONTEXTS:
        return query_unit(query, out, args);
    default:
        return query_peer(query, out, args);
    }
}
