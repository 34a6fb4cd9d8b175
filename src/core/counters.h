#pragma once

#include "core/endpoint.h"

/* With the lock: prints what PSM2_COUNTERS asks for, on stderr. */
void counters_print(struct endpoint *ep);
