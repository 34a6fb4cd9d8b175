/* The shim stands in front of psm2_ep_open(). That reaches the ranks that no psm2-run has started,
 * such as hydra's, and shows whether an MPI uses the library. */
#include "rank.h"
#include "shim.h"

#include <dlfcn.h>
#include <psm2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Atomic unsigned tried, opened, closed;

struct endpoint_counts endpoint_count(void)
{
    return (struct endpoint_counts){ tried, opened, closed };
}

static void set_defaults_if_mpi(void)
{
    void *mpi = library_open_mpi();

    if (mpi) {
        rank_abort_on_lost_peer();
        dlclose(mpi);
    }
}

/* A job on one host must not fail for a network that only psm2-run asked for. */
static bool drop_optional_network(void)
{
    const char *devices = getenv("PSM2_DEVICES");

    return getenv(NETWORK_IS_OPTIONAL) && devices && !strcmp(devices, ALL_DEVICES) &&
           !setenv("PSM2_DEVICES", "self,shm", 1);
}

psm2_error_t psm2_ep_open(const psm2_uuid_t unique_job_key, const struct psm2_ep_open_opts *opts,
                          psm2_ep_t *ep, psm2_epid_t *epid)
{
    __typeof__(&psm2_ep_open) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));

    if (!tried++)
        set_defaults_if_mpi();
    psm2_error_t error = next(unique_job_key, opts, ep, epid);

    if (error && error != PSM2_PARAM_ERR && drop_optional_network()) {
        error = next(unique_job_key, opts, ep, epid);
        if (!error)
            fprintf(stderr,
                    "anypsm[%d]: this rank goes on without the network, as its job is on one "
                    "host; it cannot spawn or connect to another\n",
                    (int)getpid());
    }
    if (!error)
        opened++;
    return error;
}

psm2_error_t psm2_ep_close(psm2_ep_t ep, int mode, int64_t timeout)
{
    __typeof__(&psm2_ep_close) next =
        (__typeof__(next))library_find_next(__func__, __builtin_return_address(0));
    psm2_error_t error = next(ep, mode, timeout);

    if (!error)
        closed++;
    return error;
}
