/* Locators and routes.  A locator is the context in bits 7:0, the subcontext in 10:8, the base LID
 * in 31:16 and the LMC in 34:32. */
#include "hal_gen1/route.h"

static unsigned locator_context(uint64_t locator)
{
    return locator & 0xff;
}

static uint16_t locator_lid(uint64_t locator)
{
    return locator >> 16;
}

static unsigned locator_lmc(uint64_t locator)
{
    return locator >> 32 & 7;
}

uint64_t gen1_locator(const struct gen1 *gen1)
{
    return (uint64_t)gen1->port.lmc << 32 | (uint64_t)gen1->port.lid << 16 | gen1->subcontext << 8 |
           gen1->driver.info.ctxt;
}

void gen1_stamp_channels(struct gen1 *gen1)
{
    for (unsigned i = 0; i < SERVICE_LEVELS; i++) {
        const struct gen1_level *level = &gen1->port.levels[i];

        if (level->mtu)
            gen1->stamp.pbc[level->channel] =
                level->lane << PBC_VL_SHIFT | (level->channel >= 16 ? PBC_SC_BIT_4 : 0);
    }
}

void gen1_stamp_init(struct gen1 *gen1, uint16_t partition_key)
{
    const struct hfi1_base_info *base = &gen1->driver.base;

    gen1->stamp.bth = htobe64((uint64_t)partition_key << 32 | (base->bthqp & 0xff) << 16);
    gen1->stamp.job_key = base->jkey;
    gen1_stamp_channels(gen1);
}

/* What to add to both base LIDs. */
static unsigned path_offset(const struct gen1 *gen1, uint64_t locator, unsigned path)
{
    unsigned paths = 1U << MIN(gen1->port.lmc, locator_lmc(locator));

    if (!path || gen1->path_policy == PATH_STATIC_BASE)
        return 0;
    if (gen1->path_policy == PATH_STATIC_SOURCE)
        return gen1->driver.info.ctxt % paths;
    if (gen1->path_policy == PATH_STATIC_DESTINATION)
        return locator_context(locator) % paths;
    return path % paths;
}

uint64_t gen1_route(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path)
{
    struct gen1 *gen1 = gen1_of(hal);
    unsigned offset = path_offset(gen1, locator, path);

    if (service_level < SERVICE_LEVELS)
        gen1->watch.levels_used |= 1U << service_level;
    if (service_level >= SERVICE_LEVELS || gen1->port.levels[service_level].mtu < hal->caps.mtu)
        service_level = gen1->service_level;
    uint64_t channel = gen1->port.levels[service_level].channel;
    uint64_t first_word = (channel & 15) << 12 | (service_level & 15) << 4 | LRH_NEXT_IS_BTH;
    uint64_t destination = (uint16_t)(locator_lid(locator) + offset);

    return htobe64(first_word << 48 | destination << 32 | (gen1->port.lid + offset)) |
           (locator >> 8 & 7) << ROUTE_SUBCONTEXT_SHIFT | channel << ROUTE_CHANNEL_SHIFT |
           (uint64_t)locator_context(locator) << ROUTE_CONTEXT_SHIFT;
}

/* A packet does not name the context that sent it, so this tells only ports apart. */
bool gen1_is_from(struct hal *hal, const struct hal_packet *packet, uint64_t locator)
{
    (void)hal;
    return (be16toh(packet->source) ^ locator_lid(locator)) >> locator_lmc(locator) == 0;
}
