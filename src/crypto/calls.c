#include "crypto/calls.h"

#include <dlfcn.h>

struct crypto_calls libcrypto;

/* A copy that the process already has is preferred.  Ours adds no name to the global scope. */
static void *open_library(void)
{
    static const char *const names[] = { "libcrypto.so.3", "libcrypto.so.1.1" };
    void *handle = NULL;

    for (unsigned i = 0; !handle && i < 2 * ARRAY_SIZE(names); i++)
        handle = dlopen(names[i % ARRAY_SIZE(names)],
                        RTLD_NOW | RTLD_LOCAL | (i < ARRAY_SIZE(names) ? RTLD_NOLOAD : 0));
    return handle;
}

/* Returns the name of a call that is missing, or NULL. */
static const char *find_calls(void *handle)
{
#define X(type, name, ...) libcrypto.name = (__typeof__(libcrypto.name))dlsym(handle, #name);
    CRYPTO_CALLS(X)
    CRYPTO_PROVIDER_CALLS(X)
#undef X
#define X(type, name, ...) \
    if (!libcrypto.name)   \
        return #name;
    CRYPTO_CALLS(X)
#undef X
    return NULL;
}

enum status calls_find(struct failure *why)
{
    void *handle = open_library();

    if (!handle)
        return fail(why, STATUS_INVALID,
                    "PSM2_KEY_FILE needs OpenSSL's libcrypto.so.3 or libcrypto.so.1.1, and neither "
                    "can be loaded: install libssl3 or openssl-libs (%s)",
                    dlerror());
    const char *missing = find_calls(handle);

    if (missing)
        return fail(why, STATUS_INVALID,
                    "PSM2_KEY_FILE needs %s, which this libcrypto lacks: install OpenSSL 3",
                    missing);
    return STATUS_OK;
}
