/* An epid has room for one address, so that must be one which peers can reach.  These are the clues
 * to it that can be had without sending a packet, or asking a name server. */
#include "base/system.h"
#include "hal_udp/interface.h"

#include <linux/if_addr.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/utsname.h>

enum { LINE_MAX_BYTES = 1024, DISCARD_PORT = 9 };

void visit_lines(const char *path, void (*visit)(char *line, void *context), void *context)
{
    FILE *file = fopen(path, "re");
    char line[LINE_MAX_BYTES];

    while (file && fgets(line, sizeof(line), file))
        visit(line, context);
    if (file)
        fclose(file);
}

/* These clues are too weak to promote a container bridge or a link-local address. */
static void raise_rank(struct interface *interface, enum interface_rank rank)
{
    if (interface->rank > RANK_LINK_LOCAL)
        interface->rank = MAX(interface->rank, rank);
}

bool clue_route(const struct hal_address *to, struct hal_address *source, uint32_t *mtu)
{
    int family = hal_address_is_mapped(to) ? AF_INET : AF_INET6, state = cancel_disable();
    struct hal_address target = *to;
    union socket_address address;
    socklen_t size = sizeof(*mtu);
    unsigned plugs = stdio_plug();

    target.port = DISCARD_PORT;
    socklen_t length = address_to_socket(&target, family, &address);
    int fd = fd_adopt(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    bool is_routed = fd >= 0 && !connect(fd, &address.any, length) &&
                     !getsockname(fd, &address.any, &length) &&
                     !getsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6,
                                 family == AF_INET ? IP_MTU : IPV6_MTU, mtu, &size);

    fd_close(fd);
    stdio_unplug(plugs);
    cancel_restore(state);
    *source = address_from_socket(&address);
    return is_routed;
}

static void read_ipv6_flags(char *line, void *context)
{
    char digits[33], flags[9], own[33];

    if (sscanf(line, "%32s %*s %*s %*s %8s", digits, flags) != 2 ||
        !(strtoul(flags, NULL, 16) & (IFA_F_TEMPORARY | IFA_F_DEPRECATED | IFA_F_DADFAILED)))
        return;
    for_each_interface(interface, (struct interfaces *)context) {
        for (unsigned i = 0; i < sizeof(interface->address.ip); i++)
            snprintf(own + 2 * i, 3, "%02x", interface->address.ip[i]);
        if (!strcmp(own, digits))
            interface->rank = MIN(interface->rank, RANK_TRANSIENT);
    }
}

void clue_ipv6_flags(struct interfaces *interfaces)
{
    visit_lines("/proc/thread-self/net/if_inet6", read_ipv6_flags, interfaces);
}

static void read_neighbour(char *line, void *context)
{
    char text[INET6_ADDRSTRLEN], flags[16];
    struct hal_address neighbour;

    if (sscanf(line, "%45s %*s %15s", text, flags) != 2 || !(strtoul(flags, NULL, 16) & ATF_COM) ||
        !address_parse(text, &neighbour))
        return;
    for_each_interface(interface, (struct interfaces *)context) {
        if (interface->rank == RANK_ORDINARY &&
            address_is_in_subnet(&neighbour, &interface->address, interface->prefix))
            interface->rank = RANK_HAS_NEIGHBOURS;
    }
}

/* The launcher has just talked to its hosts, over a network that they share. */
void clue_neighbours(struct interfaces *interfaces)
{
    visit_lines("/proc/thread-self/net/arp", read_neighbour, interfaces);
}

/* The entry with the address that the kernel would send from, to @to; or NULL. */
static struct interface *source_towards(struct interfaces *interfaces, const struct hal_address *to)
{
    struct hal_address source;
    uint32_t mtu;

    if (!clue_route(to, &source, &mtu))
        return NULL;
    for_each_interface(interface, interfaces) {
        if (address_is_in_subnet(&interface->address, &source, 128))
            return interface;
    }
    return NULL;
}

/* Only a default route leads to the addresses that are set aside for benchmarks and for discarding.
 */
void clue_default_routes(struct interfaces *interfaces)
{
    static const char *const nowhere[] = { "198.19.255.254", "100::1" };

    for (size_t i = 0; i < ARRAY_SIZE(nowhere); i++) {
        struct hal_address to;
        const struct interface *source =
            address_parse(nowhere[i], &to) ? source_towards(interfaces, &to) : NULL;

        if (!source)
            continue;
        for_each_interface(interface, interfaces) {
            bool is_beside = !strcmp(interface->name, source->name) &&
                             hal_address_is_mapped(&interface->address) == !i;

            if (interface == source && interface->rank == RANK_CONTAINER_BRIDGE)
                interface->rank = RANK_DEFAULT_ROUTE;
            else if (interface == source || (is_beside && source->rank <= RANK_LINK_LOCAL))
                raise_rank(interface, RANK_DEFAULT_ROUTE);
        }
    }
}

static bool has_shared_subnet(const struct interfaces *interfaces)
{
    for_each_interface(interface, interfaces) {
        if (!interface->is_on_loopback && interface->rank >= RANK_BRIDGE &&
            interface->prefix < LEAST_POINT_TO_POINT_PREFIX)
            return true;
    }
    return false;
}

static bool is_source_for_its_like(struct interfaces *interfaces, const struct interface *interface)
{
    struct hal_address other = interface->address;

    for (unsigned i = 0; i < 3; i++) {
        other.ip[15] = interface->address.ip[15] ^ (i + 1);
        if (source_towards(interfaces, &other) == interface)
            return true;
    }
    return false;
}

/* Such a host has only links to routers, or routes that name this address as their source.  Other
 * addresses on loopback are those of services, and the same on many hosts. */
void clue_routed_host(struct interfaces *interfaces)
{
    for_each_interface(interface, interfaces) {
        if (interface->is_on_loopback && interface->rank > RANK_LINK_LOCAL &&
            interface->prefix == 128 &&
            (!has_shared_subnet(interfaces) || is_source_for_its_like(interfaces, interface)))
            raise_rank(interface, RANK_ROUTED_HOST);
    }
}

struct hosts_visit {
    void (*visit)(const struct hal_address *address, char *names, void *context);
    void *context;
};

static void read_hosts_line(char *line, void *context)
{
    const struct hosts_visit *hosts = context;
    struct hal_address address;
    char *names = NULL;

    line[strcspn(line, "#\r\n")] = '\0';
    const char *first = strtok_r(line, " \t", &names);

    if (first && names && address_parse(first, &address))
        hosts->visit(&address, names, hosts->context);
}

void hosts_file_visit(void (*visit)(const struct hal_address *address, char *names, void *context),
                      void *context)
{
    int state = cancel_disable();
    unsigned plugs = stdio_plug();

    visit_lines("/etc/hosts", read_hosts_line, &(struct hosts_visit){ visit, context });
    stdio_unplug(plugs);
    cancel_restore(state);
}

static bool has_this_host(const char *names)
{
    char name[CONFIG_TEXT_MAX];
    struct utsname host;

    uname(&host);
    while (list_next_entry(&names, name)) {
        if (!strcasecmp(name, host.nodename))
            return true;
    }
    return false;
}

static void read_own_entry(const struct hal_address *address, char *names, void *context)
{
    for_each_interface(interface, (struct interfaces *)context) {
        if (address_is_in_subnet(&interface->address, address, 128) && has_this_host(names))
            raise_rank(interface, RANK_HOST_NAME);
    }
}

void clue_host_name(struct interfaces *interfaces)
{
    hosts_file_visit(read_own_entry, interfaces);
}
