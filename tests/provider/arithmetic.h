/* What atomic operations should compute, from the table in fi_atomic(3).  All types go through two
 * wide ones, so this shares no shape with the provider's code. */
#pragma once

#include "rig.h"

enum { DATATYPES = FI_UINT128 + 1, OP_DIFF = FI_MSWAP + 1, OPS, WIDEST = 32, SAMPLES = 5 };

size_t size_of(enum fi_datatype type);
bool is_defined(enum fi_datatype type, unsigned op);

/* Stores one of SAMPLES values, which have zero, both signs and, for integers, the extremes. */
void store_sample(enum fi_datatype type, unsigned sample, uint8_t *element);

void compute(enum fi_datatype type, unsigned op, uint8_t *target, const uint8_t *operand,
             const uint8_t *compare);

/* By value, since a long double has padding. */
bool are_equal(enum fi_datatype type, const uint8_t *first, const uint8_t *second);
