/* Usage: interlude COMMAND
 * Two ranks trade a message. Rank 0 then runs the shell command, and they trade another. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void trade(int rank, int round)
{
    int got = -1;

    if (!rank)
        MPI_Send(&round, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&got, 1, MPI_INT, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank)
        MPI_Send(&round, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    if (got != round)
        MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    trade(rank, 1);
    if (!rank && (argc != 2 || system(argv[1])))
        MPI_Abort(MPI_COMM_WORLD, 2);
    trade(rank, 2);
    printf("rank %d came through\n", rank);
    return MPI_Finalize();
}
