/* What goes on while the stand-in holds copies up. A library that waits for one hangs here. */
#include <pthread.h>
#include <unistd.h>

#include "helpers.h"

static struct transfer *send_from(struct rank *rank, enum memory_kind kind, int to,
                                  struct message message)
{
    memory_choose(kind);
    return start_send(rank, to, message);
}

static struct transfer *post_in(struct rank *rank, enum memory_kind kind, int from,
                                struct message message)
{
    memory_choose(kind);
    return post_for(rank, from, message);
}

static void await_copies(struct rank *rank, uint64_t count)
{
    while (standin_counts().waiting < count)
        progress(rank);
}

/* Small and large host messages, there and back. */
static void talk(struct rank *rank, int peer, uint32_t id)
{
    memory_choose(ORDINARY);
    for (uint32_t i = 0; i < 4; i++) {
        struct message message = numbered(id + i, i < 2 ? SMALL : LARGE);

        if ((rank->index < peer) == i % 2)
            send_blocking(rank, peer, message);
        else
            receive_blocking(rank, peer, message);
    }
}

/* Rank 1 has a copy for a message from rank 0, while it talks to that same rank. */
static void talk_during_receive(struct rank *rank, enum memory_kind source, uint32_t length,
                                bool is_expected)
{
    struct message message = numbered(1, length);
    struct transfer *transfer = NULL;

    note("%u bytes from kind %d", length, source);
    if (rank->index) {
        standin_hold(true);
        transfer = is_expected ? post_in(rank, DEVICE, 0, message) : NULL;
    }
    barrier(rank);
    if (rank->index == 0) {
        transfer = send_from(rank, source, 1, message);
    } else {
        memory_choose(DEVICE);
        transfer = transfer ? transfer : claim_message(rank, 0, message, length);
        await_copies(rank, 1);
    }
    barrier(rank);
    talk(rank, !rank->index, 10);
    if (rank->index) {
        EQUAL(psm2_mq_cancel(&transfer->req), PSM2_MQ_NO_COMPLETIONS);
        check_pending(rank, transfer);
        standin_hold(false);
        finish_receive(rank, transfer, 0, message);
    } else {
        finish_send(transfer);
    }
    barrier(rank);
}

CASE(cuda_slow_receive_holds_up_nothing, 2, 0)
{
    need_standin();
    for (int is_expected = false; is_expected <= true; is_expected++) {
        talk_during_receive(rank, ORDINARY, SMALL, is_expected);
        talk_during_receive(rank, ORDINARY, LARGE, is_expected);
        if (settings.transport != OVER_SELF || is_expected)
            talk_during_receive(rank, DEVICE, LARGE, is_expected);
    }
}

/* Rank 0 has a copy for a message to rank 1, while it talks to rank 2 and hears from rank 1. */
CASE(cuda_slow_send_holds_up_no_other_peer, 3, APART)
{
    need_standin();
    for (int i = 0; i < KINDS; i++) {
        struct message message = numbered(1, kind_lengths[i] + 1);
        struct transfer *transfer = NULL;

        note("%u bytes", message.length);
        if (rank->index == 0) {
            standin_hold(true);
            transfer = send_from(rank, DEVICE, 1, message);
            await_copies(rank, 1);
            talk(rank, 2, 10);
            receive_blocking(rank, 1, numbered(2, LARGE));
            check_pending(rank, transfer);
            standin_hold(false);
            finish_send(transfer);
        } else if (rank->index == 1) {
            transfer = post_in(rank, ORDINARY, 0, message);
            send_blocking(rank, 0, numbered(2, LARGE));
            finish_receive(rank, transfer, 0, message);
        } else {
            talk(rank, 0, 10);
        }
        barrier(rank);
    }
}

CASE(cuda_slow_rendezvous_lets_small_messages_pass, 2, 0)
{
    struct message message = synchronous(numbered(1, LARGE));

    need_standin();
    if (rank->index) {
        struct transfer *receive = post_in(rank, ORDINARY, 0, message);

        receive_blocking(rank, 0, numbered(2, SMALL));
        check_pending(rank, receive);
        barrier(rank);
        finish_receive(rank, receive, 0, message);
        return;
    }
    standin_hold(true);
    struct transfer *send = send_from(rank, DEVICE, 1, message);

    await_copies(rank, 1);
    finish_send(send_from(rank, ORDINARY, 1, numbered(2, SMALL)));
    barrier(rank);
    standin_hold(false);
    finish_send(send);
}

/* They all have one tag, and together are more than a quota. */
CASE(cuda_slow_send_is_not_overtaken, 2, 0)
{
    enum { MESSAGES = 400 };
    struct transfer *sends[MESSAGES];
    struct message messages[MESSAGES];

    need_standin();
    for (int i = 0; i < MESSAGES; i++)
        messages[i] = tagged(TAG(7, 0, 0), i, i == 5 ? LARGE : i % 2 ? 15 * KIB : 8);
    if (rank->index) {
        barrier(rank);
        check_nothing_waits(rank);
        barrier(rank);
        for (int i = 0; i < MESSAGES; i++)
            finish_receive(rank, post_in(rank, i % 5 ? ORDINARY : DEVICE, 0, messages[i]), 0,
                           messages[i]);
        return;
    }
    standin_hold(true);
    for (int i = 0; i < MESSAGES; i++)
        sends[i] = send_from(rank, i % 3 ? ORDINARY : DEVICE, 1, messages[i]);
    barrier(rank);
    barrier(rank);
    standin_hold(false);
    for (int i = 0; i < MESSAGES; i++)
        finish_send(sends[i]);
}

/* The one receive is the first send's, so the second must complete without any. */
CASE(cuda_slow_send_to_oneself_keeps_its_receive, 1, 0)
{
    struct message first = tagged(TAG(7, 0, 0), 1, SMALL), second = tagged(TAG(7, 0, 0), 2, LARGE);

    need_standin();
    standin_hold(true);
    struct transfer *receive = post_in(rank, DEVICE, 0, first);
    struct transfer *early = send_from(rank, DEVICE, 0, first);
    struct transfer *late = send_from(rank, DEVICE, 0, second);

    standin_hold(false);
    finish_send(early);
    finish_send(late);
    finish_receive(rank, receive, 0, first);
    receive_blocking(rank, 0, second);
}

static void *send_from_device(void *rank)
{
    memory_choose(DEVICE);
    send_blocking(rank, 1, numbered(1, SMALL));
    return NULL;
}

CASE(cuda_slow_blocking_send_holds_up_no_other_thread, 3, APART)
{
    pthread_t thread;

    need_standin();
    if (rank->index == 1) {
        receive_blocking(rank, 0, numbered(1, SMALL));
    } else if (rank->index == 2) {
        talk(rank, 0, 10);
    } else {
        standin_hold(true);
        EQUAL(pthread_create(&thread, NULL, send_from_device, rank), 0);
        await_copies(rank, 1);
        talk(rank, 2, 10);
        standin_hold(false);
        EQUAL(pthread_join(thread, NULL), 0);
    }
}

static void *release_soon(void *unused)
{
    usleep(50 * 1000);
    standin_hold(false);
    return unused;
}

/* Copies for an eager and a rendezvous send, to the peer and to itself, and for two receives. */
CASE(cuda_slow_copies_end_before_a_close_does, 2, APART)
{
    pthread_t thread;

    need_standin();
    if (rank->index) {
        struct transfer *receive = post_in(rank, ORDINARY, 0, numbered(3, LARGE));

        finish_send(send_from(rank, DEVICE, 0, numbered(1, SMALL)));
        struct transfer *send = send_from(rank, DEVICE, 0, numbered(2, LARGE));
        psm2_mq_status2_t status;

        /* The copies may be released just before the close begins. */
        OK(psm2_mq_wait2(&receive->req, &status));
        if (status.error_code == PSM2_EPID_UNREACHABLE)
            free_transfer(receive);
        else
            verify_receive(receive, &status, rank->peers[0], numbered(3, LARGE));
        OK(psm2_mq_wait2(&send->req, NULL));
        free_transfer(send);
        return;
    }
    standin_hold(true);
    struct transfer *left[7];

    left[0] = post_in(rank, DEVICE, 1, numbered(1, SMALL));
    left[1] = post_in(rank, DEVICE, 1, numbered(2, LARGE));
    left[2] = send_from(rank, DEVICE, 1, numbered(3, LARGE));
    left[3] = send_from(rank, DEVICE, 1, numbered(4, SMALL));
    left[4] = post_in(rank, ORDINARY, 0, numbered(5, LARGE));
    left[5] = send_from(rank, DEVICE, 0, numbered(5, LARGE));
    left[6] = send_from(rank, DEVICE, 0, numbered(6, SMALL));
    await_copies(rank, 6);
    EQUAL(pthread_create(&thread, NULL, release_soon, NULL), 0);
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_FORCE, 0));
    rank->ep = NULL;
    struct standin_counts counts = standin_counts();

    EQUAL(counts.waiting + counts.events + counts.pinned + counts.mappings, 0);
    EQUAL(pthread_join(thread, NULL), 0);
    for (int i = 0; i < COUNT(left); i++)
        free_transfer(left[i]);
}

/* The user may free a buffer once its request has failed, so that too must wait for the copy. */
CASE(cuda_slow_copies_outlast_the_peer, 2, APART)
{
    need_standin();
    if (rank->index) {
        finish_send(send_from(rank, ORDINARY, 0, numbered(1, SMALL)));
        barrier(rank);
        close_endpoint(rank);
        return;
    }
    standin_hold(true);
    struct transfer *receive = post_in(rank, DEVICE, 1, numbered(1, SMALL));
    struct transfer *send = send_from(rank, DEVICE, 1, numbered(2, SMALL));
    struct transfer *never = post_in(rank, DEVICE, 1, numbered(3, SMALL));
    psm2_epaddr_t peer = rank->peers[1];

    await_copies(rank, 2);
    barrier(rank);
    finish_unreachable(never);
    OK(psm2_ep_disconnect2(rank->ep, 1, &peer, NULL, &(psm2_error_t){ 0 }, PSM2_EP_DISCONNECT_FORCE,
                           0));
    check_pending(rank, send);
    check_pending(rank, receive);
    standin_hold(false);
    finish_unreachable(send);
    finish_receive(rank, receive, 1, numbered(1, SMALL));
}

/* The sender's buffers stay exported until the copies end, and their mappings outlive a full cache.
 */
CASE(cuda_slow_ipc_copies_keep_their_sources, 2, BARE | APART)
{
    struct transfer *transfers[3];

    need_standin();
    need_transport(OVER_SHM);
    start_with(rank, "PSM2_CUDA_MEMCACHE_SIZE", "0");
    standin_hold(rank->index);
    for (int i = 0; i < COUNT(transfers); i++)
        transfers[i] = rank->index ? post_in(rank, DEVICE, 0, numbered(i, LARGE))
                                   : send_from(rank, DEVICE, 1, numbered(i, LARGE));
    if (rank->index)
        await_copies(rank, COUNT(transfers));
    barrier(rank);
    for (int i = 0; i < COUNT(transfers); i++)
        check_pending(rank, transfers[i]);
    barrier(rank);
    standin_hold(false);
    for (int i = 0; i < COUNT(transfers); i++) {
        if (rank->index)
            finish_receive(rank, transfers[i], 0, numbered(i, LARGE));
        else
            finish_send(transfers[i]);
    }
    EQUAL(standin_counts().mappings, 0);
    stop(rank);
}

CASE(cuda_slow_copy_that_fails_ends_its_receive, 2, APART)
{
    need_standin();
    for (enum memory_kind source = DEVICE; source <= MANAGED; source++) {
        if (rank->index == 0) {
            finish_send(send_from(rank, source, 1, numbered(1, LARGE)));
        } else {
            standin_hold(true);
            struct transfer *receive = post_in(rank, DEVICE, 0, numbered(1, LARGE));

            await_copies(rank, 1);
            standin_fail("cuEventQuery", 0, 1);
            standin_hold(false);
            finish_with(receive, PSM2_EP_DEVICE_FAILURE);
        }
        exchange(rank, 10);
    }
}

/* Later than a peer would need to notice the end of a link. */
static void *release_late(void *unused)
{
    usleep(250 * 1000);
    board->values[0] = true;
    standin_hold(false);
    return unused;
}

static void end_link_during_an_export(struct rank *rank, bool receiver_closes)
{
    const struct message message = numbered(1, LARGE);
    struct transfer *transfer;
    psm2_error_t error;
    pthread_t thread;

    need_standin();
    need_transport(OVER_SHM);
    if (rank->index) {
        transfer = send_from(rank, DEVICE, 0, message);
        barrier(rank);
        if (!receiver_closes)
            OK(psm2_ep_disconnect2(rank->ep, 1, &rank->peers[0], NULL, &error,
                                   PSM2_EP_DISCONNECT_FORCE, 0));
        OK(psm2_mq_wait2(&transfer->req, NULL));
        CHECK(board->values[0]);
    } else {
        standin_hold(true);
        transfer = post_in(rank, DEVICE, 1, message);
        await_copies(rank, 1);
        barrier(rank);
        EQUAL(pthread_create(&thread, NULL, release_late, NULL), 0);
        if (receiver_closes)
            close_endpoint(rank);
        else
            OK(psm2_mq_wait2(&transfer->req, NULL));
        EQUAL(pthread_join(thread, NULL), 0);
    }
    free_transfer(transfer);
}

CASE(cuda_slow_copy_keeps_its_export_through_a_close, 2, APART)
{
    end_link_during_an_export(rank, true);
}

CASE(cuda_slow_copy_keeps_its_export_through_a_forced_disconnect, 2, APART)
{
    end_link_during_an_export(rank, false);
}
