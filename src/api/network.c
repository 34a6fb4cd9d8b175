/* Choosing the network device. */
#include "api/endpoint.h"
#include "base/system.h"
#include "hal_gen1/gen1.h"
#include "hal_udp/udp.h"

#include <unistd.h>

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

static psm2_error_t open_rails(struct psm2_ep *ep, int unit, struct failure *why)
{
    if (gen1_is_chosen(&ep->config))
        return gen1_open(&ep->config, ep->mq.host.job_key, ep->rails, &ep->rail_count, why);
    if (unit > 0)
        return fail(why, PSM2_EP_UNIT_NOT_FOUND, "there is no unit %d: UDP is unit 0", unit);
    warn_of_later_adapter(&ep->config);
    psm2_error_t error = udp_open(&ep->config, &ep->rails[0], why);

    ep->rail_count = !error;
    return error;
}

/* The millisecond, which is sat out: so the next endpoint at this locator has a later one. Random
 * numbers of this few bits would soon repeat on a port that is used again and again. */
static uint64_t take_incarnation(void)
{
    uint64_t tick = clock_now() / MILLISECOND;

    for (uint64_t now; (now = clock_now()) / MILLISECOND == tick;)
        fd_wait(NULL, 0, MILLISECOND - now % MILLISECOND);
    return tick;
}

psm2_error_t network_open(struct psm2_ep *ep, int unit, struct failure *why)
{
    psm2_error_t error = open_rails(ep, unit, why);

    if (error)
        return error;
    const struct hal *hal = ep->rails[0];
    struct ips_params params = { &ep->mq.host,   &ep->config,     ep->rails,
                                 ep->rail_count, system_random(), geteuid() };

    ep->mq.host.epid = epid_make(hal->caps.kind == HAL_GEN1 ? EPID_GEN1 : EPID_UDP, hal->locator,
                                 take_incarnation());
    ep->ips = ips_create(&params, clock_now());
    return ep->ips ? PSM2_OK : fail(why, PSM2_NO_MEMORY, "out of memory for the protocol engine");
}

void network_close(struct psm2_ep *ep)
{
    if (ep->ips)
        ips_stop(ep->ips);
    while (ep->rail_count) {
        struct hal *hal = ep->rails[--ep->rail_count];

        hal->ops->close(hal);
    }
    if (ep->ips)
        ips_destroy(ep->ips);
    ep->ips = NULL;
}

/* A malformed setting is left for psm2_ep_open() to report. */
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
