/* traffic PATTERN BYTES N: MPI traffic, every word of it checked. Rank 0 prints one line.
 *   stream    for N seconds every other rank streams messages of BYTES to rank 0
 *   loaded    the last rank does so, while rank 1 plays 8-byte ping-pong with rank 0
 *   incast    N times, rank 0 asks every other rank for BYTES (with two ranks: request and reply)
 *   alltoall  N times, every rank sends BYTES to every other
 * Times are whole round trips or rounds, in ms by percentile. BYTES is a multiple of 8. */
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DATA, ASK, PING };
enum { MOST_SAMPLES = 1 << 20, STREAM_BYTES = 4 << 20, MOST_DEPTH = 64 };

#define WORLD MPI_COMM_WORLD

static int rank, size, words, samples;
static double times[MOST_SAMPLES];

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count, bytes);

    if (!memory) {
        perror("traffic");
        exit(1);
    }
    return memory;
}

static int next_rank(int after)
{
    return (after + 1) % size;
}

static uint64_t *message(uint64_t *buffers, int index)
{
    return buffers + (size_t)index * words;
}

static double megabits(uint64_t messages)
{
    return 64e-6 * words * messages;
}

static uint64_t word(int from, int to, uint64_t serial, int i)
{
    return ((uint64_t)from << 52 ^ (uint64_t)to << 40 ^ serial) * 0x9e3779b97f4a7c15 + i;
}

static void send_data(uint64_t *data, int to, uint64_t serial, MPI_Request *request)
{
    for (int i = 0; i < words; i++)
        data[i] = word(rank, to, serial, i);
    MPI_Isend(data, words, MPI_UINT64_T, to, DATA, WORLD, request);
}

static void receive_data(uint64_t *data, int from, MPI_Request *request)
{
    MPI_Irecv(data, words, MPI_UINT64_T, from, DATA, WORLD, request);
}

static void check_data(const uint64_t *data, int from, uint64_t serial)
{
    for (int i = 0; i < words; i++) {
        if (data[i] != word(from, rank, serial, i)) {
            fprintf(stderr, "traffic: wrong data at word %d of message %ld from %d\n", i,
                    (long)serial, from);
            MPI_Abort(WORLD, 3);
        }
    }
}

static void sample(double since)
{
    if (samples < MOST_SAMPLES)
        times[samples++] = 1e3 * (MPI_Wtime() - since);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_times(void)
{
    static const int per_mille[] = { 0,   100, 250, 500, 650, 750, 850, 900, 930,
                                     950, 970, 980, 990, 993, 995, 997, 998, 999 };

    qsort(times, samples, sizeof(*times), compare_times);
    printf(" samples=%d", samples);
    for (size_t i = 0; i < sizeof(per_mille) / sizeof(*per_mille); i++)
        printf(" p%g=%.4f", per_mille[i] / 10.0, times[samples * per_mille[i] / 1000]);
    printf(" p100=%.4f", times[samples - 1]);
}

/* Returns the number of requests. */
static int start_round(int round, bool all_to_all, uint64_t *in, uint64_t *out,
                       MPI_Request *requests)
{
    int count = 0;

    if (!all_to_all && rank) {
        MPI_Recv(NULL, 0, MPI_BYTE, 0, ASK, WORLD, MPI_STATUS_IGNORE);
        send_data(out, 0, round, requests);
        return 1;
    }
    for (int peer = next_rank(rank); peer != rank; peer = next_rank(peer))
        receive_data(message(in, peer), peer, &requests[count++]);
    for (int peer = next_rank(rank); peer != rank; peer = next_rank(peer)) {
        if (all_to_all)
            send_data(message(out, peer), peer, round, &requests[count++]);
        else
            MPI_Isend(NULL, 0, MPI_BYTE, peer, ASK, WORLD, &requests[count++]);
    }
    return count;
}

static void play_rounds(int count, bool all_to_all)
{
    uint64_t *in = allocate(size, 8 * words), *out = allocate(size, 8 * words);
    MPI_Request *requests = allocate(2 * size, sizeof(MPI_Request));
    double start = MPI_Wtime();

    for (int round = 0; round < count; round++) {
        double since = MPI_Wtime();

        MPI_Waitall(start_round(round, all_to_all, in, out, requests), requests,
                    MPI_STATUSES_IGNORE);
        if (all_to_all)
            MPI_Barrier(WORLD);
        sample(since);
        if (all_to_all || !rank) {
            for (int peer = next_rank(rank); peer != rank; peer = next_rank(peer))
                check_data(message(in, peer), peer, round);
        }
    }
    if (!rank) {
        printf(" mbit=%.2f", megabits((uint64_t)(size - 1) * count) / (MPI_Wtime() - start));
        print_times();
    }
    free(requests);
    free(out);
    free(in);
}

/* Every slot holds one message in flight, and an empty message closes it. */
struct stream {
    int slots;
    uint64_t *data, *serials;   /* by slot */
    MPI_Request *requests;      /* by slot, and then the ping's */
    uint64_t *posted, *on_time; /* messages, by sender */
    uint64_t received;
    double end, last_arrival;
    double ping, ping_sent; /* A ping holds the time at which it left, or -1 to end the game. */
};

static void post_slot(struct stream *stream, int slot, int sender)
{
    stream->serials[slot] = stream->posted[sender]++;
    if (rank)
        send_data(message(stream->data, slot), 0, stream->serials[slot], &stream->requests[slot]);
    else
        receive_data(message(stream->data, slot), sender, &stream->requests[slot]);
}

static void on_sent(struct stream *stream, int slot)
{
    if (MPI_Wtime() < stream->end)
        post_slot(stream, slot, rank);
    else
        MPI_Send(NULL, 0, MPI_BYTE, 0, DATA, WORLD);
}

static void on_received(struct stream *stream, int slot, const MPI_Status *status)
{
    int bytes, sender = status->MPI_SOURCE;

    MPI_Get_count(status, MPI_BYTE, &bytes);
    if (!bytes)
        return;
    stream->last_arrival = MPI_Wtime();
    check_data(message(stream->data, slot), sender, stream->serials[slot]);
    stream->on_time[sender] += stream->last_arrival < stream->end;
    stream->received++;
    post_slot(stream, slot, sender);
}

static void expect_ping(struct stream *stream)
{
    MPI_Irecv(&stream->ping, 1, MPI_DOUBLE, !rank, PING, WORLD, &stream->requests[stream->slots]);
}

static void send_ping(struct stream *stream, double value)
{
    stream->ping_sent = value;
    if (value >= 0)
        expect_ping(stream);
    if (value >= 0 || !rank)
        MPI_Send(&value, 1, MPI_DOUBLE, !rank, PING, WORLD);
}

static void on_ping(struct stream *stream)
{
    if (rank) {
        send_ping(stream, stream->ping);
        return;
    }
    if (stream->ping != stream->ping_sent) {
        fprintf(stderr, "traffic: wrong data in a ping\n");
        MPI_Abort(WORLD, 3);
    }
    sample(stream->ping_sent);
    send_ping(stream, MPI_Wtime() < stream->end ? MPI_Wtime() : -1);
}

static void complete_stream(struct stream *stream)
{
    for (;;) {
        MPI_Status status;
        int slot;

        MPI_Waitany(stream->slots + 1, stream->requests, &slot, &status);
        if (slot == MPI_UNDEFINED)
            return;
        if (slot == stream->slots)
            on_ping(stream);
        else if (rank)
            on_sent(stream, slot);
        else
            on_received(stream, slot, &status);
    }
}

static void play_stream(int seconds, bool loaded)
{
    int fitting = STREAM_BYTES / 8 / words, first_sender = loaded ? size - 1 : 1;
    int depth = fitting < 2 ? 2 : fitting > MOST_DEPTH ? MOST_DEPTH : fitting;
    int slots = depth * (rank ? rank >= first_sender : size - first_sender);
    double start = MPI_Wtime();
    struct stream stream = {
        .slots = slots,
        .data = allocate(slots + 1, 8 * words),
        .serials = allocate(slots + 1, sizeof(uint64_t)),
        .requests = allocate(slots + 1, sizeof(MPI_Request)),
        .posted = allocate(size, sizeof(uint64_t)),
        .on_time = allocate(size, sizeof(uint64_t)),
        .end = start + seconds,
    };

    for (int slot = 0; slot < slots; slot++)
        post_slot(&stream, slot, rank ? rank : first_sender + slot / depth);
    stream.requests[slots] = MPI_REQUEST_NULL;
    if (loaded && rank == 0)
        send_ping(&stream, MPI_Wtime());
    if (loaded && rank == 1)
        expect_ping(&stream);
    complete_stream(&stream);
    if (!rank) {
        printf(" mbit=%.2f", megabits(stream.received) / (stream.last_arrival - start));
        for (int sender = first_sender; sender < size; sender++) /* while all were sending */
            printf(" from%d=%.2f", sender, megabits(stream.on_time[sender]) / seconds);
        if (loaded)
            print_times();
    }
    free(stream.on_time);
    free(stream.posted);
    free(stream.requests);
    free(stream.serials);
    free(stream.data);
}

int main(int argc, char **argv)
{
    const char *pattern = argc == 4 ? argv[1] : "";
    bool loaded = !strcmp(pattern, "loaded"), streams = loaded || !strcmp(pattern, "stream");
    bool all_to_all = !strcmp(pattern, "alltoall");
    bool known = streams || all_to_all || !strcmp(pattern, "incast");

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (!known || size < 2 || (words = atoi(argv[2]) / 8) < 1 || atoi(argv[3]) < 1) {
        fprintf(stderr, "usage: mpirun -n 2+ traffic stream|loaded|incast|alltoall BYTES N\n");
        MPI_Abort(WORLD, 2);
        return 2;
    }
    for (int step = 1; step < size; step++) /* connect every pair before the clock starts */
        MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + step) % size, ASK, NULL, 0, MPI_BYTE,
                     (rank + size - step) % size, ASK, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (!rank)
        printf("%s", pattern);
    if (streams)
        play_stream(atoi(argv[3]), loaded);
    else
        play_rounds(atoi(argv[3]), all_to_all);
    if (!rank)
        printf(" verified\n");
    fflush(stdout);
    MPI_Finalize();
}
