/* Eight senders, and one receiver whose socket buffer is small. */
#include "support.h"

enum { SENDERS = 8, BYTES_EACH = 32 * MIB };

/* The senders' data is ready before they start, so that only the transport is timed. */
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
    const int64_t start = now();

    for (int i = 0; rank->index && i < count; i++) {
        struct transfer *send = transfers[first][i];

        OK(psm2_mq_isend2(rank->mq, send->destination, 0, &send->sent.tag, send->buffer.data,
                          length, send, &send->req));
    }
    for (int left = SENDERS * count; rank->index == 0 && left;) {
        psm2_mq_status2_t status;
        psm2_mq_req_t req;

        if (psm2_mq_ipeek2(rank->mq, &req, NULL) == PSM2_OK) {
            OK(psm2_mq_test2(&req, &status));
            ((struct transfer *)status.context)->status = status;
            board->values[status.msg_tag.tag0 >> 16] = now() - start;
            left--;
        }
    }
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

static void report_fairness(uint32_t length)
{
    int64_t fastest = INT64_MAX, slowest = 0;

    for (int from = 1; from <= SENDERS; from++) {
        fastest = board->values[from] < fastest ? board->values[from] : fastest;
        slowest = board->values[from] > slowest ? board->values[from] : slowest;
    }
    figure("messages of %u bytes: the slowest took %.0f ms, %.2f times the fastest", length,
           (double)slowest / 1e6, (double)slowest / (double)fastest);
}

CASE(udp_eight_senders_share_a_small_buffer, SENDERS + 1, BARE)
{
    static const uint32_t lengths[] = { MIB, 16 * KIB };

    set("PSM2_UDP_BUFFER", "106496"); /* which the kernel doubles, to 208 KiB */
    set("PSM2_MTU", "1408");          /* as on Ethernet */
    join(rank);
    for (int i = 0; i < COUNT(lengths); i++) {
        send_to_one(rank, lengths[i], BYTES_EACH / lengths[i]);
        if (rank->index == 0)
            report_fairness(lengths[i]);
    }
    leave(rank);
}
