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
    enum status error = udp_open(config, devices->rails, &devices->count, why);

    devices->epid_kind =
        error || hal_address_is_mapped(devices->rails[0]->addresses) ? EPID_UDP : EPID_UDP6;
    return error;
}

/* Any that do not fit are told in the handshake. */
void devices_describe_contact(const struct devices *devices, struct contact *contact)
{
    uint8_t ipv4[sizeof(contact->bytes)];
    size_t ipv4_bytes = 0, ipv6_bytes = 0;

    *contact = (struct contact){ 0 };
    for (unsigned rail = 0; rail < devices->count; rail++) {
        for (unsigned i = 0; i < devices->rails[rail]->address_count; i++) {
            const struct hal_address *address = &devices->rails[rail]->addresses[i];
            size_t size = hal_address_is_mapped(address) ? 4 : sizeof(address->ip);
            size_t *used = size == 4 ? &ipv4_bytes : &ipv6_bytes;

            if (ipv4_bytes + ipv6_bytes + size > sizeof(contact->bytes))
                continue;
            memcpy((size == 4 ? ipv4 : contact->bytes) + *used,
                   address->ip + sizeof(address->ip) - size, size);
            *used += size;
        }
    }
    memcpy(contact->bytes + ipv6_bytes, ipv4, ipv4_bytes);
    contact->ipv6_count = ipv6_bytes / 16;
    contact->ipv4_count = ipv4_bytes / 4;
}

unsigned devices_find_addresses(const struct devices *devices, epid_t epid,
                                const struct contact *contact,
                                struct hal_address addresses[HAL_MAX_ADDRESSES])
{
    unsigned count = contact && epid_is_udp(epid) && contact_is_valid(contact)
                         ? MIN(contact->ipv6_count + contact->ipv4_count, HAL_MAX_ADDRESSES)
                         : 0;

    for (unsigned i = 0, at = 0; i < count; i++) {
        size_t size = i < contact->ipv6_count ? 16 : 4;

        addresses[i] = hal_address_of(epid_port(epid));
        memcpy(addresses[i].ip + 16 - size, contact->bytes + at, size);
        at += size;
    }
    if (count)
        return count;
    if (epid_kind(epid) == EPID_UDP6)
        return udp_guess_ipv6(devices->rails, devices->count, epid_locator(epid), addresses);
    addresses[0] = hal_address_of(epid_locator(epid));
    return 1;
}

void devices_close(struct devices *devices)
{
    while (devices->count) {
        struct hal *hal = devices->rails[--devices->count];

        hal->ops->close(hal);
    }
}

epid_t network_epid_of_ipv6(const uint8_t ip[16], uint16_t port)
{
    struct hal_address address = { .port = port };

    memcpy(address.ip, ip, sizeof(address.ip));
    return epid_make(EPID_UDP6, hal_address_bits(&address), 0);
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
