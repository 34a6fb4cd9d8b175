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
    assemblies_fini(&engine->assemblies);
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
    budget_forget(&flow_engine_of(conn)->budget, conn->id);
}

void flow_conn_start(struct flow_conn *conn, const struct flow_parameters *theirs)
{
    const struct flow_engine *engine = flow_engine_of(conn);

    conn->cookie = theirs->cookie;
    conn->remote_id = theirs->id;
    conn->rnr_code = rnr_code_for(RNR_WAIT, theirs->timer_scale);
    conn->credits = theirs->credits;
    conn->queue_kib = theirs->queue_kib;
    conn->path.psn_bits = MIN(engine->path.rails[0]->caps.psn_bits, theirs->psn_bits);
    conn->flow_count = MIN(engine->flow_count, theirs->flow_count);
    conn->may_coalesce = conn->flow_count == 1 || !engine->path.rails[0]->caps.has_dma;
}

/* The probe finds out at once what the old path has lost. */
static void steer_flow(struct flow *flow, struct steering steering, bool starts_afresh)
{
    flow->rail = steering.rail;
    flow->is_displaced = steering.is_displaced;
    flow->route = flow_route(flow, flow->index ? flow_next_path(flow) : 0);
    flow_set_mtu(flow, steering.mtu);
    if (!starts_afresh || !flow->queue.first)
        return;
    flow->fruitless = 0;
    flow->owes_probe = true;
    flow_restart_deadline(flow);
    flow_conn_mark_ready(flow_conn_of(flow));
}

void flow_conn_steer(struct flow_conn *conn, unsigned lane, struct steering steering)
{
    struct flow *last = &conn->flows[MIN(1 + lane, conn->flow_count - 1U)];
    bool starts_afresh = steering.has_moved || steering.mtu < last->fragment;

    for (struct flow *flow = lane ? last : conn->flows; flow <= last; flow++)
        steer_flow(flow, steering, starts_afresh);
    if (!lane)
        conn->mtu = steering.mtu;
    if (!lane && steering.has_moved)
        conn->least_round_trip = 0;
    if (conn->sender)
        sender_follow_path(last, starts_afresh);
}

NOINLINE void flow_vary_path(struct flow *flow)
{
    if (flow->index && !flow->queue.first)
        flow->route = flow_route(flow, flow_next_path(flow));
}

static NOINLINE void begin_push(struct flow_conn *conn)
{
    conn->sender->wake_at = NEVER;
    for (unsigned i = 0; i < conn->flow_count; i++)
        conn->flows[i].owes_probe |= sender_take_early_probe(&conn->flows[i]);
    for (unsigned lane = 0; lane < flow_conn_lane_count(conn); lane++) {
        struct delay *delay = &conn->sender->lanes[lane].congestion.delay;

        if (delay->probe_due == NEVER)
            continue;
        path_read_clock(conn->path.engine);
        if (delay_take_probe(delay, conn->path.engine->now))
            flow_probe(&conn->flows[MIN(1 + lane, conn->flow_count - 1U)]);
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
