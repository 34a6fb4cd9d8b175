#include "hal_udp/interface.h"

#include "base/system.h"
#include "hal/hal.h"

#include <fnmatch.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LIST_BYTES = 256 };

/* These have the same address on every host, or one that no other host can reach. */
static const char *const container_bridges[] = {
    "docker*", "br-????????????", "virbr*",   "lxcbr*", "lxdbr*", "incusbr*", "podman*",
    "cni*",    "flannel*",        "vboxnet*", "vmnet*",
};

static bool ask_ethtool(int socket, const char *name, void *command)
{
    struct ifreq request = { .ifr_data = command };

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    return !ioctl(socket, SIOCETHTOOL, &request);
}

static bool is_bridge(int socket, const char *name)
{
    struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };

    return ask_ethtool(socket, name, &driver) && !strcmp(driver.driver, "bridge");
}

static enum interface_rank rank_of(const struct interface *interface, unsigned flags, int socket)
{
    if (interface_position_in(interface, "fe80::/10") == 0)
        return RANK_TRANSIENT;
    if (interface_position_in(interface, "127.0.0.0/8, ::1") >= 0)
        return RANK_LOOPBACK;
    for (size_t i = 0; i < ARRAY_SIZE(container_bridges); i++) {
        if (!fnmatch(container_bridges[i], interface->name, 0))
            return RANK_CONTAINER_BRIDGE;
    }
    /* IFF_RUNNING would do, but follows the carrier by up to a second. */
    if (!(flags & IFF_LOWER_UP))
        return RANK_DOWN;
    if (interface_position_in(interface, "169.254.0.0/16") == 0)
        return RANK_LINK_LOCAL;
    if (interface_position_in(interface, "10.0.2.15") == 0 && interface->prefix == 120)
        return RANK_GUEST_NAT;
    if (interface->is_on_loopback)
        return RANK_ON_LOOPBACK;
    return is_bridge(socket, interface->name) ? RANK_BRIDGE : RANK_ORDINARY;
}

static struct hal_address read_address(const struct sockaddr *from, int family)
{
    union socket_address address;

    memcpy(&address, from, family == AF_INET ? sizeof(address.v4) : sizeof(address.v6));
    address.any.sa_family = family;
    return address_from_socket(&address);
}

static unsigned prefix_of(const struct ifaddrs *entry)
{
    struct hal_address mask = read_address(entry->ifa_netmask, entry->ifa_addr->sa_family);
    bool is_ipv4 = entry->ifa_addr->sa_family == AF_INET;
    unsigned bits = is_ipv4 ? 96 : 0;

    for (unsigned i = bits / 8; i < sizeof(mask.ip); i++)
        bits += __builtin_popcount(mask.ip[i]);
    return bits;
}

static void measure_interface(int socket, struct interface *interface)
{
    struct ethtool_cmd link = { .cmd = ETHTOOL_GSET };
    struct ifreq request = { 0 };

    /* An unknown speed is all ones, on which ethtool_cmd_speed() overflows. */
    if (ask_ethtool(socket, interface->name, &link) && link.speed_hi <= INT16_MAX)
        interface->address.link =
            MIN(MAX(ethtool_cmd_speed(&link) / 100, LINK_LEAST_SPEED), LINK_SPEED_MASK);
    memcpy(request.ifr_name, interface->name, IF_NAMESIZE);
    interface->mtu = ioctl(socket, SIOCGIFMTU, &request) ? 0 : request.ifr_mtu;
}

/* A link that the user has named is taken even without a carrier, which may come. */
static struct interface describe_entry(const struct ifaddrs *entry, const char *wanted, int socket)
{
    struct interface interface = { .address =
                                       read_address(entry->ifa_addr, entry->ifa_addr->sa_family),
                                   .prefix = prefix_of(entry),
                                   .is_on_loopback = entry->ifa_flags & IFF_LOOPBACK };

    snprintf(interface.name, sizeof(interface.name), "%s", entry->ifa_name);
    if (!(entry->ifa_flags & IFF_UP))
        return interface;
    interface.rank = rank_of(&interface, entry->ifa_flags | (*wanted ? IFF_LOWER_UP : 0), socket);
    if (interface.rank > RANK_TRANSIENT)
        measure_interface(socket, &interface);
    if (entry->ifa_flags & IFF_POINTOPOINT) /* a tunnel, which may claim any speed */
        interface.address.link = LINK_LEAST_SPEED;
    return interface;
}

/* A sandbox may forbid IPv6 sockets on a host that has such addresses. */
static bool may_use_ipv6(void)
{
    int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return fd >= 0 && !close(fd);
}

static bool is_ip(const struct ifaddrs *entry, bool has_ipv6)
{
    return entry->ifa_addr && entry->ifa_netmask &&
           (entry->ifa_addr->sa_family == AF_INET ||
            (has_ipv6 && entry->ifa_addr->sa_family == AF_INET6));
}

/* False, with errno set, on failure. */
static bool list_addresses(const char *wanted, struct interfaces *interfaces)
{
    bool has_ipv6 = may_use_ipv6();
    int fd = fd_adopt(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    struct ifaddrs *entries;
    unsigned count = 0;

    if (fd >= 0 && !getifaddrs(&entries)) {
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
            count += is_ip(entry, has_ipv6);
        interfaces->all = calloc(count + 1, sizeof(*interfaces->all));
        for (const struct ifaddrs *entry = entries; entry && interfaces->all;
             entry = entry->ifa_next) {
            if (is_ip(entry, has_ipv6))
                interfaces->all[interfaces->count++] = describe_entry(entry, wanted, fd);
        }
        freeifaddrs(entries);
    }
    fd_close(fd);
    return interfaces->all != NULL;
}

/* An epid holds an IPv4 address whole, so a plain one goes before any IPv6 address but one that the
 * user or the host's name points to. */
static uint64_t merit_of(const struct interface *interface)
{
    bool is_ipv4 = hal_address_is_mapped(&interface->address);
    unsigned tier =
        interface->rank >= RANK_HOST_NAME ? 2 : is_ipv4 && interface->rank >= RANK_BRIDGE;

    return (uint64_t)tier << 32 | interface->rank << 24 | is_ipv4 << 16 |
           (interface->address.link & LINK_SPEED_MASK);
}

/* Equals keep the kernel's order. */
static void sort_by_merit(struct interfaces *interfaces)
{
    for (unsigned i = 1; i < interfaces->count; i++) {
        struct interface next = interfaces->all[i];
        unsigned at = i;

        for (; at && merit_of(&interfaces->all[at - 1]) < merit_of(&next); at--)
            interfaces->all[at] = interfaces->all[at - 1];
        interfaces->all[at] = next;
    }
}

static bool repeats_a_subnet(const struct interfaces *interfaces, const struct interface *interface)
{
    for (const struct interface *other = interfaces->all; other < interface; other++) {
        if (other->is_chosen && !strcmp(other->name, interface->name) &&
            address_is_in_subnet(&interface->address, &other->address, other->prefix))
            return true;
    }
    return false;
}

/* Returns how many it has chosen. */
static unsigned choose_by_clues(struct interfaces *interfaces)
{
    unsigned chosen = 0;

    clue_neighbours(interfaces);
    clue_default_routes(interfaces);
    clue_routed_host(interfaces);
    clue_host_name(interfaces);
    clue_launcher_connections(interfaces);
    clue_launcher_settings(interfaces);
    for_each_interface(at, interfaces) {
        if (at->rank == RANK_EXCLUDED)
            at->address.link = LINK_LEAST_SPEED;
    }
    sort_by_merit(interfaces);
    for (unsigned i = 0; i < interfaces->count && chosen < HAL_MAX_ADDRESSES; i++) {
        struct interface *interface = &interfaces->all[i];

        interface->is_chosen =
            interface->rank >= RANK_LOOPBACK + !!chosen && !repeats_a_subnet(interfaces, interface);
        chosen += interface->is_chosen;
    }
    return chosen;
}

static unsigned drawbacks_of(const struct interface *interface)
{
    return 2 * !hal_address_is_mapped(&interface->address) + (interface->rank == RANK_LINK_LOCAL);
}

/* The first of equals, so "lo" is 127.0.0.1 whatever else is on it.  NULL if none fits. */
static struct interface *find_for_entry(struct interfaces *interfaces, const char *entry)
{
    struct interface *best = NULL;

    for_each_interface(at, interfaces) {
        if (at->rank >= RANK_CONTAINER_BRIDGE && interface_position_in(at, entry) >= 0 &&
            (!best || drawbacks_of(at) < drawbacks_of(best)))
            best = at;
    }
    return best;
}

/* Hosts may differ, and a link may be out of service, so one entry that fits is enough. */
static unsigned choose_as_wanted(struct interfaces *interfaces, const char *wanted)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    char entry[CONFIG_TEXT_MAX], missing[CONFIG_TEXT_MAX] = "";
    unsigned chosen = 0;

    for (const char *rest = wanted; list_next_entry(&rest, entry);) {
        struct interface *found = find_for_entry(interfaces, entry);

        if (!found) {
            memcpy(missing, entry, sizeof(entry));
        } else if (!found->is_chosen) {
            found->is_chosen = true;
            found->entry = chosen++;
        }
    }
    for_each_interface(at, interfaces) {
        if (at->rank >= RANK_CONTAINER_BRIDGE)
            at->rank = interface_position_in(at, wanted) >= 0 ? RANK_WANTED : RANK_NOT_WANTED;
    }
    if (chosen && *missing && !atomic_flag_test_and_set(&warned))
        log_warning("PSM2_UDP_IFACE names %s, which is no interface that is up on this host; going "
                    "on without it",
                    missing);
    return chosen;
}

bool interface_is_worth_showing(const struct interfaces *interfaces,
                                const struct interface *interface)
{
    if (interface->is_chosen || interface_position_in(interface, "::1, fe80::/10") < 0)
        return true;
    for_each_interface(other, interfaces) {
        if (other != interface && !strcmp(other->name, interface->name))
            return false;
    }
    return true;
}

/* The list ends in "..." once it is full. */
static const char *list_interfaces(const struct interfaces *interfaces, char list[LIST_BYTES])
{
    char address[INET6_ADDRSTRLEN];
    size_t used = 0;

    for (const struct interface *at = interfaces->all;
         at < interfaces->all + interfaces->count && used < LIST_BYTES; at++) {
        if (at->rank != RANK_TRANSIENT && interface_is_worth_showing(interfaces, at))
            used += snprintf(list + used, LIST_BYTES - used, "%s%s (%s%s)", used ? ", " : "",
                             at->name, address_text(&at->address, address),
                             at->rank == RANK_DOWN ? ", down" : "");
    }
    if (used >= LIST_BYTES)
        memcpy(list + LIST_BYTES - sizeof("..."), "...", sizeof("..."));
    return used ? list : "none";
}

enum status interfaces_choose(const char *wanted, struct interfaces *interfaces,
                              struct failure *why)
{
    char list[LIST_BYTES];

    *interfaces = (struct interfaces){ 0 };
    if (!list_addresses(wanted, interfaces))
        return fail_errno(why, STATUS_NO_NETWORK, "cannot list the network interfaces");
    clue_ipv6_flags(interfaces);
    unsigned chosen = *wanted ? choose_as_wanted(interfaces, wanted) : choose_by_clues(interfaces);

    if (*wanted && chosen > HAL_MAX_RAILS)
        return fail(why, STATUS_NO_NETWORK,
                    "PSM2_UDP_IFACE=%s is not valid: it may name at most %d links", wanted,
                    HAL_MAX_RAILS);
    if (chosen)
        return STATUS_OK;
    if (*wanted)
        return fail(
            why, STATUS_NO_NETWORK,
            "PSM2_UDP_IFACE=%.100s is not valid: it must list the names, addresses or subnets "
            "of interfaces that are up%s; this host has %s",
            wanted,
            strchr(wanted, ':') ? ", and no link-local, temporary or deprecated IPv6 address" : "",
            list_interfaces(interfaces, list));
    return fail(
        why, STATUS_NO_NETWORK,
        "no usable network interface is up with an address: name one in "
        "PSM2_UDP_IFACE, or set PSM2_DEVICES=self,shm for a job on one host; this host has %s",
        list_interfaces(interfaces, list));
}
