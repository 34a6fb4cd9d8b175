/* What the shim's files share. None of it is exported into the programs that load the shim. */
#pragma once

#include "fabric/census.h"

#include <stdbool.h>

#define PROVIDER "anypsm"

#pragma GCC visibility push(hidden)

/* Returns a handle that searches the loaded library at @address and those it needs, or NULL. */
void *library_open_at(const void *address);

/* The definition of @name that the shim hides from the code at @caller. Exits if there is none. */
void *library_find_next(const char *name, const void *caller);

void *library_find_variable(void *library, const char *name);

/* Returns a handle of a loaded library whose name starts with @prefix and that has @symbol, or
 * NULL. */
void *library_open_loaded(const char *prefix, const char *symbol);

/* Returns a handle that searches this process's MPI, however that was loaded, or NULL. */
void *library_open_mpi(void);

/* What MPI_Get_library_version() says. */
const char *library_mpi_version(void *mpi);

/* As RELEASE() makes it; 0 if @version is not that of an Open MPI. */
#define RELEASE(major, minor, patch) (((major) << 16) + ((minor) << 8) + (patch))
unsigned long open_mpi_release(const char *version);

/* Such as "ch4:ucx ofi"; empty if @version is not that of an MPICH or an MVAPICH. */
struct mpich_device {
    char name[32];
};
struct mpich_device mpich_device(const char *version);

/* Whether Open MPI's mtl psm2 has looked for an adapter. */
bool mtl_psm2_has_looked(void);

/* The endpoints of psm2_ep_open(), and those of the provider. */
struct endpoint_counts endpoint_count(void);
struct endpoint_counts provider_count_endpoints(void);

/* A variable as the process sees it, empty if unset; and without our defaults, NULL if unset. */
const char *variable(const char *name);
char *variable_of_user(const char *name);

/* Only for choose_for_mpi(). Both strings are kept. */
void variable_set_default(const char *name, const char *value);

/* Sets the defaults for the MPI that has asked for the variable @question. False if none has. */
bool choose_for_mpi(const char *question);

/* The value of one of MPICH's variables, which has several prefixes; empty if unset. */
const char *mpich_setting(const char *name);

/* Whether it was started --with-ft, which needs pml ob1 and ranks that outlive a lost peer. */
bool open_mpi_tolerates_faults(void);

/* With a key file, ends a process whose MPI has taken another transport. */
void refuse_to_go_in_the_clear(void);

void btl_ofi_skip_sleep(void);
void osc_rdma_guard_windows(void);

bool provider_is_installed(void);

enum libfabric_state { LIBFABRIC_NOT_LOADED, LIBFABRIC_TOO_OLD, LIBFABRIC_SUITS };
enum libfabric_state libfabric_state(void);

/* What stands for FI_PROVIDER_PATH, given that, LD_LIBRARY_PATH and FI_PROVIDER. All may be NULL.
 */
char *provider_search_path(char *given, const char *library_path, const char *providers);

#pragma GCC visibility pop
