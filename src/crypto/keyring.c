#include "crypto/keyring.h"

#include "crypto/key_file.h"

#include <string.h>
#include <sys/mman.h>

/* Each is 16 bytes with its zero.  The digit is the version of the wire. */
#define ROOT_LABEL "anypsm 3 roots "
#define CONN_LABEL "anypsm 3 conn  "
#define PACKET_LABEL "anypsm 3 packet"

enum { LABEL_BYTES = 16 };

struct keyring {
    struct {
        uint8_t proofs[SECRET_BYTES], resets[SECRET_BYTES], conns[SECRET_BYTES];
    } roots;
    struct key_file file; /* wiped once the roots are made */
};

/* NULL if it fails, and then @error says how. */
static struct keyring *map_keyring(enum status *error, struct failure *why)
{
    size_t size = sizeof(struct keyring);

    *error = crypto_load(why);
    if (*error)
        return NULL;
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (page != MAP_FAILED && !madvise(page, size, MADV_DONTDUMP) &&
        !madvise(page, size, MADV_DONTFORK))
        return page;
    *error = fail_errno(why, STATUS_INTERNAL,
                        "cannot keep the secret of PSM2_KEY_FILE out of core dumps");
    if (page != MAP_FAILED)
        munmap(page, size);
    return NULL;
}

static enum status derive_roots(struct keyring *keyring, const uint8_t secret[SECRET_BYTES],
                                const uint8_t job_key[JOB_KEY_BYTES], struct failure *why)
{
    bool derived = crypto_hkdf((struct bytes){ job_key, JOB_KEY_BYTES },
                               (struct bytes){ secret, SECRET_BYTES }, BYTES_OF(ROOT_LABEL),
                               &keyring->roots, sizeof(keyring->roots));

    explicit_bzero(keyring->file.secret, sizeof(keyring->file.secret));
    explicit_bzero(keyring->file.text, sizeof(keyring->file.text));
    return derived ? STATUS_OK
                   : fail(why, STATUS_NO_MEMORY, "libcrypto cannot derive keys for PSM2_KEY_FILE");
}

static enum status hand_over(struct keyring *keyring, enum status error, struct keyring **out)
{
    if (error)
        keyring_destroy(keyring);
    else
        *out = keyring;
    return error;
}

enum status keyring_read(const char *path, const uint8_t job_key[JOB_KEY_BYTES],
                         struct keyring **out, struct failure *why)
{
    enum status error;
    struct keyring *keyring = map_keyring(&error, why);

    if (!keyring)
        return error;
    error = key_file_read(path, &keyring->file, why);
    if (!error)
        error = derive_roots(keyring, keyring->file.secret, job_key, why);
    return hand_over(keyring, error, out);
}

enum status keyring_create(const uint8_t secret[SECRET_BYTES], const uint8_t job_key[JOB_KEY_BYTES],
                           struct keyring **out, struct failure *why)
{
    enum status error;
    struct keyring *keyring = map_keyring(&error, why);

    return keyring ? hand_over(keyring, derive_roots(keyring, secret, job_key, why), out) : error;
}

void keyring_destroy(struct keyring *keyring)
{
    if (!keyring)
        return;
    explicit_bzero(keyring, sizeof(*keyring));
    munmap(keyring, sizeof(*keyring));
}

bool keyring_prove(const struct keyring *keyring, struct bytes hello, uint8_t proof[HMAC_BYTES])
{
    return crypto_hmac(BYTES_OF(keyring->roots.proofs), hello, proof);
}

bool keyring_reset_token(const struct keyring *keyring, uint64_t locator, uint32_t id,
                         uint64_t cookie, uint8_t token[RESET_TOKEN_BYTES])
{
    uint64_t message[] = { locator, id, cookie };
    uint8_t digest[HMAC_BYTES];

    if (!crypto_hmac(BYTES_OF(keyring->roots.resets), BYTES_OF(message), digest))
        return false;
    memcpy(token, digest, RESET_TOKEN_BYTES);
    return true;
}

bool keyring_derive(const struct keyring *keyring, const struct transcript *transcript,
                    struct conn_secret *secret)
{
    struct {
        char label[LABEL_BYTES];
        struct transcript transcript;
    } info = { CONN_LABEL, *transcript };

    static_assert(sizeof(info) == LABEL_BYTES + 56, "it has no padding");
    return crypto_hkdf(BYTES_OF(transcript->nonces), BYTES_OF(keyring->roots.conns), BYTES_OF(info),
                       secret, sizeof(*secret));
}

bool packet_key_derive(const struct conn_secret *secret, enum role sender, uint32_t epoch,
                       struct packet_key *key)
{
    struct {
        char label[LABEL_BYTES];
        uint32_t sender, epoch;
    } info = { PACKET_LABEL, sender, epoch };

    return crypto_hkdf(BYTES_OF(PACKET_LABEL), BYTES_OF(secret->bytes), BYTES_OF(info), key,
                       sizeof(*key));
}
