/* Starting and stopping libcrypto, and its hashes. */
#include "crypto/calls.h"

#include <pthread.h>
#include <string.h>

enum {
    INIT_NO_ATEXIT = 0x80000,
    ID_HKDF = 1036,
    ANY = -1,
    HKDF_SET_HASH = 0x1003,
    HKDF_SET_SALT,
    HKDF_SET_SECRET,
    HKDF_ADD_INFO,
};

/* More than HKDF uses, with the registers that the dynamic linker may save meanwhile. */
enum { USED_STACK = 12 * KIB };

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

/* A cipher that took any tag would otherwise go unnoticed. */
static bool cipher_works(struct cipher *cipher)
{
    uint8_t zeroes[CIPHER_KEY_BYTES] = { 0 }, opened[sizeof(zeroes)];
    uint8_t sealed[sizeof(zeroes) + CIPHER_TAG_BYTES] = { 0 };

    if (!cipher_set_key(cipher, zeroes) || !cipher_begin(cipher, zeroes, BYTES_OF(zeroes), true) ||
        !cipher_seal(cipher, sealed, sizeof(zeroes)) ||
        !cipher_begin(cipher, zeroes, BYTES_OF(zeroes), false) ||
        !cipher_open(cipher, BYTES_OF(sealed), opened))
        return false;
    sealed[sizeof(sealed) - 1] ^= 1;
    return cipher_begin(cipher, zeroes, BYTES_OF(zeroes), false) &&
           !cipher_open(cipher, BYTES_OF(sealed), opened);
}

/* The first use of each primitive may read files, which must not happen later under a lock. */
static bool primitives_work(void)
{
    uint8_t zeroes[HMAC_BYTES] = { 0 }, out[HMAC_BYTES];

    cipher_choose_ops();
    struct cipher *cipher = cipher_create();
    bool work = cipher && cipher_works(cipher) &&
                crypto_hmac(BYTES_OF(zeroes), BYTES_OF(zeroes), out) &&
                crypto_hkdf(BYTES_OF(zeroes), BYTES_OF(zeroes), BYTES_OF(zeroes), out, sizeof(out));

    cipher_destroy(cipher);
    return work;
}

static enum status load_library(struct failure *why)
{
    enum status error = calls_find(why);

    if (error)
        return error;
    if (!libcrypto.OPENSSL_init_crypto(INIT_NO_ATEXIT, NULL) || !primitives_work() ||
        !libcrypto.OPENSSL_atexit(shut_down))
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
    return libcrypto.OpenSSL_version(0);
}

static NOINLINE __attribute__((no_sanitize_address)) void wipe_stack(void)
{
    uint8_t used[USED_STACK];

    explicit_bzero(used, sizeof(used));
}

bool crypto_hmac(struct bytes key, struct bytes message, uint8_t digest[HMAC_BYTES])
{
    bool done =
        !crypto_is_stopped() && libcrypto.HMAC(libcrypto.EVP_sha256(), key.at, (int)key.length,
                                               message.at, message.length, digest, NULL);

    wipe_stack();
    return done;
}

static bool hkdf_set(void *context, int command, struct bytes value)
{
    return libcrypto.EVP_PKEY_CTX_ctrl(context, ANY, ANY, command, (int)value.length, value.at) > 0;
}

bool crypto_hkdf(struct bytes salt, struct bytes secret, struct bytes info, void *out,
                 size_t length)
{
    void *context = crypto_is_stopped() ? NULL : libcrypto.EVP_PKEY_CTX_new_id(ID_HKDF, NULL);

    if (!context)
        return false;
    bool done = libcrypto.EVP_PKEY_derive_init(context) > 0 &&
                hkdf_set(context, HKDF_SET_HASH, (struct bytes){ libcrypto.EVP_sha256(), 0 }) &&
                hkdf_set(context, HKDF_SET_SALT, salt) &&
                hkdf_set(context, HKDF_SET_SECRET, secret) &&
                hkdf_set(context, HKDF_ADD_INFO, info) &&
                libcrypto.EVP_PKEY_derive(context, out, &length) > 0;

    libcrypto.EVP_PKEY_CTX_free(context);
    wipe_stack();
    return done;
}

bool crypto_equal(const void *one, const void *other, size_t length)
{
    return !libcrypto.CRYPTO_memcmp(one, other, length);
}
