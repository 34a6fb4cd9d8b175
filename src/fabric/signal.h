/* How a queue or a counter tells of news: by a condition variable for callers who sleep in the
 * provider, and by a descriptor for those who asked for FI_WAIT_FD. */
#pragma once

#include "fabric/fabric.h"

#include <pthread.h>

struct signal {
    pthread_mutex_t mutex; /* which also guards its owner's state */
    pthread_cond_t changed;
    enum fi_wait_obj kind;
    int fd;         /* or -1 */
    bool is_raised; /* the descriptor is readable */
};

/* Returns 0 or a negative error. */
int signal_init(struct signal *signal, enum fi_wait_obj kind);
void signal_fini(struct signal *signal);

/* With the mutex. */
void signal_raise(struct signal *signal);
void signal_lower(struct signal *signal);

/* Without it: sleeps until @is_over, which is called with it.  False at the deadline. */
bool signal_await(struct signal *signal, bool (*is_over)(void *subject), void *subject,
                  uint64_t deadline);

/* For libfabric's timeout in milliseconds, of which a negative one is none. */
uint64_t signal_deadline(int timeout);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int signal_control(const struct signal *signal, int command, void *argument);
