/* The engine's life, and the calls that start a connection or ask about one. */
#include "base/random.h"
#include "ptl_ips/paths.h"

#include <stdlib.h>

static_assert(IPS_LEAST_SEALED_MTU == WIRE_MIN_MTU + WIRE_SEAL_BYTES, "a sealed packet fits");

struct ips *ips_create(const struct ips_params *params, uint64_t now)
{
    const struct config *config = params->config;
    struct ips *ips = malloc(sizeof(*ips));

    if (!ips)
        return NULL;
    struct path_engine *path = &ips->xfer.flow.path;

    *ips = (struct ips){
        .ops = &ips_ops,
        .stalled_since = NEVER,
        .uid = params->uid,
        .draw_random = params->draw_random,
        .peer_timeout_s = config->peer_timeout_s,
        .kept_alive_at = now,
    };
    if ((params->host->keyring && !sealing_init(ips)) ||
        !path_engine_init(path, params->rails, params->rail_count, config, ips->sealer,
                          params->seed, now)) {
        sealing_fini(ips);
        free(ips);
        return NULL;
    }
    flow_engine_init(&ips->xfer.flow, config, &params->host->epid);
    xfer_engine_init(&ips->xfer, config, params->host);
    ips->features = (ips->xfer.region_fragment ? FEATURE_REGIONS : 0) |
                    (ips->sealer ? FEATURE_SEALED : 0) |
                    (config->checksum && !ips->sealer ? FEATURE_CHECKSUM : 0);
    ips->conn_bytes += sizeof(struct conn) + ips->xfer.flow.flow_count * sizeof(struct flow);
    for (unsigned half = 0; half < ARRAY_SIZE(ips->secret); half++)
        ips->secret[half] = ips_draw_random(ips);
    ips->stamp_origin = ips_draw_random(ips) >> 1;
    ips->conns.random = random_next(&path->random);
    ips->first_stamp = ips_next_stamp(ips);
    ips->padded = calloc(1, path->mtu);
    if (ips->padded)
        return ips;
    ips_destroy(ips);
    return NULL;
}

static void drop_on_leaving(struct conn *conn)
{
    conn_drop(conn, LOSS_LEAVING);
}

void ips_stop(struct ips *ips)
{
    ips_for_each_conn(ips, drop_on_leaving);
    path_engine_fini(&ips->xfer.flow.path);
}

void ips_destroy(struct ips *ips)
{
    ips_stop(ips);
    flow_engine_fini(&ips->xfer.flow);
    xfer_engine_fini(&ips->xfer);
    ids_fini(&ips->conns);
    map_fini(&ips->path_sets);
    sealing_fini(ips);
    free(ips->padded);
    free(ips);
}

enum status ips_connect_at(struct ips *ips, struct peer *peer, const struct hal_address *addresses,
                           unsigned count, uint64_t now)
{
    if (rail_is_dead(&ips->xfer.flow.path, 0))
        return STATUS_DEVICE_FAILED;
    struct conn *conn = conn_create(ips, peer);

    if (!conn)
        return STATUS_NO_MEMORY;
    if (!paths_for_call(conn, addresses, count)) {
        conn->xfer.peer = NULL;
        conn_destroy(conn, STATUS_OK);
        return STATUS_NO_MEMORY;
    }
    ips_set_now(ips, now);
    peer_set_connecting(peer, PTL_IPS, &conn->xfer);
    handshake_call(conn);
    return STATUS_OK;
}

void ips_abandon_connect(struct peer *peer)
{
    conn_destroy(conn_of_peer(peer), STATUS_TIMED_OUT);
}

bool ips_has_connections(const struct ips *ips)
{
    return ips->conns.count;
}

const struct hal_caps *ips_caps(const struct ips *ips)
{
    return &ips_hal(ips)->caps;
}

const struct ips_counters *ips_counters(const struct ips *ips)
{
    return &ips->xfer.flow.path.counters;
}

struct net_error ips_net_error(const struct peer *peer)
{
    const struct conn *conn = conn_of_peer(peer);
    const struct path_set *set = paths_of(conn);

    if (set && !set->count)
        return (struct net_error){ NET_ERROR_NO_ADDRESS, 0, true };
    return (struct net_error){ conn->net_error, ips_of(conn)->translated_address,
                               ips_caps(ips_of(conn))->has_bounces };
}

uint32_t ips_peer_mtu(const struct peer *peer)
{
    const struct conn *conn = conn_of_peer(peer);

    return conn->xfer.flow.mtu;
}

void ips_peer_reroute(struct peer *peer)
{
    conn_reroute(conn_of_peer(peer));
}
