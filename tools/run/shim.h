/* What the shim's files share. None of it is exported into the programs that load the shim. */
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Returns a handle that searches the loaded library at @address and those it needs, or NULL. */
void *library_open_at(const void *address);

/* The definition of @name that the shim hides from the code at @caller. Exits if there is none. */
void *library_find_next(const char *name, const void *caller);

/* Returns a handle that searches this process's MPI, however that was loaded, or NULL. */
void *library_open_mpi(void);

/* Whether Open MPI's mtl psm2 has looked for an adapter. */
bool mtl_psm2_has_looked(void);

/* The process's calls of psm2_ep_open(), and its successful opens and closes. */
struct endpoint_counts {
    unsigned tried, opened, closed;
};
struct endpoint_counts endpoint_count(void);

#pragma GCC visibility pop
