/* Stands for a libmpi that calls itself $LIBMPI_VERSION, as far as psm2-run's shim can see. */
#include "ompi_abi.h"

#include <stdio.h>
#include <stdlib.h>

int PMPI_Get_library_version(char *text, int *length);
void add_peers(const char *pml, bool usual_layout);

struct pml mca_pml;
struct datatype ompi_mpi_byte, ompi_mpi_double;
struct request ompi_request_empty = { .completion = REQUEST_COMPLETED,
                                      .state = REQUEST_ACTIVE,
                                      .fortran_handle = 1 };

int PMPI_Get_library_version(char *text, int *length)
{
    *length = snprintf(text, 256, "%s", getenv("LIBMPI_VERSION"));
    return 0;
}

/* Weak, so that no compiler binds the calls below to it. */
__attribute__((weak)) int mca_pml_base_pml_check_selected(const char *name, void *peers,
                                                          size_t count)
{
    return name && peers == &mca_pml ? (int)count : -1;
}

/* Adds peers twice, as a job that spawns does, and prints what came of it. */
void add_peers(const char *pml, bool usual_layout)
{
    if (usual_layout)
        ompi_mpi_double = (struct datatype){ .flags = TYPE_IS_CONTIGUOUS, .size = 8, .true_ub = 8 };
    if (mca_pml_base_pml_check_selected(pml, &mca_pml, 3) != 3 ||
        mca_pml_base_pml_check_selected(pml, &mca_pml, 4) != 4)
        abort();
    puts(mca_pml.isend_init ? "replaced" : "untouched");
}
