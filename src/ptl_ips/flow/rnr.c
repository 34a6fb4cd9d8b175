#include "ptl_ips/flow/rnr.h"

enum { CODES = 32 };

/* In steps of 10 us: 1, 2, 3, 4, 6, 8, 12, 16 and so on, with code 0 after code 31. */
uint64_t rnr_code_time(unsigned code)
{
    unsigned rank = (code + CODES - 1) % CODES + 1;
    uint64_t steps = rank == 1 ? 1 : (uint64_t)(2 + rank % 2) << (rank / 2 - 1);

    return steps * 10 * MICROSECOND;
}

unsigned rnr_code_for(uint64_t time, uint32_t scale)
{
    unsigned code = 1;

    while (code < CODES && rnr_code_time(code) < time * scale)
        code++;
    return code % CODES;
}
