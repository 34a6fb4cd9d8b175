/* Eight senders, and one receiver whose socket buffer is small. */
#include "support.h"

enum { SENDERS = 8, BYTES_EACH = 32 * MIB };

static int least(const int received[SENDERS + 1])
{
    int fewest = received[1];

    for (int from = 2; from <= SENDERS; from++)
        fewest = received[from] < fewest ? received[from] : fewest;
    return fewest;
}

/* When the fastest sender is done, the slowest has usually delivered over half of its messages, and
 * one that is starved has delivered none. The bound leaves room for the share of the CPUs that a
 * sender gets, which the library does not control.
 */
static void check_fairness(int slowest, int count)
{
    figure("the slowest had delivered %d of %d messages when the fastest was done", slowest, count);
    CHECK(slowest >= count / 8);
}

/* Takes the messages in the order in which they complete. */
static void receive_from_all(struct rank *rank, int count)
{
    int received[SENDERS + 1] = { 0 }, finished = 0;

    while (finished < SENDERS) {
        psm2_mq_status2_t status;
        psm2_mq_req_t req;

        if (psm2_mq_ipeek2(rank->mq, &req, NULL) != PSM2_OK)
            continue;
        OK(psm2_mq_test2(&req, &status));
        ((struct transfer *)status.context)->status = status;
        if (++received[status.msg_tag.tag0 >> 16] == count && ++finished == 1)
            check_fairness(least(received), count);
    }
}

/* The senders' data is ready before they start, so that they start together. */
static void send_to_one(struct rank *rank, uint32_t length, int count)
{
    static struct transfer *transfers[SENDERS + 1][BYTES_EACH / (16 * KIB)];
    const int first = rank->index ? rank->index : 1, last = rank->index ? rank->index : SENDERS;

    for (int from = first; from <= last; from++) {
        for (int i = 0; i < count; i++)
            transfers[from][i] = rank->index
                                     ? new_send(rank->peers[0], numbered(from << 16 | i, length))
                                     : post_for(rank, from, numbered(from << 16 | i, length));
    }
    barrier_away(rank);
    for (int i = 0; rank->index && i < count; i++) {
        struct transfer *send = transfers[first][i];

        OK(psm2_mq_isend2(rank->mq, send->destination, 0, &send->sent.tag, send->buffer.data,
                          length, send, &send->req));
    }
    if (rank->index == 0)
        receive_from_all(rank, count);
    for (int i = 0; rank->index && i < count; i++)
        OK(psm2_mq_wait2(&transfers[first][i]->req, &transfers[first][i]->status));
    barrier_away(rank);
    for (int from = first; from <= last; from++) {
        for (int i = 0; i < count; i++) {
            struct transfer *transfer = transfers[from][i];

            if (rank->index)
                verify_send(transfer, &transfer->status);
            else
                verify_receive(transfer, &transfer->status, rank->peers[from],
                               numbered(from << 16 | i, length));
        }
    }
}

CASE(udp_eight_senders_share_a_small_buffer, SENDERS + 1, BARE)
{
    static const uint32_t lengths[] = { MIB, 16 * KIB };

    set("PSM2_UDP_BUFFER", "106496"); /* which the kernel doubles, to 208 KiB */
    set("PSM2_MTU", "1408");          /* as on Ethernet */
    confine_to(1); /* so that other load on the machine slows all senders alike */
    join(rank);
    for (int i = 0; i < COUNT(lengths); i++)
        send_to_one(rank, lengths[i], BYTES_EACH / lengths[i]);
    leave(rank);
}
