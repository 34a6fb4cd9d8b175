/* The memory that MQ buffers live in. The suite touches it only through these calls, so linking
 * another implementation of them runs the same cases on memory that the CPU cannot reach.
 */
#ifndef API_MEMORY_H
#define API_MEMORY_H

#include <stddef.h>

/* Never returns NULL. @alignment is a power of two, at most 4096. */
void *memory_new(size_t size, size_t alignment);
void memory_free(void *memory);
void memory_write(void *memory, const void *host, size_t size);
void memory_read(void *host, const void *memory, size_t size);

/* Puts this thread's further buffers in one kind of memory, for a case that needs its receives to
 * complete in the order of their messages. One into host memory does not wait for a GPU's copy.
 */
void memory_keep_kind(void);

#endif
