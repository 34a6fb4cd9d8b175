/* Copies that memcpy does less well. */
#pragma once

#include "base/compiler.h"

#include <string.h>

void copy_long(void *restrict to, const void *restrict from, size_t length);

/* Saves the call for the few bytes that most messages have.  A NULL is fine at length 0. */
static ALWAYS_INLINE void copy_bytes(void *restrict to, const void *restrict from, size_t length)
{
    uint8_t *out = to;
    const uint8_t *in = from;

    if (likely(length - 8 <= 8)) {
        memcpy(out, in, 8);
        memcpy(out + length - 8, in + length - 8, 8);
    } else if (length > 32) {
        copy_long(out, in, length);
    } else if (length > 16) {
        memcpy(out, in, 16);
        memcpy(out + length - 16, in + length - 16, 16);
    } else if (length >= 4) {
        memcpy(out, in, 4);
        memcpy(out + length - 4, in + length - 4, 4);
    } else if (length) {
        out[0] = in[0];
        out[length / 2] = in[length / 2];
        out[length - 1] = in[length - 1];
    }
}

/* For one piece of a long run, one side of which is not in the cache: meanwhile fetches as many
 * bytes at @upcoming, which need not be valid. */
void copy_piece(void *restrict to, const void *restrict from, size_t length, uintptr_t upcoming);

/* How far past a piece @upcoming should be. */
enum { COPY_LEAD = 4 * KIB };

/* Copies to a cache-line boundary with stores that bypass the cache, where the CPU has them.  A
 * release store that follows publishes the bytes, as it would after memcpy. */
void copy_non_temporal(void *restrict to, const void *restrict from, size_t length);
