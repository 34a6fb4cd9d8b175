/* The transport between hosts: the protocol engine on its devices, with a clock.  The core sees
 * neither.  Callers hold the endpoint's lock. */
#pragma once

#include "base/config.h"
#include "ptl/transport.h"

/* Opens the devices and the engine, and sets host->epid.  @unit is the open option, or -1. */
enum status network_open(struct ptl_host *host, const struct config *config, int unit,
                         struct transport **out, struct failure *why);

void network_describe_contact(const struct transport *network, struct contact *contact);

/* That of an endpoint whose first address is @ip, but for its incarnation. */
epid_t network_epid_of_ipv6(const uint8_t ip[16], uint16_t port);

/* A pass makes these calls directly, so that they can be inlined. */

/* Receives, runs the timers, and sends.  Returns how many packets came. */
unsigned network_progress(struct transport *network);

/* Only the sending half of network_progress(). */
void network_flush(struct transport *network);

/* Whether anything has been sent since the last pass, or is waiting to be. */
bool network_is_busy(const struct transport *network);
bool network_has_connections(const struct transport *network);
bool network_polls_by_system_call(const struct transport *network);

struct packet_counts {
    uint64_t sent, resent, losses_reported;
};

struct packet_counts network_count_packets(const struct transport *network);

/* Calls @visit with each of the engine's counters. */
void network_visit_counters(const struct transport *network,
                            void (*visit)(void *argument, const char *name, uint64_t count),
                            void *argument);

/* These need no endpoint.  Without an adapter, UDP stands in as one unit. */

struct unit_info {
    bool active;
    uint32_t contexts, free_contexts;
};

bool network_uses_adapter(void);
unsigned network_count_units(void);
bool network_query_unit(unsigned unit, struct unit_info *info);
