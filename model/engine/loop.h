/* Waiting for descriptors. */
#ifndef MODEL_LOOP_H
#define MODEL_LOOP_H

#include <stdbool.h>
#include <stdint.h>

/* Put it first in the structure that the callback needs. */
struct watch {
    int fd;
    void (*readable)(struct watch *watch);
};

void loop_init(void);
void loop_add(struct watch *watch, int fd, void (*readable)(struct watch *));
/* Closes the descriptor too. */
void loop_remove(struct watch *watch);
/* Waits up to @timeout, which may be NEVER, serves one watch, and returns whether it did. */
bool loop_serve(int64_t timeout);
/* Whether any of the poll @events, or a hang-up, is pending. */
bool watch_pending(const struct watch *watch, short events);

#endif
