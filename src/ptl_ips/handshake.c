/* Connecting.  The caller sends CONNECT, is sent a CHALLENGE with a stamp, sends CONNECT again with
 * that stamp, and is sent ACCEPT.  Each carries a proof: see proof.c.  The listener keeps no
 * state until it sees a fresh stamp of its own, so a replayed call achieves nothing.  Where the
 * path's MTU is unknown, the first two are padded to the devices' MTU, so an answer shows that
 * packets of that size fit. */
#include "ptl_ips/paths.h"

enum { TRIES_PER_MTU_SEARCH = 4, DOUBLINGS = 7, TRIES_PER_SECOND = 4 };

#define FIRST_RETRY (2 * MILLISECOND)
#define STAMP_LIFE (30 * SECOND)

/* One end of a handshake's path, and where its packets go. */
struct way {
    unsigned rail;
    uint64_t locator;
};

/* Fills in the rest of @hello, and sends it in a payload of @length bytes, or of its own size.
 */
static void send_hello(struct ips *ips, struct way way, struct wire_hello hello, uint32_t length)
{
    struct hal *hal = ips_rail(ips, way.rail);
    struct hal_header header = { .opcode = hello.step,
                                 .sender = hello.id,
                                 .word[WORD_PATH] = hello.via };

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
        hello.most_mtu = ips->xfer.flow.path.mtu;
        paths_advertise(ips, &hello);
        if (!proof_add(ips, &hello))
            return;
    }
    header_set_cookie(&header, hello.caller_nonce);
    memcpy(ips->padded, &hello, sizeof(hello));
    hal->ops->send(hal, hal->ops->route(hal, way.locator, ips->xfer.host->service_level, 0),
                   &header, ips->padded,
                   hal->caps.has_unknown_path ? MAX(length, sizeof(hello)) : sizeof(hello));
}

static void send_connect(struct conn *conn, const struct candidate *path, unsigned via,
                         uint32_t mtu)
{
    struct wire_hello hello = { .step = OP_CONNECT,
                                .mtu = mtu,
                                .caller_nonce = conn->xfer.flow.cookie,
                                .from = ips_of(conn)->xfer.host->epid,
                                .to = conn->xfer.peer->epid,
                                .stamp = conn->stamp,
                                .id = conn->xfer.flow.id,
                                .via = via };

    proof_put_nonces(conn, &hello);
    send_hello(ips_of(conn), (struct way){ path->rail, path->locator }, hello,
               conn->stamp ? 0 : mtu);
}

/* Smaller sizes are tried only now and then, since a peer that is just slow answers them all.  If
 * one of them wins by chance, a survey corrects that. */
static void call_address(struct conn *conn, const struct candidate *path, unsigned via,
                         uint32_t tries)
{
    bool tries_smaller = !conn->stamp && tries && tries % TRIES_PER_MTU_SEARCH == 0 &&
                         ips_hal(ips_of(conn))->caps.has_unknown_path;

    for (uint32_t mtu = MIN(conn->xfer.flow.mtu, path->link.mtu); mtu;
         mtu = tries_smaller ? survey_size_below(&path->link, mtu) : 0)
        send_connect(conn, path, via, mtu);
}

void handshake_call(struct conn *conn)
{
    struct ips *ips = ips_of(conn);
    uint32_t tries = conn->silence++;
    struct candidate path;

    if (ips->sealer && sealing_standing_refusal(conn)) {
        conn_destroy(conn, sealing_standing_refusal(conn));
        return;
    }
    if (ips->peer_timeout_s && tries > DOUBLINGS + TRIES_PER_SECOND * ips->peer_timeout_s) {
        conn_destroy(conn, STATUS_TIMED_OUT);
        return;
    }
    /* The listener trusts the path that brings its stamp back, so that should have answered. */
    bool calls_all = !conn->stamp || !conn->has_paths || tries > DOUBLINGS;

    for (unsigned via = 0; paths_to_call(conn, via, &path); via++) {
        if (calls_all || path.state == PATH_UP)
            call_address(conn, &path, via, tries);
    }
    timer_set(&ips->timers, &conn->timer, ips_now(ips) + (FIRST_RETRY << MIN(tries, DOUBLINGS)));
}

static void answer_call(struct ips *ips, struct way way, const struct wire_hello *call,
                        struct wire_hello reply, uint32_t length)
{
    reply.caller_nonce = call->caller_nonce;
    reply.caller_nonce_high = call->caller_nonce_high;
    reply.from = call->to; /* which, in a refusal, may be an endpoint that was here before */
    reply.to = call->from;
    reply.via = call->via;
    send_hello(ips, way, reply, length);
}

static void send_accept(struct conn *conn, struct way way, const struct wire_hello *call)
{
    struct wire_hello accept = { .step = OP_ACCEPT,
                                 .mtu = conn->xfer.flow.mtu,
                                 .caller_nonce = call->caller_nonce,
                                 .stamp = call->stamp,
                                 .id = conn->xfer.flow.id };

    proof_put_nonces(conn, &accept);
    answer_call(ips_of(conn), way, call, accept, 0);
}

static bool has_sane_parameters(const struct wire_hello *hello)
{
    return hello->mtu >= WIRE_MIN_MTU && hello->id && hello->timer_scale && hello->credits &&
           hello->credits <= WIRE_MAX_WINDOW && hello->psn_bits >= 24 && hello->psn_bits <= 31 &&
           hello->flows && hello->most_mtu >= WIRE_MIN_MTU &&
           hello->address_count <= HAL_MAX_ADDRESSES;
}

static enum status check_call(const struct ips *ips, const struct wire_hello *call)
{
    epid_t epid = ips->xfer.host->epid;

    if (call->version != WIRE_VERSION)
        return STATUS_OTHER_VERSION;
    if (call->to != epid || ips->closing)
        return STATUS_UNREACHABLE;
    if (!proof_holds(ips, call))
        return STATUS_OTHER_KEY;
    if ((call->features ^ ips->features) & FEATURE_CHECKSUM)
        return STATUS_REFUSED;
    if (!has_sane_parameters(call) || call->from == epid ||
        !epid_shares_network(call->from, epid) ||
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
static void accept_call(struct ips *ips, struct way way, const struct wire_hello *call,
                        const struct hal_address *source)
{
    struct candidate path;

    if (!paths_locate_on(ips, way.rail, source, &path))
        return;
    liveness_sweep(ips);
    struct peer *peer = peer_get(ips->xfer.host, call->from);
    struct conn *conn = peer ? conn_create(ips, peer) : NULL;
    uint64_t cookie;

    if (conn && !(paths_for_traffic(conn, path, call) && proof_conclude(conn, call, &cookie))) {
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
        send_accept(conn, way, call);
    } else if (peer) {
        peer_collect(peer);
    }
}

static void take_call(struct ips *ips, struct way way, const struct wire_hello *call,
                      const struct hal_address *source, uint32_t length)
{
    enum status error = check_call(ips, call);

    if (error) {
        counters_of(ips)->strays++;
        answer_call(ips, way, call, (struct wire_hello){ .step = OP_REFUSE, .error = error }, 0);
        return;
    }
    struct peer *peer = peer_find(ips->xfer.host, call->from);

    if (peer && peer->link && peer->kind != PTL_IPS)
        return;
    struct conn *conn = peer && peer->link ? conn_of_peer(peer) : NULL;

    if (conn && conn->state == CONN_UP && proof_is_call_of(conn, call)) {
        send_accept(conn, way, call);
    } else if (!call->stamp && proof_is_cut_short(ips, call, length)) {
        counters_of(ips)->forgeries++;
    } else if (!is_fresh(ips, peer, call)) {
        uint32_t mtu = MIN(call->mtu, ips->xfer.flow.path.mtu);

        answer_call(
            ips, way, call,
            (struct wire_hello){ .step = OP_CHALLENGE, .mtu = mtu, .stamp = ips_next_stamp(ips) },
            MIN(mtu, length));
    } else if (!conn || conn->state == CONN_UP || !conn->stamp ||
               call->from < ips->xfer.host->epid) {
        accept_call(ips, way, call, source); /* of two calls that cross, the lower epid's stands */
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
static void take_translated(struct ips *ips, unsigned rail, const struct wire_hello *hello,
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
        send_hello(
            ips,
            (struct way){ rail, hal_source(ips_rail(ips, rail), packet,
                                           (uint64_t)packet->source << 16 | packet->source_port) },
            refusal, 0);
}

/* One of several addresses may be another endpoint's, which then says that it is not the peer.  A
 * refusal has no `via` in other versions, but none of those is STATUS_UNREACHABLE. */
static void take_refusal(struct conn *conn, const struct wire_hello *refusal)
{
    struct path_set *set = refusal->error == STATUS_UNREACHABLE ? paths_of(conn) : NULL;
    bool is_final = true;

    for (unsigned via = 0; set && via < set->count; via++) {
        if (via == refusal->via)
            set->paths[via].state = PATH_DOWN;
        is_final &= set->paths[via].state == PATH_DOWN;
    }
    if (is_final && ips_of(conn)->sealer)
        sealing_note_refusal(conn, status_from_peer(refusal->error));
    else if (is_final)
        conn_destroy(conn, status_from_peer(refusal->error));
}

/* The peer has answered, so a refusal was another's: even if we lack the memory to go on now. */
static void take_proven_reply(struct conn *conn, const struct wire_hello *reply)
{
    struct candidate path;
    uint64_t cookie;

    if (ips_of(conn)->sealer)
        sealing_note_refusal(conn, STATUS_OK);
    if (reply->step == OP_CHALLENGE) {
        if (!conn->stamp)
            conn->xfer.flow.mtu = MIN(conn->xfer.flow.mtu, reply->mtu);
        conn->stamp = reply->stamp;
        paths_note_answer(conn, reply->via);
        conn->silence = 0;
        conn_clear_suspicion(conn);
        handshake_call(conn);
    } else if (has_sane_parameters(reply) && reply->stamp == conn->stamp &&
               paths_to_call(conn, reply->via, &path) && paths_for_traffic(conn, path, reply) &&
               proof_conclude(conn, reply, &cookie)) {
        conn_bring_up(conn, reply, cookie);
        conn->xfer.flow.peer_is_ready = true;
        flow_owe(conn_flow(conn, 0), OP_ACK); /* which tells the listener that we are ready too */
    }
}

static void take_reply(struct conn *conn, const struct wire_hello *reply)
{
    struct ips *ips = ips_of(conn);

    if (reply->step == OP_REFUSE && reply->error == REFUSAL_TRANSLATED)
        note_translation(conn, reply->mtu);
    else if (reply->step == OP_REFUSE)
        take_refusal(conn, reply);
    else if (reply->version != WIRE_VERSION || !proof_holds(ips, reply) ||
             !proof_is_call_of(conn, reply) || reply->mtu < WIRE_MIN_MTU)
        counters_of(ips)->strays++;
    else
        take_proven_reply(conn, reply);
}

static bool is_source(struct hal *hal, const struct hal_packet *packet,
                      const struct hal_address *address)
{
    return hal->ops->is_from(hal, packet, hal_address_bits(address));
}

/* Finds which of its sender's addresses a hello came from.  Another version's has only its epid.
 * A refusal lists none, and may be another endpoint's; it is known by the caller's nonce. */
static bool find_source(struct hal *hal, const struct hal_packet *packet,
                        const struct wire_hello *hello, struct hal_address *source)
{
    unsigned count =
        hello->version == WIRE_VERSION ? MIN(hello->address_count, HAL_MAX_ADDRESSES) : 0;

    for (unsigned i = 0; i < count; i++) {
        *source = hello->addresses[i];
        if (is_source(hal, packet, source))
            return true;
    }
    *source = hal_address_of(epid_locator(hello->from));
    return is_source(hal, packet, source) || (hello->step == OP_REFUSE && hal->address_count);
}

void handshake_receive(struct ips *ips, unsigned rail, const struct hal_packet *packet)
{
    struct wire_hello hello = { 0 };
    struct hal *hal = ips_rail(ips, rail);
    struct hal_address source;

    copy_bytes(&hello, packet->payload, MIN(packet->length, sizeof(hello)));
    if (packet->length < offsetof(struct wire_hello, listener_nonce) ||
        hello.step != packet->header->opcode) {
        counters_of(ips)->strays++;
    } else if (!find_source(hal, packet, &hello, &source)) {
        counters_of(ips)->strays++;
        if (hal->caps.has_firewalls)
            take_translated(ips, rail, &hello, packet);
    } else if (hello.step == OP_CONNECT) {
        /* The answer must prove the port that traffic will go to, which is the one listed. */
        uint64_t locator =
            hal_source(hal, packet, hal_address_bits(&source)) >> 16 << 16 | source.port;

        take_call(ips, (struct way){ rail, locator }, &hello, &source, packet->length);
    } else {
        struct conn *conn = find_call(ips, &hello);

        if (conn && !conn->stamp && hello.step == OP_CHALLENGE &&
            proof_is_cut_short(ips, &hello, packet->length))
            counters_of(ips)->forgeries++;
        else if (conn)
            take_reply(conn, &hello);
    }
}
