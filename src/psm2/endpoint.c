/* Opening, polling and closing an endpoint. */
#include "base/system.h"
#include "core/close.h"
#include "core/open.h"
#include "core/wait.h"
#include "psm2/error.h"

enum { HIGHEST_SERVICE_LEVEL = 31 };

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
    if (!registry_has_users())
        return NOT_STARTED();
    if (!opts)
        return BAD_ARGUMENT(NULL, "the options are NULL");
    *opts = default_options;
    return PSM2_OK;
}

/* A setting overrides the option of the same meaning. */
static enum status merge_options(struct config *config, const struct psm2_ep_open_opts *options,
                                 struct failure *why)
{
    if (options->unit < -1 || options->port > 1)
        return fail(why, STATUS_NO_SUCH_UNIT, "there is no unit %d with a port %d", options->unit,
                    options->port);
    if (options->outsl < -1 || options->outsl > HIGHEST_SERVICE_LEVEL)
        return fail(why, STATUS_INVALID, "the option outsl is %d, and must be from -1 to %d",
                    options->outsl, HIGHEST_SERVICE_LEVEL);
    if (options->affinity < -1 || options->affinity > PSM2_EP_OPEN_AFFINITY_FORCE)
        return fail(why, STATUS_INVALID, "the option affinity is %d, and must be from -1 to 2",
                    options->affinity);
    if (config->unit == CONFIG_UNSET)
        config->unit = options->unit;
    if (config->service_level == CONFIG_UNSET)
        config->service_level = MAX(options->outsl, 0);
    if (config->partition_key == CONFIG_UNSET && options->network_pkey &&
        options->network_pkey <= UINT16_MAX)
        config->partition_key = options->network_pkey;
    return STATUS_OK;
}

static enum status create_endpoint(const psm2_uuid_t job_key, const struct config *config, int unit,
                                   psm2_ep_t *out, struct failure *why)
{
    psm2_ep_t ep = to_ep(ep_allocate(sizeof(*ep), why));

    if (!ep)
        return STATUS_NO_MEMORY;
    ep->core.config = *config;
    store_relaxed(&ep->error_handler, error_global_handler());
    enum status error = ep_open(&ep->core, job_key, unit, why);

    if (!error)
        *out = ep;
    return error;
}

static psm2_error_t refuse_call(psm2_error_t error, const char *mistake)
{
    struct failure why;

    fail(&why, STATUS_INVALID, "psm2_ep_open: %s", mistake);
    return error_explain(NULL, error, &why, config_is_on("PSM2_NO_VERBOSE_ERRORS"));
}

psm2_error_t psm2_ep_open(const psm2_uuid_t unique_job_key, const struct psm2_ep_open_opts *opts,
                          psm2_ep_t *ep, psm2_epid_t *epid)
{
    struct failure why;
    struct config config;

    if (!registry_has_users())
        return refuse_call(PSM2_INIT_NOT_INIT, "psm2_init has not been called");
    if (!unique_job_key || !ep || !epid)
        return refuse_call(PSM2_PARAM_ERR, "the job key or a result is NULL");
    if (!opts)
        opts = &default_options;
    int cancel_state = cancel_disable();
    unsigned plugs = stdio_plug();
    enum status error = config_read(&config, &why);

    if (!error)
        error = merge_options(&config, opts, &why);
    if (!error)
        error = create_endpoint(unique_job_key, &config, opts->unit, ep, &why);
    stdio_unplug(plugs);
    cancel_restore(cancel_state);
    if (error)
        return error_explain(NULL, to_error(error), &why, config.quiet_errors);
    *epid = (*ep)->core.mq.host.epid;
    return PSM2_OK;
}

psm2_error_t psm2_poll(psm2_ep_t ep)
{
    if (unlikely(!ep))
        return BAD_ARGUMENT(NULL, "the endpoint is NULL");
    return ep_poll(&ep->core) ? PSM2_OK : PSM2_OK_NO_PROGRESS;
}

psm2_error_t psm2_ep_close(psm2_ep_t ep, int mode, int64_t timeout)
{
    if (!ep)
        return BAD_ARGUMENT(NULL, "the endpoint is NULL");
    if (!registry_has(&ep->core))
        return error_raise(NULL, PSM2_EP_WAS_CLOSED,
                           "psm2_ep_close: the endpoint is not open in this process");
    if (mode != PSM2_EP_CLOSE_GRACEFUL && mode != PSM2_EP_CLOSE_FORCE)
        return BAD_ARGUMENT(ep, "the mode is neither graceful nor force");
    if (lock_is_held_by_me(&ep->core.lock))
        return BAD_ARGUMENT(ep, "an endpoint cannot be closed from its own handler");
    struct closing closing =
        mode == PSM2_EP_CLOSE_FORCE ? closing_by_force() : closing_gracefully(&ep->core, timeout);

    return to_error(ep_close(&ep->core, &closing));
}
