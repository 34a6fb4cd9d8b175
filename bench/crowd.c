/* Usage: crowd BYTES ROUNDS
 * All-to-alls among many ranks, with the data checked.  Rank 0 prints a line of JSON. */
#include <err.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PAGE_WORDS = 4096 / sizeof(uint64_t) };

static int rank, ranks;

/* A figure of /proc, in KiB. */
static double read_kib(const char *path, const char *key)
{
    FILE *file = fopen(path, "r");
    char line[256];

    while (file && fgets(line, sizeof(line), file)) {
        if (!strncmp(line, key, strlen(key))) {
            fclose(file);
            return strtod(line + strlen(key), NULL);
        }
    }
    errx(1, "%s has no line with '%s'", path, key);
}

static double mean_mib(const char *path, const char *key)
{
    double mine = read_kib(path, key), sum;

    MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum / ranks / 1024;
}

static uint64_t stamp(int from, int to, int round)
{
    return (uint64_t)from << 40 | (uint64_t)to << 20 | (uint64_t)round;
}

static void exchange(uint64_t *out, uint64_t *in, int words, int round)
{
    for (int peer = 0; peer < ranks; peer++) {
        for (int at = 0; at < words; at += PAGE_WORDS)
            out[(size_t)peer * words + at] = stamp(rank, peer, round);
    }
    MPI_Alltoall(out, words, MPI_UINT64_T, in, words, MPI_UINT64_T, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        for (int at = 0; at < words; at += PAGE_WORDS) {
            if (in[(size_t)peer * words + at] != stamp(peer, rank, round))
                errx(1, "wrong data from rank %d", peer);
        }
    }
}

static double time_rounds(uint64_t *out, uint64_t *in, int words, int first, int count)
{
    double start = MPI_Wtime();

    for (int round = first; round < first + count; round++)
        exchange(out, in, words, round);
    MPI_Barrier(MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / count;
}

int main(int argc, char **argv)
{
    struct timespec started;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    clock_gettime(CLOCK_MONOTONIC, &started);
    int words = argc == 3 ? atoi(argv[1]) / (int)sizeof(uint64_t) : 0;
    int rounds = argc == 3 ? atoi(argv[2]) : 0;

    if (words < 1 || rounds < 1)
        errx(2, "usage: crowd BYTES ROUNDS");
    uint64_t *out = calloc((size_t)2 * ranks * words, sizeof(*out));

    if (!out)
        err(1, "buffers");
    uint64_t *in = out + (size_t)ranks * words;
    double first = time_rounds(out, in, words, 0, 1),
           later = time_rounds(out, in, words, 1, rounds);
    double shared = mean_mib("/proc/self/smaps_rollup", "Pss_Shmem:");
    double mapped = mean_mib("/proc/self/status", "VmSize:");

    if (!rank)
        printf("{\"started_at\": %ld.%09ld, \"first_s\": %g, \"later_s\": %g, \"shared_mib\": %g, "
               "\"mapped_mib\": %g}\n",
               (long)started.tv_sec, started.tv_nsec, first, later, shared, mapped);
    free(out);
    return MPI_Finalize();
}
