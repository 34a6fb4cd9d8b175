/* A pass: it receives, services the devices, runs the timers, and sends. */
#include "ptl_ips/paths.h"

#define SERVICE_INTERVAL (100 * MILLISECOND)
#define LATE_PASS (50 * MICROSECOND) /* after the last, by a device's clock */

static void lose_rail(struct ips *ips, unsigned rail)
{
    ips->xfer.flow.path.dead_rails |= 1 << rail;
    for (uint32_t slot = 0; slot < ips->conns.size; slot++) {
        struct conn *conn = conn_in_slot(ips, slot);

        if (conn && !paths_lose_rail(conn, rail))
            conn_drop(conn, LOSS_DEVICE);
    }
}

static COLD void service_rail(struct ips *ips, unsigned rail)
{
    struct hal *hal = ips_rail(ips, rail);
    unsigned events = hal->ops->service && !rail_is_dead(&ips->xfer.flow.path, rail)
                          ? hal->ops->service(hal, ips_now(ips))
                          : 0;

    if (events & HAL_EVENT_RESET) {
        counters_of(ips)->device_resets++; /* what it lost is found by the flows' probes */
        regions_revoke_rail(&ips->xfer, rail);
    }
    if (events & HAL_EVENT_ROUTES)
        ips_for_each_conn(ips, conn_reroute);
    if (events & HAL_EVENT_DEAD)
        lose_rail(ips, rail);
}

static void push_ready(struct ips *ips)
{
    struct list ready;

    list_init(&ready);
    list_splice(&ready, &ips->xfer.flow.ready);
    while (!list_is_empty(&ready)) {
        struct conn *conn = container_of(ready.next, struct conn, xfer.flow.ready);

        if (unlikely(conn->xfer.flow.broken)) {
            conn_close(conn, LOSS_RULES);
            continue;
        }
        bool finished = xfer_push(&conn->xfer);

        conn->xfer.flow.is_corked = false;
        conn_schedule(conn);
        list_detach(&conn->xfer.flow.ready);
        if (!finished || unlikely(conn->xfer.flow.broken))
            flow_conn_mark_ready(&conn->xfer.flow);
    }
}

/* A flow that has gone on meanwhile, or has ended, needs its grant no more. */
static NOINLINE void make_grants(struct ips *ips)
{
    struct budget *budget = &ips->xfer.flow.budget;
    const struct budget_claim *grant;

    while ((grant = budget_next_grant(budget, ips_now(ips)))) {
        struct conn *conn = conn_find(ips, grant->conn);
        struct flow *flow = conn && conn->state == CONN_UP ? conn_flow(conn, grant->flow) : NULL;
        uint32_t seen = flow ? flow->seen : grant->from + grant->packets;

        if (budget_granted(budget, grant->conn, grant->flow, seen) && flow && !flow->owed)
            flow_owe(flow, OP_ACK);
    }
}

void ips_flush(struct ips *ips, uint64_t now)
{
    ips_set_now(ips, now);
    ips->xfer.in_pass = true;
    ips->xfer.host->deferred = false;
    if (unlikely(ips->backlog.count))
        backlog_push(&ips->backlog, &ips->xfer.flow.path);
    if (!list_is_empty(&ips->xfer.flow.ready))
        push_ready(ips);
    if (unlikely(ips->xfer.flow.budget.waiting_count)) {
        make_grants(ips);
        push_ready(ips);
    }
    ips->xfer.in_pass = false;
    if (likely(!ips_is_busy(ips)))
        ips->stalled_since = NEVER;
    else if (ips->stalled_since == NEVER)
        ips->stalled_since = now;
}

unsigned ips_progress(struct ips *ips, uint64_t now)
{
    bool service_due = now >= ips->next_service;
    bool is_late = path_has_clock(&ips->xfer.flow.path) && now > ips->passed_at + LATE_PASS;
    unsigned count = 0;
    struct timer *timer;

    ips_set_now(ips, now);
    ips->xfer.in_pass = true;
    for (unsigned rail = 0; rail < ips_rail_count(ips); rail++) {
        count += ips_receive(ips, rail, is_late);
        if (unlikely(service_due || ips_rail(ips, rail)->needs_service))
            service_rail(ips, rail);
    }
    if (unlikely(service_due))
        ips->next_service = now + SERVICE_INTERVAL;
    if (unlikely(!list_is_empty(&ips->xfer.flow.awaiting_dma)))
        sends_reap(&ips->xfer.flow, false);
    while ((timer = timers_take_due(&ips->timers, now)))
        conn_expire(container_of(timer, struct conn, timer));
    ips_flush(ips, now);
    if (unlikely(is_late && count))
        path_read_clock(&ips->xfer.flow.path); /* or its own length would make the next late too */
    ips->passed_at = ips_now(ips);
    count -= ips->keepalives_in_pass;
    ips->keepalives_in_pass = 0;
    counters_of(ips)->packets_received += count;
    if (count && ips->stalled_since != NEVER)
        ips->stalled_since = now;
    return count;
}

bool ips_is_busy(const struct ips *ips)
{
    return !list_is_empty(&ips->xfer.flow.ready) || !list_is_empty(&ips->xfer.flow.awaiting_dma);
}

/* A device does not announce that it has room again, so it is polled: the less often, the longer it
 * has had none. */
uint64_t ips_deadline(const struct ips *ips)
{
    uint64_t due = MIN(timers_next_due(&ips->timers), budget_deadline(&ips->xfer.flow.budget));

    if (!ips_is_busy(ips))
        return due;
    if (ips->stalled_since == NEVER)
        return ips_now(ips);
    uint64_t pause =
        MIN(10 * MICROSECOND + (ips_now(ips) - ips->stalled_since) / 4, 5 * MILLISECOND);

    return MIN(due, ips_now(ips) + pause);
}
