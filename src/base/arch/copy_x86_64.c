/* Vector loops rather than memcpy, whose `rep movsb` is several times slower on some CPUs when the
 * two buffers are not aligned alike, or when the source is in another core's cache. */
#include "base/copy.h"

#include <immintrin.h>

enum { VECTOR = sizeof(__m256i), STRIDE = 4 * VECTOR, PREFETCH_AHEAD = KIB };

#define AVX2 __attribute__((target("avx2")))

static AVX2 ALWAYS_INLINE __m256i load(const uint8_t *from)
{
    return _mm256_loadu_si256((const __m256i_u *)from);
}

static AVX2 ALWAYS_INLINE void store(uint8_t *to, __m256i value, bool non_temporal)
{
    if (non_temporal)
        _mm256_stream_si256((void *)to, value);
    else
        _mm256_storeu_si256((__m256i_u *)to, value);
}

static AVX2 ALWAYS_INLINE void copy_stride(uint8_t *to, const uint8_t *from, bool non_temporal)
{
    __m256i a = load(from), b = load(from + VECTOR);
    __m256i c = load(from + 2 * VECTOR), d = load(from + 3 * VECTOR);

    store(to, a, non_temporal);
    store(to + VECTOR, b, non_temporal);
    store(to + 2 * VECTOR, c, non_temporal);
    store(to + 3 * VECTOR, d, non_temporal);
}

/* The lines to be written are prefetched, since few CPUs overlap the misses of stores well. */
static AVX2 void copy_avx2(uint8_t *to, const uint8_t *from, size_t length)
{
    size_t at = -(uintptr_t)to % VECTOR;

    if (at)
        store(to, load(from), false);
    for (; at + PREFETCH_AHEAD + STRIDE <= length; at += STRIDE) {
        prefetch_for_write(to + at + PREFETCH_AHEAD);
        prefetch_for_write(to + at + PREFETCH_AHEAD + CACHE_LINE);
        copy_stride(to + at, from + at, false);
    }
    for (; at + STRIDE < length; at += STRIDE)
        copy_stride(to + at, from + at, false);
    copy_stride(to + length - STRIDE, from + length - STRIDE, false);
}

static AVX2 void copy_piece_avx2(uint8_t *to, const uint8_t *from, size_t length,
                                 uintptr_t upcoming)
{
    size_t at = -(uintptr_t)to % VECTOR;

    store(to, load(from), false);
    for (; at + STRIDE < length; at += STRIDE, upcoming += STRIDE) {
        _mm_prefetch((const char *)upcoming, _MM_HINT_T1);
        _mm_prefetch((const char *)upcoming + CACHE_LINE, _MM_HINT_T1);
        copy_stride(to + at, from + at, false);
    }
    _mm_prefetch((const char *)upcoming, _MM_HINT_T1);
    _mm_prefetch((const char *)upcoming + CACHE_LINE, _MM_HINT_T1);
    copy_stride(to + length - STRIDE, from + length - STRIDE, false);
}

static AVX2 size_t copy_non_temporal_avx2(uint8_t *to, const uint8_t *from, size_t length)
{
    size_t at = 0;

    for (; at + STRIDE <= length; at += STRIDE)
        copy_stride(to + at, from + at, true);
    _mm_sfence();
    return at;
}

/* Inlined where the length is known to be short, its memcpy would become `rep movsq`. */
NOINLINE void copy_long(void *restrict to, const void *restrict from, size_t length)
{
    if (length >= 2 * STRIDE && __builtin_cpu_supports("avx2"))
        copy_avx2(to, from, length);
    else
        memcpy(to, from, length);
}

void copy_piece(void *restrict to, const void *restrict from, size_t length, uintptr_t upcoming)
{
    if (length >= 2 * STRIDE && __builtin_cpu_supports("avx2"))
        copy_piece_avx2(to, from, length, upcoming);
    else
        memcpy(to, from, length);
}

void copy_non_temporal(void *restrict to, const void *restrict from, size_t length)
{
    size_t done = __builtin_cpu_supports("avx2") ? copy_non_temporal_avx2(to, from, length) : 0;

    memcpy((uint8_t *)to + done, (const uint8_t *)from + done, length - done);
}
