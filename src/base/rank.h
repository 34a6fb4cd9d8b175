/* A process's rank in its job.  It serves only to name the process for people. */
#pragma once

#include "base/compiler.h"

#define RANK_UNKNOWN UINT32_MAX

/* From the launcher's variables, or RANK_UNKNOWN. */
uint32_t rank_from_launcher(void);
