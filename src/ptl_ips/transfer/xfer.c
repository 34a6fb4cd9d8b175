/* The life of this layer, in the engine and in a connection. */
#include "ptl_ips/transfer/parts.h"

static uint32_t largest_expected_payload(const struct path_engine *engine)
{
    uint32_t fragment = engine->mtu;

    for (unsigned rail = 0; rail < engine->rail_count; rail++) {
        const struct hal_caps *caps = &engine->rails[rail]->caps;

        if (!caps->has_regions)
            return 0;
        fragment = MIN(fragment, caps->has_dma ? caps->mtu : caps->short_mtu);
    }
    return fragment;
}

void xfer_engine_init(struct xfer_engine *engine, const struct config *config,
                      struct ptl_host *host)
{
    const struct path_engine *path = &engine->flow.path;

    engine->host = host;
    engine->in_pass = false;
    engine->grant_size = config->rendezvous_window == CONFIG_UNSET ? path->rails[0]->caps.grant_size
                                                                   : config->rendezvous_window;
    engine->region_fragment = largest_expected_payload(path);
    list_init(&engine->unread);
    list_init(&engine->aborted);
    pool_init(&engine->cursor_pool, sizeof(struct data_cursor));
    regions_init(engine);
}

void xfer_engine_fini(struct xfer_engine *engine)
{
    pool_fini(&engine->cursor_pool);
    pool_fini(&engine->region_pool);
}

void xfer_conn_init(struct xfer_conn *conn, struct peer *peer)
{
    *conn = (struct xfer_conn){ .peer = peer,
                                .order_out = WIRE_FIRST_ORDER,
                                .order_in = WIRE_FIRST_ORDER };
}

/* A TID flow's generation fills our PSN, so only a peer whose PSN is as wide can send to it. */
void xfer_conn_start(struct xfer_conn *conn, uint32_t region_fragment, unsigned psn_bits)
{
    uint32_t fragment = MIN(conn->flow.mtu, region_fragment);

    if (xfer_engine_of(conn)->region_fragment && fragment >= WIRE_MIN_MTU &&
        psn_bits >= xfer_caps(conn)->psn_bits)
        conn->flow.path.region_granules = MIN(fragment / WIRE_REGION_GRANULE, UINT8_MAX);
    conn->flow.path.region_limit = regions_most(conn);
}

NOINLINE void flow_up_retire(const struct send *send)
{
    struct ptl_msg *msg = send->owner;

    if (send_is_eager(send)) {
        ptl_up_done(msg, msg->status);
    } else if (send->header.kdeth & BIT_HEAD) {
        send_transfer(send)->is_sending_head = false;
        rendezvous_advance(send_transfer(send), 0);
    } else {
        rendezvous_advance(send_transfer(send), send->length);
    }
}

static void fail_transfers(struct chain *chain)
{
    chain_for_each(at, chain)
        chain_finish_transfer(chain, transfer_at(at), STATUS_UNREACHABLE);
}

static void fail_pending(struct xfer_conn *conn)
{
    chain_for_each(at, &conn->pending) {
        chain_remove(&conn->pending, at);
        ptl_up_done(ptl_msg_of(at), STATUS_UNREACHABLE);
    }
}

static bool is_dropped_head(const struct send *data)
{
    return data->header.kdeth & BIT_HEAD && !send_transfer(data)->head;
}

static void empty_flow(struct flow *flow)
{
    chain_for_each(at, &flow->queue) {
        struct send *send = send_at(at);

        if (send->owner && send_is_eager(send))
            ((struct ptl_msg *)send->owner)->status = STATUS_UNREACHABLE;
        else if (send->owner && !is_dropped_head(send))
            send_transfer(send)->has_failed = true;
        flow_retire(flow, send);
    }
    reorder_clear(&flow->reorder);
    if (flow->arriving_is_data)
        rendezvous_end_data(flow);
    else if (flow->arriving)
        ptl_up_done(flow->arriving, STATUS_UNREACHABLE);
}

void xfer_conn_abort(struct xfer_conn *conn)
{
    regions_drop(conn);
    rendezvous_abort_sends(conn);
    data_drop_unread(conn);
    stripes_drop(conn);
    fail_transfers(&conn->moving);
    fail_transfers(&conn->granting);
    conn->granted_bytes = 0;
    tid_sends_drop(conn);
    for (unsigned i = 0; i < conn->flow.flow_count; i++)
        empty_flow(&conn->flow.flows[i]);
    fail_pending(conn);
    list_detach(&conn->flow.ready);
    flow_conn_fini(&conn->flow);
}

NOINLINE uint64_t xfer_schedule(struct xfer_conn *conn, uint64_t due)
{
    uint64_t regions_due = regions_schedule(conn), tid_sends_due = tid_sends_schedule(conn);

    return MIN(due, MIN(regions_due, tid_sends_due));
}

void xfer_expire(struct xfer_conn *conn)
{
    regions_expire(conn);
    tid_sends_expire(conn);
}
