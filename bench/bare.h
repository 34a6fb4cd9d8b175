/* With no library, messages arrive in order, untagged, at a receiver that knows their size. bare.c
 * makes a back end of that; each bare_*.c supplies the rest of backend.h, and this. */
#ifndef BARE_H
#define BARE_H

#include <stddef.h>

void bare_receive(void *data, size_t size);

#endif
