/* Usage: fabric-exercise [auto] [scalable]
 * Exercises the libfabric calls that take distinct paths through PSM2, between two processes, and
 * checks every byte. */
#include "rig.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TAG UINT64_C(0x0123456789abcdef)

enum { CQ_DATA = 0x5eed, TICKETS = 100 };

static const size_t sizes[] = { 0, 1, 8, 64, 1500, 8128, 9000, 70001, LARGEST };
static _Alignas(8) unsigned char outgoing[LARGEST], incoming[LARGEST];
static struct operation sending, receiving;
static const struct channel *channel;
static int round_number;

static unsigned char pattern(int sender, size_t offset)
{
    return (unsigned char)(sender * 31 + round_number + ((unsigned)offset * 2654435761U >> 24));
}

/* Both ranks fill equally often, so they agree on the round. */
static void fill(unsigned char *buffer, size_t size)
{
    round_number++;
    for (size_t i = 0; i < size; i++)
        buffer[i] = pattern(rig.rank, i);
}

static bool came_from_peer(const unsigned char *buffer, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (buffer[i] != pattern(!rig.rank, i))
            return false;
    return true;
}

static void start_send(size_t size)
{
    fill(outgoing, size);
    OK(fi_tsenddata(channel->tx, outgoing, size, NULL, CQ_DATA, channel->peer, TAG, &sending));
}

static void start_receive(size_t room)
{
    OK(fi_trecv(channel->rx, incoming, room, NULL, channel->peer, TAG & ~0xff, 0xff, &receiving));
}

static void expect_message(size_t size)
{
    struct fi_cq_err_entry result = succeed(&receiving);

    EXPECT(result.len == size && result.tag == TAG && came_from_peer(incoming, size));
}

static void send_to_posted_receive(size_t size)
{
    start_receive(LARGEST);
    barrier();
    start_send(size);
    expect_message(size);
    EXPECT(receiving.result.data == CQ_DATA);
    succeed(&sending);
}

static void send_in_pieces(size_t size)
{
    struct iovec pieces[] = { { outgoing, size / 3 }, { outgoing + size / 3, size - size / 3 } };

    fill(outgoing, size);
    start_receive(LARGEST);
    if (size <= rig.info->tx_attr->inject_size) {
        OK(fi_tinject(channel->tx, outgoing, size, channel->peer, TAG));
    } else {
        OK(fi_tsendv(channel->tx, pieces, NULL, 2, channel->peer, TAG, &sending));
        succeed(&sending);
    }
    expect_message(size);
}

static void receive_message(uint64_t flags)
{
    struct iovec all = { incoming, LARGEST };
    struct fi_msg_tagged message = {
        .msg_iov = &all, .iov_count = 1, .addr = FI_ADDR_UNSPEC, .tag = TAG, .context = &receiving
    };

    OK(fi_trecvmsg(channel->rx, &message, flags | FI_COMPLETION));
}

static void claim(size_t size)
{
    do
        receive_message(FI_PEEK | FI_CLAIM);
    while (finish(&receiving).err == FI_ENOMSG);
    EXPECT(!receiving.result.err && receiving.result.len == size);
}

static void claim_and_receive(size_t size)
{
    start_send(size);
    claim(size);
    receive_message(FI_CLAIM);
    expect_message(size);
    succeed(&sending);
}

static void claim_and_discard(size_t size)
{
    /* The provider discards with imrecv and then wait, and its own progress thread may reap the
     * request between the two. */
    if (rig.auto_progress)
        return;
    start_send(size);
    claim(size);
    receive_message(FI_CLAIM | FI_DISCARD);
    succeed(&receiving);
    succeed(&sending);
}

static void truncate_message(size_t size)
{
    size_t room = size / 2;

    start_receive(room);
    start_send(size);
    struct fi_cq_err_entry result = finish(&receiving);

    EXPECT(result.err == (size ? FI_ETRUNC : 0) && result.olen == size - room);
    EXPECT(came_from_peer(incoming, room));
    succeed(&sending);
}

static void cancel_receive(void)
{
    barrier();
    start_receive(LARGEST);
    OK(fi_cancel(&channel->rx->fid, &receiving));
    EXPECT(finish(&receiving).err == FI_ECANCELED);
    barrier();
}

/* The ranks take turns, so that the target has nothing to do but wait. */
static void in_turn(void (*step)(size_t size), size_t size)
{
    for (int turn = 0; turn < 2; turn++) {
        barrier();
        if (turn == rig.rank)
            step(size);
    }
    barrier();
}

static void write_window_end(size_t size)
{
    OK(fi_write(channel->tx, outgoing, size, NULL, channel->peer, LARGEST - size, WINDOW_KEY,
                &sending));
    succeed(&sending);
}

static void read_window_start(size_t size)
{
    OK(fi_read(channel->tx, incoming, size, NULL, channel->peer, 0, WINDOW_KEY, &receiving));
    succeed(&receiving);
}

static void write_and_read(size_t size)
{
    fill(outgoing, size);
    in_turn(write_window_end, size);
    EXPECT(came_from_peer(rig.window + LARGEST - size, size));

    fill(rig.window, size);
    in_turn(read_window_start, size);
    EXPECT(came_from_peer(incoming, size));
}

static void write_with_wrong_key(size_t size)
{
    OK(fi_write(channel->tx, outgoing, size, NULL, channel->peer, 0, WINDOW_KEY + 1, &sending));
    EXPECT(finish(&sending).err);
}

static void add_twice_to_zeros(size_t count)
{
    uint64_t *operands = (uint64_t *)outgoing, *old = (uint64_t *)incoming;

    for (size_t i = 0; i < count; i++)
        operands[i] = TAG + i;
    OK(fi_atomic(channel->tx, operands, count, NULL, channel->peer, 0, WINDOW_KEY, FI_UINT64,
                 FI_SUM, &sending));
    succeed(&sending);
    OK(fi_fetch_atomic(channel->tx, operands, count, NULL, old, NULL, channel->peer, 0, WINDOW_KEY,
                       FI_UINT64, FI_SUM, &sending));
    succeed(&sending);
    EXPECT(!memcmp(old, operands, count * sizeof(*old)));
}

static void add_longest_vector(void)
{
    const uint64_t *sums = (uint64_t *)rig.window;
    size_t count;

    OK(fi_fetch_atomicvalid(channel->tx, FI_UINT64, FI_SUM, &count));
    EXPECT(count > 1 && count < LARGEST / sizeof(*sums));
    memset(rig.window, 0, sizeof(rig.window));
    in_turn(add_twice_to_zeros, count);
    for (size_t i = 0; i < count; i++)
        EXPECT(sums[i] == 2 * (TAG + i));
    EXPECT(!sums[count]);
}

static uint32_t compare_and_swap(uint32_t expected, uint32_t next)
{
    uint32_t old;

    OK(fi_compare_atomic(channel->tx, &next, 1, NULL, &expected, NULL, &old, NULL, channel->peer, 0,
                         WINDOW_KEY, FI_UINT32, FI_CSWAP, &sending));
    succeed(&sending);
    return old;
}

static void count_by_swapping(void)
{
    memset(rig.window, 0, sizeof(uint32_t));
    barrier();
    for (uint32_t ticket = 0; ticket < TICKETS; ticket++) {
        EXPECT(compare_and_swap(ticket + 1, 0) == ticket);
        EXPECT(compare_and_swap(ticket, ticket + 1) == ticket);
    }
    barrier();
    EXPECT(*(uint32_t *)rig.window == TICKETS);
}

static void exercise_channel(void)
{
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        send_to_posted_receive(sizes[i]);
        send_in_pieces(sizes[i]);
        claim_and_receive(sizes[i]);
        claim_and_discard(sizes[i]);
        truncate_message(sizes[i]);
        write_and_read(sizes[i]);
    }
    cancel_receive();
    in_turn(write_with_wrong_key, 8);
    add_longest_vector();
    count_by_swapping();
}

int main(int argc, char **argv)
{
    int sockets[2], status;

    for (int i = 1; i < argc; i++) {
        EXPECT(!strcmp(argv[i], "auto") || !strcmp(argv[i], "scalable"));
        rig.auto_progress |= !strcmp(argv[i], "auto");
        rig.scalable |= !strcmp(argv[i], "scalable");
    }
    EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    pid_t child = fork();

    EXPECT(child >= 0);
    rig.rank = !child;
    rig.socket = sockets[rig.rank];
    close(sockets[!rig.rank]);

    rig_open();
    for (channel = rig.channels; channel < rig.channels + rig.channel_count; channel++)
        exercise_channel();
    rig_close();

    EXPECT(!child || (wait(&status) == child && !status));
    printf("rank %d of 2 passed\n", rig.rank);
    return 0;
}
