#include "network/network.h"

#include "base/system.h"
#include "network/departure.h"
#include "network/devices.h"
#include "network/silence.h"
#include "ptl_ips/wire.h"

#include <stdlib.h>
#include <unistd.h>

static_assert((int)HAL_MAX_RAILS <= TRANSPORT_MAX_DEVICES, "each rail is a device");

struct network {
    struct transport transport;
    struct ips *ips;
    struct devices devices;
    struct departure_state departure;
};

static struct network *network_of(const struct transport *transport)
{
    return container_of(transport, struct network, transport);
}

static const struct hal_caps *caps_of(const struct transport *transport)
{
    return ips_caps(network_of(transport)->ips);
}

static enum status network_connect(struct transport *transport, struct peer *peer,
                                   const struct contact *contact, struct failure *why)
{
    struct network *network = network_of(transport);
    enum epid_kind theirs = epid_kind(peer->epid), ours = network->devices.epid_kind;

    if (theirs == EPID_LOCAL)
        return STATUS_UNKNOWN_PEER;
    if (!epid_shares_network(peer->epid, peer->host->epid))
        return fail(why, STATUS_OTHER_NETWORK,
                    "it uses %s and this endpoint uses %s; set PSM2_HAL alike on all hosts",
                    devices_network_name(theirs), devices_network_name(ours));
    struct hal_address addresses[HAL_MAX_ADDRESSES];
    unsigned count = devices_find_addresses(&network->devices, peer->epid, contact, addresses);
    enum status error = ips_connect_at(network->ips, peer, addresses, count, clock_now());

    return error ? fail(why, error, "%s", status_text(error)) : STATUS_OK;
}

static unsigned network_housekeep(struct transport *transport, uint64_t now)
{
    ips_keep_alive(network_of(transport)->ips, now);
    return 0;
}

static uint64_t network_prepare_sleep(struct transport *transport, struct pollfd *fds,
                                      unsigned *count)
{
    const struct devices *devices = &network_of(transport)->devices;
    uint64_t limit = NEVER;

    for (unsigned rail = 0; rail < devices->count; rail++) {
        struct hal *hal = devices->rails[rail];
        uint64_t device_limit = hal->ops->prepare_sleep ? hal->ops->prepare_sleep(hal) : NEVER;

        limit = MIN(limit, device_limit);
        fds[(*count)++] = (struct pollfd){ .fd = hal->fd, .events = POLLIN };
    }
    return limit;
}

static uint64_t network_deadline(const struct transport *transport)
{
    return ips_deadline(network_of(transport)->ips);
}

static void network_begin_departure(struct transport *transport, enum departure how,
                                    uint64_t time_left)
{
    struct network *network = network_of(transport);

    departure_begin(&network->departure, network->ips, how, time_left,
                    caps_of(transport)->has_bounces);
}

static bool network_has_departed(struct transport *transport)
{
    return departure_is_over(&network_of(transport)->departure, network_of(transport)->ips);
}

static void network_close(struct transport *transport)
{
    struct network *network = network_of(transport);

    if (network->ips)
        ips_stop(network->ips);
    devices_close(&network->devices);
    if (network->ips)
        ips_destroy(network->ips);
    free(network);
}

static void network_describe_route(const struct transport *transport, const struct peer *peer,
                                   struct route_facts *facts)
{
    const struct hal_caps *caps = caps_of(transport);

    *facts = (struct route_facts){
        .device = network_of(transport)->devices.rails[0]->name,
        .mtu = ips_peer_mtu(peer),
        .short_mtu = MIN(ips_peer_mtu(peer), caps->short_mtu),
        .tiny_bytes = WIRE_TINY_BYTES,
        .dma_threshold = caps->dma_threshold,
        .link_gbps = caps->link_gbps,
        .has_dma = caps->has_dma,
    };
}

static const struct transport_ops network_ops = {
    .connect = network_connect,
    .abandon_connect = ips_abandon_connect,
    .housekeep = network_housekeep,
    .prepare_sleep = network_prepare_sleep,
    .deadline = network_deadline,
    .begin_departure = network_begin_departure,
    .has_departed = network_has_departed,
    .close = network_close,
    .classify_silence = network_classify_silence,
    .explain_silence = network_explain_silence,
    .describe_route = network_describe_route,
    .apply_service_level = ips_peer_reroute,
};

/* Returns the current millisecond, after waiting for it to end, so that the next endpoint at this
 * locator has a later one.  Random numbers of so few bits would soon repeat on a port that is often
 * reused. */
static uint64_t take_incarnation(void)
{
    uint64_t tick = clock_now() / MILLISECOND;

    for (uint64_t now; (now = clock_now()) / MILLISECOND == tick;)
        fd_wait(NULL, 0, MILLISECOND - now % MILLISECOND);
    return tick;
}

static uint64_t draw_random(struct ptl_host *host)
{
    (void)host;
    return system_random();
}

static enum status start_engine(struct network *network, struct ptl_host *host,
                                const struct config *config, struct failure *why)
{
    const struct devices *devices = &network->devices;
    struct ips_params params = { host,           config,          devices->rails,
                                 devices->count, system_random(), geteuid(),
                                 draw_random };

    for (unsigned rail = 0; rail < devices->count; rail++) {
        network->transport.devices[rail] = devices->rails[rail]->description;
        if (host->keyring && devices->rails[rail]->caps.short_mtu < IPS_LEAST_SEALED_MTU)
            return fail(why, STATUS_DEVICE_FAILED,
                        "the MTU of %s is too small for PSM2_KEY_FILE: raise it",
                        devices->rails[rail]->name);
    }
    host->epid = epid_make(devices->epid_kind, devices->rails[0]->locator,
                           config->is_well_known ? 0 : take_incarnation());
    network->ips = ips_create(&params, clock_now());
    return network->ips ? STATUS_OK
                        : fail(why, STATUS_NO_MEMORY, "out of memory for the protocol engine");
}

enum status network_open(struct ptl_host *host, const struct config *config, int unit,
                         struct transport **out, struct failure *why)
{
    struct network *network = calloc(1, sizeof(*network));

    if (!network)
        return fail(why, STATUS_NO_MEMORY, "out of memory for an endpoint");
    network->transport = (struct transport){
        .ops = &network_ops,
        .sign_of_death =
            "its port is closed, so its process has ended or a firewall rejects our packets",
        .listener = -1,
    };
    enum status error = devices_open(&network->devices, config, host->job_key, unit, why);

    if (!error)
        error = start_engine(network, host, config, why);
    if (error)
        network_close(&network->transport);
    else
        *out = &network->transport;
    return error;
}

void network_describe_contact(const struct transport *network, struct contact *contact)
{
    devices_describe_contact(&network_of(network)->devices, contact);
}

unsigned network_progress(struct transport *network)
{
    return ips_progress(network_of(network)->ips, clock_now());
}

void network_flush(struct transport *network)
{
    ips_flush(network_of(network)->ips, clock_now());
}

bool network_is_busy(const struct transport *network)
{
    return ips_is_busy(network_of(network)->ips);
}

bool network_has_connections(const struct transport *network)
{
    return ips_has_connections(network_of(network)->ips);
}

bool network_polls_by_system_call(const struct transport *network)
{
    return caps_of(network)->has_costly_sends;
}

struct packet_counts network_count_packets(const struct transport *network)
{
    const struct ips_counters *counters = ips_counters(network_of(network)->ips);

    return (struct packet_counts){ counters->packets_sent, counters->packets_resent,
                                   counters->naks_sent + counters->window_naks_sent };
}

void network_visit_counters(const struct transport *network,
                            void (*visit)(void *argument, const char *name, uint64_t count),
                            void *argument)
{
    const struct ips_counters *counters = ips_counters(network_of(network)->ips);

#define X(name) visit(argument, #name, counters->name);
    IPS_COUNTERS(X)
#undef X
}
