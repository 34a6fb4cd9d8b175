/* A route holds a header's per-peer bytes, placed so that few instructions put them in a packet:
 *
 *   31:0   the LRH's first word and the DLID, as on the wire
 *   34:32  subcontext     39:35  service channel     47:40  context
 *   63:48  the SLID, as on the wire */
#pragma once

#include "hal_gen1/context.h"

#include <string.h>

enum { ROUTE_SUBCONTEXT_SHIFT = 32, ROUTE_CHANNEL_SHIFT = 35, ROUTE_CONTEXT_SHIFT = 40 };
#define ROUTE_LRH UINT64_C(0xffff0000ffffffff)
#define ROUTE_CONTEXTS UINT64_C(0x0000ff0700000000)

static ALWAYS_INLINE uint64_t load_qword(const void *from)
{
    uint64_t value;

    memcpy(&value, from, sizeof(value));
    return value;
}

/* Writes the first block of an eager packet, with one store for each qword, so that @to may be in
 * the PIO ring. */
static ALWAYS_INLINE void gen1_write_lead(volatile uint64_t *to, const struct gen1_stamp *stamp,
                                          uint64_t route, const struct hal_header *header,
                                          uint32_t length)
{
    const uint64_t engine_bits = (uint64_t)KDETH_SOFTWARE << 32 | UINT32_MAX;
    uint32_t dwords = (length + 4 * LRH_EMPTY_DWORDS + 3) / 4;

    to[0] = stamp->pbc[route >> ROUTE_CHANNEL_SHIFT & (SERVICE_LEVELS - 1)] + dwords + 1;
    to[1] = (route & ROUTE_LRH) | (uint64_t)htobe16(dwords) << 32;
    to[2] = stamp->bth | (route & ROUTE_CONTEXTS) << 16 | header->opcode;
    to[3] = (load_qword(&header->psn) & engine_bits) | (uint64_t)KDETH_VERSION << 32;
    to[4] = stamp->job_key | (uint64_t)header->word[0] << 32;
    to[5] = load_qword(&header->word[1]);
    to[6] = load_qword(&header->word[3]);
    to[7] = load_qword(&header->word[5]);
}
