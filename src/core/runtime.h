/* The library's start and end in a process.  Its users are counted. */
#pragma once

#include "base/status.h"

#include <stdbool.h>

void runtime_start(void);

/* The last user closes the endpoints that are still open, which sets @result.  False if there was
 * no user. */
bool runtime_stop(enum status *result);
