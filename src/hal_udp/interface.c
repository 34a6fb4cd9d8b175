#include "hal_udp/interface.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { LIST_BYTES = 256 };

/* These have the same address on every host, or one that no other host can reach. */
static const char *const container_bridges[] = {
    "docker*", "br-????????????", "virbr*",   "lxcbr*", "lxdbr*", "incusbr*", "podman*",
    "cni*",    "flannel*",        "vboxnet*", "vmnet*",
};

static uint32_t address_of(const struct ifaddrs *entry)
{
    struct sockaddr_in address;

    memcpy(&address, entry->ifa_addr, sizeof(address));
    return ntohl(address.sin_addr.s_addr);
}

static bool is_in_subnet(uint32_t address, const char *subnet)
{
    size_t length = strcspn(subnet, "/");
    char dotted[INET_ADDRSTRLEN], *end = NULL;
    unsigned long bits = subnet[length] ? strtoul(subnet + length + 1, &end, 10) : 32;
    struct in_addr base;

    if (length >= sizeof(dotted) || bits > 32 ||
        (end && (*end || !isdigit((unsigned char)subnet[length + 1]))))
        return false;
    snprintf(dotted, sizeof(dotted), "%.*s", (int)length, subnet);
    return inet_pton(AF_INET, dotted, &base) == 1 &&
           !((uint64_t)(address ^ ntohl(base.s_addr)) >> (32 - bits));
}

/* Leaves @name empty if there is no default route. */
static void find_default_route(char name[IF_NAMESIZE])
{
    FILE *routes = fopen("/proc/thread-self/net/route", "re");
    char line[256], device[IF_NAMESIZE], metric[16], mask[16];
    unsigned long least = UINT64_MAX;

    name[0] = '\0';
    while (routes && fgets(line, sizeof(line), routes)) {
        if (sscanf(line, "%15s %*s %*s %*s %*s %*s %15s %15s", device, metric, mask) == 3 &&
            !strcmp(mask, "00000000") && strtoul(metric, NULL, 10) < least) {
            least = strtoul(metric, NULL, 10);
            memcpy(name, device, IF_NAMESIZE);
        }
    }
    if (routes)
        fclose(routes);
}

static bool is_bridge(int socket, const char *name)
{
    struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
    struct ifreq request = { .ifr_data = (char *)&driver };

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    return !ioctl(socket, SIOCETHTOOL, &request) && !strcmp(driver.driver, "bridge");
}

static enum interface_rank rank_of(const struct ifaddrs *entry, const char *wanted,
                                   const char *default_route, int socket)
{
    if (!(entry->ifa_flags & IFF_UP))
        return RANK_DOWN;
    if (*wanted)
        return !strcasecmp(entry->ifa_name, wanted) || is_in_subnet(address_of(entry), wanted)
                   ? RANK_WANTED
                   : RANK_NOT_WANTED;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return RANK_LOOPBACK;
    if (!strcmp(entry->ifa_name, default_route))
        return RANK_DEFAULT_ROUTE;
    for (size_t i = 0; i < ARRAY_SIZE(container_bridges); i++) {
        if (!fnmatch(container_bridges[i], entry->ifa_name, 0))
            return RANK_CONTAINER_BRIDGE;
    }
    /* IFF_RUNNING would do, but follows the carrier by up to a second. */
    if (!(entry->ifa_flags & IFF_LOWER_UP))
        return RANK_DOWN;
    return is_bridge(socket, entry->ifa_name) ? RANK_BRIDGE : RANK_ORDINARY;
}

bool interface_survey(const char *wanted, int socket,
                      void (*visit)(const struct interface *interface, void *context),
                      void *context)
{
    char default_route[IF_NAMESIZE];
    struct ifaddrs *entries;

    find_default_route(default_route);
    if (getifaddrs(&entries))
        return false;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET)
            continue;
        struct interface interface = { .rank = rank_of(entry, wanted, default_route, socket),
                                       .address = address_of(entry) };

        snprintf(interface.name, sizeof(interface.name), "%s", entry->ifa_name);
        visit(&interface, context);
    }
    freeifaddrs(entries);
    return true;
}

void interface_keep_best(const struct interface *interface, void *context)
{
    struct interface *best = context;

    if (interface->rank > best->rank)
        *best = *interface;
}

static bool measure_interface(int socket, struct interface *interface)
{
    struct ethtool_cmd link = { .cmd = ETHTOOL_GSET };
    struct ifreq request = { .ifr_data = (char *)&link };

    memcpy(request.ifr_name, interface->name, IF_NAMESIZE);
    /* An unknown speed is all ones, on which ethtool_cmd_speed() overflows. */
    if (!ioctl(socket, SIOCETHTOOL, &request) && link.speed_hi <= INT16_MAX)
        interface->gbps = ethtool_cmd_speed(&link) / 1000;
    if (ioctl(socket, SIOCGIFMTU, &request))
        return false;
    interface->mtu = request.ifr_mtu;
    return true;
}

/* Appends to a list of LIST_BYTES, which ends in "..." once it is full. */
static void list_interface(const struct interface *interface, void *context)
{
    char *list = context, dotted[INET_ADDRSTRLEN];
    size_t used = strlen(list);

    inet_ntop(AF_INET, &(uint32_t){ htonl(interface->address) }, dotted, sizeof(dotted));
    if (snprintf(list + used, LIST_BYTES - used, "%s%s (%s%s)", used ? ", " : "", interface->name,
                 dotted, interface->rank == RANK_DOWN ? ", down" : "") >= (int)(LIST_BYTES - used))
        memcpy(list + LIST_BYTES - sizeof("..."), "...", sizeof("..."));
}

static enum status explain_no_choice(const char *wanted, int socket, struct failure *why)
{
    char list[LIST_BYTES] = "";

    interface_survey(wanted, socket, list_interface, list);
    if (*wanted)
        return fail(why, STATUS_NO_NETWORK,
                    "PSM2_UDP_IFACE=%s is not valid: it must be the name, IPv4 address or subnet "
                    "of an interface that is up; this host has %s",
                    wanted, *list ? list : "none");
    return fail(
        why, STATUS_NO_NETWORK,
        "no usable network interface is up with an IPv4 address: name one in "
        "PSM2_UDP_IFACE, or set PSM2_DEVICES=self,shm for a job on one host; this host has %s",
        *list ? list : "none");
}

enum status interface_choose(const char *wanted, int socket, struct interface *chosen,
                             struct failure *why)
{
    *chosen = (struct interface){ .rank = RANK_DOWN };
    if (!interface_survey(wanted, socket, interface_keep_best, chosen))
        return fail_errno(why, STATUS_NO_NETWORK, "cannot list the network interfaces");
    if (chosen->rank < RANK_LOOPBACK)
        return explain_no_choice(wanted, socket, why);
    if (!measure_interface(socket, chosen))
        return fail_errno(why, STATUS_NO_NETWORK, "cannot read the MTU of %s", chosen->name);
    return STATUS_OK;
}
