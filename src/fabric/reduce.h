/* The arithmetic of atomic operations. */
#pragma once

#include "fabric/wire.h"

/* The bytes of one element, or 0 unless @opcode can do @op on @datatype. */
size_t reduce_element_size(enum rma_opcode opcode, unsigned datatype, unsigned op);

/* For a valid combination.  No array need be aligned, and @compare is read only by an operation
 * that compares.  An element that is to keep its value is not written. */
void reduce_apply(unsigned datatype, unsigned op, uint8_t *target, const uint8_t *operand,
                  const uint8_t *compare, size_t bytes);
