/* Opening an endpoint. */
#include "api/library.h"
#include "api/progress.h"
#include "api/trouble.h"
#include "base/proof.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { NAMING_TRIES = 8, HIGHEST_SERVICE_LEVEL = 31 };

static const struct psm2_ep_open_opts default_options = {
    .timeout = 30 * SECOND,
    .unit = -1,
    .affinity = PSM2_EP_OPEN_AFFINITY_SET,
    .network_pkey = PSM2_EP_OPEN_PKEY_DEFAULT,
    .service_id = 0x1000117500000000,
    .path_res_type = PSM2_PATH_RES_NONE,
};

psm2_error_t psm2_ep_open_opts_get_defaults(struct psm2_ep_open_opts *opts)
{
    if (!library_is_started())
        return NOT_STARTED();
    if (!opts)
        return BAD_ARGUMENT(NULL, "the options are NULL");
    *opts = default_options;
    return PSM2_OK;
}

/* The settings have the last word. */
static psm2_error_t merge_options(struct config *config, const struct psm2_ep_open_opts *options,
                                  struct failure *why)
{
    if (options->unit < -1 || options->port > 1)
        return fail(why, PSM2_EP_UNIT_NOT_FOUND, "there is no unit %d with a port %d",
                    options->unit, options->port);
    if (options->outsl < -1 || options->outsl > HIGHEST_SERVICE_LEVEL)
        return fail(why, PSM2_PARAM_ERR, "the option outsl is %d, and must be from -1 to %d",
                    options->outsl, HIGHEST_SERVICE_LEVEL);
    if (options->affinity < -1 || options->affinity > PSM2_EP_OPEN_AFFINITY_FORCE)
        return fail(why, PSM2_PARAM_ERR, "the option affinity is %d, and must be from -1 to 2",
                    options->affinity);
    if (config->unit == CONFIG_UNSET)
        config->unit = options->unit;
    if (config->service_level == CONFIG_UNSET)
        config->service_level = MAX(options->outsl, 0);
    if (config->partition_key == CONFIG_UNSET && options->network_pkey &&
        options->network_pkey <= UINT16_MAX)
        config->partition_key = options->network_pkey;
    return PSM2_OK;
}

static psm2_epid_t local_epid(void)
{
    static const uint8_t no_key[16];
    uint64_t random = system_random();
    struct utsname host;

    uname(&host);
    uint64_t node = proof_of(no_key, host.nodename, strlen(host.nodename)) & UINT16_MAX;

    return epid_make(EPID_LOCAL, (random & ~UINT64_C(0xffff0000)) | node << 16, random >> 48);
}

static psm2_error_t open_shm(struct psm2_ep *ep, struct failure *why)
{
    struct ptl_host *host = &ep->mq.host;

    for (unsigned tries = 0; tries < NAMING_TRIES; tries++) {
        psm2_error_t error = shm_create(host, &ep->config, &ep->shm, why);

        if (error != PSM2_EPID_ALREADY_CONNECTED)
            return error;
        host->epid = epid_make(epid_kind(host->epid), epid_locator(host->epid), system_random());
    }
    return PSM2_SHMEM_SEGMENT_ERR;
}

/* A host with no network at all can still run a job, unless the user has asked for one. */
static bool can_do_without_network(const struct config *config)
{
    return config->devices & DEVICE_SHM && config->hal == CONFIG_HAL_AUTO &&
           !*config->udp_interface;
}

static psm2_error_t open_parts(struct psm2_ep *ep, int unit, struct failure *why)
{
    psm2_error_t error = PSM2_OK;

    ep->lookout_bell = fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (ep->lookout_bell < 0)
        return fail_errno(why, PSM2_EP_NO_RESOURCES, "cannot open an endpoint");
    if (ep->config.devices & DEVICE_NETWORK)
        error = network_open(ep, unit, why);
    if (error == PSM2_EP_NO_NETWORK && can_do_without_network(&ep->config))
        error = PSM2_OK;
    if (!ep->ips)
        ep->mq.host.epid = local_epid();
    if (!error && ep->config.devices & DEVICE_SHM)
        error = open_shm(ep, why);
    if (!error && ep->config.cuda)
        error = gpu_create(&ep->config, &ep->mq.gpu, why);
    return error ? error : background_start(ep, why);
}

static void identify(const struct psm2_ep *ep)
{
    struct utsname host;
    Dl_info library = { .dli_fname = "?" };
    char rails[HAL_MAX_RAILS * (sizeof(ep->rails[0]->description) + 2)] = "", *end = rails;

    uname(&host);
    dladdr(&default_options, &library);
    for (unsigned rail = 0; rail < ep->rail_count; rail++)
        end += sprintf(end, ", %s", ep->rails[rail]->description);
    /* In one piece, so that the lines of ranks that share an unbuffered stdout do not mix. */
    printf("anypsm %s (%s) on %s, pid %d: self%s%s%s\n", ANYPSM_VERSION, library.dli_fname,
           host.nodename, (int)getpid(), ep->shm ? ", shm" : "", rails, ep->mq.gpu ? ", CUDA" : "");
    fflush(stdout);
}

static psm2_error_t ep_create(const psm2_uuid_t job_key, const struct config *config, int unit,
                              struct psm2_ep **out, struct failure *why)
{
    struct psm2_ep *ep = aligned_alloc(CACHE_LINE, ALIGN_UP(sizeof(*ep), CACHE_LINE));

    if (!ep)
        return fail(why, PSM2_NO_MEMORY, "out of memory for an endpoint");
    memset(ep, 0, sizeof(*ep));
    ep->config = *config;
    store_relaxed(&ep->error_handler, error_global_handler());
    lock_init(&ep->lock);
    progress_init(ep);
    mq_init(&ep->mq, config, config->job_key.is_set ? config->job_key.uuid : job_key,
            system_random());
    ep->mq.reports = trouble_reports;
    am_init(&ep->am, &ep->mq);
    ep->mq.host.service_level = config->service_level;
    ep->mq.host.rank = rank_from_launcher();

    psm2_error_t error = open_parts(ep, unit, why);

    if (error) {
        ep_destroy(ep);
        config_name_origin(why);
        return error;
    }
    if (config->identify)
        identify(ep);
    library_add(ep);
    *out = ep;
    return PSM2_OK;
}

static psm2_error_t refuse_call(psm2_error_t error, const char *mistake)
{
    struct failure why;

    fail(&why, error, "psm2_ep_open: %s", mistake);
    return error_explain(NULL, error, &why, config_is_on("PSM2_NO_VERBOSE_ERRORS"));
}

psm2_error_t psm2_ep_open(const psm2_uuid_t unique_job_key, const struct psm2_ep_open_opts *opts,
                          psm2_ep_t *ep, psm2_epid_t *epid)
{
    struct failure why;
    struct config config;

    if (!library_is_started())
        return refuse_call(PSM2_INIT_NOT_INIT, "psm2_init has not been called");
    if (!unique_job_key || !ep || !epid)
        return refuse_call(PSM2_PARAM_ERR, "the job key or a result is NULL");
    if (!opts)
        opts = &default_options;
    int cancel_state = cancel_disable();
    unsigned plugs = stdio_plug();
    psm2_error_t error = config_read(&config, &why);

    if (!error)
        error = merge_options(&config, opts, &why);
    if (!error)
        error = ep_create(unique_job_key, &config, opts->unit, ep, &why);
    stdio_unplug(plugs);
    cancel_restore(cancel_state);
    if (error)
        return error_explain(NULL, error, &why, config.quiet_errors);
    *epid = (*ep)->mq.host.epid;
    return PSM2_OK;
}
