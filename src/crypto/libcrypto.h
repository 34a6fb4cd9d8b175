/* The primitives, all from OpenSSL's libcrypto 3 or 1.1.1.  It is loaded at run time, and only by a
 * process that has a key; the build needs none of its files.  Each call returns false if libcrypto
 * has run out of memory, or has been shut down. */
#pragma once

#include "base/log.h"

enum { HMAC_BYTES = 32, CIPHER_KEY_BYTES = 16, CIPHER_NONCE_BYTES = 12, CIPHER_TAG_BYTES = 16 };

struct bytes {
    const void *at;
    size_t length;
};

#define BYTES_OF(object) ((struct bytes){ &(object), sizeof(object) })

/* Must have succeeded before any other call.  It may be repeated, and is a cancellation point. */
enum status crypto_load(struct failure *why);

/* For people, such as "OpenSSL 3.0.7 1 Nov 2022". */
const char *crypto_version(void);

/* A program that has used libcrypto before we did has it shut down at exit, ahead of our
 * destructor.  @last_use is then called first, and must call crypto_stop(). */
void crypto_on_shutdown(void (*last_use)(void));
void crypto_stop(void);
bool crypto_is_stopped(void);

/* HMAC and HKDF with SHA-256.  Neither leaves a trace of its key on the stack. */
bool crypto_hmac(struct bytes key, struct bytes message, uint8_t digest[HMAC_BYTES]);
bool crypto_hkdf(struct bytes salt, struct bytes secret, struct bytes info, void *out,
                 size_t length);

/* In a time that does not depend on the bytes. */
bool crypto_equal(const void *one, const void *other, size_t length);

/* AES-128-GCM under one key. */
struct cipher;

struct cipher *cipher_create(void);
void cipher_destroy(struct cipher *cipher);
bool cipher_set_key(struct cipher *cipher, const uint8_t key[CIPHER_KEY_BYTES]);

/* Begins a message, which one of the next two ends.  One that is not ended reveals nothing. */
bool cipher_begin(struct cipher *cipher, const uint8_t nonce[CIPHER_NONCE_BYTES],
                  struct bytes associated, bool encrypts);

/* Encrypts @text in place, and appends the tag. */
bool cipher_seal(struct cipher *cipher, uint8_t *text, size_t length);

/* @sealed ends with its tag.  Unless this returns true, what it has written to @out is worthless.
 */
bool cipher_open(struct cipher *cipher, struct bytes sealed, uint8_t *out);
