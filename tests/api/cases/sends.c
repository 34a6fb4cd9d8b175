/* When a send completes, and what each side may count on once its own request has. */
#include <sched.h>

#include "transfer.h"

CASE(send_small_needs_no_receive, 2, 0)
{
    if (rank->index == 0) {
        send_blocking(rank, 1, numbered(1, 64));
        finish_send(start_send(rank, 1, numbered(2, 64)));
    }
    barrier(rank);
    if (rank->index == 1) {
        receive_blocking(rank, 0, numbered(2, 64));
        receive_blocking(rank, 0, numbered(1, 64));
    }
}

static void check_waits_for_match(struct rank *rank, struct message message)
{
    note("%u bytes", message.length);
    if (rank->index == 0) {
        struct transfer *send = start_send(rank, 1, message);

        barrier(rank);
        check_pending(rank, send);
        barrier(rank);
        finish_send(send);
    } else {
        await_message(rank, 0, message);
        barrier(rank);
        barrier(rank);
        receive_blocking(rank, 0, message);
    }
}

CASE(send_synchronous_waits_for_the_match, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++)
        check_waits_for_match(rank, synchronous(numbered(kind, kind_lengths[kind])));
}

CASE(send_large_waits_for_the_match, 2, APART)
{
    check_waits_for_match(rank, numbered(1, LARGE));
}

CASE(send_blocking_synchronous_waits_for_the_match, 2, 0)
{
    atomic_int *returned = &board->counters[0];

    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = synchronous(numbered(kind, kind_lengths[kind]));

        if (rank->index == 0) {
            send_blocking(rank, 1, message);
            ++*returned;
        } else {
            await_message(rank, 0, message);
            linger(rank);
            EQUAL(*returned, kind);
            receive_blocking(rank, 0, message);
        }
    }
}

CASE(send_blocking_both_ways_at_once, 2, DATA)
{
    const int me = rank->index, other = !me;

    for (int kind = 0; kind < KINDS; kind++) {
        struct message incoming = numbered(2 * kind + me, kind_lengths[kind]);
        struct transfer *receive = post_for(rank, other, incoming);

        send_blocking(rank, other, synchronous(numbered(2 * kind + other, kind_lengths[kind])));
        finish_receive(rank, receive, other, incoming);
    }
}

CASE(send_to_self_is_buffered_at_any_size, 1, DATA)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct transfer *send = start_send(rank, 0, numbered(kind, kind_lengths[kind]));
        psm2_mq_req_t peeked;

        while (psm2_mq_ipeek(rank->mq, &peeked, NULL))
            sched_yield();
        EQUAL(peeked, send->req);
        finish_send(send);
        send_blocking(rank, 0, numbered(KINDS + kind, kind_lengths[kind]));
    }
    for (int i = 2 * KINDS - 1; i >= 0; i--)
        receive_blocking(rank, 0, numbered(i, kind_lengths[i % KINDS]));
}

CASE(send_to_self_synchronous_waits_for_the_match, 1, DATA)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = synchronous(numbered(kind, kind_lengths[kind]));
        struct transfer *send = start_send(rank, 0, message);

        check_pending(rank, send);
        receive_blocking(rank, 0, message);
        finish_send(send);

        struct transfer *receive = post_for(rank, 0, message);

        send_blocking(rank, 0, message);
        finish_receive(rank, receive, 0, message);
    }
}

CASE(send_status_counts_every_byte, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        psm2_mq_status2_t status;

        if (rank->index == 1) {
            receive_blocking(rank, 0, message);
            continue;
        }
        struct transfer *send = start_send(rank, 1, message);

        OK(psm2_mq_wait2(&send->req, &status));
        EQUAL(status.nbytes, message.length);
        verify_send(send, &status);
    }
}

CASE(send_and_receive_ignore_unknown_flags, 2, 0)
{
    const uint32_t unknown = ~(uint32_t)PSM2_MQ_FLAG_SENDSYNC;
    struct message messages[] = { numbered(1, SMALL), numbered(2, LARGE) };

    for (int i = 0; i < COUNT(messages); i++) {
        messages[i].flags = unknown;
        if (rank->index == 0) {
            finish_send(start_send(rank, 1, messages[i]));
            continue;
        }
        struct transfer *receive = new_receive(messages[i].length);

        OK(psm2_mq_irecv2(rank->mq, rank->peers[0], &messages[i].tag, &ALL_BITS, unknown,
                          receive->buffer.data, messages[i].length, receive, &receive->req));
        finish_receive(rank, receive, 0, messages[i]);
    }
}

/* A caller may stop calling the moment that its own request completes, so each side leaves the
 * library then, and stays out until the other has finished too.
 */
static void stop_after_own_request(struct rank *rank, struct message message, bool posted_first)
{
    struct transfer *receive = NULL;

    note("%u bytes, flags %u, posted first: %d", message.length, message.flags, posted_first);
    if (rank->index == 1 && posted_first)
        receive = post_for(rank, 0, message);
    barrier_away(rank);
    if (rank->index == 0) {
        if (posted_first)
            send_blocking(rank, 1, message);
        else
            finish_send(start_send(rank, 1, message));
    } else {
        if (!posted_first) {
            await_message(rank, 0, message);
            receive = post_for(rank, 0, message);
        }
        finish_receive(rank, receive, 0, message);
    }
    barrier_away(rank);
}

CASE(last_call_releases_the_peer, 2, DATA)
{
    for (int i = 0; i < 4 * KINDS; i++) {
        struct message message = numbered(i, kind_lengths[i / 4]);

        stop_after_own_request(rank, i & 1 ? synchronous(message) : message, i & 2);
    }
}

CASE(last_call_delivers_a_whole_burst, 2, 0)
{
    for (int round = 0; round < 4; round++) {
        for (int i = 0; i < 3 << 2 * round; i++) {
            if (rank->index == 0)
                send_blocking(rank, 1, numbered(i, 8 + round));
            else
                receive_blocking(rank, 0, numbered(i, 8 + round));
        }
        barrier_away(rank);
    }
}
