/* Bit mixing, and a seeded generator built on it. */
#pragma once

#include <stdint.h>

/* A bijection in which every input bit reaches every output bit. */
static inline uint64_t mix64(uint64_t x)
{
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
    return x ^ x >> 32;
}

static inline uint64_t random_next(uint64_t *state)
{
    return mix64(*state += 0x9e3779b97f4a7c15);
}
