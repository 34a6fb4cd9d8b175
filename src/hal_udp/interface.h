/* Choosing the one local address that an endpoint is reached at. */
#pragma once

#include "base/log.h"

#include <net/if.h>

struct interface {
    char name[IF_NAMESIZE];
    uint32_t address; /* in host order */
    uint32_t mtu;
    uint32_t gbps; /* 0 if unknown */
};

/* @wanted is an interface, an address or a subnet.  If it is empty, the choice is the default
 * route's interface, else the first that is no bridge or loopback, else a bridge that is not named
 * like a container's, else loopback.
 * @socket is any IPv4 socket. */
psm2_error_t interface_choose(const char *wanted, int socket, struct interface *chosen,
                              struct failure *why);
