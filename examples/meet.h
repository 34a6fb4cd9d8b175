/* PSM2 leaves it to the caller to bring processes together. This does it with a stream socket,
 * over which two of them swap the job key and their epids. Every failure ends the process. */
#ifndef MEET_H
#define MEET_H

#include <stddef.h>
#include <sys/types.h>

/* Forks, and returns a socket to the other process. @child is 0 in the child. */
int meet_fork(pid_t *child);

/* Waits for one peer at "[ADDRESS:]PORT". */
int meet_listen(const char *where);

/* Calls a peer at "HOST:PORT", which has ten seconds to start listening. */
int meet_connect(const char *where);

/* Sends @mine and receives @theirs, @size bytes each. */
void meet_swap(int peer, const void *mine, void *theirs, size_t size);

#endif
