/* Whether this host's endpoints may have more addresses than an epid holds. */
#include "run.h"
#include "site_file.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

static bool may_reach_other_hosts(const struct ifaddrs *entry)
{
    struct sockaddr_in6 ipv6;
    struct sockaddr_in ipv4;

    if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP))
        return false;
    if (entry->ifa_addr->sa_family == AF_INET) {
        memcpy(&ipv4, entry->ifa_addr, sizeof(ipv4));
        return ntohl(ipv4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
    }
    if (entry->ifa_addr->sa_family != AF_INET6)
        return false;
    memcpy(&ipv6, entry->ifa_addr, sizeof(ipv6));
    return !IN6_IS_ADDR_LOOPBACK(&ipv6.sin6_addr) && !IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr);
}

bool host_has_several_addresses(void)
{
    struct ifaddrs *entries;
    unsigned count = 0;
    char list[256];

    if (setting_is_given("PSM2_UDP_IFACE", list, sizeof(list)))
        return strpbrk(list, ",; \t") != NULL;
    if (getifaddrs(&entries))
        return false;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        count += may_reach_other_hosts(entry);
    freeifaddrs(entries);
    return count > 1;
}
