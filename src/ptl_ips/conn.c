/* A connection's life: it is made, comes up, and is freed. */
#include "ptl_ips/paths.h"

#include "base/random.h"

#include <stdlib.h>

struct conn *conn_create(struct ips *ips, struct peer *peer)
{
    struct flow_engine *engine = &ips->xfer.flow;
    struct conn *conn = malloc(ips->conn_bytes);

    if (!conn)
        return NULL;
    *conn = (struct conn){ .state = CONN_CONNECTING };
    timer_init(&conn->timer);
    xfer_conn_init(&conn->xfer, peer);
    flow_conn_init(&conn->xfer.flow, engine, ips_draw_random(ips));
    if (ips->sealer)
        sealing_conn_init(conn);
    if (!ids_assign(&ips->conns, &conn->xfer.flow.id)) {
        free(conn);
        return NULL;
    }
    return conn;
}

void conn_reroute(struct conn *conn)
{
    if (conn->state == CONN_UP)
        paths_assign(conn);
}

void conn_clear_suspicion(struct conn *conn)
{
    conn->xfer.flow.suspected_since = 0;
    conn->has_bounced = false;
    conn->net_error = NET_ERROR_NONE;
}

uint64_t ips_next_stamp(struct ips *ips)
{
    ips->last_stamp = MAX(ips->stamp_origin + ips_now(ips), ips->last_stamp + 1);
    return ips->last_stamp;
}

uint64_t *ips_ended_session(struct ips *ips, epid_t epid)
{
    return &ips->ended_sessions[mix64(epid) % ARRAY_SIZE(ips->ended_sessions)];
}

void conn_bring_up(struct conn *conn, const struct wire_hello *theirs, uint64_t cookie)
{
    struct ips *ips = ips_of(conn);
    struct peer *peer = conn->xfer.peer;
    struct flow_parameters parameters = { .cookie = cookie,
                                          .id = theirs->id,
                                          .credits = theirs->credits,
                                          .queue_kib = theirs->queue_kib,
                                          .psn_bits = theirs->psn_bits,
                                          .flow_count = theirs->flows,
                                          .timer_scale = theirs->timer_scale };

    conn->state = CONN_UP;
    conn->silence = 0;
    conn->check_due = NEVER;
    conn_clear_suspicion(conn);
    conn->is_new = true;
    flow_conn_start(&conn->xfer.flow, &parameters);
    xfer_conn_start(&conn->xfer, theirs->features & FEATURE_REGIONS ? theirs->region_fragment : 0,
                    theirs->psn_bits);
    conn_reroute(conn);
    timer_set(&ips->timers, &conn->timer, NEVER);
    store_relaxed(&peer->rank, theirs->rank);
    peer->session_start = ips_next_stamp(ips);
    peer_set_up(peer, PTL_IPS, ips->ops, &conn->xfer);
    counters_of(ips)->connects++;
}

void conn_detach_peer(struct conn *conn, enum status error)
{
    struct peer *peer = conn->xfer.peer;
    uint64_t *ended = ips_ended_session(ips_of(conn), peer->epid);

    *ended = MAX(*ended, peer->session_start);
    xfer_conn_abort(&conn->xfer);
    counters_of(ips_of(conn))->disconnects += conn->state == CONN_UP;
    conn->xfer.peer = NULL;
    peer_set_down(peer, error);
    peer_collect(peer);
}

void conn_destroy(struct conn *conn, enum status error)
{
    if (conn->xfer.peer)
        conn_detach_peer(conn, error);
    paths_free(conn);
    timer_set(&ips_of(conn)->timers, &conn->timer, NEVER);
    ids_release(&ips_of(conn)->conns, &conn->xfer.flow.id);
    if (ips_of(conn)->sealer)
        sealing_conn_fini(conn);
    free(conn);
}

void conn_give_way(struct conn *conn)
{
    xfer_conn_abort(&conn->xfer);
    peer_set_idle(conn->xfer.peer);
    conn->xfer.peer = NULL;
    conn_destroy(conn, STATUS_OK);
}

void conn_drop(struct conn *conn, enum loss loss)
{
    if (conn->state == CONN_UP)
        ptl_up_losing(conn->xfer.peer, loss);
    conn_destroy(conn, STATUS_UNREACHABLE);
}

void ips_for_each_conn(struct ips *ips, void (*action)(struct conn *conn))
{
    for (uint32_t slot = 0; slot < ips->conns.size; slot++) {
        if (conn_in_slot(ips, slot))
            action(conn_in_slot(ips, slot));
    }
}
