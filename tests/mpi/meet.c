/* Usage: meet [spawn HOST RANKS | accept FILE | connect FILE]
 * Each rank prints where it is and what it does on the loss of a peer. With arguments the job then
 * meets another, which it spawns or finds through FILE, and every rank trades data with every rank
 * of that. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WORDS = 50000 };

static int rank;

static MPI_Comm spawn(const char *program, const char *host, int ranks)
{
    char *arguments[] = { (char *)"two words", NULL };
    MPI_Comm other;
    MPI_Info info;

    MPI_Info_create(&info);
    MPI_Info_set(info, "host", host);
    MPI_Comm_spawn(program, arguments, ranks, info, 0, MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    return other;
}

static MPI_Comm accept_at(const char *path)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;

    if (!rank) {
        MPI_Open_port(MPI_INFO_NULL, port);
        if (symlink(port, path)) /* which appears whole */
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    return other;
}

static MPI_Comm connect_at(const char *path)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other;

    while (readlink(path, port, sizeof(port) - 1) < 0)
        usleep(10000);
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    return other;
}

static void trade(MPI_Comm other)
{
    static int out[WORDS], in[WORDS];
    int peers;

    MPI_Comm_remote_size(other, &peers);
    for (int i = 0; i < WORDS; i++)
        out[i] = i + rank;
    for (int peer = 0; peer < peers; peer++) {
        MPI_Sendrecv(out, WORDS, MPI_INT, peer, 0, in, WORDS, MPI_INT, peer, 0, other,
                     MPI_STATUS_IGNORE);
        for (int i = 0; i < WORDS; i++)
            if (in[i] != i + peer)
                MPI_Abort(MPI_COMM_WORLD, 1);
    }
    printf("traded with %d\n", peers);
    MPI_Comm_disconnect(&other);
}

int main(int argc, char **argv)
{
    char host[64] = "";
    MPI_Comm other;

    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    gethostname(host, sizeof(host) - 1);
    const char *on_loss = getenv("PSM2_ON_PEER_LOST");

    printf("rank %d on %s will %s\n", rank, host, on_loss ? on_loss : "do as preset");
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL && (argc != 2 || strcmp(argv[1], "two words") != 0))
        MPI_Abort(MPI_COMM_WORLD, 1);
    if (argc == 4 && !strcmp(argv[1], "spawn"))
        other = spawn(argv[0], argv[2], (int)strtol(argv[3], NULL, 10));
    else if (argc == 3)
        other = strcmp(argv[1], "accept") ? connect_at(argv[2]) : accept_at(argv[2]);
    if (other != MPI_COMM_NULL)
        trade(other);
    return MPI_Finalize();
}
