#include "base/system.h"
#include "gpu/parts.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { MOST_WARNINGS = 8 };

struct cu_calls cu;

static struct {
    pthread_mutex_t mutex;
    bool is_loaded;
    uint64_t nonce;
} driver = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static const char *name_of(cu_result result)
{
    const char *name = NULL;

    return cu.get_error_name && cu.get_error_name(result, &name) == CU_OK && name ? name : "error";
}

bool cu_check(cu_result result, const char *what)
{
    static _Atomic uint64_t warnings;

    if (result != CU_OK && atomic_fetch_add(&warnings, 1) < MOST_WARNINGS)
        log_warning("CUDA cannot %s: %s (%u)", what, name_of(result), result);
    return result == CU_OK;
}

uint64_t cu_process(void)
{
    return driver.nonce + getpid();
}

/* Returns the name of a required call that is missing, or NULL. */
static const char *find_calls(void *library)
{
#define X(name, symbol, ...) cu.name = (__typeof__(cu.name))dlsym(library, #symbol);
    CU_REQUIRED_CALLS(X)
    CU_OPTIONAL_CALLS(X, struct cu_ipc_handle)
#undef X
#define X(name, symbol, ...) \
    if (!cu.name)            \
        return #symbol;
    CU_REQUIRED_CALLS(X)
#undef X
    return NULL;
}

/* The driver starts threads of its own, so it is never unloaded. */
static psm2_error_t load(struct failure *why)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

    if (!library)
        return fail(why, PSM2_INTERNAL_ERR,
                    "PSM2_CUDA is set, but NVIDIA's driver cannot be loaded: %s", dlerror());
    const char *missing = find_calls(library);

    if (missing)
        return fail(why, PSM2_INTERNAL_ERR, "PSM2_CUDA is set, but libcuda.so.1 has no %s",
                    missing);
    cu_result result = cu.init(0);

    if (result != CU_OK)
        return fail(why, PSM2_INTERNAL_ERR,
                    "PSM2_CUDA is set, but cuInit in libcuda.so.1 fails: %s (%u)", name_of(result),
                    result);
    driver.nonce = system_random();
    return PSM2_OK;
}

psm2_error_t gpu_load_driver(struct failure *why)
{
    int cancel_state = cancel_disable();

    pthread_mutex_lock(&driver.mutex);
    psm2_error_t error = driver.is_loaded ? PSM2_OK : load(why);

    driver.is_loaded = !error;
    pthread_mutex_unlock(&driver.mutex);
    cancel_restore(cancel_state);
    return error;
}
