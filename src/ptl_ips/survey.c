/* A survey finds out which paths of a connection work, and how large a packet each carries, as in
 * RFC 8899.  It goes in rounds.  In each, every path gets a PATH_PROBE, and one whose size is in
 * question gets padded ones too.  The peer answers each on the path that it came by.
 *
 * A peer that is stopped answers on no path.  So a path is down only if it stays silent while
 * another answers, and the last path is left to the liveness checks. */
#include "ptl_ips/paths.h"

enum { ROUNDS_TO_FAIL = 8, QUICK_SILENT_ROUNDS = 4, MOST_SILENT_ROUNDS = 12 };

/* Sizing ends a few rounds after the first answer to a padded probe, which a long path delays. */
enum { ROUNDS_TO_SIZE = 4, MOST_SIZING_ROUNDS = 32, COPIES_BEFORE_NARROWING = 4 };

#define ROUND (40 * MILLISECOND)
#define SILENT_ROUND (250 * MILLISECOND)
#define SILENCE_TO_FAIL (400 * MILLISECOND)

/* From the end of one survey to the next. */
#define REST_IN_TROUBLE (100 * MILLISECOND)
#define REST_WITH_REGIONS (200 * MILLISECOND) /* whose packets no timeout of a flow would miss */
#define FIRST_REST (125 * MILLISECOND)
#define LONGEST_REST_IF_DOWN (500 * MILLISECOND)
#define LONGEST_REST_IF_NARROW (2 * SECOND)
#define LONGEST_REST (32 * SECOND)

uint32_t survey_size_below(const struct hal_link *link, uint32_t size)
{
    static const uint16_t mtus[] = { 9000, 4096, 2044, 1500, 1450, 1400, 1280, 1000, 576 };

    for (unsigned i = 0; i < ARRAY_SIZE(mtus); i++) {
        uint32_t payload = (mtus[i] - link->overhead) / WIRE_RECORD_ALIGN * WIRE_RECORD_ALIGN;

        if (payload < size)
            return payload;
    }
    return size > WIRE_MIN_MTU ? WIRE_MIN_MTU : 0;
}

static bool needs_sizing(const struct conn *conn)
{
    return ips_hal(ips_of(conn))->caps.has_unknown_path;
}

static uint64_t route_by(const struct conn *conn, const struct candidate *path)
{
    struct hal *hal = ips_rail(ips_of(conn), path->rail);

    return hal->ops->route(hal, path->locator, conn->xfer.peer->service_level, 0);
}

/* An address may be another endpoint's by now.  So a RESET is invited only by a proven path, and
 * only while the peer answers on none. */
static void send_probe(struct conn *conn, const struct path_set *set, const struct candidate *path,
                       uint32_t size)
{
    struct ips *ips = ips_of(conn);
    struct hal *hal = ips_rail(ips, path->rail);
    struct hal_header header;

    flow_address(conn_flow(conn, 0), &header, OP_PATH_PROBE);
    header.kdeth |= (set->is_troubled ? BIT_TROUBLED : 0) | size;
    header.word[WORD_PATH] = path - set->paths;
    header.word[WORD_SURVEY] = set->survey;
    if (path->state != PATH_UNPROVEN && set->silent_rounds)
        flow_invite_reset(conn_flow(conn, 0), &header);
    memset(ips->padded, 0, MIN(size, sizeof(struct wire_hello)));
    if (hal->ops->send(hal, route_by(conn, path), &header, ips->padded, size))
        counters_of(ips)->path_probes_sent++;
    else if (!size)
        backlog_add(&ips->backlog, &ips->xfer.flow.path, path->rail, route_by(conn, path), &header);
}

/* Chance must not lose them all, so what would be bad news is asked several times in a round. */
static void send_copies(struct conn *conn, const struct path_set *set, const struct candidate *path,
                        uint32_t size, unsigned copies)
{
    for (unsigned i = 0; i < (path->state == PATH_UP ? copies : 1); i++)
        send_probe(conn, set, path, size);
}

static bool has_other_path(const struct path_set *set, const struct candidate *path)
{
    for (const struct candidate *other = set->paths; other < set->paths + set->count; other++) {
        if (other != path && other->state == PATH_UP)
            return true;
    }
    return false;
}

/* Probes may be lost by chance, so a path in use narrows only if its traffic is stuck too.  One
 * that carries no payload at all is as good as down. */
static bool may_narrow(const struct conn *conn, const struct candidate *path)
{
    return path->state != PATH_UP || flow_conn_has_fruitless_resends(&conn->xfer.flow);
}

static uint32_t best_known_mtu(const struct conn *conn, const struct candidate *path)
{
    return MAX(path->largest_answered, may_narrow(conn, path) ? 0 : path->mtu);
}

static void probe_sizes(struct conn *conn, const struct path_set *set, const struct candidate *path)
{
    uint32_t known = best_known_mtu(conn, path);

    for (uint32_t size = path->link.mtu; size > known; size = survey_size_below(&path->link, size))
        send_probe(conn, set, path, size);
    if (path->state == PATH_UP && path->largest_answered < path->mtu)
        send_copies(conn, set, path, path->mtu,
                    may_narrow(conn, path) ? COPIES_BEFORE_NARROWING : 1);
}

/* Most surveys end with the answer to the largest size, so the others wait for a second round. */
static void probe_path(struct conn *conn, const struct path_set *set, const struct candidate *path,
                       bool is_first)
{
    if (path->is_asked && needs_sizing(conn) && path->has_replied)
        probe_sizes(conn, set, path);
    else if (path->is_asked && needs_sizing(conn) && is_first && path->state == PATH_UP)
        send_probe(conn, set, path, path->link.mtu);
    if (path->is_asked || path->state == PATH_UP)
        send_copies(conn, set, path, 0, 1 + path->witnessed_rounds / 2);
}

static void probe_all(struct conn *conn, struct path_set *set, bool is_first)
{
    for (struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        if (!rail_is_dead(conn->xfer.flow.path.engine, path->rail))
            probe_path(conn, set, path, is_first);
        path->has_replied = false;
    }
    set->next_round =
        ips_now(ips_of(conn)) + (set->silent_rounds < QUICK_SILENT_ROUNDS ? ROUND : SILENT_ROUND);
}

static void begin_survey(struct conn *conn, struct path_set *set, bool is_troubled)
{
    set->survey++;
    set->silent_rounds = 0;
    set->is_troubled = is_troubled;
    for (struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        path->is_asked = !rail_is_dead(conn->xfer.flow.path.engine, path->rail);
        path->has_replied = false;
        path->answered_rounds = path->witnessed_rounds = path->largest_answered = 0;
        path->silent_since = ips_now(ips_of(conn));
    }
    probe_all(conn, set, true);
    flow_conn_mark_ready(&conn->xfer.flow);
}

static bool end_if_all_is_known(struct conn *conn, struct path_set *set)
{
    for (unsigned i = 0; i < set->count; i++) {
        if (set->paths[i].is_asked && set->silent_rounds < MOST_SILENT_ROUNDS)
            return false;
    }
    set->next_round = NEVER;
    set->ended_at = ips_now(ips_of(conn));
    flow_conn_mark_ready(&conn->xfer.flow);
    return true;
}

static void accept_path(struct conn *conn, struct candidate *path)
{
    uint32_t mtu = best_known_mtu(conn, path);

    path->is_asked = false;
    if (!mtu && needs_sizing(conn) && has_other_path(paths_of(conn), path)) {
        if (path->state == PATH_UP)
            paths_change(conn, path, PATH_DOWN);
        return;
    }
    mtu = needs_sizing(conn) ? MAX(mtu, WIRE_MIN_MTU) : path->mtu;
    if (path->state == PATH_UP && mtu == path->mtu)
        return;
    counters_of(ips_of(conn))->paths_narrowed += path->state == PATH_UP && mtu < path->mtu;
    path->mtu = mtu;
    paths_change(conn, path, PATH_UP);
}

static bool is_proven_dead(const struct conn *conn, const struct candidate *path)
{
    return path->witnessed_rounds >= ROUNDS_TO_FAIL &&
           ips_now(ips_of(conn)) - path->silent_since >=
               SILENCE_TO_FAIL + 2 * conn->xfer.flow.path.round_trip * MICROSECOND;
}

static void judge_path(struct conn *conn, const struct path_set *set, struct candidate *path,
                       bool any_has_replied)
{
    path->answered_rounds += path->has_replied;
    path->witnessed_rounds =
        path->has_replied ? 0 : MIN(path->witnessed_rounds + any_has_replied, ROUNDS_TO_FAIL);
    if (path->answered_rounds >= MOST_SIZING_ROUNDS) {
        accept_path(conn, path);
    } else if (is_proven_dead(conn, path) && has_other_path(set, path)) {
        path->is_asked = false;
        if (path->state == PATH_UP)
            paths_change(conn, path, PATH_DOWN);
    }
}

void survey_expire(struct conn *conn)
{
    struct path_set *set = paths_of(conn);
    bool any_has_replied = false;

    if (!set || set->next_round > ips_now(ips_of(conn)))
        return;
    for (unsigned i = 0; i < set->count; i++)
        any_has_replied |= set->paths[i].has_replied;
    set->silent_rounds = any_has_replied ? 0 : set->silent_rounds + 1;
    for (unsigned i = 0; i < set->count; i++) {
        if (set->paths[i].is_asked)
            judge_path(conn, set, &set->paths[i], any_has_replied);
    }
    if (!end_if_all_is_known(conn, set))
        probe_all(conn, set, false);
}

static bool has_rested(const struct conn *conn, const struct path_set *set, uint64_t rest)
{
    return set->next_round == NEVER &&
           (!set->ended_at || ips_now(ips_of(conn)) >= set->ended_at + rest);
}

/* A survey that is under way may have passed a path before that failed, so it asks again. */
static void begin_in_trouble(struct conn *conn, struct path_set *set, bool is_own)
{
    if (has_rested(conn, set, REST_IN_TROUBLE))
        begin_survey(conn, set, is_own);
    if (set->next_round == NEVER)
        return;
    set->is_troubled |= is_own;
    for (struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        if (!path->is_asked && path->state == PATH_UP &&
            path->silent_since + 3 * ROUND < ips_now(ips_of(conn))) {
            path->is_asked = true;
            path->answered_rounds = path->witnessed_rounds = path->largest_answered = 0;
        }
    }
}

void survey_trouble(struct conn *conn)
{
    bool may_be_narrow = needs_sizing(conn) && flow_conn_has_fruitless_resends(&conn->xfer.flow);
    struct path_set *set = may_be_narrow ? paths_get(conn) : paths_of(conn);

    if (set && (may_be_narrow || set->count > 1))
        begin_in_trouble(conn, set, true);
}

/* The longest rest while traffic flows, or NEVER if there is nothing to find out. */
static uint64_t longest_rest(const struct conn *conn, const struct path_set *set)
{
    uint64_t rest = NEVER;

    for (const struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        if (rail_is_dead(conn->xfer.flow.path.engine, path->rail))
            continue;
        if (path->state != PATH_UP)
            rest = MIN(rest, path->state == PATH_DOWN ? LONGEST_REST_IF_DOWN : LONGEST_REST);
        else if (path->mtu < path->link.mtu)
            rest = MIN(rest, LONGEST_REST_IF_NARROW);
    }
    return rest;
}

/* Routine surveys have no timer: they start when traffic brings the connection into a pass. */
uint64_t survey_schedule(struct conn *conn)
{
    struct flow_conn *flows = &conn->xfer.flow;
    struct path_set *set =
        conn->may_widen && (flows->sender || conn->is_new) ? paths_get(conn) : paths_of(conn);

    if (!set || !flows->peer_is_ready)
        return NEVER;
    conn->is_new = false;
    bool has_regions = set->count > 1 && (conn->xfer.regions.first || conn->xfer.tid_sends.first);
    uint64_t rest = has_regions ? REST_WITH_REGIONS : longest_rest(conn, set);

    if (rest != NEVER && has_rested(conn, set, MIN(rest, FIRST_REST << set->routine_surveys))) {
        set->routine_surveys += (FIRST_REST << set->routine_surveys) < LONGEST_REST;
        begin_survey(conn, set, false);
    }
    if (set->next_round != NEVER || has_regions)
        return set->next_round != NEVER ? set->next_round : set->ended_at + rest;
    if (paths_are_plain(conn, set) && !flows->sender && !flow_conn_has_fruitless_resends(flows)) {
        conn->may_widen = rest != NEVER;
        paths_free(conn);
    }
    return NEVER;
}

static const struct candidate *path_on_rail(const struct path_set *set, unsigned rail)
{
    for (unsigned i = 0; set && i < set->count; i++) {
        if (set->paths[i].rail == rail)
            return &set->paths[i];
    }
    return NULL;
}

/* A source's locator does not outlast its packet, so a reply that must wait takes our own path. */
static void send_reply(struct conn *conn, unsigned rail, const struct hal_packet *probe,
                       const struct hal_header *reply)
{
    const struct peer *peer = conn->xfer.peer;
    const struct candidate *own = path_on_rail(paths_of(conn), rail);
    struct hal *hal = ips_rail(ips_of(conn), rail);
    uint64_t locator = hal_source(hal, probe,
                                  own    ? own->locator
                                  : rail ? 0
                                         : epid_locator(peer->epid));

    if (locator &&
        !hal->ops->send(hal, hal->ops->route(hal, locator, peer->service_level, 0), reply, NULL,
                        0) &&
        own)
        backlog_add(&ips_of(conn)->backlog, conn->xfer.flow.path.engine, rail, route_by(conn, own),
                    reply);
}

static void answer_probe(struct conn *conn, unsigned rail, const struct hal_packet *packet)
{
    const struct hal_header *probe = packet->header;
    struct path_set *set = paths_of(conn);
    struct hal_header reply;

    flow_address(conn_flow(conn, 0), &reply, OP_PATH_REPLY);
    reply.word[WORD_PATH] = probe->word[WORD_PATH];
    reply.word[WORD_SURVEY] = probe->word[WORD_SURVEY];
    reply.kdeth |= MIN(probe->kdeth & BITS_PATH_BYTES, packet->length);
    reply.word[WORD_MOST_MTU] = ips_of(conn)->xfer.flow.path.mtu;
    /* A device that was given up may still work, but the peer must not count on it. */
    if (!rail_is_dead(conn->xfer.flow.path.engine, rail))
        send_reply(conn, rail, packet, &reply);
    /* It may be our acknowledgements that do not get through. */
    if (probe->kdeth & BIT_TROUBLED && set && set->count > 1)
        begin_in_trouble(conn, set, false);
}

static void take_reply(struct conn *conn, const struct hal_header *reply)
{
    struct path_set *set = paths_of(conn);

    if (!set || set->next_round == NEVER || reply->word[WORD_SURVEY] != set->survey ||
        reply->word[WORD_PATH] >= set->count)
        return;
    struct candidate *path = &set->paths[reply->word[WORD_PATH]];
    uint32_t size = reply->kdeth & BITS_PATH_BYTES;

    path->has_replied = true;
    path->has_bounced = false;
    path->silent_since = ips_now(ips_of(conn));
    if (set->silent_rounds >= QUICK_SILENT_ROUNDS) {
        set->next_round = MIN(set->next_round, path->silent_since + ROUND);
        flow_conn_mark_ready(&conn->xfer.flow);
    }
    if (!path->is_asked || rail_is_dead(conn->xfer.flow.path.engine, path->rail))
        return;
    path->link.mtu = MIN(path->link.mtu, MAX(reply->word[WORD_MOST_MTU], WIRE_MIN_MTU));
    path->largest_answered = MAX(path->largest_answered, MIN(size, path->link.mtu));
    if (path->largest_answered)
        path->answered_rounds = MAX(path->answered_rounds, MOST_SIZING_ROUNDS - ROUNDS_TO_SIZE);
    if (!needs_sizing(conn) || path->largest_answered == path->link.mtu) {
        accept_path(conn, path);
        end_if_all_is_known(conn, set);
    } else if (path->state != PATH_UP && !path->answered_rounds && !size) {
        send_probe(conn, set, path, path->link.mtu);
    }
}

void survey_receive(struct conn *conn, unsigned rail, const struct hal_packet *packet)
{
    if (!conn->xfer.flow.peer_is_ready) {
        conn->xfer.flow.peer_is_ready = true;
        flow_conn_mark_ready(&conn->xfer.flow);
    }
    if (packet->header->opcode == OP_PATH_PROBE)
        answer_probe(conn, rail, packet);
    else
        take_reply(conn, packet->header);
}
