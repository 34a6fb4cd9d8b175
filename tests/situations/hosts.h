/* Ranks as hosts, each in a network namespace of its own. Every rank makes each of these calls. */
#ifndef SITUATIONS_HOSTS_H
#define SITUATIONS_HOSTS_H

#include "support.h"

enum { ROUTER = 2 };

void make_host(struct rank *rank);
void bring_up(const char *device, const char *address, int host, int mtu);

/* Joins ranks 0 and 1 by their eth0, as 192.0.2.1 and 192.0.2.2. */
void link_hosts(struct rank *rank, int mtu);
void connect_pair(struct rank *rank);

#endif
