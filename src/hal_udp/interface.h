/* Choosing the one local address that an endpoint is reached at. */
#pragma once

#include "base/log.h"

#include <net/if.h>

/* Why an address would be chosen or not: the first of the highest rank is. */
enum interface_rank {
    RANK_DOWN,
    RANK_NOT_WANTED,
    RANK_CONTAINER_BRIDGE,
    RANK_LOOPBACK, /* the lowest that will do */
    RANK_BRIDGE,
    RANK_ORDINARY,
    RANK_DEFAULT_ROUTE,
    RANK_WANTED,
};

struct interface {
    enum interface_rank rank;
    char name[IF_NAMESIZE];
    uint32_t address; /* in host order */
    uint32_t mtu;
    uint32_t gbps; /* 0 if unknown */
};

/* @wanted is an interface, an address or a subnet.  If it is empty, the choice is the default
 * route's interface, else the first that is no bridge or loopback, else a bridge that is not named
 * like a container's, else loopback.
 * @socket is any IPv4 socket. */
enum status interface_choose(const char *wanted, int socket, struct interface *chosen,
                             struct failure *why);

/* Shows @visit every IPv4 address of the host, with only its name and rank.  False, with errno set,
 * if they cannot be listed. */
bool interface_survey(const char *wanted, int socket,
                      void (*visit)(const struct interface *interface, void *context),
                      void *context);

/* A visitor that leaves the choice in @context, a struct interface that starts at RANK_DOWN. */
void interface_keep_best(const struct interface *interface, void *context);
