/* The driver's poll method. */
#ifndef MODEL_SHIM_READINESS_H
#define MODEL_SHIM_READINESS_H

#include "device.h"

#include <time.h>

/* Returns the poll events of @device.  If there are none, @fd turns readable once that may have
 * changed. */
short device_poll(struct device *device, int fd);

/* Forgets the devices in the epoll set @fd, or the device @fd in all sets. */
void epoll_forget(int fd);

#define NO_DEADLINE INT64_MAX

/* A NULL @timeout means no deadline. */
int64_t deadline_after(const struct timespec *timeout);
/* The same for a timeout of poll's kind. */
int64_t deadline_after_ms(int timeout);
/* Nanoseconds, never negative. */
int64_t deadline_left(int64_t deadline);

#endif
