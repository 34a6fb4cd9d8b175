/* What every unit test includes: CMocka, seeded choices, and allocations that fail on demand. */
#pragma once

#include "base/compiler.h"
#include "base/random.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#undef fail /* the library has a function of that name */

static inline uint32_t random_below(uint64_t *state, uint32_t bound)
{
    return (uint32_t)(random_next(state) % bound);
}

/* These govern malloc, calloc, realloc and aligned_alloc, in the layers and in the test. */

/* Lets @allowed allocations succeed, makes the next @refused fail, and lets the rest succeed. */
void memory_refuse(unsigned allowed, unsigned refused);

/* Stops refusing, and returns how many allocations failed since memory_refuse(). */
unsigned memory_restore(void);
