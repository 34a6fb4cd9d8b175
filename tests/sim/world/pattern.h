/* The contents of test messages. */
#pragma once

#include "base/compiler.h"

enum { PATTERN_MAX = 8 * MIB };

/* PATTERN_MAX bytes of noise, which differ for each @key. */
const uint8_t *pattern_for(uint32_t key);
