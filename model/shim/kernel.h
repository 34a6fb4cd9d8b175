/* What the modelled kernel says of itself, and of the credit page. */
#ifndef MODEL_SHIM_KERNEL_H
#define MODEL_SHIM_KERNEL_H

#include <stdbool.h>

/* Whether @name is this process's smaps, and may list a device. */
bool kernel_is_smaps(const char *name);
/* Returns a descriptor for a copy that shows credit pages as the driver maps them, or -1. */
int kernel_open_smaps(const char *name, bool close_on_exec);

#endif
