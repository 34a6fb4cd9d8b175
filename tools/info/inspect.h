/* psm2-info --pid: the endpoints of a running process. */
#pragma once

#include "base/inquiry.h"

#include <sys/types.h>

/* inspect.c */

/* Prints them, and returns the exit status. */
int inspect(const char *pid_text, bool json);

/* process.c: these exit with a message if the process cannot be asked. */

struct process {
    pid_t pid;
    pid_t own_pid; /* in its own pid namespace */
    bool is_stopped;
};

/* Makes sure that it exists, and is this user's. */
struct process process_find(pid_t pid);

/* Moves this program into its network namespace, to which abstract sockets belong. */
void process_join_network(const struct process *process);

/* show.c: each report is as base/inquiry.h says. */

void show_text(pid_t pid, char *const *reports, unsigned count);
void show_json(pid_t pid, char *const *reports, unsigned count);
