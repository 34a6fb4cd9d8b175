/* What sysfs says of an adapter and its one port. */
#pragma once

#include "hal_gen1/chip.h"

#include <net/if.h>

enum { GEN1_MAX_UNITS = 32, GEN1_PATH_MAX = 128 };

struct gen1_unit {
    unsigned number;
    char directory[GEN1_PATH_MAX];
    unsigned revision;
    int numa_node; /* -1 if unknown */
    uint32_t contexts, free_contexts;
    uint64_t subnet;
    bool active;
};

struct gen1_port {
    uint16_t lid;
    uint8_t lmc;
    uint32_t gbps;
    struct gen1_level {
        uint8_t channel, lane;
        uint16_t mtu; /* 0 if the service level carries no data */
    } levels[SERVICE_LEVELS];
};

/* A bit for each unit that is in /dev.  A container may be given any of the host's. */
uint32_t gen1_device_nodes(void);

/* Sets only the directory, to that of some adapter.  False if sysfs shows none. */
bool gen1_find_any_directory(struct gen1_unit *unit);

/* False if /dev or sysfs does not show the unit. */
bool gen1_read_unit(unsigned number, struct gen1_unit *unit);

/* False, with @port untouched, unless the port is active and has a LID. */
bool gen1_read_port(const struct gen1_unit *unit, struct gen1_port *port);

/* Whether the LID, the LMC or one of @levels, a bit for each, is no longer as in @port. */
bool gen1_port_differs(const struct gen1_unit *unit, const struct gen1_port *port, uint32_t levels);

/* Whether the port's table has @key, and it is not one for management. */
bool gen1_offers_partition(const struct gen1_unit *unit, uint16_t key);

/* Whether an IOMMU translates the addresses of the adapter's DMA, rather than passing them on. */
bool gen1_iommu_translates(const struct gen1_unit *unit);

/* False if the adapter has no IP interface in this network namespace. */
bool gen1_find_ip_interface(const struct gen1_unit *unit, char name[IF_NAMESIZE]);

/* The number with which a file in the unit's directory starts, or -1. */
PRINTF_LIKE(2, 3) long gen1_read_number(const struct gen1_unit *unit, const char *format, ...);
