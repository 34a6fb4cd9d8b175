/* Above four ranks, HPC Challenge's RandomAccess keeps four wildcard receives open, and takes any
 * that is complete.  It may thus see the last "finished" before updates that came earlier, and it
 * then discards those, over any transport.  Preloaded, this hands it the receives in the order in
 * which it posted them, so that every error it finds is the library's. */
#include <mpi.h>

/* It posts each receive again as soon as it has taken it, so they take turns. */
static int oldest;

int MPI_Testany(int count, MPI_Request array_of_requests[], int *index, int *flag,
                MPI_Status *status)
{
    int error = PMPI_Test(&array_of_requests[oldest], flag, status);

    *index = *flag ? oldest : MPI_UNDEFINED;
    if (*flag)
        oldest = (oldest + 1) % count;
    return error;
}

int MPI_Waitany(int count, MPI_Request array_of_requests[], int *index, MPI_Status *status)
{
    *index = oldest;
    oldest = (oldest + 1) % count;
    return PMPI_Wait(&array_of_requests[*index], status);
}

/* This ends a run, and the next one posts its receives from the first. */
int MPI_Cancel(MPI_Request *request)
{
    oldest = 0;
    return PMPI_Cancel(request);
}
