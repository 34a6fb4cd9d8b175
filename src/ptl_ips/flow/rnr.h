/* InfiniBand's 5-bit codes for how long a receiver that is not ready wants its sender to wait. */
#pragma once

#include "base/timer.h"

#define RNR_WAIT MILLISECOND

uint64_t rnr_code_time(unsigned code);

/* The shortest code that lasts @time on a timer that runs @scale times too fast; else the longest.
 */
unsigned rnr_code_for(uint64_t time, uint32_t scale);
