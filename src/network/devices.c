#include "network/devices.h"

#include "hal_gen1/gen1.h"
#include "hal_udp/udp.h"
#include "network/network.h"

/* libfabric takes this as the most endpoints that it may ever open, and sizes arrays by it. */
enum { UDP_CONTEXTS = 256 };

static bool is_first_on_host(const struct config *config)
{
    for (unsigned i = 0; i < CONFIG_HINTS; i++) {
        if (config->local_rank[i] != CONFIG_UNSET)
            return config->local_rank[i] == 0;
    }
    return true;
}

/* Left to itself, UDP takes the default route, which is seldom the fast network. */
static void warn_of_later_adapter(const struct config *config)
{
    static atomic_bool warned;
    struct failure advice;

    if (is_first_on_host(config) && gen1_udp_is_by_default(config) &&
        gen1_explain_later_chip(&advice) && !atomic_exchange(&warned, true))
        log_warning("%s", advice.text);
}

enum status devices_open(struct devices *devices, const struct config *config, const uuid_t job_key,
                         int unit, struct failure *why)
{
    if (gen1_is_chosen(config)) {
        devices->epid_kind = EPID_GEN1;
        return gen1_open(config, job_key, devices->rails, &devices->count, why);
    }
    if (unit > 0)
        return fail(why, STATUS_NO_SUCH_UNIT, "there is no unit %d: UDP is unit 0", unit);
    warn_of_later_adapter(config);
    enum status error = udp_open(config, &devices->rails[0], why);

    devices->epid_kind = EPID_UDP;
    devices->count = !error;
    return error;
}

void devices_close(struct devices *devices)
{
    while (devices->count) {
        struct hal *hal = devices->rails[--devices->count];

        hal->ops->close(hal);
    }
}

const char *devices_network_name(enum epid_kind kind)
{
    return kind == EPID_GEN1 ? "Omni-Path" : "UDP";
}

/* A malformed setting is reported when an endpoint opens. */
bool network_uses_adapter(void)
{
    struct failure ignored;
    struct config config;

    config_read(&config, &ignored);
    return gen1_is_chosen(&config);
}

unsigned network_count_units(void)
{
    return network_uses_adapter() ? gen1_count_units() : 1;
}

bool network_query_unit(unsigned unit, struct unit_info *info)
{
    struct gen1_unit_info adapter = { .active = true,
                                      .contexts = UDP_CONTEXTS,
                                      .free_contexts = UDP_CONTEXTS };
    bool exists = network_uses_adapter() ? gen1_query_unit(unit, &adapter) : unit == 0;

    *info = (struct unit_info){ adapter.active, adapter.contexts, adapter.free_contexts };
    return exists;
}
