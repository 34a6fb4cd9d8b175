#include "base/system.h"
#include "gpu/parts.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { MOST_WARNINGS = 8 };

struct cu_calls cu;

static struct {
    pthread_mutex_t mutex;
    bool is_loaded;
    uint64_t nonce;
} driver = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static const char *result_name(cu_result result)
{
    const char *name = NULL;

    if (result == CU_STUB_LIBRARY) /* which cannot name its own errors */
        return "CUDA_ERROR_STUB_LIBRARY";
    return cu.get_error_name && cu.get_error_name(result, &name) == CU_OK && name ? name : "error";
}

bool cu_check(cu_result result, const char *what)
{
    static _Atomic uint64_t warnings;

    if (result != CU_OK && atomic_fetch_add(&warnings, 1) < MOST_WARNINGS)
        log_warning("CUDA cannot %s: %s (%u)", what, result_name(result), result);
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
static enum gpu_driver open_libcuda(struct failure *why)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);

    if (!library) {
        fail(why, STATUS_INTERNAL, "NVIDIA's driver cannot be loaded: %s", dlerror());
        return strstr(why->text, strerror(ENOENT)) ? GPU_ABSENT : GPU_FAULTY;
    }
    const char *missing = find_calls(library);
    cu_result result = cu.init ? cu.init(0) : CU_OK;

    if (result != CU_OK) {
        fail(why, STATUS_INTERNAL, "cuInit in libcuda.so.1 fails: %s (%u)", result_name(result),
             result);
        return result == CU_NO_DEVICE || result == CU_STUB_LIBRARY ? GPU_ABSENT : GPU_FAULTY;
    }
    if (missing) {
        fail(why, STATUS_INTERNAL, "libcuda.so.1 has no %s", missing);
        return GPU_FAULTY;
    }
    driver.nonce = system_random();
    return GPU_USABLE;
}

enum gpu_driver gpu_load_driver(struct failure *why)
{
    int cancel_state = cancel_disable();

    pthread_mutex_lock(&driver.mutex);
    enum gpu_driver state = driver.is_loaded ? GPU_USABLE : open_libcuda(why);

    driver.is_loaded = state == GPU_USABLE;
    pthread_mutex_unlock(&driver.mutex);
    cancel_restore(cancel_state);
    return state;
}
