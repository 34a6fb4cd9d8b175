/* The heap, watched by linker wrapping: allocations are counted, and can be made to fail. */
#pragma once

#include "base/compiler.h"

/* For the tests' own needs: it never fails.  free() frees it. */
void *memory_take(size_t bytes);

/* From now on an allocation fails whenever @refuses, if not NULL, says so. */
void memory_set_judge(bool (*refuses)(void *context), void *context);

/* Sets a judge that refuses every allocation. */
void memory_refuse_all(void);

size_t memory_blocks_in_use(void);
size_t memory_bytes_in_use(void);
