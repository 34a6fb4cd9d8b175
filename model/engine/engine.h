/* The process that plays every driver, adapter and switch, on one thread. */
#ifndef MODEL_ENGINE_H
#define MODEL_ENGINE_H

#include <signal.h>
#include <sys/types.h>

/* Runs the command until it or @front ends, and returns the exit status.  The blocked @signals are
 * passed on to the command, which starts with @command_mask. */
int engine_run(pid_t front, const sigset_t *signals, const sigset_t *command_mask);

#endif
