#include "memory.h"

#include <stdlib.h>
#include <string.h>

#include "check.h"

void *memory_new(size_t size, size_t alignment)
{
    void *memory;

    EQUAL(posix_memalign(&memory, alignment, size), 0);
    return memory;
}

void memory_free(void *memory)
{
    free(memory);
}

void memory_write(void *memory, const void *host, size_t size)
{
    memcpy(memory, host, size);
}

void memory_read(void *host, const void *memory, size_t size)
{
    memcpy(host, memory, size);
}

void memory_keep_kind(void)
{
}
