/* Learning that a process, which need not be a child, has ended. */
#ifndef MODEL_EXIT_WATCH_H
#define MODEL_EXIT_WATCH_H

#include "loop.h"

#include <sys/types.h>

/* Put it first in the structure that the callback needs. */
struct exit_watch {
    struct watch watch;
    void (*exited)(struct watch *watch);
    pid_t pid;
    bool is_timer;
    uint64_t birth; /* if so: tells the process from a later one with its number */
};

/* Returns 0 or a negative errno.  loop_remove() ends the watch. */
int exit_watch_add(struct exit_watch *watch, pid_t pid, void (*exited)(struct watch *));
/* Whether the callback is due. */
bool exit_watch_is_due(const struct exit_watch *watch);

#endif
