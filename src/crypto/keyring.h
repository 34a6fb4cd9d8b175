/* The key schedule: from the secret in the key file and the job key, to the proofs of the
 * handshake, the tokens of resets, and the keys of packets.  docs/protocol.md has the formulas.
 * Each call that returns a bool fails only as those of libcrypto.h do. */
#pragma once

#include "crypto/libcrypto.h"

enum { SECRET_BYTES = 32, JOB_KEY_BYTES = 16, RESET_TOKEN_BYTES = 16 };

/* An endpoint's root keys.  They are in a page that no core dump or forked child gets. */
struct keyring;

/* Loads libcrypto.  @path is the value of PSM2_KEY_FILE.  These are cancellation points. */
enum status keyring_read(const char *path, const uint8_t job_key[JOB_KEY_BYTES],
                         struct keyring **out, struct failure *why);
enum status keyring_create(const uint8_t secret[SECRET_BYTES], const uint8_t job_key[JOB_KEY_BYTES],
                           struct keyring **out, struct failure *why);

/* NULL is ignored. */
void keyring_destroy(struct keyring *keyring);

bool keyring_prove(const struct keyring *keyring, struct bytes hello, uint8_t proof[HMAC_BYTES]);

/* Shows that the endpoint at @locator has no connection with this @id and @cookie. */
bool keyring_reset_token(const struct keyring *keyring, uint64_t locator, uint32_t id,
                         uint64_t cookie, uint8_t token[RESET_TOKEN_BYTES]);

enum role { CALLER, LISTENER, ROLES };

/* What names a connection in its handshake. */
struct transcript {
    uint64_t nonces[ROLES][2];
    uint64_t epids[ROLES];
    uint32_t ids[ROLES];
};

struct conn_secret {
    uint8_t bytes[SECRET_BYTES];
    uint64_t cookie; /* no secret, but nobody else can tell it in advance */
};

bool keyring_derive(const struct keyring *keyring, const struct transcript *transcript,
                    struct conn_secret *secret);

struct packet_key {
    uint8_t key[CIPHER_KEY_BYTES];
    uint8_t iv[CIPHER_NONCE_BYTES];
};

/* The key of the packets that @sender sends in @epoch. */
bool packet_key_derive(const struct conn_secret *secret, enum role sender, uint32_t epoch,
                       struct packet_key *key);
