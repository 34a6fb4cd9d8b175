/* A connection's life and its timer. */
#include "base/random.h"
#include "ptl_ips/rnr.h"
#include "ptl_ips/tid.h"

#include <stdlib.h>

enum { FEW_CONNS = 64, SLOTS_PER_SWEEP = 4 };
enum { CLOSE_TRIES = 24, QUICK_CLOSE_TRIES = 12, MOST_BACKOFF = 20 };

#define LOOK_INTERVAL (SECOND / LOOKS_PER_SECOND)
#define LONGEST_TIMEOUT (250 * MILLISECOND)
#define QUICK_CLOSE_INTERVAL (30 * MILLISECOND)

struct conn *conn_create(struct ips *ips, struct peer *peer)
{
    struct conn *conn = malloc(sizeof(*conn) + ips->flow_count * sizeof(conn->flows[0]) +
                               (ips->rail_count - 1) * sizeof(uint64_t));

    if (!conn)
        return NULL;
    *conn = (struct conn){
        .ips = ips,
        .peer = peer,
        .cookie = random_next(&ips->random),
        .order_out = WIRE_FIRST_ORDER,
        .order_in = WIRE_FIRST_ORDER,
        .mtu = ips->mtu,
        .state = CONN_CONNECTING,
        .flow_count = 1,
    };
    if (!ids_assign(&ips->conns, &conn->id)) {
        free(conn);
        return NULL;
    }
    timer_init(&conn->timer);
    list_init(&conn->ready);
    for (unsigned i = 0; i < ips->flow_count; i++)
        flow_init(&conn->flows[i], i);
    return conn;
}

struct conn *conn_find(const struct ips *ips, uint32_t id)
{
    uint32_t *found = ids_find(&ips->conns, id);

    return found ? container_of(found, struct conn, id) : NULL;
}

static uint64_t *locator_of(struct conn *conn, unsigned later_rail)
{
    return (uint64_t *)(void *)&conn->flows[conn->ips->flow_count] + (later_rail - 1);
}

uint64_t flow_route(struct flow *flow, unsigned path)
{
    struct conn *conn = conn_of(flow);
    struct hal *hal = flow_hal(flow);
    unsigned rail = flow_rail(flow);

    return hal->ops->route(hal, rail ? *locator_of(conn, rail) : epid_locator(conn->peer->epid),
                           conn->peer->service_level, path);
}

void conn_reroute(struct conn *conn)
{
    for (unsigned i = 0; conn->state == CONN_UP && i < conn->flow_count; i++)
        conn->flows[i].route = flow_route(&conn->flows[i], i ? flow_next_path(&conn->flows[i]) : 0);
}

NOINLINE void flow_vary_path(struct flow *flow)
{
    if (flow->index && !flow->queue.first)
        flow->route = flow_route(flow, flow_next_path(flow));
}

/* A generation fills our PSN, so the peer's must be as wide. */
static void agree_on_windows(struct conn *conn, const struct wire_greeting *theirs)
{
    const struct ips *ips = conn->ips;
    uint32_t fragment = MIN(conn->mtu, theirs->window_fragment);

    if (ips->window_fragment && theirs->features & FEATURE_WINDOWS && fragment >= WIRE_MIN_MTU &&
        theirs->psn_bits >= ips->rails[0]->caps.psn_bits)
        conn->window_granules = MIN(fragment / WIRE_WINDOW_GRANULE, UINT8_MAX);
    conn->window_limit = WINDOWS_PER_RAIL * conn_rail_count(conn);
}

void conn_bring_up(struct conn *conn, const struct wire_greeting *theirs, uint64_t cookie)
{
    struct ips *ips = conn->ips;

    conn->state = CONN_UP;
    conn->cookie = cookie;
    conn->remote_id = theirs->id;
    conn->silence = 0;
    conn->watch_due = NEVER;
    obstacle_forget(conn);
    conn->rnr_code = rnr_code_for(RNR_WAIT, theirs->timer_scale);
    conn->mtu = MIN(conn->mtu, theirs->mtu);
    conn->credits = theirs->credits;
    conn->psn_bits = MIN(ips->rails[0]->caps.psn_bits, theirs->psn_bits);
    conn->flow_count = MIN(ips->flow_count, theirs->flows);
    for (unsigned rail = 1; rail < ips->rail_count; rail++)
        *locator_of(conn, rail) = theirs->locators[rail];
    for (unsigned i = 0; i < conn->flow_count; i++)
        flow_start(&conn->flows[i]);
    agree_on_windows(conn, theirs);
    conn_reroute(conn);
    timer_set(&ips->timers, &conn->timer, NEVER);
    store_relaxed(&conn->peer->rank, theirs->rank);
    conn->peer->session_start = handshake_next_stamp(ips);
    peer_set_up(conn->peer, PTL_IPS, &ips_ops, conn);
    ips->counters.connects++;
}

static void empty_flow(struct flow *flow)
{
    chain_for_each(at, &flow->queue) {
        struct send *send = send_at(at);

        if (send->msg)
            send->msg->is_declined = true;
        flow_retire(flow, send);
    }
    flow_drop_held(flow);
    if (flow->arriving)
        ptl_up_done(flow->arriving, STATUS_UNREACHABLE);
}

static void part_from_peer(struct conn *conn, enum status error)
{
    struct peer *peer = conn->peer;

    windows_drop(conn);
    rendezvous_fail_all(conn);
    streams_drop(conn);
    for (unsigned i = 0; i < conn->flow_count; i++)
        empty_flow(&conn->flows[i]);
    chain_fail_all(&conn->pending);
    list_detach(&conn->ready);
    conn->ips->counters.disconnects += conn->state == CONN_UP;
    conn->peer = NULL;
    peer_set_down(peer, error);
    peer_collect(peer);
}

void conn_destroy(struct conn *conn, enum status error)
{
    if (conn->peer)
        part_from_peer(conn, error);
    timer_set(&conn->ips->timers, &conn->timer, NEVER);
    ids_release(&conn->ips->conns, &conn->id);
    free(conn);
}

void conn_drop(struct conn *conn, enum loss loss)
{
    if (conn->state == CONN_UP)
        ptl_up_losing(conn->peer, loss);
    conn_destroy(conn, STATUS_UNREACHABLE);
}

/* An endpoint stays only briefly once it has said CLOSE, and a peer that misses all of them waits
 * in vain for its last acknowledgement.  So they come quickly, even if the round trip seems long.
 */
static uint64_t close_interval(const struct conn *conn, unsigned tries)
{
    uint64_t timeout = conn_timeout(conn, tries);

    return tries < QUICK_CLOSE_TRIES ? MIN(timeout, QUICK_CLOSE_INTERVAL) : timeout;
}

static void send_close(struct conn *conn)
{
    struct hal *hal = conn->ips->rails[0];
    uint32_t acks[WIRE_MAX_FLOWS];
    struct hal_header header;

    for (unsigned i = 0; i < conn->flow_count; i++)
        acks[i] = conn->flows[i].expected;
    flow_address(&conn->flows[0], &header, OP_CLOSE);
    header.word[WORD_FOR_GOOD] = conn->ips->closing;
    header.word[WORD_SENDER_ID] = conn->id;
    wire_set64(&header, WORD_EPID, conn->ips->host->epid);
    hal->ops->send(hal, conn->flows[0].route, &header, acks, conn->flow_count * sizeof(acks[0]));
    timer_set(&conn->ips->timers, &conn->timer,
              conn->ips->now + close_interval(conn, conn->silence++));
}

void conn_close(struct conn *conn, enum loss loss)
{
    if (conn->state == CONN_CONNECTING) {
        conn_destroy(conn, STATUS_CLOSED);
    } else if (conn->state == CONN_UP) {
        ptl_up_losing(conn->peer, loss);
        part_from_peer(conn, STATUS_UNREACHABLE);
        conn->state = CONN_CLOSING;
        conn->silence = 0;
        send_close(conn);
    }
}

void conn_break(struct conn *conn)
{
    conn->broken = true;
    conn_mark_ready(conn);
}

void conn_sample_round_trip(struct conn *conn, uint32_t microseconds)
{
    uint32_t mean = conn->round_trip;
    /* A peer that was away answers late, which says little about the next time. */
    uint32_t sample = MIN(microseconds, 2 * conn_timeout(conn, 0) / MICROSECOND);
    uint32_t deviation = sample > mean ? sample - mean : mean - sample;

    conn->round_trip = mean ? (7 * mean + sample) / 8 : sample;
    conn->round_trip_spread = mean ? (3 * conn->round_trip_spread + deviation) / 4 : sample / 4;
}

/* It can be short, since all that a timeout sends is a probe. */
uint64_t conn_timeout(const struct conn *conn, unsigned backoff)
{
    uint64_t measured = (conn->round_trip + 4 * (uint64_t)conn->round_trip_spread) * MICROSECOND;
    uint64_t timeout = MAX(measured, conn->ips->rails[0]->caps.min_timeout);

    return MIN(timeout << MIN(backoff, MOST_BACKOFF), LONGEST_TIMEOUT);
}

/* At the longest timeout flows would keep in step, and a device with room for one packet would
 * refuse the same flow's probe, or its answer, every time. */
uint64_t conn_probe_delay(struct conn *conn, unsigned backoff)
{
    uint64_t timeout = conn_timeout(conn, backoff);

    if (timeout < LONGEST_TIMEOUT)
        return timeout;
    return timeout - random_next(&conn->ips->random) % (timeout / 4);
}

static NOINLINE uint64_t schedule_tid_flows(struct conn *conn, uint64_t due)
{
    uint64_t windows_due = windows_schedule(conn), streams_due = streams_schedule(conn);

    return MIN(due, MIN(windows_due, streams_due));
}

/* The timer is only ever brought forward: it is cheaper to let it fire for nothing now and then
 * than to move it at every acknowledgement. */
void conn_schedule(struct conn *conn)
{
    uint64_t due = conn->watch_due;

    for (unsigned i = 0; i < conn->flow_count; i++) {
        struct flow *flow = &conn->flows[i];

        conn_start_deadline(conn, &flow->deadline, flow->backoff);
        due = MIN(due, flow->deadline);
    }
    if (unlikely(conn->silence))
        due = MIN(due, conn_next_hunt(conn));
    if (conn_has_transfers(conn))
        due = schedule_tid_flows(conn, due);
    if (due < conn->timer.due)
        timer_set(&conn->ips->timers, &conn->timer, due);
}

void conn_watch(struct conn *conn)
{
    if (conn->watch_due != NEVER)
        return;
    conn->peer->unwatched = false;
    conn->silence = 0;
    conn->heard = false;
    conn->look = 1;
    obstacle_forget(conn);
    conn->watch_due = conn->ips->now + LOOK_INTERVAL;
    conn_mark_ready(conn);
}

void conn_sweep(struct ips *ips)
{
    if (ips->conns.count <= FEW_CONNS || ips->rails[0]->caps.kind != HAL_UDP)
        return;
    for (unsigned i = 0; i < SLOTS_PER_SWEEP; i++) {
        struct conn *conn = conn_in_slot(ips, ips->sweep_slot++ % ips->conns.size);

        if (conn && conn->state == CONN_UP && conn->peer->unwatched)
            flow_probe(&conn->flows[0]);
    }
}

bool conn_is_depended_on(const struct conn *conn)
{
    const struct peer *peer = conn->peer;
    bool depended = peer->awaited || peer->sends || peer->copies || conn_has_transfers(conn);

    for (unsigned i = 0; i < conn->flow_count; i++)
        depended |= conn->flows[i].arriving || conn->flows[i].queue.first;
    return depended;
}

/* Silence is counted in looks, not by the clock, so that our own suspension is not held against the
 * peer.  False if it is to be given up. */
static bool look_at_peer(struct conn *conn)
{
    uint64_t limit = conn->ips->peer_timeout_s;

    if (conn->heard)
        obstacle_forget(conn);
    if (!conn_is_depended_on(conn) && !conn_is_bouncing(conn)) {
        conn->watch_due = NEVER;
        conn->peer->unwatched = true;
        return true;
    }
    unsigned looks = conn->heard && conn->look ? LOOKS_PER_SECOND - conn->look : 1;

    conn->silence = conn->heard ? 0 : conn->silence + 1;
    conn->heard = false;
    if (!conn->look || (conn->doubted_since && conn->flows[0].deadline == NEVER))
        flow_probe(&conn->flows[0]); /* even if it was heard, for it may have died since */
    conn->look = (conn->look + looks) % LOOKS_PER_SECOND;
    conn->watch_due = conn->ips->now + looks * LOOK_INTERVAL;
    if (!conn->silence || conn->silence % LOOKS_PER_SECOND)
        return true;
    windows_revoke(conn);
    ptl_up_silent(conn->peer, conn->silence / LOOKS_PER_SECOND);
    return !limit || conn->silence / LOOKS_PER_SECOND <= limit;
}

void conn_expire(struct conn *conn)
{
    if (conn->state != CONN_CLOSING && conn_has_bounced_for_long(conn)) {
        conn_drop(conn, LOSS_DIED);
    } else if (conn->state == CONN_CONNECTING) {
        handshake_call(conn);
    } else if (conn->state == CONN_CLOSING) {
        if (conn->silence < CLOSE_TRIES)
            send_close(conn);
        else
            conn_destroy(conn, STATUS_OK);
    } else if (conn->watch_due <= conn->ips->now && !look_at_peer(conn)) {
        conn_close(conn, LOSS_SILENT);
    } else {
        for (unsigned i = 0; i < conn->flow_count; i++) {
            if (conn_deadline_has_passed(conn, conn->flows[i].deadline))
                flow_expire(&conn->flows[i]);
        }
        conn_hunt(conn);
        windows_expire(conn);
        streams_expire(conn);
        conn_mark_ready(conn);
    }
}
