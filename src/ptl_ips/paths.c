#include "ptl_ips/paths.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_PATHS = HAL_MAX_ADDRESSES + 1, PATH_TEXT_MAX = 96 };

struct path_set *paths_of(const struct conn *conn)
{
    uint64_t *key = conn->has_paths ? map_find(&ips_of(conn)->path_sets, conn->xfer.flow.id) : NULL;

    return key ? container_of(key, struct path_set, key) : NULL;
}

void paths_free(struct conn *conn)
{
    struct path_set *set = paths_of(conn);

    if (set)
        map_remove(&ips_of(conn)->path_sets, &set->key);
    conn->has_paths = false;
    free(set);
}

static struct path_set *replace_set(struct conn *conn, const struct candidate *paths,
                                    unsigned count)
{
    struct map *sets = &ips_of(conn)->path_sets;
    struct path_set *set = map_reserve(sets) ? malloc(sizeof(*set) + count * sizeof(*paths)) : NULL;

    if (!set)
        return NULL;
    paths_free(conn);
    *set = (struct path_set){ .key = conn->xfer.flow.id, .count = count, .next_round = NEVER };
    memcpy(set->paths, paths, count * sizeof(*paths));
    conn->has_paths = map_add(sets, &set->key);
    return set;
}

static bool is_plain(const struct conn *conn, const struct candidate *paths, unsigned count)
{
    return count == 1 && !paths->rail && paths->locator == epid_locator(conn->xfer.peer->epid);
}

bool paths_are_plain(const struct conn *conn, const struct path_set *set)
{
    return is_plain(conn, set->paths, set->count);
}

/* False without memory. */
static bool keep_paths(struct conn *conn, const struct candidate *paths, unsigned count)
{
    if (!is_plain(conn, paths, count))
        return replace_set(conn, paths, count) != NULL;
    paths_free(conn);
    return true;
}

void paths_advertise(const struct ips *ips, struct wire_hello *hello)
{
    for (unsigned rail = 0; rail < ips_rail_count(ips); rail++) {
        const struct hal *hal = ips_rail(ips, rail);

        for (unsigned i = 0;
             i < MAX(hal->address_count, 1) && hello->address_count < HAL_MAX_ADDRESSES; i++)
            hello->addresses[hello->address_count++] =
                hal->address_count ? hal->addresses[i] : hal_address_of(hal->locator);
    }
}

bool paths_locate_on(const struct ips *ips, unsigned rail, const struct hal_address *address,
                     struct candidate *path)
{
    struct hal *hal = ips_rail(ips, rail);

    *path = (struct candidate){ .address = *address, .rail = rail };
    path->locator = hal_locate(hal, address, &path->link);
    path->link.mtu = MIN(path->link.mtu, ips->xfer.flow.path.mtu);
    return path->locator && !rail_is_dead(&ips->xfer.flow.path, rail);
}

/* Devices that cannot tell pair by their order: rail n with address n. */
static bool pairs_by_order(const struct ips *ips)
{
    return !ips_hal(ips)->ops->locate;
}

/* Finds the rail that reaches @address best.  False if none does. */
static bool locate_best(const struct ips *ips, const struct hal_address *address,
                        struct candidate *path)
{
    bool is_found = false;

    for (unsigned rail = 0; rail < (pairs_by_order(ips) ? 1 : ips_rail_count(ips)); rail++) {
        struct candidate other;

        if (paths_locate_on(ips, rail, address, &other) &&
            (!is_found || other.link.rating > path->link.rating)) {
            *path = other;
            is_found = true;
        }
    }
    return is_found;
}

static struct candidate plain_path(const struct conn *conn)
{
    struct hal_address address = hal_address_of(epid_locator(conn->xfer.peer->epid));
    struct candidate path;

    paths_locate_on(ips_of(conn), 0, &address, &path);
    path.locator = epid_locator(conn->xfer.peer->epid);
    return path;
}

struct path_set *paths_get(struct conn *conn)
{
    if (conn->has_paths)
        return paths_of(conn);
    struct candidate path = plain_path(conn);

    path.state = PATH_UP;
    path.mtu = conn->xfer.flow.mtu;
    path.link.mtu = conn->may_widen ? MAX(path.link.mtu, path.mtu) : path.mtu;
    return replace_set(conn, &path, 1);
}

/* An address that is ours too, as that of a virtual machine's NAT is, leads to the peer only if all
 * of its addresses are ours. */
static unsigned drop_own_addresses(struct candidate *paths, unsigned count, unsigned first)
{
    unsigned kept = first;
    bool is_elsewhere = false;

    for (unsigned i = 0; i < count; i++)
        is_elsewhere |= !paths[i].link.is_own;
    for (unsigned i = first; i < count; i++) {
        if (!is_elsewhere || !paths[i].link.is_own)
            paths[kept++] = paths[i];
    }
    return kept;
}

bool paths_for_call(struct conn *conn, const struct hal_address *addresses, unsigned count)
{
    struct candidate paths[MOST_PATHS];
    unsigned found = 0;

    for (unsigned i = 0; i < count && found < MOST_PATHS; i++)
        found += locate_best(ips_of(conn), &addresses[i], &paths[found]);
    return keep_paths(conn, paths, drop_own_addresses(paths, found, 0));
}

bool paths_to_call(const struct conn *conn, unsigned index, struct candidate *path)
{
    const struct path_set *set = paths_of(conn);

    if (index >= (set ? set->count : 1))
        return false;
    *path = set ? set->paths[index] : plain_path(conn);
    return true;
}

void paths_note_answer(struct conn *conn, unsigned index)
{
    struct path_set *set = paths_of(conn);

    if (!set || index >= set->count)
        return;
    set->paths[index].state = PATH_UP;
    set->paths[index].has_bounced = false;
}

void paths_note_bounce(struct conn *conn, const struct hal_header *ours)
{
    struct path_set *set = paths_of(conn);
    uint32_t index = UINT32_MAX;

    if (!set)
        return;
    if (ours->opcode == OP_CONNECT || ours->opcode == OP_PATH_PROBE)
        index = ours->word[WORD_PATH];
    else if (conn->state == CONN_UP && !wire_flow(ours))
        index = set->of_lane[0];
    if (index < set->count)
        set->paths[index].has_bounced = true;
}

bool paths_have_all_bounced(const struct conn *conn)
{
    const struct path_set *set = paths_of(conn);

    for (unsigned i = 0; set && set->count > 1 && i < set->count; i++) {
        const struct candidate *path = &set->paths[i];

        if (!path->has_bounced &&
            (conn->state == CONN_CONNECTING ? path->state != PATH_DOWN : path->state == PATH_UP))
            return false;
    }
    return true;
}

/* A second address behind the same interface of ours would fail together with the first.  But
 * the handshake may have taken a way that has no rating, which says nothing of where it leads. */
static unsigned add_path(struct candidate *paths, unsigned count, const struct candidate *path)
{
    for (unsigned i = 0; i < count; i++) {
        if (paths[i].rail != path->rail || paths[i].link.interface != path->link.interface)
            continue;
        if (paths[i].locator == path->locator)
            paths[i].link = path->link; /* which now has the peer's speed in it */
        else if (paths[i].state == PATH_UP && !paths[i].link.rating && path->link.rating)
            continue;
        else if (paths[i].state != PATH_UP && path->link.rating > paths[i].link.rating)
            paths[i] = *path;
        return count;
    }
    paths[count] = *path;
    return count + 1;
}

bool paths_for_traffic(struct conn *conn, struct candidate proven, const struct wire_hello *theirs)
{
    const struct ips *ips = ips_of(conn);
    struct candidate paths[MOST_PATHS] = { proven }, path;
    unsigned count = 1;

    paths[0].state = PATH_UP;
    paths[0].has_bounced = false;
    for (unsigned i = 0; i < theirs->address_count; i++) {
        const struct hal_address *address = &theirs->addresses[i];

        if (pairs_by_order(ips) ? i < ips_rail_count(ips) && paths_locate_on(ips, i, address, &path)
                                : locate_best(ips, address, &path))
            count = add_path(paths, count, &path);
    }
    count = proven.link.is_own ? 1 : drop_own_addresses(paths, count, 1);
    for (unsigned i = 0; i < count; i++)
        paths[i].link.mtu = MIN(paths[i].link.mtu, theirs->most_mtu);
    paths[0].mtu = MIN(MIN(conn->xfer.flow.mtu, theirs->mtu), paths[0].link.mtu);
    for (unsigned i = 1; i < count && !ips_hal(ips)->caps.has_unknown_path; i++)
        paths[i].mtu = paths[i].link.mtu = paths[0].mtu;
    if (!keep_paths(conn, paths, count))
        return false;
    conn->xfer.flow.mtu = paths[0].mtu;
    conn->may_widen = paths[0].mtu < paths[0].link.mtu && ips_hal(ips)->caps.has_unknown_path;
    return true;
}

struct path_address path_up_address(const struct path *path, unsigned lane)
{
    const struct conn *conn = container_of(path, struct conn, xfer.flow.path);
    const struct peer *peer = conn->xfer.peer;
    const struct path_set *set = paths_of(conn);

    if (!set)
        return (struct path_address){ epid_locator(peer->epid), 0, peer->service_level };
    const struct candidate *taken = &set->paths[set->of_lane[lane]];

    return (struct path_address){ taken->locator, taken->rail, peer->service_level };
}

/* The best that is up, on one of @rails; the earlier of equals.  -1 if there is none. */
static int choose_path(const struct path_set *set, unsigned rails)
{
    int best = -1;

    for (int i = 0; i < set->count; i++) {
        const struct candidate *path = &set->paths[i];

        if (path->state == PATH_UP && rails >> path->rail & 1 &&
            (best < 0 || path->link.rating > set->paths[best].link.rating))
            best = i;
    }
    return best;
}

/* Each lane wants a rail of its own.  One that finds none shares the best path, for what it has yet
 * to deliver, and is given nothing new. */
void paths_assign(struct conn *conn)
{
    struct flow_conn *flows = &conn->xfer.flow;
    struct path_set *set = paths_of(conn);
    int best = set ? choose_path(set, UINT32_MAX) : -1;
    unsigned free_rails = UINT32_MAX;

    for (unsigned lane = 0; lane < flow_conn_lane_count(flows); lane++) {
        if (best < 0) {
            flow_conn_steer(flows, lane,
                            (struct steering){ .mtu = flows->mtu, .is_displaced = lane > 0 });
            continue;
        }
        int own = choose_path(set, pairs_by_order(ips_of(conn)) ? 1U << lane : free_rails);
        unsigned chosen = own < 0 ? best : own;
        const struct candidate *path = &set->paths[chosen];
        bool has_moved = set->of_lane[lane] != chosen;

        free_rails &= ~(1U << path->rail);
        set->of_lane[lane] = chosen;
        flow_conn_steer(flows, lane,
                        (struct steering){ path->mtu, path->rail, has_moved, own < 0 });
    }
    regions_revoke_displaced(&conn->xfer);
}

static const char *name_path(const struct conn *conn, const struct candidate *path,
                             char text[PATH_TEXT_MAX])
{
    bool is_mapped = hal_address_is_mapped(&path->address);
    char address[INET6_ADDRSTRLEN];

    inet_ntop(is_mapped ? AF_INET : AF_INET6, path->address.ip + (is_mapped ? 12 : 0), address,
              sizeof(address));
    if (pairs_by_order(ips_of(conn)))
        snprintf(text, PATH_TEXT_MAX, "%s", ips_rail(ips_of(conn), path->rail)->name);
    else
        snprintf(text, PATH_TEXT_MAX, "%s to %s", path->link.name, address);
    return text;
}

static bool is_in_use(const struct conn *conn, const struct path_set *set,
                      const struct candidate *path)
{
    for (unsigned lane = 0; lane < flow_conn_lane_count(&conn->xfer.flow); lane++) {
        if (&set->paths[set->of_lane[lane]] == path)
            return true;
    }
    return false;
}

static void announce_change(struct conn *conn, const struct path_set *set, struct candidate *path)
{
    char changed[PATH_TEXT_MAX], other[PATH_TEXT_MAX];

    path->is_announced = path->state == PATH_DOWN;
    ptl_up_path_changed(conn->xfer.peer,
                        &(struct path_change){
                            .link = (uint64_t)path->rail << 16 | path->link.interface,
                            .path = name_path(conn, path, changed),
                            .substitute = path->is_announced
                                              ? name_path(conn, &set->paths[set->of_lane[0]], other)
                                              : NULL });
}

void paths_change(struct conn *conn, struct candidate *path, enum path_state state)
{
    struct path_set *set = paths_of(conn);
    bool has_failed = state == PATH_DOWN && path->state == PATH_UP && is_in_use(conn, set, path);

    path->state = state;
    set->routine_surveys = 0;
    paths_assign(conn);
    counters_of(ips_of(conn))->failovers += has_failed;
    if (has_failed || (state == PATH_UP && path->is_announced))
        announce_change(conn, set, path);
}

/* The paths that are left are tried, whatever they last did. */
bool paths_lose_rail(struct conn *conn, unsigned rail)
{
    struct path_set *set = conn->state == CONN_UP ? paths_of(conn) : NULL;
    const struct path_engine *engine = conn->xfer.flow.path.engine;
    struct candidate *left = NULL;

    if (!set)
        return rail != flow_rail(conn_flow(conn, 0));
    for (struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        if (!rail_is_dead(engine, path->rail) && (!left || path->state == PATH_UP))
            left = path;
    }
    if (!left)
        return false;
    if (left->state != PATH_UP) {
        left->mtu = MAX(left->mtu, WIRE_MIN_MTU);
        left->is_announced = false; /* it is not known to be back */
        paths_change(conn, left, PATH_UP);
    }
    for (struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        if (path->rail != rail)
            continue;
        path->is_asked = false; /* or a survey would accept it for its earlier replies */
        paths_change(conn, path, PATH_DOWN);
    }
    return true;
}

void paths_send_on_all(const struct conn *conn, const struct hal_header *header,
                       const void *payload, uint32_t length)
{
    const struct ips *ips = ips_of(conn);
    const struct path_set *set = paths_of(conn);

    for (const struct candidate *path = set->paths; path < set->paths + set->count; path++) {
        struct hal *hal = ips_rail(ips, path->rail);

        if (!rail_is_dead(&ips->xfer.flow.path, path->rail))
            hal->ops->send(hal,
                           hal->ops->route(hal, path->locator, ips->xfer.host->service_level, 0),
                           header, payload, length);
    }
}

void paths_describe(const struct conn *conn, char *text, size_t size)
{
    static const char *const states[] = { "unproven", "standing by", "down" };
    const struct path_set *set = paths_of(conn);
    char name[PATH_TEXT_MAX];

    for (size_t i = 0, used = strlen(text); set && i < set->count && used < size; i++) {
        const struct candidate *path = &set->paths[i];

        used += snprintf(text + used, size - used, "; path %s: %s, payload %u",
                         name_path(conn, path, name),
                         is_in_use(conn, set, path) ? "in use" : states[path->state], path->mtu);
    }
}
