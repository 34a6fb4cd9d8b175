#include "support/unit.h"

#include <errno.h>

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
void *__real_aligned_alloc(size_t to, size_t size), *__wrap_aligned_alloc(size_t to, size_t size);

static unsigned to_allow, to_refuse, failures;

void memory_refuse(unsigned allowed, unsigned refused)
{
    to_allow = allowed;
    to_refuse = refused;
    failures = 0;
}

unsigned memory_restore(void)
{
    to_refuse = 0;
    return failures;
}

static bool is_refused(void)
{
    if (!to_refuse)
        return false;
    if (to_allow) {
        to_allow--;
        return false;
    }
    to_refuse--;
    failures++;
    errno = ENOMEM;
    return true;
}

void *__wrap_malloc(size_t size)
{
    return is_refused() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return is_refused() ? NULL : __real_realloc(old, size);
}

void *__wrap_aligned_alloc(size_t to, size_t size)
{
    return is_refused() ? NULL : __real_aligned_alloc(to, size);
}
