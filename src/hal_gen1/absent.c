/* Stands in for src/hal_gen1 on CPUs that the adapter's driver does not support. */
#include "hal_gen1/gen1.h"

unsigned gen1_count_units(void)
{
    return 0;
}

bool gen1_query_unit(unsigned unit, struct gen1_unit_info *info)
{
    (void)unit, (void)info;
    return false;
}

bool gen1_explain_later_chip(struct failure *why)
{
    (void)why;
    return false;
}

bool gen1_explain_missing_node(struct failure *why)
{
    (void)why;
    return false;
}

enum status gen1_open(const struct config *config, const uint8_t job_key[16],
                      struct hal *rails[HAL_MAX_RAILS], unsigned *rail_count, struct failure *why)
{
    (void)config, (void)job_key, (void)rails, (void)rail_count;
    return fail(why, STATUS_NO_DEVICE, "PSM2_HAL=gen1: Omni-Path needs an x86-64 build");
}
