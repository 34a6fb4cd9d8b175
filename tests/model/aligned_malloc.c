/* Preloaded under Intel's library when it shares a context.  Debian's build then reads a block of
 * the heap with 32-byte aligned loads, and crashes or not by luck. */
#include <stdlib.h>

void *malloc(size_t size)
{
    return aligned_alloc(64, size);
}
