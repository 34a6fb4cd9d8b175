/* Starting the command, and leaving nothing of it behind. */
#ifndef MODEL_PROCESSES_H
#define MODEL_PROCESSES_H

#include <signal.h>
#include <sys/types.h>

/* Starts the command with the shim preloaded and the signal @mask.  The caller leaves its process
 * group to the command. */
pid_t command_start(const char *root, const sigset_t *mask);
/* An exit status as the shell gives it. */
int exit_status_of(int wait_status);
/* 0 if unknown. */
pid_t parent_of(pid_t pid);
/* The caller must be a subreaper. */
void end_descendants(void);

#endif
