/* The proofs in a hello, and the nonces and cookie that follow from a handshake.  Without a key
 * they rest on the job key alone; with one, sealing.c takes over. */
#include "base/proof.h"

#include "ptl_ips/conn.h"

static uint64_t job_proof(const struct ips *ips, const struct wire_hello *hello)
{
    return proof_of(ips->xfer.host->job_key, hello, offsetof(struct wire_hello, proof));
}

/* It covers the whole hello, with its own bytes as zeroes. */
static bool sealed_proof(const struct ips *ips, struct wire_hello hello, uint8_t proof[HMAC_BYTES])
{
    memset(hello.sealed_proof, 0, sizeof(hello.sealed_proof));
    return keyring_prove(ips->xfer.host->keyring, BYTES_OF(hello), proof);
}

bool proof_add(const struct ips *ips, struct wire_hello *hello)
{
    if (ips->sealer)
        return sealed_proof(ips, *hello, hello->sealed_proof);
    hello->proof = job_proof(ips, hello);
    return true;
}

bool proof_holds(const struct ips *ips, const struct wire_hello *hello)
{
    uint8_t proof[HMAC_BYTES];

    if (!ips->sealer)
        return hello->proof == job_proof(ips, hello);
    return sealed_proof(ips, *hello, proof) &&
           crypto_equal(proof, hello->sealed_proof, sizeof(proof));
}

bool proof_is_cut_short(const struct ips *ips, const struct wire_hello *hello, uint32_t length)
{
    return ips->sealer && ips_hal(ips)->caps.has_unknown_path && length < hello->mtu;
}

static uint64_t cookie_for(const struct ips *ips, uint64_t caller_nonce, uint64_t listener_nonce)
{
    uint64_t nonces[] = { caller_nonce, listener_nonce };

    return proof_of(ips->xfer.host->job_key, nonces, sizeof(nonces));
}

/* The listener's nonce is derived, not stored: it is needed again only if ACCEPT is lost. */
static uint64_t listener_nonce(const struct conn *conn, uint64_t caller_nonce)
{
    uint64_t call[] = { conn->xfer.flow.id, caller_nonce };

    return proof_of((const uint8_t *)ips_of(conn)->secret, call, sizeof(call));
}

static uint64_t cookie_of_call(const struct conn *conn, const struct wire_hello *call)
{
    return cookie_for(ips_of(conn), call->caller_nonce, listener_nonce(conn, call->caller_nonce));
}

void proof_put_nonces(const struct conn *conn, struct wire_hello *hello)
{
    if (ips_of(conn)->sealer)
        sealing_put_nonces(conn, hello);
    else if (hello->step == OP_ACCEPT)
        hello->listener_nonce = listener_nonce(conn, hello->caller_nonce);
}

bool proof_is_call_of(const struct conn *conn, const struct wire_hello *hello)
{
    if (ips_of(conn)->sealer)
        return sealing_is_call_of(conn, hello);
    return conn->xfer.flow.cookie ==
           (conn->state == CONN_CONNECTING ? hello->caller_nonce : cookie_of_call(conn, hello));
}

bool proof_conclude(struct conn *conn, const struct wire_hello *theirs, uint64_t *cookie)
{
    if (ips_of(conn)->sealer)
        return sealing_start(conn, theirs, cookie);
    *cookie = theirs->step == OP_CONNECT
                  ? cookie_of_call(conn, theirs)
                  : cookie_for(ips_of(conn), theirs->caller_nonce, theirs->listener_nonce);
    return true;
}
