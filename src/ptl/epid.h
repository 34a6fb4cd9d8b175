/* An epid: 2 bits of kind, 48 of locator, and 14 of incarnation, which tells an endpoint
 * from an earlier one at the same place. */
#pragma once

#include "base/compiler.h"

typedef uint64_t epid_t;

enum epid_kind {
    EPID_INVALID,
    EPID_LOCAL, /* no network; the locator has a hash of the host's name in bits 31:16 */
    EPID_UDP,   /* the locator is an IPv4 address and a port */
    EPID_GEN1,  /* the locator has a LID in bits 31:16, and a context below it */
    EPID_UDP6,  /* 32 bits that stand for an IPv6 address, and a port; its kind bits are 0 */
};

enum { EPID_INCARNATION_BITS = 14, EPID_TEXT_MAX = 64 };
#define EPID_LOCATOR_MASK ((UINT64_C(1) << 48) - 1)

static inline epid_t epid_make(enum epid_kind kind, uint64_t locator, uint64_t incarnation)
{
    return (uint64_t)(kind & 3) << 62 | (locator & EPID_LOCATOR_MASK) << EPID_INCARNATION_BITS |
           (incarnation & ((1 << EPID_INCARNATION_BITS) - 1));
}

static inline enum epid_kind epid_kind(epid_t epid)
{
    bool has_host_and_port =
        epid >> (EPID_INCARNATION_BITS + 16) && (uint16_t)(epid >> EPID_INCARNATION_BITS);

    return epid >> 62 ? (enum epid_kind)(epid >> 62) : has_host_and_port ? EPID_UDP6 : EPID_INVALID;
}

static inline bool epid_is_udp(epid_t epid)
{
    return epid_kind(epid) == EPID_UDP || epid_kind(epid) == EPID_UDP6;
}

static inline bool epid_shares_network(epid_t a, epid_t b)
{
    return epid_kind(a) == epid_kind(b) || (epid_is_udp(a) && epid_is_udp(b));
}

static inline uint64_t epid_locator(epid_t epid)
{
    return epid >> EPID_INCARNATION_BITS & EPID_LOCATOR_MASK;
}

static inline uint32_t epid_node(epid_t epid)
{
    uint32_t node = epid_locator(epid) >> 16;

    return epid_is_udp(epid) ? node : node & UINT16_MAX;
}

static inline uint16_t epid_port(epid_t epid)
{
    return (uint16_t)epid_locator(epid);
}

/* Where the endpoint is, for people.  Returns @text. */
const char *epid_describe(epid_t epid, char text[EPID_TEXT_MAX]);

/* An endpoint's IP addresses, of which its epid holds only one, for a front end that can pass them
 * on. They share the epid's port.  Those of 16 bytes come first, and then those of 4. */
struct contact {
    uint8_t ipv6_count, ipv4_count;
    uint8_t bytes[52];
};

static inline bool contact_is_valid(const struct contact *contact)
{
    return 16U * contact->ipv6_count + 4U * contact->ipv4_count <= sizeof(contact->bytes);
}
