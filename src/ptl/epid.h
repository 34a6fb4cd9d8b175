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
};

enum { EPID_INCARNATION_BITS = 14, EPID_TEXT_MAX = 64 };
#define EPID_LOCATOR_MASK ((UINT64_C(1) << 48) - 1)

static inline epid_t epid_make(enum epid_kind kind, uint64_t locator, uint64_t incarnation)
{
    return (uint64_t)kind << 62 | (locator & EPID_LOCATOR_MASK) << EPID_INCARNATION_BITS |
           (incarnation & ((1 << EPID_INCARNATION_BITS) - 1));
}

static inline enum epid_kind epid_kind(epid_t epid)
{
    return (enum epid_kind)(epid >> 62);
}

static inline uint64_t epid_locator(epid_t epid)
{
    return epid >> EPID_INCARNATION_BITS & EPID_LOCATOR_MASK;
}

static inline uint32_t epid_node(epid_t epid)
{
    uint32_t node = epid_locator(epid) >> 16;

    return epid_kind(epid) == EPID_UDP ? node : node & UINT16_MAX;
}

static inline uint16_t epid_port(epid_t epid)
{
    return (uint16_t)epid_locator(epid);
}

/* Where the endpoint is, for people.  Returns @text. */
const char *epid_describe(epid_t epid, char text[EPID_TEXT_MAX]);
