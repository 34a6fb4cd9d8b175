/* Connecting.  The caller sends CONNECT, is sent a CHALLENGE with a stamp, sends CONNECT again with
 * that stamp, and is sent ACCEPT.  Each carries a proof of the job key.  The listener keeps no
 * state until it sees a fresh stamp of its own, so a replayed call achieves nothing.  The first two
 * are padded to the MTU where the path's is unknown, and so find it. */
#include "base/proof.h"
#include "base/random.h"
#include "ptl_ips/engine.h"

enum { TRIES_PER_LADDER = 4, DOUBLINGS = 7, TRIES_PER_SECOND = 4 };

#define FIRST_RETRY (2 * MILLISECOND)
#define STAMP_LIFE (30 * SECOND)

/* Payloads that fit the common IP MTUs of 9000, 4096, 1500, 1450, 1400, 1280 and 576. */
static const uint16_t smaller_mtus[] = { 8912, 4000, 1408, 1360, 1312, 1184, 480 };

uint64_t handshake_next_stamp(struct ips *ips)
{
    ips->last_stamp = MAX(ips->now, ips->last_stamp + 1);
    return ips->last_stamp;
}

static uint64_t prove(const struct ips *ips, const struct wire_greeting *greeting)
{
    return proof_of(ips->host->job_key, greeting, offsetof(struct wire_greeting, proof));
}

static uint64_t cookie_for(const struct ips *ips, uint64_t caller_nonce, uint64_t listener_nonce)
{
    uint64_t nonces[] = { caller_nonce, listener_nonce };

    return proof_of(ips->host->job_key, nonces, sizeof(nonces));
}

/* Derived rather than stored, since it is needed again only if ACCEPT is lost. */
static uint64_t listener_nonce(const struct conn *conn, uint64_t caller_nonce)
{
    uint64_t key[] = { conn->ips->secret, conn->id };

    return proof_of((const uint8_t *)key, &caller_nonce, sizeof(caller_nonce));
}

static uint64_t cookie_of_call(const struct conn *conn, const struct wire_greeting *call)
{
    return cookie_for(conn->ips, call->caller_nonce, listener_nonce(conn, call->caller_nonce));
}

/* Fills in the rest of @greeting, and sends it in a payload of @length bytes, or of its own size.
 */
static void send_greeting(struct ips *ips, uint64_t locator, struct wire_greeting greeting,
                          uint32_t length)
{
    struct hal *hal = ips->rails[0];
    struct hal_header header = { .opcode = greeting.step, .sender = greeting.id };

    greeting.version = WIRE_VERSION;
    if (greeting.step != OP_REFUSE) {
        greeting.uid = ips->uid;
        greeting.rank = ips->host->rank;
        greeting.features = ips->features;
        greeting.window_fragment = ips->window_fragment;
        greeting.timer_scale = hal->caps.timer_scale;
        greeting.credits = ips->credits;
        greeting.psn_bits = hal->caps.psn_bits;
        greeting.flows = ips->flow_count;
        for (unsigned rail = 0; rail < ips->rail_count; rail++)
            greeting.locators[rail] = ips->rails[rail]->locator;
        greeting.proof = prove(ips, &greeting);
    }
    header_set_cookie(&header, greeting.caller_nonce);
    memcpy(ips->padded, &greeting, sizeof(greeting));
    hal->ops->send(hal, hal->ops->route(hal, locator, ips->host->service_level, 0), &header,
                   ips->padded,
                   hal->caps.has_unknown_path ? MAX(length, sizeof(greeting)) : sizeof(greeting));
}

static void send_connect(struct conn *conn, uint32_t mtu)
{
    struct wire_greeting greeting = { .step = OP_CONNECT,
                                      .mtu = mtu,
                                      .caller_nonce = conn->cookie,
                                      .from = conn->ips->host->epid,
                                      .to = conn->peer->epid,
                                      .stamp = conn->stamp,
                                      .id = conn->id };

    send_greeting(conn->ips, epid_locator(greeting.to), greeting, conn->stamp ? 0 : mtu);
}

void handshake_call(struct conn *conn)
{
    struct ips *ips = conn->ips;
    uint32_t tries = conn->silence++;

    if (ips->peer_timeout_s && tries > DOUBLINGS + TRIES_PER_SECOND * ips->peer_timeout_s) {
        conn_destroy(conn, STATUS_TIMED_OUT);
        return;
    }
    send_connect(conn, conn->mtu);
    /* Seldom, since a peer that is only slow answers every one of them. */
    if (!conn->stamp && tries && tries % TRIES_PER_LADDER == 0 &&
        ips->rails[0]->caps.has_unknown_path) {
        for (unsigned i = 0; i < ARRAY_SIZE(smaller_mtus); i++) {
            if (smaller_mtus[i] < conn->mtu)
                send_connect(conn, smaller_mtus[i]);
        }
    }
    timer_set(&ips->timers, &conn->timer, ips->now + (FIRST_RETRY << MIN(tries, DOUBLINGS)));
}

static void answer(struct ips *ips, const struct wire_greeting *call, struct wire_greeting reply,
                   uint32_t length)
{
    reply.caller_nonce = call->caller_nonce;
    reply.from = call->to; /* which, in a refusal, may be an endpoint that was here before */
    reply.to = call->from;
    send_greeting(ips, epid_locator(reply.to), reply, length);
}

static void send_accept(struct conn *conn, const struct wire_greeting *call)
{
    struct wire_greeting accept = { .step = OP_ACCEPT,
                                    .mtu = conn->mtu,
                                    .listener_nonce = listener_nonce(conn, call->caller_nonce),
                                    .stamp = call->stamp,
                                    .id = conn->id };

    answer(conn->ips, call, accept, 0);
}

static bool has_sane_terms(const struct wire_greeting *greeting)
{
    return greeting->mtu >= WIRE_MIN_MTU && greeting->id && greeting->timer_scale &&
           greeting->credits && greeting->credits <= WIRE_MAX_WINDOW && greeting->psn_bits >= 24 &&
           greeting->psn_bits <= 31 && greeting->flows;
}

static enum status check_call(const struct ips *ips, const struct wire_greeting *call)
{
    epid_t epid = ips->host->epid;

    if (call->version != WIRE_VERSION)
        return STATUS_OTHER_VERSION;
    if (call->to != epid || ips->closing || ips->dead_rails)
        return STATUS_UNREACHABLE;
    if (call->proof != prove(ips, call))
        return STATUS_OTHER_KEY;
    if ((call->features ^ ips->features) & FEATURE_CHECKSUM)
        return STATUS_REFUSED;
    if (!has_sane_terms(call) || call->from == epid || epid_kind(call->from) != epid_kind(epid) ||
        (epid_node(call->from) == epid_node(epid) && call->uid != ips->uid))
        return STATUS_REFUSED;
    return STATUS_OK;
}

/* A stamp from before the peer's last connection came up belongs to a call that is over. */
static bool is_fresh(const struct ips *ips, const struct peer *peer, uint64_t stamp)
{
    return stamp > ips->first_stamp && stamp <= ips->last_stamp && stamp + STAMP_LIFE > ips->now &&
           (!peer || stamp > peer->session_start);
}

/* Replaces any connection that the peer has: it calls again only if it has lost its end. */
static void accept_call(struct ips *ips, const struct wire_greeting *call)
{
    conn_sweep(ips);
    struct peer *peer = peer_get(ips->host, call->from);
    struct conn *conn = peer ? conn_create(ips, peer) : NULL;

    if (conn) {
        peer->callers++;
        if (peer->link)
            conn_drop(peer->link, LOSS_RESET);
        peer->callers--;
        conn_bring_up(conn, call, cookie_of_call(conn, call));
        send_accept(conn, call);
    } else if (peer) {
        peer_collect(peer);
    }
}

static void take_call(struct ips *ips, const struct wire_greeting *call, uint32_t length)
{
    enum status error = check_call(ips, call);

    if (error) {
        ips->counters.strays++;
        answer(ips, call, (struct wire_greeting){ .step = OP_REFUSE, .verdict = error }, 0);
        return;
    }
    struct peer *peer = peer_find(ips->host, call->from);
    struct conn *conn = peer ? peer->link : NULL;

    if (conn && peer->kind != PTL_IPS)
        return;
    if (conn && conn->state == CONN_UP && conn->cookie == cookie_of_call(conn, call)) {
        send_accept(conn, call);
    } else if (!is_fresh(ips, peer, call->stamp)) {
        uint32_t mtu = MIN(call->mtu, ips->mtu);

        answer(ips, call,
               (struct wire_greeting){
                   .step = OP_CHALLENGE, .mtu = mtu, .stamp = handshake_next_stamp(ips) },
               MIN(mtu, length));
    } else if (!conn || conn->state == CONN_UP || !conn->stamp || call->from < ips->host->epid) {
        accept_call(ips, call); /* of two calls that cross, the lower epid's stands */
    }
}

static struct conn *find_call(const struct ips *ips, const struct wire_greeting *reply)
{
    const struct peer *peer = peer_find(ips->host, reply->from);

    if (!peer || peer->state != PEER_CONNECTING || peer->kind != PTL_IPS)
        return NULL;
    struct conn *conn = peer->link;

    return conn->cookie == reply->caller_nonce ? conn : NULL;
}

static void note_translation(struct conn *conn, uint32_t address)
{
    conn->obstacle = OBSTACLE_TRANSLATED;
    conn->ips->translated_address = address;
}

/* A greeting from an address other than its sender's connects nobody, but the caller is to know. */
static void take_translated(struct ips *ips, const struct wire_greeting *greeting,
                            const struct hal_packet *packet)
{
    struct conn *conn = greeting->step == OP_CONNECT ? NULL : find_call(ips, greeting);
    struct wire_greeting refusal = { .step = OP_REFUSE,
                                     .verdict = VERDICT_TRANSLATED,
                                     .mtu = packet->source,
                                     .caller_nonce = greeting->caller_nonce,
                                     .from = greeting->to,
                                     .to = greeting->from };

    if (conn)
        note_translation(conn, packet->source);
    else if (greeting->step == OP_CONNECT && !check_call(ips, greeting))
        send_greeting(ips, (uint64_t)packet->source << 16 | packet->source_port, refusal, 0);
}

static void take_reply(struct conn *conn, const struct wire_greeting *reply)
{
    struct ips *ips = conn->ips;

    if (reply->step == OP_REFUSE && reply->verdict == VERDICT_TRANSLATED) {
        note_translation(conn, reply->mtu);
    } else if (reply->step == OP_REFUSE) {
        conn_destroy(conn, status_from_peer(reply->verdict));
    } else if (reply->version != WIRE_VERSION || reply->proof != prove(ips, reply) ||
               reply->mtu < WIRE_MIN_MTU) {
        ips->counters.strays++;
    } else if (reply->step == OP_CHALLENGE) {
        if (!conn->stamp)
            conn->mtu = MIN(conn->mtu, reply->mtu);
        conn->stamp = reply->stamp;
        conn->silence = 0;
        obstacle_forget(conn);
        handshake_call(conn);
    } else if (has_sane_terms(reply) && reply->stamp == conn->stamp) {
        conn_bring_up(conn, reply, cookie_for(ips, reply->caller_nonce, reply->listener_nonce));
        conn->peer_is_ready = true;
        flow_owe(&conn->flows[0], OP_ACK); /* which tells the listener that we are ready too */
    }
}

void handshake_receive(struct ips *ips, const struct hal_packet *packet)
{
    struct wire_greeting greeting = { 0 };
    struct hal *hal = ips->rails[0];

    copy_bytes(&greeting, packet->payload, MIN(packet->length, sizeof(greeting)));
    if (packet->length < offsetof(struct wire_greeting, listener_nonce) ||
        greeting.step != packet->header->opcode) {
        ips->counters.strays++;
    } else if (!hal->ops->is_from(hal, packet, epid_locator(greeting.from))) {
        ips->counters.strays++;
        if (hal->caps.has_firewalls)
            take_translated(ips, &greeting, packet);
    } else if (greeting.step == OP_CONNECT) {
        take_call(ips, &greeting, packet->length);
    } else {
        struct conn *conn = find_call(ips, &greeting);

        if (conn)
            take_reply(conn, &greeting);
    }
}
