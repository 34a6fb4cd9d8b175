#ifndef MODEL_SHIM_FIRST_TOUCH_H
#define MODEL_SHIM_FIRST_TOUCH_H

#include "device.h"

/* Hands the page faults of a mapping to the engine.  Does nothing on a host that lacks userfaultfd
 * for shared memory (Linux 5.14), or forbids it.  Keeps errno. */
void first_touch_report(const struct device *device, void *address, size_t length);

#endif
