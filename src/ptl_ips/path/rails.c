/* The devices that the engine sends on, and routes over them. */
#include "ptl_ips/path/filter.h"
#include "ptl_ips/path/path.h"

/* One overrun hits many flows, which find their gaps at different times. */
#define OVERRUN_LIFE (10 * MILLISECOND)

/* The fault filter is nearest to the device, so that the others see its faults as real ones.  A
 * seal makes a checksum needless. */
static bool add_rail(struct path_engine *engine, struct hal *device, const struct config *config,
                     struct sealer *sealer)
{
    unsigned rail = engine->rail_count;
    struct hal *faulty = faults_are_wanted(config)
                             ? faults_wrap(device, config, rail, &engine->counters.faults_injected)
                             : device;
    struct hal *hal = faulty;

    if (faulty && sealer)
        hal = seal_wrap(faulty, sealer, &engine->counters);
    else if (faulty && config->checksum)
        hal = checksum_wrap(faulty);
    if (faulty)
        engine->rails[engine->rail_count++] = hal ? hal : faulty;
    return hal;
}

bool path_engine_init(struct path_engine *engine, struct hal *const *devices, unsigned count,
                      const struct config *config, struct sealer *sealer, uint64_t seed,
                      uint64_t now)
{
    uint32_t mtu = 0;

    *engine =
        (struct path_engine){ .now = now, .random = seed, .mtu = MIN(config->mtu, UINT16_MAX / 2) };
    for (unsigned rail = 0; rail < count; rail++) {
        devices[rail]->has_siblings = count > 1;
        if (!add_rail(engine, devices[rail], config, sealer)) {
            path_engine_fini(engine);
            return false;
        }
        const struct hal_caps *caps = &engine->rails[rail]->caps;

        /* Where each path has an MTU of its own, the widest rail sets the limit. */
        mtu = !rail                    ? caps->mtu
              : caps->has_unknown_path ? MAX(mtu, caps->mtu)
                                       : MIN(mtu, caps->mtu);
    }
    engine->mtu = MIN(engine->mtu, mtu);
    return true;
}

void path_engine_fini(struct path_engine *engine)
{
    for (unsigned rail = 0; rail < engine->rail_count; rail++)
        filters_close(engine->rails[rail]);
    engine->rail_count = 0;
}

uint64_t path_route(const struct path *path, unsigned lane, unsigned number)
{
    struct path_address address = path_up_address(path, lane);
    struct hal *hal = path->engine->rails[address.rail];

    return hal->ops->route(hal, address.locator, address.service_level, number);
}

bool rails_were_overrun(struct path_engine *engine)
{
    uint32_t overruns = 0;

    for (unsigned rail = 0; rail < engine->rail_count; rail++) {
        struct hal *hal = engine->rails[rail];

        overruns += hal->ops->overruns ? hal->ops->overruns(hal) : 0;
    }
    if (overruns != engine->overruns)
        engine->overrun_until = engine->now + OVERRUN_LIFE;
    engine->overruns = overruns;
    return engine->now < engine->overrun_until;
}
