/* The PIO send ring.
 *
 * Plain memory does not tell when it is written, so every free qword holds a random filler, and a
 * packet is complete once none of its qwords does.  The two aliases are separate memory, which
 * shows which of them a store went through. */
#ifndef MODEL_PIO_H
#define MODEL_PIO_H

#include "context.h"

void pio_init(struct context *context);
/* Sends the complete packets at the head of the ring. */
void pio_drain(struct context *context);
/* Looks for stores where there may be none. */
void pio_inspect(struct context *context);
void pio_force_return(struct context *context);
void pio_halt(struct context *context);
void pio_reset(struct context *context);

#endif
