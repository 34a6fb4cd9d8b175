/* Probes and matched probes. The size cases use both at every length. */
#include <sched.h>
#include <string.h>

#include "transfer.h"

CASE(probe_of_nothing_changes_nothing, 1, 0)
{
    struct {
        psm2_mq_status_t status;
        psm2_mq_status2_t status2;
    } outputs;
    const unsigned char *bytes = (const unsigned char *)&outputs;
    psm2_mq_req_t req;

    memset(&outputs, 0x5a, sizeof(outputs));
    EQUAL(psm2_mq_iprobe(rank->mq, 0, 0, &outputs.status), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(psm2_mq_improbe(rank->mq, 0, 0, &req, &outputs.status), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(psm2_mq_iprobe2(rank->mq, PSM2_MQ_ANY_ADDR, &NO_BITS, &NO_BITS, &outputs.status2),
          PSM2_MQ_NO_COMPLETIONS);
    EQUAL(psm2_mq_improbe2(rank->mq, PSM2_MQ_ANY_ADDR, &NO_BITS, &NO_BITS, &req, &outputs.status2),
          PSM2_MQ_NO_COMPLETIONS);
    for (size_t i = 0; i < sizeof(outputs); i++)
        EQUAL(bytes[i], 0x5a);
}

static void check_probed_64(const psm2_mq_status_t *status, struct message message)
{
    OK(status->error_code);
    EQUAL(status->msg_tag, low_64_bits(message.tag));
    EQUAL(status->msg_length, message.length);
    EQUAL(status->nbytes, message.length);
}

CASE(probe_64_bit_makes_progress_and_takes_nothing, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        psm2_mq_status_t status;

        if (rank->index == 0) {
            send_blocking(rank, 1, message);
            continue;
        }
        while (psm2_mq_iprobe(rank->mq, kind, UINT32_MAX, &status))
            sched_yield();
        check_probed_64(&status, message);
        OK(psm2_mq_iprobe(rank->mq, low_64_bits(message.tag), UINT64_MAX, NULL));
        EQUAL(psm2_mq_iprobe(rank->mq, kind, UINT64_MAX, NULL), PSM2_MQ_NO_COMPLETIONS);
        receive_blocking(rank, 0, message);
        EQUAL(psm2_mq_iprobe(rank->mq, kind, UINT32_MAX, NULL), PSM2_MQ_NO_COMPLETIONS);
    }
}

CASE(probe_shows_the_earliest_match, 2, 0)
{
    enum { MESSAGES = 6 };
    psm2_mq_status2_t status;

    if (rank->index == 0) {
        for (int i = 0; i < MESSAGES; i++)
            send_blocking(rank, 1, numbered(i, i));
        return;
    }
    await_message(rank, 0, numbered(MESSAGES - 1, MESSAGES - 1));
    for (int parity = 1; parity >= 0; parity--) {
        for (int i = parity; i < MESSAGES; i += 2) {
            OK(psm2_mq_iprobe2(rank->mq, PSM2_MQ_ANY_ADDR, &TAG(parity, 0, 0), &TAG(1, 0, 0),
                               &status));
            check_tag(status.msg_tag, numbered(i, i).tag);
            EQUAL(status.msg_peer, rank->peers[0]);
            receive_blocking(rank, 0, numbered(i, i));
        }
    }
    check_nothing_waits(rank);
}

CASE(probe_misses_a_message_that_found_its_receive, 2, 0)
{
    struct transfer *receive = rank->index ? post_for(rank, 0, numbered(1, SMALL)) : NULL;

    barrier(rank);
    if (!receive) {
        send_blocking(rank, 1, numbered(1, SMALL));
        send_blocking(rank, 1, numbered(2, SMALL));
        return;
    }
    await_message(rank, 0, numbered(2, SMALL));
    EQUAL(psm2_mq_iprobe(rank->mq, 1, UINT32_MAX, NULL), PSM2_MQ_NO_COMPLETIONS);
    finish_receive(rank, receive, 0, numbered(1, SMALL));
    receive_blocking(rank, 0, numbered(2, SMALL));
}

CASE(probe_matched_hides_the_message, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        psm2_mq_status_t status;
        psm2_mq_req_t peeked;

        barrier(rank);
        if (rank->index == 0) {
            send_blocking(rank, 1, message);
            continue;
        }
        struct transfer *receive = new_receive(message.length);

        while (psm2_mq_improbe(rank->mq, kind, UINT32_MAX, &receive->req, &status))
            sched_yield();
        check_probed_64(&status, message);
        check_nothing_waits(rank);
        EQUAL(psm2_mq_ipeek(rank->mq, &peeked, NULL), PSM2_MQ_NO_COMPLETIONS);
        withdraw(post_receive(rank, ANY_RANK, NO_BITS, NO_BITS, SMALL));

        OK(psm2_mq_imrecv(rank->mq, 0, receive->buffer.data, message.length, receive,
                          &receive->req));
        while (psm2_mq_ipeek(rank->mq, &peeked, NULL))
            sched_yield();
        EQUAL(peeked, receive->req);
        finish_receive(rank, receive, 0, message);
    }
}

CASE(probe_matched_messages_are_received_in_any_order, 2, DATA)
{
    const psm2_mq_tag_t tag = TAG(3, 3, 3);
    struct transfer *transfers[KINDS];

    for (int i = 0; i < KINDS; i++) {
        if (rank->index == 0) {
            transfers[i] = start_send(rank, 1, tagged(tag, i, kind_lengths[i]));
            continue;
        }
        transfers[i] = new_receive(kind_lengths[i]);
        while (psm2_mq_improbe2(rank->mq, rank->peers[0], &NO_BITS, &NO_BITS, &transfers[i]->req,
                                NULL))
            sched_yield();
    }
    for (int i = KINDS - 1; i >= 0; i--) {
        struct transfer *transfer = transfers[i];

        if (rank->index == 0) {
            finish_send(transfer);
            continue;
        }
        OK(psm2_mq_imrecv(rank->mq, 0, transfer->buffer.data, kind_lengths[i], transfer,
                          &transfer->req));
        finish_receive(rank, transfer, 0, tagged(tag, i, kind_lengths[i]));
    }
}

CASE(probe_matched_message_can_be_discarded, 2, 0)
{
    for (int i = 2; i < 2 * KINDS; i++) {
        struct message message = numbered(i, kind_lengths[i / 2]);
        psm2_mq_status2_t status;
        psm2_mq_req_t req;

        if (rank->index == 0) {
            send_blocking(rank, 1, i % 2 ? synchronous(message) : message);
            continue;
        }
        while (psm2_mq_improbe2(rank->mq, PSM2_MQ_ANY_ADDR, &message.tag, &ALL_BITS, &req, NULL))
            sched_yield();
        OK(psm2_mq_imrecv(rank->mq, 0, NULL, 0, NULL, &req));
        OK(psm2_mq_wait2(&req, &status));
        EQUAL(status.error_code, PSM2_MQ_TRUNCATION);
        EQUAL(status.msg_length, message.length);
        EQUAL(status.nbytes, 0);
    }
}
