/* AES-GCM by the functions of its provider, as provider-cipher(7) describes them.  OpenSSL 3's EVP
 * calls the same, but looks up several parameters by name for each message, which doubles the cost
 * of a short one. */
#include "crypto/calls.h"

#include <string.h>

#define NAME "AES-128-GCM"

enum { OPERATION_CIPHER = 2, TYPE_BYTES = 5 };

struct parameter {
    const char *name;
    unsigned type;
    const void *data;
    size_t size, returned_size;
};

struct function {
    int id;
    void (*call)(void);
};

struct algorithm {
    const char *names, *properties;
    const struct function *functions;
    const char *description;
};

#define FUNCTIONS(X)                                                                               \
    X(1, struct cipher *, create, void *provider)                                                  \
    X(2, int, start_sealing, struct cipher *, const uint8_t *key, size_t, const uint8_t *nonce,    \
      size_t, const struct parameter *)                                                            \
    X(3, int, start_opening, struct cipher *, const uint8_t *key, size_t, const uint8_t *nonce,    \
      size_t, const struct parameter *)                                                            \
    X(4, int, update, struct cipher *, uint8_t *out, size_t *written, size_t room, const void *in, \
      size_t)                                                                                      \
    X(5, int, finish, struct cipher *, uint8_t *out, size_t *written, size_t room)                 \
    X(7, void, destroy, struct cipher *)                                                           \
    X(10, int, get, struct cipher *, struct parameter *)                                           \
    X(11, int, set, struct cipher *, const struct parameter *)

static struct {
    const void *volatile kind; /* never freed, which keeps its provider loaded */
    void *provider;
#define X(id, type, name, ...) type (*name)(__VA_ARGS__);
    FUNCTIONS(X)
#undef X
} gcm;

static struct cipher *provider_create(void)
{
    return gcm.create(gcm.provider);
}

static void provider_destroy(struct cipher *cipher)
{
    gcm.destroy(cipher);
}

static bool provider_start(struct cipher *cipher, const uint8_t *key, const uint8_t *nonce,
                           bool encrypts)
{
    return (encrypts ? gcm.start_sealing
                     : gcm.start_opening)(cipher, key, key ? CIPHER_KEY_BYTES : 0, nonce,
                                          nonce ? CIPHER_NONCE_BYTES : 0, NULL) > 0;
}

static bool provider_update(struct cipher *cipher, uint8_t *out, struct bytes in)
{
    size_t written;

    return gcm.update(cipher, out, &written, in.length, in.at, in.length) > 0;
}

static bool provider_make_tag(struct cipher *cipher, uint8_t *tag)
{
    struct parameter wanted[2] = { { "tag", TYPE_BYTES, tag, CIPHER_TAG_BYTES, SIZE_MAX } };
    size_t written;

    return gcm.finish(cipher, tag, &written, 0) > 0 && gcm.get(cipher, wanted) > 0;
}

static bool provider_check_tag(struct cipher *cipher, const uint8_t *tag)
{
    struct parameter given[2] = { { "tag", TYPE_BYTES, tag, CIPHER_TAG_BYTES, SIZE_MAX } };
    uint8_t nothing;
    size_t written;

    return gcm.set(cipher, given) > 0 && gcm.finish(cipher, &nothing, &written, 0) > 0;
}

static void (*function_with(const struct function *function, int id))(void)
{
    while (function->id && function->id != id)
        function++;
    return function->id ? function->call : NULL;
}

static bool take_functions(const struct function *functions)
{
    bool has_all = true;

#define X(id, type, name, ...)                                     \
    gcm.name = (__typeof__(gcm.name))function_with(functions, id); \
    has_all &= gcm.name != NULL;
    FUNCTIONS(X)
#undef X
    return has_all;
}

/* The one that the system's configuration picks, as for FIPS. */
static const void *find_provider(void)
{
    gcm.kind = libcrypto.EVP_CIPHER_fetch ? libcrypto.EVP_CIPHER_fetch(NULL, NAME, NULL) : NULL;
    const void *provider = gcm.kind ? libcrypto.EVP_CIPHER_get0_provider(gcm.kind) : NULL;
    const char *name = provider ? libcrypto.OSSL_PROVIDER_get0_name(provider) : "";

    return !strcmp(name, "default") || !strcmp(name, "fips") ? provider : NULL;
}

const struct gcm_ops *provider_find_gcm(void)
{
    static const struct gcm_ops ops = { provider_create, provider_destroy,  provider_start,
                                        provider_update, provider_make_tag, provider_check_tag };
    const void *provider = find_provider();
    int may_change = 0;
    const struct algorithm *algorithm =
        provider ? libcrypto.OSSL_PROVIDER_query_operation(provider, OPERATION_CIPHER, &may_change)
                 : NULL;

    for (; algorithm && !may_change && algorithm->names; algorithm++) {
        if (strncmp(algorithm->names, NAME ":", strlen(NAME ":")) != 0)
            continue;
        gcm.provider = libcrypto.OSSL_PROVIDER_get0_provider_ctx(provider);
        return take_functions(algorithm->functions) ? &ops : NULL;
    }
    return NULL;
}
