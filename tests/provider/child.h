/* A peer in a process of its own, which can be stopped or killed.  A case has at most one. */
#pragma once

#include "rig.h"

/* Forks, and opens a node in each process, with the other as its `peer`.  The child runs @role and
 * exits, without closing anything.  No node may be open yet, so that no thread is running. */
struct node *child_start(void (*role)(struct node *node));

/* Each process tells the other a number.  Listening makes no call to the provider. */
void tell(uint64_t number);
uint64_t hear(void);

/* Each returns once that has happened. */
void child_stop(void);
void child_resume(void);
void child_kill(void);
void child_expect_exit(void);

/* Kills the child, if there is one. */
void child_end(void);
