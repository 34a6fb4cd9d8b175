/* Paths of the driver lead into a tree of ordinary files, one for each node. */
#ifndef MODEL_SHIM_PATHS_H
#define MODEL_SHIM_PATHS_H

#include <limits.h>
#include <stdbool.h>

struct path {
    char text[PATH_MAX];
};

/* For calls that read no contents.  All trees have the same shape, so the caller need not become a
 * node.  Returns @name itself if it is not the driver's. */
const char *path_shape(const char *name, struct path *room);
/* For calls that may read contents.  Returns NULL and sets errno if the caller can have no node. */
const char *path_contents(const char *name, struct path *room);
/* Turns a path in a tree back, in place, into what the caller knows. */
void path_restore(char *name);
/* N for /dev/hfi1_N, otherwise -1. */
int path_unit(const char *name);

#endif
