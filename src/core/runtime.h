/* The library's start and end in a process.  Its users are counted. */
#pragma once

#include "base/status.h"

#include <stdbool.h>

void runtime_start(void);

/* Loads the GPU's driver, and returns whether buffers may be on a GPU. */
bool runtime_has_gpu(void);

/* The last user closes the endpoints that are still open, which sets @result.  False if there was
 * no user. */
bool runtime_stop(enum status *result);
