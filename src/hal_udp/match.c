/* Addresses in their forms, and lists that name them. */
#include "hal_udp/interface.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

enum { MAPPED_BYTES = 12 };

#define SEPARATORS ",; \t"

bool address_is_in_subnet(const struct hal_address *address, const struct hal_address *subnet,
                          unsigned prefix)
{
    unsigned whole = prefix / 8;

    return hal_address_is_mapped(address) == hal_address_is_mapped(subnet) &&
           !memcmp(address->ip, subnet->ip, whole) &&
           (prefix % 8 == 0 || !((address->ip[whole] ^ subnet->ip[whole]) >> (8 - prefix % 8)));
}

bool address_parse(const char *text, struct hal_address *address)
{
    *address = hal_address_of(0);
    return inet_pton(AF_INET, text, address->ip + MAPPED_BYTES) == 1 ||
           inet_pton(AF_INET6, text, address->ip) == 1;
}

const char *address_text(const struct hal_address *address, char text[INET6_ADDRSTRLEN])
{
    if (hal_address_is_mapped(address))
        return inet_ntop(AF_INET, address->ip + MAPPED_BYTES, text, INET6_ADDRSTRLEN);
    return inet_ntop(AF_INET6, address->ip, text, INET6_ADDRSTRLEN);
}

struct hal_address address_from_socket(const union socket_address *from)
{
    if (from->any.sa_family == AF_INET)
        return hal_address_of((uint64_t)ntohl(from->v4.sin_addr.s_addr) << 16 |
                              ntohs(from->v4.sin_port));
    struct hal_address address = { .port = ntohs(from->v6.sin6_port) };

    memcpy(address.ip, &from->v6.sin6_addr, sizeof(address.ip));
    return address;
}

socklen_t address_to_socket(const struct hal_address *address, int family, union socket_address *to)
{
    if (family == AF_INET) {
        to->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(address->port) };
        memcpy(&to->v4.sin_addr, address->ip + MAPPED_BYTES, sizeof(to->v4.sin_addr));
        return sizeof(to->v4);
    }
    to->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(address->port) };
    memcpy(&to->v6.sin6_addr, address->ip, sizeof(address->ip));
    return sizeof(to->v6);
}

bool list_next_entry(const char **list, char entry[CONFIG_TEXT_MAX])
{
    *list += strspn(*list, SEPARATORS);
    size_t length = strcspn(*list, SEPARATORS);

    snprintf(entry, CONFIG_TEXT_MAX, "%.*s", (int)length, *list);
    *list += length;
    return length;
}

/* An IPv6 address may be in brackets.  This changes @subnet. */
static bool is_in_written_subnet(const struct hal_address *address, char *subnet)
{
    char *slash = strchr(subnet, '/'), *end = NULL;
    unsigned long bits = slash ? strtoul(slash + 1, &end, 10) : 0;
    struct hal_address base;

    if (slash && (*end || !isdigit((unsigned char)slash[1])))
        return false;
    subnet[strcspn(subnet, "]/")] = '\0';
    if (!address_parse(subnet + (*subnet == '['), &base))
        return false;
    unsigned most = hal_address_is_mapped(&base) ? 32 : 128;

    return bits <= most && address_is_in_subnet(address, &base, slash ? 128 - most + bits : 128);
}

int interface_position_in(const struct interface *interface, const char *list)
{
    char entry[CONFIG_TEXT_MAX];

    for (int position = 0; list_next_entry(&list, entry); position++) {
        if (!strcasecmp(interface->name, entry) || is_in_written_subnet(&interface->address, entry))
            return position;
    }
    return -1;
}
