#include "base/proof.h"

#include <uuid.h>

/* SHA-1 over key and bytes.  Only a part of the digest is shown, so it cannot be extended. */
uint64_t proof_of(const uint8_t key[16], const void *bytes, size_t length)
{
    uint64_t halves[2];

    uuid_generate_sha1((unsigned char *)halves, key, bytes, length);
    return halves[0] ^ halves[1];
}
