/* Exercises the MPI calls that take distinct paths through PSM2, on any number of ranks. Messages
 * go round a ring, and every byte is checked. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

enum { LARGEST = 1 << 20, TAG = 7, OTHER_TAG = 8 };

static const int sizes[] = { 0, 1, 8, 100, 1500, 9000, 70001, LARGEST };
static unsigned char outgoing[LARGEST], incoming[LARGEST];
static int rank, ranks, left, right;

static void expect(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    fprintf(stderr, "rank %d, line %d: expected %s\n", rank, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static unsigned char pattern(int sender, int round, int offset)
{
    return (unsigned char)(sender * 31 + round + ((unsigned)offset * 2654435761U >> 24));
}

/* Every rank fills as often as every other, so they agree on the round that this returns. */
static int fill(unsigned char *buffer, int size)
{
    static int round;

    round++;
    for (int i = 0; i < size; i++)
        buffer[i] = pattern(rank, round, i);
    return round;
}

static bool came_from(int sender, int round, const unsigned char *buffer, int size)
{
    for (int i = 0; i < size; i++)
        if (buffer[i] != pattern(sender, round, i))
            return false;
    return true;
}

static bool describes(const MPI_Status *status, int size)
{
    int count;

    MPI_Get_count(status, MPI_BYTE, &count);
    return count == size && status->MPI_SOURCE == left && status->MPI_TAG == TAG;
}

static void send_to_posted_receive(int size, __typeof__(MPI_Send) send)
{
    int round = fill(outgoing, size);
    MPI_Request request;
    MPI_Status status;

    MPI_Irecv(incoming, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    send(outgoing, size, MPI_BYTE, right, TAG, MPI_COMM_WORLD);
    MPI_Wait(&request, &status);
    EXPECT(describes(&status, size));
    EXPECT(came_from(left, round, incoming, size));
}

static void synchronous_send_waits_for_its_match(int size)
{
    int round = fill(outgoing, size), done;
    MPI_Request request;
    MPI_Status status;

    MPI_Issend(outgoing, size, MPI_BYTE, right, TAG, MPI_COMM_WORLD, &request);
    MPI_Probe(left, TAG, MPI_COMM_WORLD, &status);
    EXPECT(describes(&status, size));
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE);
    EXPECT(!done);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Recv(incoming, size, MPI_BYTE, left, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(came_from(left, round, incoming, size));
}

static void matched_probe_takes_the_message(int size)
{
    int round = fill(outgoing, size), still_there;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status;

    MPI_Isend(outgoing, size, MPI_BYTE, right, TAG, MPI_COMM_WORLD, &request);
    MPI_Mprobe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &message, &status);
    EXPECT(describes(&status, size));
    MPI_Iprobe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &still_there, MPI_STATUS_IGNORE);
    EXPECT(!still_there);
    MPI_Mrecv(incoming, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(came_from(left, round, incoming, size));
    MPI_Barrier(MPI_COMM_WORLD);
}

static void cancelled_receive_takes_nothing(void)
{
    int untouched = -1, received = -1, cancelled;
    MPI_Request request;
    MPI_Status status;

    MPI_Irecv(&untouched, 1, MPI_INT, left, OTHER_TAG, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    EXPECT(cancelled);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Sendrecv(&rank, 1, MPI_INT, right, OTHER_TAG, &received, 1, MPI_INT, left, OTHER_TAG,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT(received == left && untouched == -1);
}

static void collectives(int size)
{
    int round = fill(outgoing, size), share = size / ranks, sum;

    MPI_Allgather(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, MPI_COMM_WORLD);
    for (int sender = 0; sender < ranks; sender++)
        EXPECT(came_from(sender, round, incoming + sender * share, share));

    MPI_Alltoall(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, MPI_COMM_WORLD);
    for (int i = 0; i < share * ranks; i++)
        EXPECT(incoming[i] == pattern(i / share, round, rank * share + i % share));

    MPI_Bcast(outgoing, size, MPI_BYTE, ranks - 1, MPI_COMM_WORLD);
    EXPECT(came_from(ranks - 1, round, outgoing, size));

    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(sum == ranks * (ranks - 1) / 2);
}

static void put_and_get(int size)
{
    int round = fill(outgoing, size);
    MPI_Win window;

    MPI_Win_create(incoming, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    EXPECT(came_from(left, round, incoming, size));

    round = fill(incoming, size);
    MPI_Win_fence(0, window);
    MPI_Get(outgoing, size, MPI_BYTE, right, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    EXPECT(came_from(right, round, outgoing, size));
    MPI_Win_free(&window);
}

static void atomics(void)
{
    const int one = 1;
    int *counters, ticket, ticket_sum;
    MPI_Win window;

    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &counters,
                     &window);
    counters[0] = counters[1] = 0;
    MPI_Win_fence(0, window);
    MPI_Accumulate(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    EXPECT(rank != 0 || counters[0] == ranks * (ranks - 1) / 2);

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 1, MPI_SUM, window);
    MPI_Win_unlock(0, window);
    MPI_Allreduce(&ticket, &ticket_sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(ticket_sum == ranks * (ranks - 1) / 2);
    MPI_Win_free(&window);
}

/* Open MPI 4.1.4's osc rdma has a fault in each of these. */
static void swap_and_fetch_with_gaps(void)
{
    const long zero = 0, seven = 7, added[2] = { 10, 20 };
    long exposed[2] = { 0, 3 }, fetched[3] = { -1, -1, -1 }, old = -1;
    MPI_Datatype every_other;
    MPI_Win window;

    MPI_Type_vector(2, 1, 2, MPI_LONG, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Win_create(exposed, sizeof(exposed), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Compare_and_swap(&seven, &zero, &old, MPI_LONG, rank, 0, window);
    MPI_Win_fence(0, window);
    MPI_Get_accumulate(added, 2, MPI_LONG, fetched, 1, every_other, right, 0, 2, MPI_LONG, MPI_SUM,
                       window);
    MPI_Win_fence(0, window);
    EXPECT(old == 0 && exposed[0] == 17 && exposed[1] == 23);
    EXPECT(fetched[0] == 7 && fetched[1] == -1 && fetched[2] == 3);
    MPI_Win_free(&window);
    MPI_Type_free(&every_other);
}

static int count_ranks_on_this_host(void)
{
    char own[MPI_MAX_PROCESSOR_NAME] = "", other[MPI_MAX_PROCESSOR_NAME];
    int length, count = 0;

    MPI_Get_processor_name(own, &length);
    for (int root = 0; root < ranks; root++) {
        memcpy(other, own, sizeof(other));
        MPI_Bcast(other, sizeof(other), MPI_CHAR, root, MPI_COMM_WORLD);
        count += !strcmp(own, other);
    }
    return count;
}

/* The settings that lead an MPI to the library must leave it knowing which ranks share a host. */
static void shared_window(void)
{
    int local_rank, local_ranks, unit, *own, *other;
    MPI_Aint size;
    MPI_Comm host;
    MPI_Win window;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    MPI_Comm_size(host, &local_ranks);
    EXPECT(local_ranks == count_ranks_on_this_host());
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &window);
    *own = TAG + local_rank;
    MPI_Win_fence(0, window);
    for (int i = 0; i < local_ranks; i++) {
        MPI_Win_shared_query(window, i, &size, &unit, &other);
        EXPECT(size == sizeof(int) && *other == TAG + i);
    }
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

/* Any argument asks for MPI_THREAD_MULTIPLE, under which Open MPI chooses differently; and for a
 * shared window, which is the MPI's own and needs a common /dev/shm. */
int main(int argc, char **argv)
{
    int provided;

    MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        send_to_posted_receive(sizes[i], MPI_Send);
        send_to_posted_receive(sizes[i], MPI_Ssend);
        synchronous_send_waits_for_its_match(sizes[i]);
        matched_probe_takes_the_message(sizes[i]);
        collectives(sizes[i]);
        put_and_get(sizes[i]);
    }
    cancelled_receive_takes_nothing();
    atomics();
    swap_and_fetch_with_gaps();
    if (argc > 1)
        shared_window();

    printf("rank %d of %d passed\n", rank, ranks);
    MPI_Finalize();
    return 0;
}
