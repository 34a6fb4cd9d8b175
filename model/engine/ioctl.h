/* The driver's ioctls. */
#ifndef MODEL_IOCTL_H
#define MODEL_IOCTL_H

#include "faults.h"
#include "file.h"

struct call {
    struct file *file;
    pid_t pid;
    uint64_t request, argument;
    int64_t started;
    enum strike strike;
};

enum { CALL_WAITS = 1 };

/* These return 0, a negative errno, or CALL_WAITS if the second must be called again later. */
int ioctl_start(struct call *call);
int ioctl_serve(const struct call *call);

#endif
