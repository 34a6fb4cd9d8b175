/* The first-generation Omni-Path adapter, through Linux's hfi1 driver. */
#pragma once

#include "base/config.h"
#include "hal/hal.h"

struct gen1_unit_info {
    bool supported, active;
    uint32_t contexts, free_contexts;
};

/* Units keep the kernel's numbers, so the count is one more than the highest, and those below it
 * may be missing.  Quick and silent with no adapter and no sysfs. */
unsigned gen1_count_units(void);
bool gen1_query_unit(unsigned unit, struct gen1_unit_info *info);

/* Whether the network is to be Omni-Path: by PSM2_HAL, or else because an adapter is active. */
static inline bool gen1_is_chosen(const struct config *config)
{
    struct gen1_unit_info info;

    if (config->hal != CONFIG_HAL_AUTO)
        return config->hal == CONFIG_HAL_GEN1;
    for (unsigned unit = 0, count = gen1_count_units(); unit < count; unit++) {
        if (gen1_query_unit(unit, &info) && info.active)
            return true;
    }
    return false;
}

/* Whether UDP is to be used on an interface that nobody has chosen. */
static inline bool gen1_udp_is_by_default(const struct config *config)
{
    return config->hal == CONFIG_HAL_AUTO && !config->udp_interface[0] && !gen1_is_chosen(config);
}

/* If the host has a later adapter, says in @why how to run on UDP over it, and returns true. */
bool gen1_explain_later_chip(struct failure *why);

/* The same for an adapter that sysfs shows while /dev has none. */
bool gen1_explain_missing_node(struct failure *why);

/* Opens one context, or with PSM2_MULTIRAIL one on each of several adapters, in an order that peers
 * agree on.  Each is closed with its ops->close. */
enum status gen1_open(const struct config *config, const uint8_t job_key[16],
                      struct hal *rails[HAL_MAX_RAILS], unsigned *rail_count, struct failure *why);
