/* An MPI job for psm2-info --pid to look at.  Rank 0 writes its pid and the last rank's to a file,
 * and waits for a message that the last rank sends once that file is gone. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { AWAITED = 0x70 };

int main(int argc, char **argv)
{
    int rank, size, last_pid = getpid();

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Bcast(&last_pid, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    if (rank == 0) {
        FILE *file = fopen(argv[1], "w");

        if (!file || fprintf(file, "%d %d\n", (int)getpid(), last_pid) < 0 || fclose(file))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, size - 1, AWAITED, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == size - 1) {
        while (!access(argv[1], F_OK))
            usleep(10000);
        MPI_Send(NULL, 0, MPI_BYTE, 0, AWAITED, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
