/* AES-GCM: by its provider if that can be had, and otherwise by EVP. */
#include "crypto/calls.h"

enum { GCM_GET_TAG = 0x10, GCM_SET_TAG };

static struct cipher *evp_create(void)
{
    struct cipher *cipher = libcrypto.EVP_CIPHER_CTX_new();

    if (!cipher ||
        libcrypto.EVP_CipherInit_ex(cipher, libcrypto.EVP_aes_128_gcm(), NULL, NULL, NULL, 1) > 0)
        return cipher;
    libcrypto.EVP_CIPHER_CTX_free(cipher);
    return NULL;
}

static void evp_destroy(struct cipher *cipher)
{
    libcrypto.EVP_CIPHER_CTX_free(cipher);
}

static bool evp_start(struct cipher *cipher, const uint8_t *key, const uint8_t *nonce,
                      bool encrypts)
{
    return libcrypto.EVP_CipherInit_ex(cipher, NULL, NULL, key, nonce, encrypts) > 0;
}

static bool evp_update(struct cipher *cipher, uint8_t *out, struct bytes in)
{
    int written;

    return libcrypto.EVP_CipherUpdate(cipher, out, &written, in.at, (int)in.length) > 0;
}

static bool evp_finish(struct cipher *cipher)
{
    uint8_t nothing;
    int written;

    return libcrypto.EVP_CipherFinal_ex(cipher, &nothing, &written) > 0;
}

static bool evp_make_tag(struct cipher *cipher, uint8_t *tag)
{
    return evp_finish(cipher) &&
           libcrypto.EVP_CIPHER_CTX_ctrl(cipher, GCM_GET_TAG, CIPHER_TAG_BYTES, tag) > 0;
}

static bool evp_check_tag(struct cipher *cipher, const uint8_t *tag)
{
    return libcrypto.EVP_CIPHER_CTX_ctrl(cipher, GCM_SET_TAG, CIPHER_TAG_BYTES, (void *)tag) > 0 &&
           evp_finish(cipher);
}

static struct gcm_ops gcm = { evp_create, evp_destroy,  evp_start,
                              evp_update, evp_make_tag, evp_check_tag };

void cipher_choose_ops(void)
{
    const struct gcm_ops *faster = provider_find_gcm();

    if (faster)
        gcm = *faster;
}

struct cipher *cipher_create(void)
{
    return crypto_is_stopped() ? NULL : gcm.create();
}

void cipher_destroy(struct cipher *cipher)
{
    if (cipher && !crypto_is_stopped())
        gcm.destroy(cipher);
}

bool cipher_set_key(struct cipher *cipher, const uint8_t key[CIPHER_KEY_BYTES])
{
    return !crypto_is_stopped() && gcm.start(cipher, key, NULL, true);
}

bool cipher_begin(struct cipher *cipher, const uint8_t nonce[CIPHER_NONCE_BYTES],
                  struct bytes associated, bool encrypts)
{
    return !crypto_is_stopped() && gcm.start(cipher, NULL, nonce, encrypts) &&
           gcm.update(cipher, NULL, associated);
}

bool cipher_seal(struct cipher *cipher, uint8_t *text, size_t length)
{
    return !crypto_is_stopped() && gcm.update(cipher, text, (struct bytes){ text, length }) &&
           gcm.make_tag(cipher, text + length);
}

bool cipher_open(struct cipher *cipher, struct bytes sealed, uint8_t *out)
{
    struct bytes text = { sealed.at, sealed.length - CIPHER_TAG_BYTES };

    return sealed.length > CIPHER_TAG_BYTES && !crypto_is_stopped() &&
           gcm.update(cipher, out, text) &&
           gcm.check_tag(cipher, (const uint8_t *)text.at + text.length);
}
