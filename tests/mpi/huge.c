/* Rank 0 sends rank 1 one message of 4,100 MiB, in which no two words are alike. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 4100 * (1024 * 1024 / sizeof(uint64_t)) };

static uint64_t pattern(size_t index)
{
    return (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static void send_words(uint64_t *words)
{
    for (size_t i = 0; i < WORDS; i++)
        words[i] = pattern(i);
    MPI_Send(words, WORDS, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
}

/* The buffer has room for one word more, which must stay 0. */
static void receive_words(uint64_t *words)
{
    MPI_Status status;
    size_t right = 0;
    int count;

    MPI_Recv(words, WORDS + 1, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &count);
    while (right < WORDS && words[right] == pattern(right))
        right++;
    if (count != WORDS || right != WORDS || words[WORDS]) {
        fprintf(stderr, "%d words came, and the first %zu are right\n", count, right);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    uint64_t *words = calloc(WORDS + 1, sizeof(*words));
    int rank;

    if (!words)
        return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    (rank ? receive_words : send_words)(words);
    free(words);
    printf("rank %d of 2 passed\n", rank);
    return MPI_Finalize();
}
