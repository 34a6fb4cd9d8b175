/* What this layer calls in libcrypto, and the two ways in which it runs the cipher. */
#pragma once

#include "crypto/libcrypto.h"

/* These are the same in both versions. */
#define CRYPTO_CALLS(X)                                                                         \
    X(int, OPENSSL_init_crypto, uint64_t options, const void *settings)                         \
    X(int, OPENSSL_atexit, void (*handler)(void))                                               \
    X(const char *, OpenSSL_version, int what)                                                  \
    X(int, CRYPTO_memcmp, const void *one, const void *other, size_t length)                    \
    X(const void *, EVP_sha256, void)                                                           \
    X(const void *, EVP_aes_128_gcm, void)                                                      \
    X(uint8_t *, HMAC, const void *hash, const void *key, int key_length, const void *message,  \
      size_t length, uint8_t *digest, unsigned *digest_length)                                  \
    X(void *, EVP_PKEY_CTX_new_id, int id, void *engine)                                        \
    X(void, EVP_PKEY_CTX_free, void *context)                                                   \
    X(int, EVP_PKEY_CTX_ctrl, void *context, int type, int operation, int command, int number,  \
      const void *bytes)                                                                        \
    X(int, EVP_PKEY_derive_init, void *context)                                                 \
    X(int, EVP_PKEY_derive, void *context, void *out, size_t *length)                           \
    X(struct cipher *, EVP_CIPHER_CTX_new, void)                                                \
    X(void, EVP_CIPHER_CTX_free, struct cipher *cipher)                                         \
    X(int, EVP_CIPHER_CTX_ctrl, struct cipher *cipher, int command, int number, void *bytes)    \
    X(int, EVP_CipherInit_ex, struct cipher *cipher, const void *kind, void *engine,            \
      const uint8_t *key, const uint8_t *nonce, int encrypts)                                   \
    X(int, EVP_CipherUpdate, struct cipher *cipher, uint8_t *out, int *written, const void *in, \
      int length)                                                                               \
    X(int, EVP_CipherFinal_ex, struct cipher *cipher, uint8_t *out, int *written)

/* These are NULL before version 3. */
#define CRYPTO_PROVIDER_CALLS(X)                                                               \
    X(const void *, EVP_CIPHER_fetch, void *library, const char *name, const char *properties) \
    X(const void *, EVP_CIPHER_get0_provider, const void *kind)                                \
    X(const char *, OSSL_PROVIDER_get0_name, const void *provider)                             \
    X(void *, OSSL_PROVIDER_get0_provider_ctx, const void *provider)                           \
    X(const void *, OSSL_PROVIDER_query_operation, const void *provider, int operation,        \
      int *may_change)

struct crypto_calls {
#define X(type, name, ...) type (*name)(__VA_ARGS__);
    CRYPTO_CALLS(X)
    CRYPTO_PROVIDER_CALLS(X)
#undef X
};

extern struct crypto_calls libcrypto;

/* Loads the library, and fills that in. */
enum status calls_find(struct failure *why);

struct gcm_ops {
    struct cipher *(*create)(void);
    void (*destroy)(struct cipher *cipher);

    /* Takes a key, or begins a message; the other is NULL. */
    bool (*start)(struct cipher *cipher, const uint8_t *key, const uint8_t *nonce, bool encrypts);

    /* With a NULL @out, @in is associated data. */
    bool (*update)(struct cipher *cipher, uint8_t *out, struct bytes in);
    bool (*make_tag)(struct cipher *cipher, uint8_t *tag);
    bool (*check_tag)(struct cipher *cipher, const uint8_t *tag);
};

/* provider.c: NULL unless the cipher comes from a provider of OpenSSL's own. */
const struct gcm_ops *provider_find_gcm(void);

/* cipher.c: once the calls are found. */
void cipher_choose_ops(void);
