/* Choosing the local addresses that an endpoint is reached at. */
#pragma once

#include "base/config.h"
#include "base/log.h"
#include "hal/address.h"

#include <net/if.h>
#include <netinet/in.h>

/* Why an address would be chosen or not.  The higher, the likelier that peers can reach it. */
enum interface_rank {
    RANK_DOWN,
    RANK_NOT_WANTED,
    RANK_TRANSIENT, /* an IPv6 address that is link-local, temporary or on its way out */
    RANK_CONTAINER_BRIDGE,
    RANK_LOOPBACK,  /* the lowest that will do */
    RANK_GUEST_NAT, /* the address that hypervisors give every guest */
    RANK_LINK_LOCAL,
    RANK_EXCLUDED,    /* by the launcher's settings */
    RANK_ON_LOOPBACK, /* an ordinary address there, which many hosts may have */
    RANK_BRIDGE,
    RANK_ORDINARY,
    RANK_HAS_NEIGHBOURS,
    RANK_DEFAULT_ROUTE,
    RANK_ROUTED_HOST, /* an address on loopback that stands for this host */
    RANK_HOST_NAME,
    RANK_LAUNCHER, /* which is connected to another host from it */
    RANK_HINTED,
    RANK_WANTED,
};

struct interface {
    enum interface_rank rank;
    char name[IF_NAMESIZE];
    struct hal_address address; /* with no port */
    uint8_t prefix;             /* the bits of its subnet, of 128 */
    bool is_on_loopback;
    bool is_chosen;
    uint32_t mtu;
    uint32_t entry; /* of the list in PSM2_UDP_IFACE, if it is wanted */
};

/* Every address of the host: best first, unless PSM2_UDP_IFACE is set.   The caller frees `all`. */
struct interfaces {
    struct interface *all;
    unsigned count;
};

#define for_each_interface(at, interfaces)            \
    for (struct interface * (at) = (interfaces)->all; \
         (at) < (interfaces)->all + (interfaces)->count; (at)++)

enum { LEAST_POINT_TO_POINT_PREFIX = 126 };

/* @wanted is a list of interfaces, addresses and subnets, of which each gets one address.  If it is
 * empty, up to HAL_MAX_ADDRESSES are chosen, and loopback only for want of any other.  After an
 * error, @interfaces still has all that could be listed. */
enum status interfaces_choose(const char *wanted, struct interfaces *interfaces,
                              struct failure *why);

/* Every interface has an IPv6 address unasked, which tells people nothing if it has another. */
bool interface_is_worth_showing(const struct interfaces *interfaces,
                                const struct interface *interface);

/* match.c */

bool address_is_in_subnet(const struct hal_address *address, const struct hal_address *subnet,
                          unsigned prefix);

/* False unless @text is an address of either family. */
bool address_parse(const char *text, struct hal_address *address);
const char *address_text(const struct hal_address *address, char text[INET6_ADDRSTRLEN]);

/* Copies the next entry of a list to @entry, and moves on.  False at the end. */
bool list_next_entry(const char **list, char entry[CONFIG_TEXT_MAX]);

/* The position in @list of the first name, address or subnet that fits; or -1. */
int interface_position_in(const struct interface *interface, const char *list);

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct hal_address address_from_socket(const union socket_address *from);

/* For a socket of @family.  Returns the length. */
socklen_t address_to_socket(const struct hal_address *address, int family,
                            union socket_address *to);

/* clues.c: what the host knows of which address its peers reach. */

/* Where the kernel would send from, and the MTU that it knows, for a packet to @to.  False if it
 * has no route. */
bool clue_route(const struct hal_address *to, struct hal_address *source, uint32_t *mtu);

/* Each raises or lowers the ranks of those addresses that it knows of. */
void clue_ipv6_flags(struct interfaces *interfaces);
void clue_neighbours(struct interfaces *interfaces);
void clue_default_routes(struct interfaces *interfaces);
void clue_routed_host(struct interfaces *interfaces);
void clue_host_name(struct interfaces *interfaces);

void visit_lines(const char *path, void (*visit)(char *line, void *context), void *context);

/* Shows @visit each address in the hosts file, with the rest of its line. */
void hosts_file_visit(void (*visit)(const struct hal_address *address, char *names, void *context),
                      void *context);

/* launcher.c: more clues, from the MPI that has started this process. */

void clue_launcher_connections(struct interfaces *interfaces);
void clue_launcher_settings(struct interfaces *interfaces);
