#include "world/pattern.h"

#include "base/random.h"

enum { STARTS = 65521, STRIDE = 257 };

const uint8_t *pattern_for(uint32_t key)
{
    static uint64_t noise[(PATTERN_MAX + STARTS) / sizeof(uint64_t) + 1];
    static uint64_t random;

    if (!random) {
        for (size_t i = 0; i < ARRAY_SIZE(noise); i++)
            noise[i] = random_next(&random);
    }
    return (const uint8_t *)noise + (uint64_t)key * STRIDE % STARTS;
}
