/* The wire's version and the handshake's payload.  With the two headers that it includes, this is
 * all that the engine puts in packets.  Any change to them is a new WIRE_VERSION. */
#pragma once

#include "ptl_ips/path/wire.h"
#include "ptl_ips/transfer/wire.h"

enum { WIRE_VERSION = 7 };

enum {
    FEATURE_REGIONS = 1,  /* its sender can send to regions, and may grant them */
    FEATURE_CHECKSUM = 2, /* packets end with one; both ends must agree */
    FEATURE_SEALED = 4,   /* its sender has a key file; for people, since the proofs decide */
};

/* The error in a REFUSE for a CONNECT that came from an address other than its sender's.  `mtu`
 * then has that address, and the caller goes on trying. */
#define REFUSAL_TRANSLATED STATUS_NETWORK_ERROR

/* The members up to `to` are the same in every version, and so is REFUSE. */
struct wire_hello {
    uint16_t version;
    uint8_t step;  /* the opcode again, so that the proof covers it */
    uint8_t error; /* REFUSE: an enum status */
    uint32_t mtu;
    uint64_t caller_nonce;
    epid_t from, to;

    uint64_t listener_nonce; /* ACCEPT */
    uint64_t stamp;          /* CHALLENGE, the CONNECT that answers it, and its ACCEPT */
    uint32_t id;             /* its sender's, for the connection */
    uint32_t uid;
    uint16_t features;        /* unknown ones are ignored */
    uint16_t region_fragment; /* the largest payload of an EXPECTED that its sender can send */
    uint32_t timer_scale;
    uint16_t credits;   /* packets that a flow may have in flight to its sender */
    uint16_t queue_kib; /* payload that can wait for its sender, from all peers together */
    uint16_t psn_bits;
    uint16_t flows;
    uint32_t rank; /* its sender's, or RANK_UNKNOWN */

    uint16_t most_mtu; /* that its sender wants on any path; `mtu` is for this one */
    uint8_t via; /* the caller's number for the address that it has called; replies repeat it */
    uint8_t address_count;
    struct hal_address addresses[HAL_MAX_ADDRESSES]; /* its sender's, best first */

    uint64_t caller_nonce_high, listener_nonce_high; /* with a key, nonces have 128 bits */
    uint8_t sealed_proof[32];                        /* with a key: over the whole hello */

    uint64_t proof; /* of the job key, over all that is before it; 0 in REFUSE or with a key */
};

static_assert(sizeof(struct wire_hello) == 256, "it has no padding");
static_assert(sizeof(struct wire_hello) <= WIRE_MIN_MTU, "it fits any path");
