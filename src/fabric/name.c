#include "fabric/name.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>

bool name_read(const void *bytes, struct name *name)
{
    memcpy(name, bytes, sizeof(*name));
    return name->magic == NAME_MAGIC && epid_kind(name->epid) != EPID_INVALID;
}

bool name_resolve(const char *node, const char *service, uint64_t flags, struct name *name)
{
    struct addrinfo *found, wanted = { .ai_family = AF_INET, .ai_socktype = SOCK_DGRAM };
    struct sockaddr_in address;

    wanted.ai_flags =
        (flags & FI_SOURCE ? AI_PASSIVE : 0) | (flags & FI_NUMERICHOST ? AI_NUMERICHOST : 0);
    if (getaddrinfo(node, service, &wanted, &found))
        return false;
    memcpy(&address, found->ai_addr, sizeof(address));
    freeaddrinfo(found);
    uint64_t locator = (uint64_t)ntohl(address.sin_addr.s_addr) << 16 | ntohs(address.sin_port);

    *name = (struct name){ NAME_MAGIC, .epid = epid_make(EPID_UDP, locator, 0) };
    return true;
}

const char *name_describe(const struct name *name, char text[NAME_TEXT_MAX])
{
    char place[EPID_TEXT_MAX];

    snprintf(text, NAME_TEXT_MAX, PROVIDER_NAME "://%016" PRIx64 " (%s)", name->epid,
             epid_describe(name->epid, place));
    return text;
}
