/* The engine's life, and its pass. */
#include "base/random.h"
#include "ptl_ips/filter.h"
#include "ptl_ips/tid.h"

#include <stdlib.h>

enum { RECEIVE_BATCH = 64, BATCHES_PER_PASS = 4 };

#define SERVICE_INTERVAL (100 * MILLISECOND)

static uint32_t largest_expected_payload(const struct ips *ips)
{
    uint32_t fragment = ips->mtu;

    for (unsigned rail = 0; rail < ips->rail_count; rail++) {
        const struct hal_caps *caps = &ips->rails[rail]->caps;

        if (!caps->has_windows)
            return 0;
        fragment = MIN(fragment, caps->has_dma ? caps->mtu : caps->short_mtu);
    }
    return fragment;
}

/* The faults are nearest to the device, as real ones are. */
static bool add_rail(struct ips *ips, struct hal *device, const struct config *config)
{
    unsigned rail = ips->rail_count;
    struct hal *faulty = faults_are_wanted(config)
                             ? faults_wrap(device, config, rail, &ips->counters.faults_injected)
                             : device;
    struct hal *hal = faulty && config->checksum ? checksum_wrap(faulty) : faulty;

    if (faulty)
        ips->rails[ips->rail_count++] = hal ? hal : faulty;
    return hal;
}

static void measure_rails(struct ips *ips, const struct config *config)
{
    const struct hal_caps *caps = &ips->rails[0]->caps;

    ips->flow_count = caps->has_dma || ips->rail_count > 1 ? 1 + ips->rail_count : 1;
    ips->credits = config->flow_credits == CONFIG_UNSET ? MIN(caps->queue_packets, WIRE_MAX_WINDOW)
                                                        : config->flow_credits;
    ips->grant_bytes =
        config->rendezvous_window == CONFIG_UNSET ? caps->window : config->rendezvous_window;
    ips->mtu = MIN(config->mtu, UINT16_MAX / 2);
    for (unsigned rail = 0; rail < ips->rail_count; rail++)
        ips->mtu = MIN(ips->mtu, ips->rails[rail]->caps.mtu);
    ips->window_fragment = largest_expected_payload(ips);
    ips->features =
        (ips->window_fragment ? FEATURE_WINDOWS : 0) | (config->checksum ? FEATURE_CHECKSUM : 0);
}

static bool attach_rails(struct ips *ips, const struct ips_params *params)
{
    do {
        if (!add_rail(ips, params->rails[ips->rail_count], params->config))
            return false;
    } while (ips->rail_count < params->rail_count);
    measure_rails(ips, params->config);
    ips->padded = calloc(1, ips->mtu);
    return ips->padded;
}

struct ips *ips_create(const struct ips_params *params, uint64_t now)
{
    struct ips *ips = malloc(sizeof(*ips));

    if (!ips)
        return NULL;
    *ips = (struct ips){
        .host = params->host,
        .now = now,
        .stalled_since = NEVER,
        .kept_alive_at = now,
        .peer_timeout_s = params->config->peer_timeout_s,
        .coalesce_acks = params->config->coalesce_acks,
        .uid = params->uid,
        .random = params->seed,
    };
    ips->secret = random_next(&ips->random);
    ips->conns.random = random_next(&ips->random);
    ips->first_stamp = handshake_next_stamp(ips);
    list_init(&ips->ready);
    list_init(&ips->lingering);
    list_init(&ips->unread);
    list_init(&ips->orphans);
    send_pools_init(ips);
    windows_prepare(ips);
    if (attach_rails(ips, params))
        return ips;
    ips_destroy(ips);
    return NULL;
}

/* @action may destroy the connection that it is given. */
static void for_each_conn(struct ips *ips, void (*action)(struct conn *conn))
{
    for (uint32_t slot = 0; slot < ips->conns.size; slot++) {
        if (conn_in_slot(ips, slot))
            action(conn_in_slot(ips, slot));
    }
}

static void drop_on_leaving(struct conn *conn)
{
    conn_drop(conn, LOSS_LEAVING);
}

static void close_on_leaving(struct conn *conn)
{
    conn_close(conn, LOSS_LEAVING);
}

void ips_stop(struct ips *ips)
{
    for_each_conn(ips, drop_on_leaving);
    for (unsigned rail = 0; rail < ips->rail_count; rail++)
        filters_close(ips->rails[rail]);
    ips->rail_count = 0;
}

void ips_destroy(struct ips *ips)
{
    ips_stop(ips);
    ips_reap_lingering(ips, true);
    send_pools_fini(ips);
    pool_fini(&ips->window_pool);
    ids_fini(&ips->conns);
    free(ips->padded);
    free(ips);
}

enum status ips_connect(struct ips *ips, struct peer *peer, uint64_t now)
{
    if (ips->dead_rails)
        return STATUS_DEVICE_FAILED;
    struct conn *conn = conn_create(ips, peer);

    if (!conn)
        return STATUS_NO_MEMORY;
    ips->now = now;
    peer_set_connecting(peer, PTL_IPS, conn);
    handshake_call(conn);
    return STATUS_OK;
}

void ips_abandon_connect(struct peer *peer)
{
    conn_destroy(peer->link, STATUS_TIMED_OUT);
}

void ips_begin_closing(struct ips *ips, uint64_t now)
{
    ips->now = now;
    ips->closing = true;
    for_each_conn(ips, close_on_leaving);
}

static void forget_hearing(struct conn *conn)
{
    if (conn->heard)
        obstacle_forget(conn);
    conn->heard = false;
}

void ips_begin_confirming(struct ips *ips)
{
    for_each_conn(ips, forget_hearing);
}

/* A probe carries the acknowledgement, and is answered. */
bool ips_confirm(struct ips *ips, bool probing)
{
    bool is_confirmed = true;

    for (uint32_t slot = 0; slot < ips->conns.size; slot++) {
        struct conn *conn = conn_in_slot(ips, slot);
        bool is_awaited = conn && conn->state == CONN_UP && !conn->heard && !conn_is_bouncing(conn);

        for (unsigned i = 0; is_awaited && i < conn->flow_count; i++) {
            bool has_received = conn->flows[i].expected != WIRE_FIRST_PSN;

            if (has_received && probing)
                flow_probe(&conn->flows[i]);
            is_confirmed &= !has_received;
        }
    }
    return is_confirmed;
}

bool ips_is_closed(const struct ips *ips)
{
    return !ips->conns.count;
}

uint64_t ips_probed_while_closing(const struct ips *ips)
{
    return ips->probed_while_closing;
}

bool ips_has_connections(const struct ips *ips)
{
    return ips->conns.count;
}

static bool has_cookie_of(const struct conn *conn, const struct hal_header *header)
{
    return !conn->ips->rails[0]->caps.has_cookies || header_cookie(header) == conn->cookie;
}

/* Tells the sender of a PROBE or CLOSE that its connection does not exist here. */
static void send_reset(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *asked = packet->header;
    uint64_t locator = epid_locator(wire_get64(asked, WORD_EPID));
    struct hal *hal = ips->rails[0];
    struct hal_header reset = { .opcode = OP_RESET };

    if (rail == 0 && !hal->ops->is_from(hal, packet, locator))
        return;
    header_set_cookie(&reset, header_cookie(asked));
    reset.word[WORD_CONN] = asked->word[WORD_SENDER_ID];
    reset.word[WORD_SENDER_ID] = asked->word[WORD_CONN];
    hal->ops->send(hal, hal->ops->route(hal, locator, ips->host->service_level, 0), &reset, NULL,
                   0);
}

static void take_close(struct conn *conn, unsigned rail, const struct hal_packet *packet)
{
    for (unsigned i = 0; conn->state == CONN_UP && i < MIN(conn->flow_count, packet->length / 4);
         i++) {
        uint32_t ack;

        memcpy(&ack, packet->payload + i * sizeof(ack), sizeof(ack));
        flow_take_ack(&conn->flows[i], ack);
    }
    send_reset(conn->ips, rail, packet);
    conn_drop(conn, packet->header->word[WORD_FOR_GOOD] ? LOSS_CLOSED : LOSS_RESET);
}

/* Takes what every packet of a flow carries. */
static ALWAYS_INLINE void hear_on_flow(struct flow *flow, const struct hal_header *header)
{
    struct conn *conn = conn_of(flow);

    conn->heard = true;
    if (unlikely(!conn->peer_is_ready)) {
        conn->peer_is_ready = true;
        conn_mark_ready(conn);
    }
    flow_take_ack(flow, header->word[WORD_ACK]);
}

static ALWAYS_INLINE void take_on_flow(struct flow *flow, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;

    hear_on_flow(flow, header);
    if (likely(opcode_is_sequenced(header->opcode)))
        flow_receive(flow, packet);
    else if (header->opcode == OP_PROBE)
        flow_answer_probe(flow, header);
    else
        flow_take_report(flow, packet);
}

/* A caller keeps its id while it retries, so a listener may have used it in an earlier connection.
 * That one can have sent only a PROBE, CLOSE or RESET, which all say whose they are. */
static bool is_from_its_other_end(const struct conn *conn, const struct hal_header *header)
{
    return header->word[WORD_SENDER_ID] == conn->remote_id;
}

static bool is_for_a_flow(const struct conn *conn, const struct hal_header *header)
{
    uint8_t opcode = header->opcode;

    return opcode_is_sequenced(opcode) || (opcode >= OP_ACK && opcode <= OP_RNR) ||
           (opcode == OP_PROBE && is_from_its_other_end(conn, header));
}

static bool is_up_for(const struct conn *conn, const struct hal_header *header)
{
    return conn && conn->state == CONN_UP && has_cookie_of(conn, header);
}

/* NULL if the packet is for no flow of a connection that is up. */
static struct flow *flow_of(struct conn *conn, const struct hal_header *header)
{
    return likely(is_up_for(conn, header) && wire_flow(header) < conn->flow_count)
               ? &conn->flows[wire_flow(header)]
               : NULL;
}

/* False if the packet, a sound one, is for no flow or window. */
static bool take_traffic(struct conn *conn, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct flow *flow = flow_of(conn, header);

    if (!flow)
        return false;
    if (header->opcode == OP_KEEPALIVE) {
        obstacle_take_keepalive(conn);
        return true;
    }
    if (is_for_a_flow(conn, header)) {
        if (packet->congested && opcode_is_sequenced(header->opcode))
            flow_answer_congestion(flow, header);
        take_on_flow(flow, packet);
    } else if (header->opcode == OP_POLL) {
        window_receive(conn, packet);
    } else if (header->opcode == OP_RESUME) {
        stream_resume(conn, header);
    } else if (header->opcode == OP_BECN) {
        flow_take_becn(flow, header);
    } else {
        return false;
    }
    conn->heard = true;
    return true;
}

/* A sound packet that begins or ends a connection, or is a stray. */
static void take_for_connection(struct ips *ips, unsigned rail, struct conn *conn,
                                const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    bool is_connecting = conn && conn->state == CONN_CONNECTING;

    ips->keepalives_in_pass += header->opcode == OP_KEEPALIVE;
    if (opcode_is_handshake(header->opcode) && rail == 0) {
        handshake_receive(ips, packet);
    } else if (!conn || is_connecting || !has_cookie_of(conn, header) ||
               !is_from_its_other_end(conn, header)) {
        ips->counters.strays++;
        if (!is_connecting && (header->opcode == OP_PROBE || header->opcode == OP_CLOSE))
            send_reset(ips, rail, packet);
    } else if (header->opcode == OP_CLOSE) {
        take_close(conn, rail, packet);
    } else if (header->opcode == OP_RESET) {
        conn_drop(conn, LOSS_RESET);
    } else {
        if (header->opcode == OP_PROBE)
            ips->probed_while_closing = ips->now;
        ips->counters.strays++;
    }
}

/* A packet whose header can be trusted. */
static void take_unusual(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    struct conn *conn = conn_find(ips, header->word[WORD_CONN]);

    ips->counters.congested += packet->congested;
    if (header->opcode == OP_EXPECTED && is_up_for(conn, header)) {
        conn->heard = true;
        window_receive(conn, packet);
    } else if (packet->status == HAL_RECEIVED) {
        if (!take_traffic(conn, packet))
            take_for_connection(ips, rail, conn, packet);
    } else if (packet->status == HAL_PAYLOAD_LOST && flow_of(conn, header) &&
               is_for_a_flow(conn, header)) {
        hear_on_flow(flow_of(conn, header), header);
        flow_note_lost_payload(flow_of(conn, header), header);
    } else {
        ips->counters.strays++;
    }
}

static COLD void take_exception(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    if (packet->status == HAL_BOUNCED) {
        obstacle_take_bounce(ips, packet);
    } else if (packet->status == HAL_DAMAGED) {
        ips->counters.damaged++;
        windows_distrust(ips, rail);
    } else if (packet->status == HAL_BAD_HEADER) {
        ips->counters.damaged++;
    } else {
        take_unusual(ips, rail, packet);
    }
}

static void dispatch(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *header = packet->header;
    bool is_plain = packet->status == HAL_RECEIVED && !packet->congested;
    struct conn *conn = likely(is_plain) ? conn_find(ips, header->word[WORD_CONN]) : NULL;
    struct flow *flow = flow_of(conn, header);

    if (likely(flow && is_for_a_flow(conn, header)))
        take_on_flow(flow, packet);
    else
        take_exception(ips, rail, packet);
}

static FLATTEN unsigned receive(struct ips *ips, unsigned rail)
{
    struct hal_packet packets[RECEIVE_BATCH];
    struct hal *hal = ips->rails[rail];
    unsigned total = 0, count;

    do {
        count = hal->ops->receive(hal, packets, RECEIVE_BATCH);
        for (unsigned i = 0; i < count; i++)
            dispatch(ips, rail, &packets[i]);
        total += count;
    } while (count == RECEIVE_BATCH && total < BATCHES_PER_PASS * RECEIVE_BATCH);
    return total;
}

static void lose_with_device(struct conn *conn)
{
    conn_drop(conn, LOSS_DEVICE);
}

static COLD void service(struct ips *ips, unsigned rail)
{
    struct hal *hal = ips->rails[rail];
    unsigned events =
        hal->ops->service && !rail_is_dead(ips, rail) ? hal->ops->service(hal, ips->now) : 0;

    if (events & HAL_EVENT_RESET) {
        ips->counters.device_resets++; /* what it lost is found by the flows' probes */
        windows_revoke_rail(ips, rail);
    }
    if (events & HAL_EVENT_ROUTES)
        for_each_conn(ips, conn_reroute);
    if (events & HAL_EVENT_DEAD) {
        ips->dead_rails |= 1 << rail;
        for_each_conn(ips, lose_with_device);
    }
}

static void push_ready(struct ips *ips)
{
    struct list ready;

    list_init(&ready);
    list_splice(&ready, &ips->ready);
    while (!list_is_empty(&ready)) {
        struct conn *conn = container_of(ready.next, struct conn, ready);

        if (unlikely(conn->broken)) {
            conn_close(conn, LOSS_RULES);
            continue;
        }
        bool finished = conn_push(conn);

        conn->sent_this_pass = false;
        conn_schedule(conn);
        list_detach(&conn->ready);
        if (!finished || unlikely(conn->broken))
            conn_mark_ready(conn);
    }
}

void ips_flush(struct ips *ips, uint64_t now)
{
    ips->now = now;
    ips->in_pass = true;
    ips->host->deferred = false;
    if (!list_is_empty(&ips->ready))
        push_ready(ips);
    ips->in_pass = false;
    if (likely(!ips_is_busy(ips)))
        ips->stalled_since = NEVER;
    else if (ips->stalled_since == NEVER)
        ips->stalled_since = now;
}

unsigned ips_progress(struct ips *ips, uint64_t now)
{
    bool service_due = now >= ips->next_service;
    unsigned count = 0;
    struct timer *timer;

    ips->now = now;
    ips->in_pass = true;
    for (unsigned rail = 0; rail < ips->rail_count; rail++) {
        count += receive(ips, rail);
        if (unlikely(service_due || ips->rails[rail]->needs_service))
            service(ips, rail);
    }
    if (unlikely(service_due))
        ips->next_service = now + SERVICE_INTERVAL;
    if (unlikely(!list_is_empty(&ips->lingering)))
        ips_reap_lingering(ips, false);
    while ((timer = timers_take_due(&ips->timers, now)))
        conn_expire(container_of(timer, struct conn, timer));
    ips_flush(ips, now);
    count -= ips->keepalives_in_pass;
    ips->keepalives_in_pass = 0;
    ips->counters.packets_received += count;
    if (count && ips->stalled_since != NEVER)
        ips->stalled_since = now;
    return count;
}

bool ips_is_busy(const struct ips *ips)
{
    return !list_is_empty(&ips->ready) || !list_is_empty(&ips->lingering);
}

/* Nothing announces that the device has room again, so it is asked: the less often, the longer it
 * has had none. */
uint64_t ips_deadline(const struct ips *ips)
{
    uint64_t due = timers_next_due(&ips->timers);

    if (!ips_is_busy(ips))
        return due;
    if (ips->stalled_since == NEVER)
        return ips->now;
    uint64_t pause = MIN(10 * MICROSECOND + (ips->now - ips->stalled_since) / 4, 5 * MILLISECOND);

    return MIN(due, ips->now + pause);
}

const struct ips_counters *ips_counters(const struct ips *ips)
{
    return &ips->counters;
}

uint32_t ips_peer_mtu(const struct peer *peer)
{
    const struct conn *conn = peer->link;

    return conn->mtu;
}

void ips_peer_reroute(struct peer *peer)
{
    conn_reroute(peer->link);
}
