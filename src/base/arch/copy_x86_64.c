#include "base/copy.h"

#include <emmintrin.h>

void copy_streaming(void *restrict to, const void *restrict from, size_t length)
{
    __m128i *out = to;
    const __m128i *in = from;

    for (; length >= CACHE_LINE; length -= CACHE_LINE, in += 4, out += 4) {
        __m128i a = _mm_loadu_si128(in), b = _mm_loadu_si128(in + 1);
        __m128i c = _mm_loadu_si128(in + 2), d = _mm_loadu_si128(in + 3);

        _mm_stream_si128(out, a);
        _mm_stream_si128(out + 1, b);
        _mm_stream_si128(out + 2, c);
        _mm_stream_si128(out + 3, d);
    }
    memcpy((void *)out, (const void *)in, length);
    _mm_sfence();
}
