/* NetPIPE uses only its first and last ranks, and any others leave after the first size, which
 * hangs those two in a barrier. Preloaded, this gives each two ranks a world of their own, so that
 * all the ranks of a job run NetPIPE at once. It covers the calls that NetPIPE makes. */
#include <mpi.h>

static MPI_Comm pair;

static MPI_Comm narrow(MPI_Comm comm)
{
    return comm == MPI_COMM_WORLD ? pair : comm;
}

int MPI_Init(int *argc, char ***argv)
{
    int error = PMPI_Init(argc, argv), rank;

    if (error)
        return error;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return PMPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
}

int MPI_Comm_rank(MPI_Comm comm, int *rank)
{
    return PMPI_Comm_rank(narrow(comm), rank);
}

int MPI_Comm_size(MPI_Comm comm, int *size)
{
    return PMPI_Comm_size(narrow(comm), size);
}

int MPI_Barrier(MPI_Comm comm)
{
    return PMPI_Barrier(narrow(comm));
}

int MPI_Send(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    return PMPI_Send(buf, count, datatype, dest, tag, narrow(comm));
}

int MPI_Ssend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm)
{
    return PMPI_Ssend(buf, count, datatype, dest, tag, narrow(comm));
}

int MPI_Recv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
             MPI_Status *status)
{
    return PMPI_Recv(buf, count, datatype, source, tag, narrow(comm), status);
}

int MPI_Irecv(void *buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
              MPI_Request *request)
{
    return PMPI_Irecv(buf, count, datatype, source, tag, narrow(comm), request);
}
