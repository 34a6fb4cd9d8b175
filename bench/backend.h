/* What the benchmark asks of a messaging library, between two processes. Each backend_*.c
 * implements it as thinly as its library allows. Every failure ends the process. */
#ifndef BACKEND_H
#define BACKEND_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_PENDING = 10000 };

/* Returns this process's side, 0 or 1: @side, unless the library's launcher has decided. */
int backend_start(int side);
/* May use the meeting place (meeting.h). */
void backend_connect(void);
/* Optional: brings in bystanders, if the environment asks for them. */
__attribute__((weak)) void backend_add_silent_peers(void);
void backend_close(void);
/* The version or file of the library in use. */
const char *backend_identity(void);

void backend_send(uint32_t tag, const void *data, size_t size);
void backend_post_send(uint32_t tag, const void *data, size_t size);
void backend_post_receive(uint32_t tag, void *data, size_t size);
/* Completes all that was posted, which is at most MAX_PENDING operations. */
void backend_wait(void);
void backend_progress(void);

#endif
