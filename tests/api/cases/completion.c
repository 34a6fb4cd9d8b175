/* The completed queue, and every way of taking a request from it. */
#include <sched.h>
#include <string.h>

#include "memory.h"
#include "transfer.h"

enum { BATCH = 6 };

static struct psm2_mq_req_user *user_part(psm2_mq_req_t req)
{
    return (struct psm2_mq_req_user *)req;
}

static struct message batch_message(int i)
{
    return numbered(i, 10 + i);
}

/* Leaves rank 1 with receives that completed from first to last, though posted the other way.
 * Returns false in rank 0, whose part is then over.
 */
static bool complete_batch(struct rank *rank, struct transfer **receives)
{
    if (rank->index == 0) {
        barrier(rank);
        for (int i = 0; i <= BATCH; i++)
            send_blocking(rank, 1, batch_message(i));
        return false;
    }
    memory_keep_kind();
    for (int i = BATCH - 1; i >= 0; i--)
        receives[i] = post_for(rank, ANY_RANK, batch_message(i));
    barrier(rank);
    receive_blocking(rank, 0, batch_message(BATCH));
    return true;
}

static void check_queue_is_empty(struct rank *rank)
{
    psm2_mq_req_t req;

    EQUAL(psm2_mq_ipeek(rank->mq, &req, NULL), PSM2_MQ_NO_COMPLETIONS);
}

CASE(complete_empty_queue_changes_nothing, 1, 0)
{
    psm2_mq_req_t untouched = (psm2_mq_req_t)rank, req = untouched;
    psm2_mq_status_t status = { .context = rank, .nbytes = 99 };
    psm2_mq_status2_t status2 = { .context = rank, .nbytes = 99 };

    EQUAL(psm2_mq_ipeek(rank->mq, &req, &status), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(psm2_mq_ipeek2(rank->mq, &req, &status2), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(psm2_mq_ipeek_dequeue(rank->mq, &req), PSM2_MQ_NO_COMPLETIONS);
    EQUAL(req, untouched);
    CHECK(status.context == rank && status.nbytes == 99);
    CHECK(status2.context == rank && status2.nbytes == 99);
}

CASE(complete_invalid_handle_succeeds, 1, 0)
{
    psm2_mq_req_t req = PSM2_MQ_REQINVALID;
    psm2_mq_status_t status;
    psm2_mq_status2_t status2;

    OK(psm2_mq_test(&req, &status));
    OK(psm2_mq_test2(&req, &status2));
    OK(psm2_mq_wait(&req, NULL));
    OK(psm2_mq_wait2(&req, NULL));
    OK(psm2_mq_req_free(rank->mq, req));
    EQUAL(req, PSM2_MQ_REQINVALID);
}

CASE(complete_peek_follows_completion_order, 2, 0)
{
    struct transfer *receives[BATCH];

    if (!complete_batch(rank, receives))
        return;
    for (int i = 0; i < BATCH; i++) {
        psm2_mq_req_t req, req2;
        psm2_mq_status_t status;
        psm2_mq_status2_t status2;

        OK(psm2_mq_ipeek(rank->mq, &req, &status));
        OK(psm2_mq_ipeek2(rank->mq, &req2, &status2));
        EQUAL(req, receives[i]->req);
        EQUAL(req2, req);
        EQUAL(status.context, receives[i]);
        EQUAL(status.msg_tag, low_64_bits(batch_message(i).tag));
        EQUAL(status.nbytes, batch_message(i).length);
        OK(i % 2 ? psm2_mq_test(&req, NULL) : psm2_mq_test2(&req, NULL));
        EQUAL(req, PSM2_MQ_REQINVALID);
        verify_receive(receives[i], &status2, rank->peers[0], batch_message(i));
    }
    check_queue_is_empty(rank);
}

CASE(complete_test_and_wait_take_from_anywhere, 2, 0)
{
    static const int order[BATCH] = { 3, 5, 1, 0, 4, 2 }, head_after[BATCH] = { 0, 0, 0, 2, 2 };
    struct transfer *receives[BATCH];

    if (!complete_batch(rank, receives))
        return;
    for (int step = 0; step < BATCH; step++) {
        struct transfer *receive = receives[order[step]];
        psm2_mq_status2_t status;
        psm2_mq_req_t head;

        OK(step % 2 ? psm2_mq_wait2(&receive->req, &status)
                    : psm2_mq_test2(&receive->req, &status));
        verify_receive(receive, &status, rank->peers[0], batch_message(order[step]));
        if (step < BATCH - 1) {
            OK(psm2_mq_ipeek2(rank->mq, &head, NULL));
            EQUAL(head, receives[head_after[step]]->req);
        }
    }
    check_queue_is_empty(rank);
}

/* Open MPI's loop, which never calls psm2_poll(). */
CASE(complete_peek_alone_drives_both_sides, 2, APART)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        struct transfer *transfer =
            rank->index ? post_for(rank, 0, message) : start_send(rank, 1, message);
        psm2_mq_status2_t status;
        psm2_mq_req_t req;

        while (psm2_mq_ipeek2(rank->mq, &req, NULL))
            sched_yield();
        OK(psm2_mq_test2(&req, &status));
        if (rank->index)
            verify_receive(transfer, &status, rank->peers[0], message);
        else
            verify_send(transfer, &status);
    }
}

CASE(complete_poll_and_test_drive_both_sides, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        struct transfer *transfer =
            rank->index ? post_for(rank, 0, message) : start_send(rank, 1, message);
        psm2_mq_status_t status;

        while (psm2_mq_test(&transfer->req, &status) == PSM2_MQ_NO_COMPLETIONS)
            progress(rank);
        EQUAL(transfer->req, PSM2_MQ_REQINVALID);
        OK(status.error_code);
        EQUAL(status.context, transfer);
        EQUAL(status.msg_length, message.length);
        buffer_check(&transfer->buffer, message.seed, message.length);
        free_transfer(transfer);
    }
}

CASE(complete_idle_poll_says_so, 1, 0)
{
    linger(rank);
    EQUAL(psm2_poll(rank->ep), PSM2_OK_NO_PROGRESS);
}

CASE(complete_blocking_send_leaves_no_request, 2, APART)
{
    for (int kind = 0; kind < KINDS; kind++) {
        if (rank->index == 0)
            send_blocking(rank, 1, numbered(kind, kind_lengths[kind]));
        else
            receive_blocking(rank, 0, numbered(kind, kind_lengths[kind]));
    }
    barrier(rank);
    check_queue_is_empty(rank);
}

CASE(complete_dequeue_shows_the_public_part, 2, 0)
{
    const struct message message = numbered(1, SMALL);
    psm2_mq_req_t req;

    if (rank->index == 0) {
        send_blocking(rank, 1, message);
        return;
    }
    struct transfer *receive = post_receive(rank, ANY_RANK, TAG(1, 0, 0), TAG(0xff, 0, 0), 60);

    while (psm2_mq_ipeek_dequeue(rank->mq, &req))
        sched_yield();
    EQUAL(req, receive->req);
    check_queue_is_empty(rank);

    const struct psm2_mq_req_user *user = user_part(req);

    EQUAL(user->peer, rank->peers[0]);
    check_tag(user->tag, message.tag);
    check_tag(user->tagsel, TAG(0xff, 0, 0));
    EQUAL(user->buf, receive->buffer.data);
    EQUAL(user->buf_len, 60);
    EQUAL(user->error_code, PSM2_MQ_TRUNCATION);
    EQUAL(user->recv_msglen, 60);
    EQUAL(user->send_msglen, SMALL);
    EQUAL(user->context, receive);
    OK(psm2_mq_req_free(rank->mq, req));
    buffer_check(&receive->buffer, message.seed, 60);
    free_transfer(receive);
}

CASE(complete_dequeue_shows_a_send, 2, APART)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        psm2_mq_req_t req;

        if (rank->index == 1) {
            receive_blocking(rank, 0, message);
            continue;
        }
        struct transfer *send = start_send(rank, 1, message);

        while (psm2_mq_ipeek_dequeue(rank->mq, &req))
            sched_yield();
        EQUAL(req, send->req);
        EQUAL(user_part(req)->peer, rank->peers[1]);
        check_tag(user_part(req)->tag, message.tag);
        EQUAL(user_part(req)->send_msglen, message.length);
        EQUAL(user_part(req)->context, send);
        OK(user_part(req)->error_code);
        OK(psm2_mq_req_free(rank->mq, req));
        free_transfer(send);
    }
}

/* libfabric writes these after posting, whether or not the request is complete by then. */
static void keep_callers_fields(struct rank *rank, struct message message, bool posted_first)
{
    psm2_mq_status2_t status;
    psm2_mq_req_t peeked;

    if (rank->index == 0) {
        barrier(rank);
        send_blocking(rank, 1, message);
        return;
    }
    struct transfer *receive = new_receive(message.length);

    if (!posted_first) {
        barrier(rank);
        await_message(rank, 0, message);
    }
    OK(psm2_mq_irecv2(rank->mq, PSM2_MQ_ANY_ADDR, &message.tag, &ALL_BITS, 0, receive->buffer.data,
                      message.length, NULL, &receive->req));
    struct psm2_mq_req_user *user = user_part(receive->req);

    user->context = receive;
    pattern_fill(user->user_reserved, sizeof(user->user_reserved), message.seed);
    if (posted_first)
        barrier(rank);
    while (psm2_mq_ipeek2(rank->mq, &peeked, NULL))
        sched_yield();
    EQUAL(peeked, receive->req);
    pattern_check(user->user_reserved, sizeof(user->user_reserved), message.seed);
    EQUAL(user->buf, receive->buffer.data);
    EQUAL(user->recv_msglen, message.length);
    OK(psm2_mq_test2(&peeked, &status));
    verify_receive(receive, &status, rank->peers[0], message);
}

CASE(complete_keeps_the_callers_fields, 2, 0)
{
    for (int i = 0; i < 2 * KINDS; i++)
        keep_callers_fields(rank, numbered(i, kind_lengths[i / 2]), i % 2);
}

/* The array of psm2_mq_ipeek_dequeue_multi(), with the result to give for each message. */
struct harvest {
    struct rank *rank;
    int results[BATCH];
    int entries[BATCH];
    int calls;
};

static int gather(struct psm2_mq_req_user *req, void *array, int entry)
{
    struct harvest *harvest = array;
    struct transfer *receive = req->context;
    const int i = harvest->calls++;

    check_tag(req->tag, batch_message(i).tag);
    buffer_check(&receive->buffer, batch_message(i).seed, batch_message(i).length);
    free_transfer(receive);

    /* The callback may use the library. */
    withdraw(post_for(harvest->rank, ANY_RANK, numbered(99, 1)));
    progress(harvest->rank);

    CHECK(entry >= 0 && entry < BATCH);
    if (harvest->results[i] > 0)
        harvest->entries[entry] = i;
    return harvest->results[i];
}

static void check_harvest(struct harvest *harvest, int wanted, psm2_error_t result, int count)
{
    RETURNS(psm2_mq_ipeek_dequeue_multi(harvest->rank->mq, harvest, gather, &wanted), result);
    EQUAL(wanted, count);
}

CASE(complete_batch_fills_the_array, 2, 0)
{
    struct harvest harvest = { rank, .results = { 1, 0, 1, 1, 1, 1 } };
    struct transfer *receives[BATCH];

    if (!complete_batch(rank, receives))
        return;
    check_harvest(&harvest, 0, PSM2_OK, 0);
    EQUAL(harvest.calls, 0);
    check_harvest(&harvest, 3, PSM2_OK, 3);
    CHECK(harvest.entries[0] == 0 && harvest.entries[1] == 2 && harvest.entries[2] == 3);
    check_harvest(&harvest, 5, PSM2_MQ_NO_COMPLETIONS, 2);
    CHECK(harvest.entries[0] == 4 && harvest.entries[1] == 5);
    check_harvest(&harvest, 1, PSM2_MQ_NO_COMPLETIONS, 0);
    EQUAL(harvest.calls, BATCH);
}

CASE(complete_batch_stops_when_told, 2, 0)
{
    struct harvest harvest = { rank, .results = { 1, 2, 1, -7, 1, 1 } };
    struct transfer *receives[BATCH];
    int count = BATCH;

    if (!complete_batch(rank, receives))
        return;
    psm2_error_t result = psm2_mq_ipeek_dequeue_multi(rank->mq, &harvest, gather, &count);

    CHECK(result == PSM2_OK || result == PSM2_MQ_NO_COMPLETIONS);
    EQUAL(count, 2);
    EQUAL(harvest.calls, 2);
    check_harvest(&harvest, BATCH, PSM2_INTERNAL_ERR, -7);
    EQUAL(harvest.calls, 4);
    check_harvest(&harvest, 2, PSM2_OK, 2);
    check_queue_is_empty(rank);
}

CASE(complete_batch_makes_progress, 2, 0)
{
    struct harvest harvest = { rank, .results = { 1 } };

    if (rank->index == 1)
        post_for(rank, 0, batch_message(0));
    barrier_away(rank);
    if (rank->index == 0) {
        send_blocking(rank, 1, synchronous(batch_message(0)));
        return;
    }
    for (int count = 0; !count; sched_yield()) {
        count = 1;
        psm2_error_t result = psm2_mq_ipeek_dequeue_multi(rank->mq, &harvest, gather, &count);

        EQUAL(result, count ? PSM2_OK : PSM2_MQ_NO_COMPLETIONS);
    }
    EQUAL(harvest.calls, 1);
}
