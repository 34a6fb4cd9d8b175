#include "base/copy.h"

void copy_piece(void *restrict to, const void *restrict from, size_t length, uintptr_t upcoming)
{
    (void)upcoming;
    memcpy(to, from, length);
}

void copy_non_temporal(void *restrict to, const void *restrict from, size_t length)
{
    memcpy(to, from, length);
}

void copy_long(void *restrict to, const void *restrict from, size_t length)
{
    memcpy(to, from, length);
}
