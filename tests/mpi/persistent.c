/* Sends datatypes of several shapes by every call that Open MPI builds on persistent sends, and
 * compares what arrives with what MPI_Pack() makes of the same data. Each fault gets a line. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know persistent requests */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_RANKS = 4, LONGEST = 40000, SPAN = 4 * LONGEST * (MAX_RANKS + 1) };
enum { STARTS = 3, TAG = 5 };

struct shape {
    const char *name;
    MPI_Datatype type;
    int count;
};

static int outgoing[SPAN], incoming[SPAN], expected[SPAN], scratch[SPAN];
static int rank, ranks, left, right, faults, generation;

static void fill(int *array, int sender, int version, const struct shape *shape)
{
    MPI_Aint lb, extent;

    MPI_Type_get_extent(shape->type, &lb, &extent);
    for (size_t i = 0; i < (lb + extent * shape->count * ranks) / sizeof(int); i++)
        array[i] = (int)(i * 2654435761U + sender * 1000003U + version);
}

/* Every rank refills as often as every other, so they agree on the generation. */
static void refill(const struct shape *shape)
{
    fill(outgoing, rank, ++generation, shape);
}

static int ints_in(const struct shape *shape)
{
    int size;

    MPI_Type_size(shape->type, &size);
    return size / (int)sizeof(int) * shape->count;
}

static int bytes_spanned(const struct shape *shape)
{
    MPI_Aint lb, extent;

    MPI_Type_get_extent(shape->type, &lb, &extent);
    return (int)extent * shape->count;
}

static void report(bool holds, const char *call, const struct shape *shape)
{
    if (holds)
        return;
    printf("rank %d: %s is wrong for %s, of %d ints\n", rank, call, shape->name, ints_in(shape));
    faults++;
}

/* @data must be the @block'th message's worth of what @sender had in generation @version. */
static void check(const char *call, const struct shape *shape, const int *data, int sender,
                  int version, int block)
{
    int bytes = 0;

    fill(scratch, sender, version, shape);
    MPI_Pack((char *)scratch + (size_t)block * bytes_spanned(shape), shape->count, shape->type,
             expected, sizeof(expected), &bytes, MPI_COMM_WORLD);
    report(!memcmp(data, expected, bytes), call, shape);
}

static void send_repeatedly(const char *call, const struct shape *shape, MPI_Request *send)
{
    for (int i = 0; i < STARTS; i++) {
        MPI_Request receive;
        MPI_Status status;
        int count;

        refill(shape);
        MPI_Irecv(incoming, SPAN, MPI_INT, left, TAG, MPI_COMM_WORLD, &receive);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Start(send);
        MPI_Wait(send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        report(count == ints_in(shape), call, shape);
        check(call, shape, incoming, left, generation, 0);
    }
    MPI_Request_free(send);
}

/* The request must outlive the type that it was made with. */
static void persistent_send(const char *call, __typeof__(MPI_Send_init) init,
                            const struct shape *shape)
{
    MPI_Datatype copy;
    MPI_Request send;

    MPI_Type_dup(shape->type, &copy);
    init(outgoing, shape->count, copy, right, TAG, MPI_COMM_WORLD, &send);
    MPI_Type_free(&copy);
    send_repeatedly(call, shape, &send);
}

static void send_from_absolute_address(const struct shape *shape)
{
    MPI_Datatype absolute;
    MPI_Request send;
    MPI_Aint address;

    MPI_Get_address(outgoing, &address);
    MPI_Type_create_hindexed(1, &shape->count, &address, shape->type, &absolute);
    MPI_Type_commit(&absolute);
    MPI_Send_init(MPI_BOTTOM, 1, absolute, right, TAG, MPI_COMM_WORLD, &send);
    send_repeatedly("MPI_Send_init from MPI_BOTTOM", shape, &send);
    MPI_Type_free(&absolute);
}

static void restart_before_any_receive(const struct shape *shape)
{
    const char *call = "MPI_Bsend_init before its receives";
    MPI_Request send;

    MPI_Bsend_init(outgoing, shape->count, shape->type, right, TAG, MPI_COMM_WORLD, &send);
    for (int i = 0; i < STARTS; i++) {
        refill(shape);
        MPI_Startall(1, &send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&send);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int age = STARTS - 1; age >= 0; age--) {
        MPI_Recv(incoming, SPAN, MPI_INT, left, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check(call, shape, incoming, left, generation - age, 0);
    }
}

static void start_several_kinds_at_once(const struct shape *shape)
{
    int ints = ints_in(shape);
    MPI_Request all[6];

    for (size_t i = 0; i < 3; i++) {
        MPI_Recv_init(&incoming[i * ints], ints, MPI_INT, left, TAG, MPI_COMM_WORLD, &all[i]);
        (i < 2 ? MPI_Bsend_init : MPI_Send_init)(outgoing, shape->count, shape->type, right, TAG,
                                                 MPI_COMM_WORLD, &all[3 + i]);
    }
    for (int start = 0; start < STARTS; start++) {
        refill(shape);
        MPI_Startall(6, all);
        MPI_Waitall(6, all, MPI_STATUSES_IGNORE);
        for (size_t i = 0; i < 3; i++)
            check("MPI_Startall", shape, &incoming[i * ints], left, generation, 0);
    }
    for (size_t i = 0; i < 6; i++)
        MPI_Request_free(&all[i]);
}

static void check_blocks(const char *call, const struct shape *shape)
{
    for (int sender = 0; sender < ranks; sender++)
        check(call, shape, &incoming[(size_t)sender * ints_in(shape)], sender, generation, rank);
}

static void all_to_all(const struct shape *shape)
{
    int ints = ints_in(shape), out_counts[MAX_RANKS], in_counts[MAX_RANKS];
    int out_at[MAX_RANKS], in_at[MAX_RANKS], out_byte[MAX_RANKS], in_byte[MAX_RANKS];
    MPI_Datatype out_types[MAX_RANKS], in_types[MAX_RANKS];

    for (int i = 0; i < ranks; i++) {
        out_types[i] = shape->type;
        out_counts[i] = shape->count;
        out_at[i] = i * shape->count;
        out_byte[i] = i * bytes_spanned(shape);
        in_types[i] = MPI_INT;
        in_counts[i] = ints;
        in_at[i] = i * ints;
        in_byte[i] = i * ints * (int)sizeof(int);
    }
    refill(shape);
    MPI_Alltoall(outgoing, shape->count, shape->type, incoming, ints, MPI_INT, MPI_COMM_WORLD);
    check_blocks("MPI_Alltoall", shape);
    refill(shape);
    MPI_Alltoallv(outgoing, out_counts, out_at, shape->type, incoming, in_counts, in_at, MPI_INT,
                  MPI_COMM_WORLD);
    check_blocks("MPI_Alltoallv", shape);
    refill(shape);
    MPI_Alltoallw(outgoing, out_counts, out_byte, out_types, incoming, in_counts, in_byte, in_types,
                  MPI_COMM_WORLD);
    check_blocks("MPI_Alltoallw", shape);
}

static void one_sided(const struct shape *shape)
{
    int ints = ints_in(shape);
    MPI_Win window;

    MPI_Win_create(incoming, sizeof(incoming), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    refill(shape);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, shape->count, shape->type, right, 0, ints, MPI_INT, window);
    MPI_Accumulate(outgoing, shape->count, shape->type, right, ints, ints, MPI_INT, MPI_REPLACE,
                   window);
    MPI_Win_fence(0, window);
    check("MPI_Put", shape, incoming, left, generation, 0);
    check("MPI_Accumulate", shape, &incoming[ints], left, generation, 0);
    MPI_Win_free(&window);

    MPI_Win_create(outgoing, sizeof(outgoing), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    refill(shape);
    MPI_Win_fence(0, window);
    MPI_Get(incoming, ints, MPI_INT, left, 0, shape->count, shape->type, window);
    MPI_Get_accumulate(NULL, 0, MPI_INT, &incoming[ints], ints, MPI_INT, left, 0, shape->count,
                       shape->type, MPI_NO_OP, window);
    MPI_Win_fence(0, window);
    check("MPI_Get", shape, incoming, left, generation, 0);
    check("MPI_Get_accumulate", shape, &incoming[ints], left, generation, 0);
    MPI_Win_free(&window);
}

static void try_shape(const char *name, MPI_Datatype type, int count)
{
    struct shape shape = { name, type, count };

    persistent_send("MPI_Send_init", MPI_Send_init, &shape);
    persistent_send("MPI_Ssend_init", MPI_Ssend_init, &shape);
    persistent_send("MPI_Rsend_init", MPI_Rsend_init, &shape);
    persistent_send("MPI_Bsend_init", MPI_Bsend_init, &shape);
    send_from_absolute_address(&shape);
    restart_before_any_receive(&shape);
    start_several_kinds_at_once(&shape);
    all_to_all(&shape);
    one_sided(&shape);
}

static void try_shapes(int length)
{
    MPI_Datatype row, block, swapped;

    MPI_Type_create_subarray(2, (int[]){ 2, length }, (int[]){ 1, length }, (int[]){ 1, 0 },
                             MPI_ORDER_C, MPI_INT, &row);
    MPI_Type_create_indexed_block(1, length, (int[]){ 3 }, MPI_INT, &block);
    MPI_Type_create_indexed_block(2, length, (int[]){ 3 + length, 3 }, MPI_INT, &swapped);
    MPI_Type_commit(&row);
    MPI_Type_commit(&block);
    MPI_Type_commit(&swapped);

    try_shape("plain ints", MPI_INT, length);
    try_shape("a second row", row, 1);
    if (length < LONGEST) /* Open MPI miscopies long ones within a rank, whatever the PML */
        try_shape("two rows with a gap", row, 2);
    try_shape("two displaced blocks with no gap", block, 2);
    try_shape("no displaced block", block, 0);
    try_shape("displaced halves in reverse order", swapped, 1);

    MPI_Type_free(&row);
    MPI_Type_free(&block);
    MPI_Type_free(&swapped);
}

int main(int argc, char **argv)
{
    static char attached[32 << 20], line[BUFSIZ];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks > MAX_RANKS)
        MPI_Abort(MPI_COMM_WORLD, 2);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;
    setvbuf(stdout, line, _IOLBF, sizeof(line));
    MPI_Buffer_attach(attached, sizeof(attached));

    try_shapes(4);
    try_shapes(1000);
    try_shapes(LONGEST);

    if (!faults)
        printf("rank %d of %d passed\n", rank, ranks);
    MPI_Finalize();
    return faults != 0;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
