/* talk [FILE]: rounds of checked messages between all ranks; three, or else until FILE exists.
 * Rank 0 prints the number of each round that ends, and how long it took.  With TALK_AFTER,
 * nothing is sent until the file of that name exists. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { KINDS = 4, MOST_WORDS = 75000, ROUNDS = 3, REST_US = 10000 };

/* They share a tag, so a message that is repeated or out of order fails the check. */
static const int words[KINDS] = { 1, 400, MOST_WORDS, 5000 };
static uint64_t out[KINDS][MOST_WORDS], in[KINDS][MOST_WORDS];

static uint64_t word(int from, int round, int kind, int i)
{
    return ((uint64_t)from << 48 | (uint64_t)round << 8 | kind) * 0x9e3779b97f4a7c15 + i;
}

static void check_message(const MPI_Status *status, int round, int kind)
{
    int count, i = 0;

    MPI_Get_count(status, MPI_UINT64_T, &count);
    while (i < count && in[kind][i] == word(status->MPI_SOURCE, round, kind, i))
        i++;
    if (count != words[kind] || i != count) {
        fprintf(stderr, "wrong data: round %d, kind %d, word %d of %d\n", round, kind, i, count);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

static void exchange(int rank, int to, int from, int round)
{
    MPI_Request requests[2 * KINDS];
    MPI_Status statuses[2 * KINDS];

    for (int kind = 0; kind < KINDS; kind++) {
        for (int i = 0; i < words[kind]; i++)
            out[kind][i] = word(rank, round, kind, i);
        MPI_Irecv(in[kind], MOST_WORDS, MPI_UINT64_T, from, 0, MPI_COMM_WORLD, &requests[kind]);
        MPI_Isend(out[kind], words[kind], MPI_UINT64_T, to, 0, MPI_COMM_WORLD,
                  &requests[KINDS + kind]);
    }
    MPI_Waitall(2 * KINDS, requests, statuses);
    for (int kind = 0; kind < KINDS; kind++)
        check_message(&statuses[kind], round, kind);
}

static void wait_for_file(const char *name, int rank)
{
    printf("rank %d is waiting\n", rank);
    while (access(name, F_OK))
        usleep(REST_US);
}

int main(int argc, char **argv)
{
    const char *gate = getenv("TALK_AFTER");
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    setlinebuf(stdout);
    if (gate)
        wait_for_file(gate, rank);
    /* The first contact is one-sided, as in a program that starts by gathering results. */
    if (rank == size - 1)
        MPI_Ssend(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int round = 1, goes_on = 1; goes_on; round++) {
        double start = MPI_Wtime();

        for (int step = 1; step < size; step++)
            exchange(rank, (rank + step) % size, (rank + size - step) % size, round);
        goes_on = argc > 1 ? access(argv[1], F_OK) != 0 : round < ROUNDS;
        MPI_Bcast(&goes_on, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (!rank)
            printf("round %d took %.0f ms\n", round, 1e3 * (MPI_Wtime() - start));
        usleep(REST_US); /* to spare a busy machine */
    }
    MPI_Barrier(MPI_COMM_WORLD);
    printf("rank %d of %d passed\n", rank, size);
    MPI_Finalize();
}
