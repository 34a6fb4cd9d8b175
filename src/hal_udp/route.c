/* Locators and routes.
 *
 * An IPv4 locator is the address and the port.  An IPv6 one has an index into udp.hosts in place of
 * the address.  A route adds which of our addresses to send from. */
#include "hal_udp/socket.h"

#include <stdlib.h>

enum { ASSUMED_SPEED = 10, MOST_HOSTS = 1 << 24 };

/* How we reach a host. */
struct way {
    uint8_t source; /* in udp.own */
    bool is_on_link, is_own;
    bool is_natural; /* the kernel has a route, and would choose that source too */
    uint32_t mtu;
};

struct udp_host {
    uint64_t key;
    uint32_t index;
    struct hal_address address;
    struct way way; /* if it is on no link of ours */
    bool has_way;
};

void udp_hosts_fini(struct udp *udp)
{
    for (uint32_t i = 0; i < udp->hosts_by_key.count; i++)
        free(udp->hosts[i]);
    free(udp->hosts);
    map_fini(&udp->hosts_by_key);
}

static uint64_t key_of(const struct hal_address *address)
{
    uint64_t halves[2];

    memcpy(halves, address->ip, sizeof(halves));
    return mix64(halves[0]) ^ halves[1];
}

static struct udp_host *add_host(struct udp *udp, const struct hal_address *address)
{
    uint32_t count = udp->hosts_by_key.count;

    if (!(count & (count - 1))) {
        struct udp_host **hosts =
            count < MOST_HOSTS ? reallocarray(udp->hosts, MAX(2 * count, 1), sizeof(*hosts)) : NULL;

        if (!hosts)
            return NULL;
        udp->hosts = hosts;
    }
    struct udp_host *host = map_reserve(&udp->hosts_by_key) ? malloc(sizeof(*host)) : NULL;

    if (!host)
        return NULL;
    *host = (struct udp_host){ key_of(address), count, *address, .has_way = false };
    udp->hosts[count] = host;
    map_add(&udp->hosts_by_key, &host->key);
    return host;
}

/* A host is kept until the device closes, so none is added for a stranger's packet. */
static struct udp_host *find_host(struct udp *udp, const struct hal_address *address, bool may_add)
{
    uint64_t *key = map_find(&udp->hosts_by_key, key_of(address));
    struct udp_host *host = key ? container_of(key, struct udp_host, key) : NULL;

    if (host)
        return address_is_in_subnet(address, &host->address, 128) ? host : NULL;
    return may_add ? add_host(udp, address) : NULL;
}

/* Ours of the same family that is best, or -1. */
static int first_source_for(const struct udp *udp, const struct hal_address *to)
{
    for (unsigned i = 0; i < udp->hal.address_count; i++) {
        if (hal_address_is_mapped(&udp->own[i].address) == hal_address_is_mapped(to))
            return (int)i;
    }
    return -1;
}

static bool find_link(const struct udp *udp, const struct hal_address *to, struct way *way)
{
    for (unsigned i = 0; i < udp->hal.address_count; i++) {
        const struct interface *own = &udp->own[i];

        *way =
            (struct way){ i, true, address_is_in_subnet(to, &own->address, 128), true, own->mtu };
        if (address_is_in_subnet(to, &own->address, own->prefix))
            return true;
    }
    return false;
}

/* A routed host's links may have addresses that lead nowhere beyond them. */
static struct way ask_kernel(const struct udp *udp, const struct hal_address *to)
{
    unsigned first = MAX(first_source_for(udp, to), 0);
    struct way way = { .source = first, .mtu = udp->own[first].mtu };
    struct hal_address source;
    uint32_t mtu;

    if (!clue_route(to, &source, &mtu))
        return way;
    way.is_own = address_is_in_subnet(to, &source, 128);
    way.is_natural = udp->own[first].is_on_loopback;
    for (unsigned i = 0; i < udp->hal.address_count && !way.is_natural; i++) {
        way.is_natural = address_is_in_subnet(&source, &udp->own[i].address, 128);
        way.source = way.is_natural ? i : first;
    }
    way.mtu = udp->own[way.source].is_on_loopback ? mtu : udp->own[way.source].mtu;
    return way;
}

static struct way find_way(struct udp *udp, const struct hal_address *to, bool may_remember)
{
    struct way way;

    if (find_link(udp, to, &way))
        return way;
    struct udp_host *host = find_host(udp, to, may_remember);

    if (!host)
        return ask_kernel(udp, to);
    if (!host->has_way)
        host->way = ask_kernel(udp, to);
    host->has_way = true;
    return host->way;
}

/* A link that the user has hinted at is best; then the faster, one with no router, and the wider.
 */
static uint32_t rate_way(const struct interface *own, const struct hal_address *to, struct way way,
                         uint32_t payload)
{
    uint32_t ours = own->address.link & LINK_SPEED_MASK, theirs = to->link & LINK_SPEED_MASK;
    uint32_t speed = ours && theirs ? MIN(ours, theirs) : ours + theirs;
    bool is_hinted = (own->address.link | to->link) & LINK_IS_HINTED;

    return !way.is_natural ? 0
                           : is_hinted << 24 | (speed ? speed : ASSUMED_SPEED) << 8 |
                                 way.is_on_link << 7 | payload / 128;
}

static uint16_t interface_number(const struct udp *udp, unsigned source)
{
    uint16_t first = 0;

    while (strcmp(udp->own[first].name, udp->own[source].name) != 0)
        first++;
    return first;
}

uint64_t udp_locate(struct hal *hal, const struct hal_address *address, struct hal_link *link)
{
    struct udp *udp = udp_of(hal);

    if (first_source_for(udp, address) < 0 || !address->port)
        return 0;
    struct way way = find_way(udp, address, true);
    uint32_t payload = udp_payload_for(way.mtu, address);

    *link = (struct hal_link){ udp->own[way.source].name,
                               rate_way(&udp->own[way.source], address, way, payload),
                               payload,
                               udp_overhead_for(address),
                               interface_number(udp, way.source),
                               way.is_own };
    if (!payload)
        return 0;
    if (hal_address_is_mapped(address))
        return hal_address_bits(address);
    const struct udp_host *host = find_host(udp, address, true);

    return host ? LOCATOR_IPV6 | (uint64_t)host->index << 16 | address->port : 0;
}

uint64_t udp_source(struct hal *hal, const struct hal_packet *packet)
{
    struct udp *udp = udp_of(hal);

    for (unsigned i = 0; udp->family == AF_INET6 && i < udp->filled; i++) {
        struct hal_address source = address_from_socket(&udp->sources[i]);

        if (!hal_address_is_mapped(&source) && hal_address_node(&source) == packet->source)
            return LOCATOR_PASSING | LOCATOR_IPV6 | i << 16 | packet->source_port;
    }
    return LOCATOR_PASSING | (uint64_t)packet->source << 16 | packet->source_port;
}

struct hal_address udp_destination(const struct udp *udp, uint64_t route)
{
    uint32_t index = (uint32_t)(route >> 16);

    if (!(route & LOCATOR_IPV6))
        return hal_address_of(route);
    struct hal_address to = route & LOCATOR_PASSING ? address_from_socket(&udp->sources[index])
                                                    : udp->hosts[index]->address;

    to.port = (uint16_t)route;
    return to;
}

uint64_t udp_route(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path)
{
    (void)service_level, (void)path;
    if (hal->address_count == 1)
        return locator;
    struct hal_address to = udp_destination(udp_of(hal), locator);

    return locator | (uint64_t)find_way(udp_of(hal), &to, !(locator & LOCATOR_PASSING)).source
                         << ROUTE_SOURCE_SHIFT;
}

struct guesses {
    uint64_t bits;
    struct hal_address *addresses;
    unsigned count;
};

static void keep_if_fitting(struct guesses *guesses, struct hal_address address)
{
    address.port = (uint16_t)guesses->bits;
    address.link = 0;
    for (unsigned i = 0; i < guesses->count; i++) {
        if (address_is_in_subnet(&address, &guesses->addresses[i], 128))
            return;
    }
    if (!hal_address_is_mapped(&address) && hal_address_bits(&address) == guesses->bits &&
        guesses->count < HAL_MAX_ADDRESSES)
        guesses->addresses[guesses->count++] = address;
}

static void consider_listed(const struct hal_address *address, char *names, void *guesses)
{
    (void)names;
    keep_if_fitting(guesses, *address);
}

static struct hal_address under_prefix_of(struct hal_address own, uint32_t node)
{
    uint32_t change = hal_address_node(&own) ^ node;

    for (unsigned i = 0; i < sizeof(change); i++)
        own.ip[15 - i] ^= (uint8_t)(change >> 8 * i);
    return own;
}

unsigned udp_guess_ipv6(struct hal *const *rails, unsigned rail_count, uint64_t bits,
                        struct hal_address addresses[HAL_MAX_ADDRESSES])
{
    struct guesses guesses = { bits, addresses, 0 };

    hosts_file_visit(consider_listed, &guesses);
    bool is_listed = guesses.count;

    for (unsigned rail = 0; rail < rail_count && !is_listed; rail++) {
        for (unsigned i = 0; i < rails[rail]->address_count; i++)
            keep_if_fitting(&guesses, under_prefix_of(rails[rail]->addresses[i], bits >> 16));
    }
    return guesses.count;
}
