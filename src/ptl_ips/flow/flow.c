/* The flows of a connection as a whole: their start, their routes, and their share of a pass. */
#include "ptl_ips/flow/rnr.h"
#include "ptl_ips/flow/sender.h"

void flow_engine_init(struct flow_engine *engine, const struct config *config,
                      const uint64_t *identity)
{
    const struct hal_caps *caps = &engine->path.rails[0]->caps;
    unsigned rail_count = engine->path.rail_count;

    engine->identity = identity;
    engine->flow_count = 1 + rail_count;
    engine->credits = config->flow_credits == CONFIG_UNSET
                          ? MIN(caps->queue_packets, WIRE_MAX_WINDOW)
                          : config->flow_credits;
    engine->coalesce_acks = config->coalesce_acks;
    engine->queued_bytes = 0;
    engine->budget.queue_kib = MIN(caps->queue_bytes / KIB, UINT16_MAX);
    list_init(&engine->ready);
    list_init(&engine->awaiting_dma);
    send_pools_init(engine);
}

void flow_engine_fini(struct flow_engine *engine)
{
    sends_reap(engine, true);
    send_pools_fini(engine);
    budget_fini(&engine->budget);
}

static void flow_init(struct flow *flow, unsigned index)
{
    *flow = (struct flow){
        .deadline = NEVER,
        .acked = WIRE_FIRST_PSN,
        .sent = WIRE_FIRST_PSN,
        .index = index,
        .expected = WIRE_FIRST_PSN,
        .seen = WIRE_FIRST_PSN,
    };
}

void flow_conn_init(struct flow_conn *conn, struct flow_engine *engine, uint64_t nonce)
{
    *conn = (struct flow_conn){
        .path.engine = &engine->path, .cookie = nonce, .mtu = engine->path.mtu, .flow_count = 1
    };
    list_init(&conn->ready);
    for (unsigned i = 0; i < engine->flow_count; i++)
        flow_init(&conn->flows[i], i);
}

void flow_conn_fini(struct flow_conn *conn)
{
    sender_destroy(conn);
}

void flow_conn_start(struct flow_conn *conn, const struct flow_parameters *theirs)
{
    const struct flow_engine *engine = flow_engine_of(conn);

    conn->cookie = theirs->cookie;
    conn->remote_id = theirs->id;
    conn->rnr_code = rnr_code_for(RNR_WAIT, theirs->timer_scale);
    conn->mtu = MIN(conn->mtu, theirs->mtu);
    conn->credits = theirs->credits;
    conn->queue_kib = theirs->queue_kib;
    conn->path.psn_bits = MIN(engine->path.rails[0]->caps.psn_bits, theirs->psn_bits);
    conn->flow_count = MIN(engine->flow_count, theirs->flow_count);
    conn->may_coalesce = conn->flow_count == 1 || !engine->path.rails[0]->caps.has_dma;
    for (unsigned i = 0; i < conn->flow_count; i++)
        flow_start(&conn->flows[i]);
}

void flow_conn_reroute(struct flow_conn *conn)
{
    for (unsigned i = 0; i < conn->flow_count; i++)
        conn->flows[i].route = flow_route(&conn->flows[i], i ? flow_next_path(&conn->flows[i]) : 0);
}

NOINLINE void flow_vary_path(struct flow *flow)
{
    if (flow->index && !flow->queue.first)
        flow->route = flow_route(flow, flow_next_path(flow));
}

static NOINLINE void begin_push(struct flow_conn *conn)
{
    conn->sender->wake_at = NEVER;
    for (unsigned rail = 0; rail < flow_conn_rail_count(conn); rail++) {
        struct delay *delay = &conn->sender->rails[rail].delay;

        if (delay->probe_due == NEVER)
            continue;
        path_read_clock(conn->path.engine);
        if (delay_take_probe(delay, conn->path.engine->now))
            flow_probe(&conn->flows[MIN(1 + rail, conn->flow_count - 1U)]);
    }
}

bool flow_conn_push(struct flow_conn *conn)
{
    bool finished = true;

    if (unlikely(conn->sender))
        begin_push(conn);
    conn->has_sent_becn = false;
    for (unsigned i = 0; i < conn->flow_count; i++) {
        struct flow *flow = &conn->flows[i];

        finished &= likely(!flow->owes_probe) || flow_probe(flow);
        finished &= likely(flow->repaired == flow->lost) || flow_repair(flow);
        finished &= !flow->unsent || flow_transmit(flow, false);
        finished &= !flow->owed || flow_report(flow);
    }
    return finished;
}

uint64_t flow_conn_schedule(struct flow_conn *conn, uint64_t due)
{
    for (unsigned i = 0; i < conn->flow_count; i++) {
        struct flow *flow = &conn->flows[i];

        path_start_deadline(&conn->path, &flow->deadline, flow->backoff);
        due = MIN(due, flow->deadline);
    }
    if (unlikely(conn->sender)) {
        uint64_t sender_due = sender_schedule(conn);

        due = MIN(due, sender_due);
    }
    return due;
}

void flow_conn_break(struct flow_conn *conn)
{
    conn->broken = true;
    flow_conn_mark_ready(conn);
}
