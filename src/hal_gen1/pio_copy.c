/* The stores are volatile, or the compiler could make a memcpy of them, which may write a byte
 * twice or in pieces that the adapter refuses. */
#include "hal_gen1/route.h"

#include <immintrin.h>

static void copy_by_8(volatile void *to, const void *from, size_t blocks)
{
    volatile uint64_t *out = to;

    for (const uint8_t *in = from; blocks--; in += BLOCK, out += 8) {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            out[i] = load_qword(in + 8 * i);
    }
}

static void copy_by_16(volatile void *to, const void *from, size_t blocks)
{
    volatile __m128i *out = to;

    for (const __m128i_u *in = from; blocks--; in += 4, out += 4) {
        out[0] = _mm_loadu_si128(in);
        out[1] = _mm_loadu_si128(in + 1);
        out[2] = _mm_loadu_si128(in + 2);
        out[3] = _mm_loadu_si128(in + 3);
    }
}

__attribute__((target("avx2"))) static void copy_by_32(volatile void *to, const void *from,
                                                       size_t blocks)
{
    volatile __m256i *out = to;

    for (const __m256i_u *in = from; blocks--; in += 2, out += 2) {
        out[0] = _mm256_loadu_si256(in);
        out[1] = _mm256_loadu_si256(in + 1);
    }
}

__attribute__((target("avx512f"))) static void copy_by_64(volatile void *to, const void *from,
                                                          size_t blocks)
{
    volatile __m512i *out = to;

    for (const uint8_t *in = from; blocks--; in += BLOCK)
        *out++ = _mm512_loadu_si512(in);
}

gen1_block_copy *gen1_choose_copy(unsigned max_width)
{
    if (max_width >= 64 && __builtin_cpu_supports("avx512f"))
        return copy_by_64;
    if (max_width >= 32 && __builtin_cpu_supports("avx2"))
        return copy_by_32;
    return max_width >= 16 ? copy_by_16 : copy_by_8;
}
