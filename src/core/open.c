#include "core/open.h"

#include "base/proof.h"
#include "base/system.h"
#include "core/close.h"
#include "core/registry.h"
#include "core/spin.h"
#include "core/trouble.h"
#include "crypto/keyring.h"
#include "gpu/gpu.h"
#include "network/network.h"
#include "ptl_self/self.h"
#include "ptl_shm/shm.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { NAMING_TRIES = 8, DEVICES_TEXT_MAX = 512 };

static epid_t local_epid(void)
{
    static const uint8_t no_key[16];
    uint64_t random = system_random();
    struct utsname host;

    uname(&host);
    uint64_t node = proof_of(no_key, host.nodename, strlen(host.nodename)) & UINT16_MAX;

    return epid_make(EPID_LOCAL, (random & ~UINT64_C(0xffff0000)) | node << 16, random >> 48);
}

static enum status open_shm(struct endpoint *ep, struct failure *why)
{
    struct ptl_host *host = &ep->mq.host;

    for (unsigned tries = 0; tries < NAMING_TRIES; tries++) {
        enum status error = shm_open_transport(host, &ep->config, &ep->transports[PTL_SHM], why);

        if (error != STATUS_ADDRESS_IN_USE)
            return error;
        host->epid = epid_make(epid_kind(host->epid), epid_locator(host->epid), system_random());
    }
    return STATUS_NO_SHARED_MEMORY;
}

/* A host with no network at all can still run a job, unless the user has asked for one. */
static bool can_do_without_network(const struct config *config)
{
    return config->devices & DEVICE_SHM && config->hal == CONFIG_HAL_AUTO &&
           !*config->udp_interface;
}

static enum status open_transports(struct endpoint *ep, int unit, struct failure *why)
{
    enum status error = STATUS_OK;

    ep->transports[PTL_SELF] = &self_transport;
    if (ep->config.devices & DEVICE_NETWORK)
        error = network_open(&ep->mq.host, &ep->config, unit, &ep->transports[PTL_IPS], why);
    if (error && (error != STATUS_NO_NETWORK || !can_do_without_network(&ep->config)))
        return error;
    if (!ep->transports[PTL_IPS])
        ep->mq.host.epid = local_epid();
    return ep->config.devices & DEVICE_SHM ? open_shm(ep, why) : STATUS_OK;
}

static enum status open_parts(struct endpoint *ep, int unit, struct failure *why)
{
    ep->leader_wakeup_fd = fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (ep->leader_wakeup_fd < 0)
        return fail_errno(why, STATUS_NO_RESOURCES, "cannot open an endpoint");
    struct ptl_host *host = &ep->mq.host;
    enum status error = *ep->config.key_file
                            ? keyring_read(ep->config.key_file, host->job_key, &host->keyring, why)
                            : STATUS_OK;

    if (!error)
        error = open_transports(ep, unit, why);
    if (!error && ep->config.cuda)
        error = gpu_create(&ep->config, &ep->gpu, why);
    return error ? error : background_start(ep, why);
}

static void identify(const struct endpoint *ep)
{
    const struct transport *network = ep->transports[PTL_IPS];
    struct utsname host;
    Dl_info library = { .dli_fname = "?" };
    char rails[DEVICES_TEXT_MAX] = "";

    uname(&host);
    dladdr(&self_transport, &library);
    for (unsigned rail = 0; network && rail < TRANSPORT_MAX_DEVICES && network->devices[rail];
         rail++)
        snprintf(rails + strlen(rails), sizeof(rails) - strlen(rails), ", %s",
                 network->devices[rail]);
    /* In one piece, so that the lines of ranks that share an unbuffered stdout do not mix. */
    printf("anypsm %s (%s) on %s, pid %d: self%s%s%s%s\n", ANYPSM_VERSION, library.dli_fname,
           host.nodename, (int)getpid(), ep->transports[PTL_SHM] ? ", shm" : "", rails,
           network && ep->mq.host.keyring ? ", encrypted" : "", ep->gpu ? ", CUDA" : "");
    fflush(stdout);
}

struct endpoint *ep_allocate(size_t size, struct failure *why)
{
    struct endpoint *ep = aligned_alloc(CACHE_LINE, ALIGN_UP(size, CACHE_LINE));

    if (ep)
        memset(ep, 0, size);
    else
        fail(why, STATUS_NO_MEMORY, "out of memory for an endpoint");
    return ep;
}

enum status ep_open(struct endpoint *ep, const uuid_t job_key, int unit, struct failure *why)
{
    const struct config *config = &ep->config;

    lock_init(&ep->lock);
    spin_init(ep);
    list_init(&ep->connects);
    mq_init(&ep->mq, config, config->job_key.is_set ? config->job_key.uuid : job_key,
            system_random());
    ep->mq.reports = trouble_reports;
    ep->mq.takes_one_sided = ep->front_end != NULL;
    ep->mq.divide = ep->front_end ? ep->front_end->divide : NULL;
    ep->mq.host.service_level = config->service_level;
    ep->mq.host.rank = rank_from_launcher();
    am_init(&ep->am, &ep->mq);

    enum status error = open_parts(ep, unit, why);

    if (error) {
        ep_destroy(ep);
        config_name_origin(why);
        return error;
    }
    if (config->identify)
        identify(ep);
    registry_add(ep);
    return STATUS_OK;
}
