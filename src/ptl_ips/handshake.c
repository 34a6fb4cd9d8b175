/* Connecting.  The caller sends CONNECT, is sent a CHALLENGE with a stamp, sends CONNECT again with
 * that stamp, and is sent ACCEPT.  Each carries a proof: see proof.c.  The listener keeps no
 * state until it sees a fresh stamp of its own, so a replayed call achieves nothing.  Where the
 * path's MTU is unknown, the first two are padded to the devices' MTU, so an answer shows that
 * packets of that size fit. */
#include "ptl_ips/conn.h"

enum { TRIES_PER_MTU_SEARCH = 4, DOUBLINGS = 7, TRIES_PER_SECOND = 4 };

#define FIRST_RETRY (2 * MILLISECOND)
#define STAMP_LIFE (30 * SECOND)

/* Payloads that fit the common IP MTUs of 9000, 4096, 1500, 1450, 1400, 1280 and 576. */
static const uint16_t smaller_mtus[] = { 8912, 4000, 1408, 1360, 1312, 1184, 480 };

/* Fills in the rest of @hello, and sends it in a payload of @length bytes, or of its own size.
 */
static void send_hello(struct ips *ips, uint64_t locator, struct wire_hello hello, uint32_t length)
{
    struct hal *hal = ips_hal(ips);
    struct hal_header header = { .opcode = hello.step, .sender = hello.id };

    hello.version = WIRE_VERSION;
    if (hello.step != OP_REFUSE) {
        hello.uid = ips->uid;
        hello.rank = ips->xfer.host->rank;
        hello.features = ips->features;
        hello.region_fragment = ips->xfer.region_fragment;
        hello.timer_scale = hal->caps.timer_scale;
        hello.credits = ips->xfer.flow.credits;
        hello.queue_kib = ips->xfer.flow.budget.queue_kib;
        hello.psn_bits = hal->caps.psn_bits;
        hello.flows = ips->xfer.flow.flow_count;
        for (unsigned rail = 0; rail < ips_rail_count(ips); rail++)
            hello.locators[rail] = ips_rail(ips, rail)->locator;
        if (!proof_add(ips, &hello))
            return;
    }
    header.device[0] = hal->caps.has_unknown_path ? DEVICE_DONT_FRAGMENT : 0;
    header_set_cookie(&header, hello.caller_nonce);
    memcpy(ips->padded, &hello, sizeof(hello));
    hal->ops->send(hal, hal->ops->route(hal, locator, ips->xfer.host->service_level, 0), &header,
                   ips->padded,
                   hal->caps.has_unknown_path ? MAX(length, sizeof(hello)) : sizeof(hello));
}

static void send_connect(struct conn *conn, uint32_t mtu)
{
    struct wire_hello hello = { .step = OP_CONNECT,
                                .mtu = mtu,
                                .caller_nonce = conn->xfer.flow.cookie,
                                .from = ips_of(conn)->xfer.host->epid,
                                .to = conn->xfer.peer->epid,
                                .stamp = conn->stamp,
                                .id = conn->xfer.flow.id };

    proof_put_nonces(conn, &hello);
    send_hello(ips_of(conn), epid_locator(hello.to), hello, conn->stamp ? 0 : mtu);
}

void handshake_call(struct conn *conn)
{
    struct ips *ips = ips_of(conn);
    uint32_t tries = conn->silence++, added = ips->sealer ? WIRE_SEAL_BYTES : 0;

    if (ips->sealer && sealing_standing_refusal(conn)) {
        conn_destroy(conn, sealing_standing_refusal(conn));
        return;
    }
    if (ips->peer_timeout_s && tries > DOUBLINGS + TRIES_PER_SECOND * ips->peer_timeout_s) {
        conn_destroy(conn, STATUS_TIMED_OUT);
        return;
    }
    send_connect(conn, conn->xfer.flow.mtu);
    /* Smaller sizes are tried only now and then, since a peer that is just slow answers them all.
     */
    if (!conn->stamp && tries && tries % TRIES_PER_MTU_SEARCH == 0 &&
        ips_hal(ips)->caps.has_unknown_path) {
        for (unsigned i = 0; i < ARRAY_SIZE(smaller_mtus); i++) {
            if (smaller_mtus[i] - added < conn->xfer.flow.mtu)
                send_connect(conn, smaller_mtus[i] - added);
        }
    }
    timer_set(&ips->timers, &conn->timer, ips_now(ips) + (FIRST_RETRY << MIN(tries, DOUBLINGS)));
}

static void answer_call(struct ips *ips, const struct wire_hello *call, struct wire_hello reply,
                        uint32_t length)
{
    reply.caller_nonce = call->caller_nonce;
    reply.caller_nonce_high = call->caller_nonce_high;
    reply.from = call->to; /* which, in a refusal, may be an endpoint that was here before */
    reply.to = call->from;
    send_hello(ips, epid_locator(reply.to), reply, length);
}

static void send_accept(struct conn *conn, const struct wire_hello *call)
{
    struct wire_hello accept = { .step = OP_ACCEPT,
                                 .mtu = conn->xfer.flow.mtu,
                                 .caller_nonce = call->caller_nonce,
                                 .stamp = call->stamp,
                                 .id = conn->xfer.flow.id };

    proof_put_nonces(conn, &accept);
    answer_call(ips_of(conn), call, accept, 0);
}

static bool has_sane_parameters(const struct wire_hello *hello)
{
    return hello->mtu >= WIRE_MIN_MTU && hello->id && hello->timer_scale && hello->credits &&
           hello->credits <= WIRE_MAX_WINDOW && hello->psn_bits >= 24 && hello->psn_bits <= 31 &&
           hello->flows;
}

static enum status check_call(const struct ips *ips, const struct wire_hello *call)
{
    epid_t epid = ips->xfer.host->epid;

    if (call->version != WIRE_VERSION)
        return STATUS_OTHER_VERSION;
    if (call->to != epid || ips->closing || ips->xfer.flow.path.dead_rails)
        return STATUS_UNREACHABLE;
    if (!proof_holds(ips, call))
        return STATUS_OTHER_KEY;
    if ((call->features ^ ips->features) & FEATURE_CHECKSUM)
        return STATUS_REFUSED;
    if (!has_sane_parameters(call) || call->from == epid ||
        epid_kind(call->from) != epid_kind(epid) ||
        (epid_node(call->from) == epid_node(epid) && call->uid != ips->uid))
        return STATUS_REFUSED;
    return STATUS_OK;
}

/* A stamp from before the peer's last connection came up belongs to a call that is over. */
static bool is_fresh(struct ips *ips, const struct peer *peer, const struct wire_hello *call)
{
    uint64_t last_start =
        peer && peer->session_start ? peer->session_start : *ips_ended_session(ips, call->from);

    return call->stamp > MAX(ips->first_stamp, last_start) && call->stamp <= ips->last_stamp &&
           call->stamp + STAMP_LIFE > ips->stamp_origin + ips_now(ips);
}

/* Replaces any connection that the peer has: it calls again only if it has lost its end. */
static void accept_call(struct ips *ips, const struct wire_hello *call)
{
    liveness_sweep(ips);
    struct peer *peer = peer_get(ips->xfer.host, call->from);
    struct conn *conn = peer ? conn_create(ips, peer) : NULL;
    uint64_t cookie;

    if (conn && !proof_conclude(conn, call, &cookie)) {
        conn->xfer.peer = NULL;
        conn_destroy(conn, STATUS_OK);
        conn = NULL;
    }
    if (conn) {
        peer->callers++;
        if (peer->state == PEER_CONNECTING)
            conn_give_way(conn_of_peer(peer));
        else if (peer->link)
            conn_drop(conn_of_peer(peer), LOSS_RESET);
        peer->callers--;
        conn_bring_up(conn, call, cookie);
        send_accept(conn, call);
    } else if (peer) {
        peer_collect(peer);
    }
}

static void take_call(struct ips *ips, const struct wire_hello *call, uint32_t length)
{
    enum status error = check_call(ips, call);

    if (error) {
        counters_of(ips)->strays++;
        answer_call(ips, call, (struct wire_hello){ .step = OP_REFUSE, .error = error }, 0);
        return;
    }
    struct peer *peer = peer_find(ips->xfer.host, call->from);

    if (peer && peer->link && peer->kind != PTL_IPS)
        return;
    struct conn *conn = peer && peer->link ? conn_of_peer(peer) : NULL;

    if (conn && conn->state == CONN_UP && proof_is_call_of(conn, call)) {
        send_accept(conn, call);
    } else if (!call->stamp && proof_is_cut_short(ips, call, length)) {
        counters_of(ips)->forgeries++;
    } else if (!is_fresh(ips, peer, call)) {
        uint32_t mtu = MIN(call->mtu, ips->xfer.flow.path.mtu);

        answer_call(
            ips, call,
            (struct wire_hello){ .step = OP_CHALLENGE, .mtu = mtu, .stamp = ips_next_stamp(ips) },
            MIN(mtu, length));
    } else if (!conn || conn->state == CONN_UP || !conn->stamp ||
               call->from < ips->xfer.host->epid) {
        accept_call(ips, call); /* of two calls that cross, the lower epid's stands */
    }
}

static struct conn *find_call(const struct ips *ips, const struct wire_hello *reply)
{
    const struct peer *peer = peer_find(ips->xfer.host, reply->from);

    if (!peer || peer->state != PEER_CONNECTING || peer->kind != PTL_IPS)
        return NULL;
    struct conn *conn = conn_of_peer(peer);

    return conn->xfer.flow.cookie == reply->caller_nonce ? conn : NULL;
}

static void note_translation(struct conn *conn, uint32_t address)
{
    conn->net_error = NET_ERROR_TRANSLATED;
    ips_of(conn)->translated_address = address;
}

/* A hello from an address other than its sender's has passed through NAT.  It makes no connection,
 * but the caller learns of the translation, so that it can report it. */
static void take_translated(struct ips *ips, const struct wire_hello *hello,
                            const struct hal_packet *packet)
{
    struct conn *conn = hello->step == OP_CONNECT ? NULL : find_call(ips, hello);
    struct wire_hello refusal = { .step = OP_REFUSE,
                                  .error = REFUSAL_TRANSLATED,
                                  .mtu = packet->source,
                                  .caller_nonce = hello->caller_nonce,
                                  .from = hello->to,
                                  .to = hello->from };

    if (conn)
        note_translation(conn, packet->source);
    else if (hello->step == OP_CONNECT && !check_call(ips, hello))
        send_hello(ips, (uint64_t)packet->source << 16 | packet->source_port, refusal, 0);
}

static void take_reply(struct conn *conn, const struct wire_hello *reply)
{
    struct ips *ips = ips_of(conn);
    uint64_t cookie;

    if (reply->step == OP_REFUSE && reply->error == REFUSAL_TRANSLATED) {
        note_translation(conn, reply->mtu);
    } else if (reply->step == OP_REFUSE && ips->sealer) {
        sealing_note_refusal(conn, status_from_peer(reply->error));
    } else if (reply->step == OP_REFUSE) {
        conn_destroy(conn, status_from_peer(reply->error));
    } else if (reply->version != WIRE_VERSION || !proof_holds(ips, reply) ||
               !proof_is_call_of(conn, reply) || reply->mtu < WIRE_MIN_MTU) {
        counters_of(ips)->strays++;
    } else if (reply->step == OP_CHALLENGE) {
        if (!conn->stamp)
            conn->xfer.flow.mtu = MIN(conn->xfer.flow.mtu, reply->mtu);
        conn->stamp = reply->stamp;
        conn->silence = 0;
        conn_clear_suspicion(conn);
        if (ips->sealer)
            sealing_note_refusal(conn, STATUS_OK);
        handshake_call(conn);
    } else if (has_sane_parameters(reply) && reply->stamp == conn->stamp &&
               proof_conclude(conn, reply, &cookie)) {
        conn_bring_up(conn, reply, cookie);
        conn->xfer.flow.peer_is_ready = true;
        flow_owe(conn_flow(conn, 0), OP_ACK); /* which tells the listener that we are ready too */
    }
}

void handshake_receive(struct ips *ips, const struct hal_packet *packet)
{
    struct wire_hello hello = { 0 };
    struct hal *hal = ips_hal(ips);

    copy_bytes(&hello, packet->payload, MIN(packet->length, sizeof(hello)));
    if (packet->length < offsetof(struct wire_hello, listener_nonce) ||
        hello.step != packet->header->opcode) {
        counters_of(ips)->strays++;
    } else if (!hal->ops->is_from(hal, packet, epid_locator(hello.from))) {
        counters_of(ips)->strays++;
        if (hal->caps.has_firewalls)
            take_translated(ips, &hello, packet);
    } else if (hello.step == OP_CONNECT) {
        take_call(ips, &hello, packet->length);
    } else {
        struct conn *conn = find_call(ips, &hello);

        if (conn && !conn->stamp && hello.step == OP_CHALLENGE &&
            proof_is_cut_short(ips, &hello, packet->length))
            counters_of(ips)->forgeries++;
        else if (conn)
            take_reply(conn, &hello);
    }
}
