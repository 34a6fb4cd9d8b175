#include "crypto/libcrypto.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* These calls and numbers are the same in both versions. */
#define CALLS(X)                                                                                 \
    X(int, OPENSSL_init_crypto, uint64_t options, const void *settings)                          \
    X(int, OPENSSL_atexit, void (*handler)(void))                                                \
    X(const char *, OpenSSL_version, int what)                                                   \
    X(int, CRYPTO_memcmp, const void *one, const void *other, size_t length)                     \
    X(const void *, EVP_sha256, void)                                                            \
    X(const void *, EVP_aes_128_gcm, void)                                                       \
    X(uint8_t *, HMAC, const void *hash, const void *key, int key_length, const void *message,   \
      size_t length, uint8_t *digest, unsigned *digest_length)                                   \
    X(void *, EVP_PKEY_CTX_new_id, int id, void *engine)                                         \
    X(void, EVP_PKEY_CTX_free, void *context)                                                    \
    X(int, EVP_PKEY_CTX_ctrl, void *context, int type, int operation, int command, int number,   \
      const void *bytes)                                                                         \
    X(int, EVP_PKEY_derive_init, void *context)                                                  \
    X(int, EVP_PKEY_derive, void *context, void *out, size_t *length)                            \
    X(struct cipher *, EVP_CIPHER_CTX_new, void)                                                 \
    X(void, EVP_CIPHER_CTX_free, struct cipher *cipher)                                          \
    X(int, EVP_CIPHER_CTX_ctrl, struct cipher *cipher, int command, int number, void *bytes)     \
    X(int, EVP_CipherInit_ex, struct cipher *cipher, const void *kind, void *engine,             \
      const uint8_t *key, const uint8_t *nonce, int encrypts)                                    \
    X(int, EVP_EncryptUpdate, struct cipher *cipher, uint8_t *out, int *written, const void *in, \
      int length)                                                                                \
    X(int, EVP_DecryptUpdate, struct cipher *cipher, uint8_t *out, int *written, const void *in, \
      int length)                                                                                \
    X(int, EVP_CipherFinal_ex, struct cipher *cipher, uint8_t *out, int *written)

enum {
    INIT_NO_ATEXIT = 0x80000,
    ID_HKDF = 1036,
    ANY = -1,
    HKDF_SET_HASH = 0x1003,
    HKDF_SET_SALT,
    HKDF_SET_SECRET,
    HKDF_ADD_INFO,
    GCM_GET_TAG = 0x10,
    GCM_SET_TAG,
};

/* More than HKDF uses, with the registers that the dynamic linker may save meanwhile. */
enum { USED_STACK = 12 * KIB };

static struct {
#define X(type, name, ...) type (*name)(__VA_ARGS__);
    CALLS(X)
#undef X
} calls;

static struct {
    pthread_mutex_t mutex;
    bool is_loaded;
    atomic_bool is_stopped;
    _Atomic(void (*)(void)) last_use;
} library = { .mutex = PTHREAD_MUTEX_INITIALIZER };

void crypto_on_shutdown(void (*last_use)(void))
{
    library.last_use = last_use;
}

void crypto_stop(void)
{
    library.is_stopped = true;
}

bool crypto_is_stopped(void)
{
    return load_relaxed(&library.is_stopped);
}

static void shut_down(void)
{
    void (*last_use)(void) = library.last_use;

    if (last_use)
        last_use();
    crypto_stop();
}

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
#define X(type, name, ...)                                            \
    if (!(calls.name = (__typeof__(calls.name))dlsym(handle, #name))) \
        return #name;
    CALLS(X)
#undef X
    return NULL;
}

/* The first use of each primitive may read files, which must not happen later under a lock. */
static bool primitives_work(void)
{
    uint8_t zeroes[HMAC_BYTES] = { 0 }, out[HMAC_BYTES];
    struct cipher *cipher = cipher_create();
    bool work = cipher && crypto_hmac(BYTES_OF(zeroes), BYTES_OF(zeroes), out) &&
                crypto_hkdf(BYTES_OF(zeroes), BYTES_OF(zeroes), BYTES_OF(zeroes), out, sizeof(out));

    cipher_destroy(cipher);
    return work;
}

static enum status load_library(struct failure *why)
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
    if (!calls.OPENSSL_init_crypto(INIT_NO_ATEXIT, NULL) || !primitives_work() ||
        !calls.OPENSSL_atexit(shut_down))
        return fail(why, STATUS_INVALID,
                    "PSM2_KEY_FILE needs AES-128-GCM, HMAC and HKDF, which %s does not offer: "
                    "check OPENSSL_CONF and the system's openssl.cnf",
                    crypto_version());
    return STATUS_OK;
}

enum status crypto_load(struct failure *why)
{
    pthread_mutex_lock(&library.mutex);
    enum status error = library.is_loaded ? STATUS_OK : load_library(why);

    library.is_loaded = !error;
    pthread_mutex_unlock(&library.mutex);
    return error;
}

const char *crypto_version(void)
{
    return calls.OpenSSL_version(0);
}

static NOINLINE __attribute__((no_sanitize_address)) void wipe_stack(void)
{
    uint8_t used[USED_STACK];

    explicit_bzero(used, sizeof(used));
}

bool crypto_hmac(struct bytes key, struct bytes message, uint8_t digest[HMAC_BYTES])
{
    bool done = !crypto_is_stopped() && calls.HMAC(calls.EVP_sha256(), key.at, (int)key.length,
                                                   message.at, message.length, digest, NULL);

    wipe_stack();
    return done;
}

static bool hkdf_set(void *context, int command, struct bytes value)
{
    return calls.EVP_PKEY_CTX_ctrl(context, ANY, ANY, command, (int)value.length, value.at) > 0;
}

bool crypto_hkdf(struct bytes salt, struct bytes secret, struct bytes info, void *out,
                 size_t length)
{
    void *context = crypto_is_stopped() ? NULL : calls.EVP_PKEY_CTX_new_id(ID_HKDF, NULL);

    if (!context)
        return false;
    bool done =
        calls.EVP_PKEY_derive_init(context) > 0 &&
        hkdf_set(context, HKDF_SET_HASH, (struct bytes){ calls.EVP_sha256(), 0 }) &&
        hkdf_set(context, HKDF_SET_SALT, salt) && hkdf_set(context, HKDF_SET_SECRET, secret) &&
        hkdf_set(context, HKDF_ADD_INFO, info) && calls.EVP_PKEY_derive(context, out, &length) > 0;

    calls.EVP_PKEY_CTX_free(context);
    wipe_stack();
    return done;
}

bool crypto_equal(const void *one, const void *other, size_t length)
{
    return !calls.CRYPTO_memcmp(one, other, length);
}

struct cipher *cipher_create(void)
{
    struct cipher *cipher = crypto_is_stopped() ? NULL : calls.EVP_CIPHER_CTX_new();

    if (cipher && calls.EVP_CipherInit_ex(cipher, calls.EVP_aes_128_gcm(), NULL, NULL, NULL, 1) > 0)
        return cipher;
    cipher_destroy(cipher);
    return NULL;
}

void cipher_destroy(struct cipher *cipher)
{
    if (cipher && !crypto_is_stopped())
        calls.EVP_CIPHER_CTX_free(cipher);
}

bool cipher_set_key(struct cipher *cipher, const uint8_t key[CIPHER_KEY_BYTES])
{
    return !crypto_is_stopped() && calls.EVP_CipherInit_ex(cipher, NULL, NULL, key, NULL, ANY) > 0;
}

static bool encrypt_part(struct cipher *cipher, struct bytes part, uint8_t *out)
{
    int written;

    return !part.length ||
           calls.EVP_EncryptUpdate(cipher, out, &written, part.at, (int)part.length) > 0;
}

bool cipher_seal(struct cipher *cipher, const uint8_t nonce[CIPHER_NONCE_BYTES],
                 struct bytes associated, struct bytes head, struct bytes rest, uint8_t *out)
{
    uint8_t *tag = out + head.length + rest.length;
    int written;

    return !crypto_is_stopped() &&
           calls.EVP_CipherInit_ex(cipher, NULL, NULL, NULL, nonce, 1) > 0 &&
           encrypt_part(cipher, associated, NULL) && encrypt_part(cipher, head, out) &&
           encrypt_part(cipher, rest, out + head.length) &&
           calls.EVP_CipherFinal_ex(cipher, tag, &written) > 0 &&
           calls.EVP_CIPHER_CTX_ctrl(cipher, GCM_GET_TAG, CIPHER_TAG_BYTES, tag) > 0;
}

bool cipher_open(struct cipher *cipher, const uint8_t nonce[CIPHER_NONCE_BYTES],
                 struct bytes associated, struct bytes sealed, uint8_t *out)
{
    int length = (int)sealed.length - CIPHER_TAG_BYTES, written;

    return length > 0 && !crypto_is_stopped() &&
           calls.EVP_CipherInit_ex(cipher, NULL, NULL, NULL, nonce, 0) > 0 &&
           calls.EVP_DecryptUpdate(cipher, NULL, &written, associated.at, (int)associated.length) >
               0 &&
           calls.EVP_DecryptUpdate(cipher, out, &written, sealed.at, length) > 0 &&
           calls.EVP_CIPHER_CTX_ctrl(cipher, GCM_SET_TAG, CIPHER_TAG_BYTES,
                                     (uint8_t *)sealed.at + length) > 0 &&
           calls.EVP_CipherFinal_ex(cipher, out + length, &written) > 0;
}
