#include "fabric/name.h"

#include "network/network.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>

bool name_read(const void *bytes, struct name *name)
{
    memcpy(name, bytes, sizeof(*name));
    return name->magic == NAME_MAGIC &&
           (epid_kind(name->epid) != EPID_INVALID || name->contact.ipv6_count) &&
           contact_is_valid(&name->contact);
}

static void name_from_socket(const struct sockaddr *address, struct name *name)
{
    struct sockaddr_in6 ipv6;
    struct sockaddr_in ipv4;

    *name = (struct name){ .magic = NAME_MAGIC };
    if (address->sa_family == AF_INET) {
        memcpy(&ipv4, address, sizeof(ipv4));
        name->epid = epid_make(
            EPID_UDP, (uint64_t)ntohl(ipv4.sin_addr.s_addr) << 16 | ntohs(ipv4.sin_port), 0);
        return;
    }
    memcpy(&ipv6, address, sizeof(ipv6));
    memcpy(name->contact.bytes, &ipv6.sin6_addr, sizeof(ipv6.sin6_addr));
    name->contact.ipv6_count = 1;
    name->epid = network_epid_of_ipv6(name->contact.bytes, ntohs(ipv6.sin6_port));
}

/* Both ends must come to the same name, so IPv6 is only for a host that has no IPv4 address. */
bool name_resolve(const char *node, const char *service, uint64_t flags, struct name *name)
{
    struct addrinfo *all, wanted = { .ai_socktype = SOCK_DGRAM };

    wanted.ai_flags =
        (flags & FI_SOURCE ? AI_PASSIVE : 0) | (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0);
    if (getaddrinfo(node, service, &wanted, &all) || !all)
        return false;
    const struct addrinfo *found = all;

    while (found && found->ai_family != AF_INET)
        found = found->ai_next;
    name_from_socket(found ? found->ai_addr : all->ai_addr, name);
    freeaddrinfo(all);
    return true;
}

const char *name_describe(const struct name *name, char text[NAME_TEXT_MAX])
{
    char place[EPID_TEXT_MAX];

    snprintf(text, NAME_TEXT_MAX, PROVIDER_NAME "://%016" PRIx64 " (%s)", name->epid,
             epid_describe(name->epid, place));
    return text;
}
