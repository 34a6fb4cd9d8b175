/* Open MPI's btl ofi sleeps for a second as it closes, for the sake of libfabric's sockets
 * provider. A job that psm2-run has led to that BTL should not pay for it. */
#include "platform.h"
#include "shim.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static _Atomic bool skips_sleep;
static __typeof__(&sleep) _Atomic next_sleep;

void btl_ofi_skip_sleep(void)
{
    skips_sleep = true;
}

/* sleep() may be called from a signal handler, and dlsym() may not. */
__attribute__((constructor)) static void find_next_sleep(void)
{
    next_sleep = (__typeof__(&sleep))dlsym(RTLD_NEXT, "sleep");
}

unsigned sleep(unsigned seconds)
{
    Dl_info caller;

    if (skips_sleep && dladdr(__builtin_return_address(0), &caller) &&
        !strcmp(file_name(caller.dli_fname), "mca_btl_ofi.so"))
        return 0;
    if (!next_sleep)
        find_next_sleep();
    return next_sleep(seconds);
}
