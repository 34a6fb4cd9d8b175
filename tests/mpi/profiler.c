/* The least of PMPI profilers. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init(int *argc, char ***argv)
{
    puts("profiled MPI_Init");
    return PMPI_Init(argc, argv);
}

int MPI_Finalize(void)
{
    puts("profiled MPI_Finalize");
    return PMPI_Finalize();
}
