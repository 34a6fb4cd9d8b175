/* Connecting and disconnecting, and peers that go. */
#include <stdlib.h>
#include <string.h>

#include "transfer.h"

CASE(connect_takes_masks_duplicates_and_itself, 2, UNCONNECTED)
{
    const int me = rank->index, other = !me;
    const psm2_epid_t epids[] = { rank->epids[other], 0xdeadbeef, rank->epids[me],
                                  rank->epids[other] };
    const int mask[] = { 1, 0, -1, 2 }, none[] = { 0, 0, 0, 0 };
    psm2_epaddr_t untouched = (psm2_epaddr_t)rank;
    psm2_epaddr_t addresses[] = { untouched, untouched, untouched, untouched };
    psm2_error_t errors[COUNT(epids)];

    OK(psm2_ep_connect(rank->ep, COUNT(epids), epids, none, errors, addresses, LONG_TIMEOUT));
    for (int i = 0; i < COUNT(epids); i++)
        EQUAL(addresses[i], untouched);

    memset(errors, 0xff, sizeof(errors));
    OK(psm2_ep_connect(rank->ep, COUNT(epids), epids, mask, errors, addresses, 0));
    for (int i = 0; i < COUNT(epids); i++) {
        psm2_epid_t epid;

        OK(errors[i]);
        if (mask[i]) {
            OK(psm2_epaddr_to_epid(addresses[i], &epid));
            EQUAL(epid, epids[i]);
        }
    }
    EQUAL(addresses[1], untouched);
    EQUAL(addresses[3], addresses[0]);
    rank->peers[other] = addresses[0];
    exchange(rank, 1);
}

CASE(connect_again_keeps_address_and_context, 2, 0)
{
    psm2_epaddr_t peer = rank->peers[!rank->index];

    EQUAL(psm2_epaddr_getctxt(peer), NULL);
    barrier(rank);
    psm2_epaddr_setctxt(peer, board);
    psm2_epaddr_setlabel(peer, "the other rank");
    exchange(rank, 1);
    EQUAL(connect_epid(rank->ep, rank->epids[!rank->index]), peer);
    EQUAL(psm2_epaddr_getctxt(peer), board);
    exchange(rank, 2);
}

CASE(connect_makes_a_peer_known, 2, UNCONNECTED | APART)
{
    const psm2_epid_t epid = rank->epids[!rank->index];
    psm2_epconn_t found[2];

    EQUAL(psm2_ep_epid_lookup(epid, &found[0]), PSM2_EPID_UNKNOWN);
    EQUAL(psm2_ep_epid_lookup2(rank->ep, epid, &found[1]), PSM2_EPID_UNKNOWN);
    barrier(rank);
    connect_rank(rank, !rank->index);
    OK(psm2_ep_epid_lookup(epid, &found[0]));
    OK(psm2_ep_epid_lookup2(rank->ep, epid, &found[1]));
    for (int i = 0; i < COUNT(found); i++) {
        EQUAL(found[i].addr, rank->peers[!rank->index]);
        EQUAL(found[i].ep, rank->ep);
        EQUAL(found[i].mq, rank->mq);
    }
}

CASE(connect_to_a_peer_outside_the_library, 2, UNCONNECTED | APART)
{
    barrier_away(rank);
    if (rank->index == 0) {
        connect_rank(rank, 1);
        send_blocking(rank, 1, numbered(1, 64));
    }
    barrier_away(rank);
    if (rank->index == 1) {
        connect_rank(rank, 0);
        receive_blocking(rank, 0, numbered(1, 64));
    }
    exchange(rank, 2);
}

/* Rank 1 never connects: it answers at the address that came with the first message. */
CASE(connect_from_one_side_serves_both, 2, UNCONNECTED | APART)
{
    const struct message first = numbered(1, LARGE);

    if (rank->index == 0) {
        connect_rank(rank, 1);
        send_blocking(rank, 1, first);
    } else {
        struct transfer *receive = post_for(rank, ANY_RANK, first);
        psm2_mq_status2_t status;
        psm2_epid_t epid;

        OK(psm2_mq_wait2(&receive->req, &status));
        rank->peers[0] = status.msg_peer;
        OK(psm2_epaddr_to_epid(status.msg_peer, &epid));
        EQUAL(epid, rank->epids[0]);
        EQUAL(psm2_epaddr_getctxt(status.msg_peer), NULL);
        verify_receive(receive, &status, rank->peers[0], first);
    }
    exchange(rank, 2);
    EQUAL(connect_epid(rank->ep, rank->epids[!rank->index]), rank->peers[!rank->index]);
}

CASE(connect_after_a_message_matches_it, 2, UNCONNECTED | APART)
{
    if (rank->index == 0) {
        connect_rank(rank, 1);
        send_blocking(rank, 1, numbered(1, SMALL));
        send_blocking(rank, 1, numbered(2, LARGE));
    } else {
        await_message(rank, ANY_RANK, numbered(2, LARGE));
        connect_rank(rank, 0);
        receive_blocking(rank, 0, numbered(1, SMALL));
        receive_blocking(rank, 0, numbered(2, LARGE));
    }
}

/* Connects to @epid along with the rank's own, and returns the error for it. */
static psm2_error_t fail_to_connect(struct rank *rank, psm2_epid_t epid)
{
    const psm2_epid_t epids[] = { rank->epids[rank->index], epid };
    psm2_error_t errors[] = { PSM2_ERROR_LAST, PSM2_ERROR_LAST };
    psm2_epaddr_t addresses[] = { NULL, NULL };

    check_allow_errors();
    psm2_error_t result = psm2_ep_connect(rank->ep, 2, epids, NULL, errors, addresses, SECOND / 2);

    check_reported(result, "psm2_ep_connect", __FILE__, __LINE__);
    CHECK(errors[0] == PSM2_OK ? addresses[0] != NULL : errors[0] == PSM2_EPID_UNKNOWN);
    CHECK(errors[1] == result || (result == PSM2_TIMEOUT && errors[1] == PSM2_EPID_UNKNOWN));
    EQUAL(addresses[1], NULL);
    return result;
}

CASE(connect_needs_the_same_job_key, 2, UNCONNECTED | APART)
{
    psm2_ep_t stranger = NULL;
    psm2_epconn_t found;

    if (rank->index == 1) {
        psm2_uuid_t key;
        psm2_epid_t epid;

        memcpy(key, board->key, sizeof(key));
        key[sizeof(key) - 1] ^= 1;
        OK(psm2_ep_open(key, NULL, &stranger, &epid));
        board->epids[1] = epid;
    }
    barrier(rank);
    if (rank->index == 0) {
        psm2_error_t error = fail_to_connect(rank, board->epids[1]);

        CHECK(error == PSM2_EPID_INVALID_UUID_KEY || error == PSM2_EPID_UNREACHABLE ||
              error == PSM2_TIMEOUT);
    }
    barrier_away(rank);
    if (stranger) {
        EQUAL(psm2_ep_epid_lookup2(stranger, rank->epids[0], &found), PSM2_EPID_UNKNOWN);
        OK(psm2_ep_close(stranger, PSM2_EP_CLOSE_FORCE, 0));
    }
    connect_rank(rank, !rank->index);
    exchange(rank, 1);
}

CASE(connect_needs_a_device_that_reaches, 1, UNCONNECTED)
{
    struct rank loner = *rank;

    EQUAL(setenv("PSM2_DEVICES", "self", 1), 0);
    open_endpoint(&loner);
    EQUAL(fail_to_connect(&loner, rank->epids[0]), PSM2_EPID_UNREACHABLE);
    close_endpoint(&loner);
}

CASE(connect_to_a_closed_endpoint_fails, 2, UNCONNECTED | APART)
{
    if (rank->index == 1)
        close_endpoint(rank);
    barrier(rank);
    if (rank->index == 0) {
        psm2_error_t error = fail_to_connect(rank, rank->epids[1]);

        CHECK(error == PSM2_EPID_UNREACHABLE || error == PSM2_TIMEOUT);
    }
}

CASE(disconnect_follows_the_mask, 3, APART)
{
    const int mask[] = { 0, 0, 1 };
    psm2_error_t errors[] = { PSM2_ERROR_LAST, PSM2_ERROR_LAST, PSM2_ERROR_LAST };
    psm2_epconn_t found;

    if (rank->index == 0) {
        OK(psm2_ep_disconnect(rank->ep, 3, rank->peers, mask, errors, LONG_TIMEOUT));
        OK(errors[2]);
        CHECK(rank->peers[0] && rank->peers[1] && !rank->peers[2]);
        EQUAL(psm2_ep_epid_lookup2(rank->ep, rank->epids[2], &found), PSM2_EPID_UNKNOWN);
    }
    if (rank->index != 2)
        exchange(rank, 1);
}

CASE(disconnect_both_sides_and_reconnect, 2, APART)
{
    for (int round = 0; round < 6; round++) {
        exchange(rank, round);
        barrier(rank);
        psm2_epaddr_setctxt(rank->peers[!rank->index], rank);
        disconnect_rank(rank, !rank->index,
                        round % 2 ? PSM2_EP_DISCONNECT_FORCE : PSM2_EP_DISCONNECT_GRACEFUL);
        barrier(rank);
        connect_rank(rank, !rank->index);
        EQUAL(psm2_epaddr_getctxt(rank->peers[!rank->index]), NULL);
    }
    exchange(rank, 99);
}

CASE(disconnect_one_side_and_reconnect, 2, APART)
{
    psm2_epaddr_t kept = rank->peers[0];

    psm2_epaddr_setctxt(kept, rank);
    for (int round = 0; round < 6; round++) {
        exchange(rank, round);
        barrier(rank);
        if (rank->index == 0) {
            disconnect_rank(rank, 1,
                            round % 2 ? PSM2_EP_DISCONNECT_FORCE : PSM2_EP_DISCONNECT_GRACEFUL);
            connect_rank(rank, 1);
        }
        barrier(rank);
        EQUAL(connect_epid(rank->ep, rank->epids[0]), kept);
        EQUAL(psm2_epaddr_getctxt(kept), rank);
    }
    exchange(rank, 99);
}

CASE(disconnect_from_itself, 1, 0)
{
    struct transfer *receive = post_for(rank, 0, numbered(1, SMALL));

    disconnect_rank(rank, 0, PSM2_EP_DISCONNECT_FORCE);
    finish_unreachable(receive);
    connect_rank(rank, 0);
    send_blocking(rank, 0, numbered(2, SMALL));
    receive_blocking(rank, 0, numbered(2, SMALL));
}

CASE(disconnect_delivers_what_was_just_sent, 2, APART)
{
    for (int i = 0; i < 100; i++) {
        if (rank->index == 0)
            send_blocking(rank, 1, numbered(i, 29 * i));
        else
            receive_blocking(rank, 0, numbered(i, 29 * i));
    }
    if (rank->index == 0)
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_GRACEFUL);
}

CASE(disconnect_from_a_closed_peer, 3, APART)
{
    if (rank->index != 0)
        close_endpoint(rank);
    barrier(rank);
    if (rank->index == 0) {
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_FORCE);
        disconnect_rank(rank, 2, PSM2_EP_DISCONNECT_GRACEFUL);
    }
}

CASE(disconnect_leaves_the_address_of_the_other_side_working, 2, APART)
{
    barrier(rank);
    if (rank->index == 0)
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_GRACEFUL);
    barrier(rank);
    if (rank->index == 1) {
        send_blocking(rank, 0, numbered(1, LARGE));
        return;
    }
    struct transfer *receive = post_for(rank, ANY_RANK, numbered(1, LARGE));

    connect_rank(rank, 1);
    finish_receive(rank, receive, 1, numbered(1, LARGE));
}

CASE(disconnect_times_out_gracefully_on_an_unmatched_send, 2, APART | NO_HANDLER)
{
    if (rank->index == 1) {
        barrier(rank);
        receive_blocking(rank, 0, numbered(1, LARGE));
        return;
    }
    struct transfer *send = start_send(rank, 1, numbered(1, LARGE));
    psm2_error_t error = PSM2_OK;

    EQUAL(psm2_ep_disconnect(rank->ep, 1, &rank->peers[1], NULL, &error, SECOND / 50),
          PSM2_TIMEOUT);
    EQUAL(error, PSM2_TIMEOUT);
    barrier(rank);
    finish_send(send);
}

CASE(disconnect_by_force_fails_requests_on_both_sides, 2, APART)
{
    const int other = !rank->index;
    struct transfer *directed = post_for(rank, other, numbered(1, SMALL));
    struct transfer *wildcard = post_for(rank, ANY_RANK, numbered(2, SMALL));
    struct transfer *send = start_send(rank, other, numbered(3, LARGE));

    await_message(rank, other, numbered(3, LARGE));
    barrier(rank);
    if (rank->index == 0)
        disconnect_rank(rank, 1, PSM2_EP_DISCONNECT_FORCE);
    finish_unreachable(directed);
    finish_unreachable(send);
    withdraw(wildcard);
    barrier(rank);
    connect_rank(rank, other);
    exchange(rank, 4);
}

/* Rank 2 goes, by @leave, while rank 0 depends on it in every way. */
static void outlive_peer(struct rank *rank, void (*leave)(struct rank *rank))
{
    if (rank->index == 2) {
        send_blocking(rank, 0, numbered(1, SMALL));
        await_message(rank, 0, numbered(4, 0));
        barrier(rank);
        leave(rank);
        return;
    }
    if (rank->index == 1) {
        barrier(rank);
        exchange(rank, 9);
        return;
    }
    struct transfer *wildcard = post_for(rank, ANY_RANK, numbered(7, SMALL));
    struct transfer *doomed[] = {
        post_for(rank, 2, numbered(2, SMALL)),
        start_send(rank, 2, numbered(3, LARGE)),
        start_send(rank, 2, synchronous(numbered(4, 0))),
    };

    await_message(rank, 2, numbered(1, SMALL));
    barrier(rank);
    for (int i = 0; i < COUNT(doomed); i++)
        finish_unreachable(doomed[i]);

    receive_blocking(rank, 2, numbered(1, SMALL));
    finish_unreachable(post_for(rank, 2, numbered(5, SMALL)));
    finish_unreachable(start_send(rank, 2, numbered(6, SMALL)));
    RETURNS(psm2_mq_send(rank->mq, rank->peers[2], 0, 0, NULL, 0), PSM2_EPID_UNREACHABLE);
    withdraw(wildcard);
    exchange(rank, 9);
}

CASE(peer_closes_and_fails_only_its_requests, 3, APART)
{
    outlive_peer(rank, close_endpoint);
}

CASE(peer_dies_and_fails_only_its_requests, 3, APART)
{
    outlive_peer(rank, vanish);
}

CASE(peer_dies_during_a_blocking_send, 2, APART)
{
    const struct message message = synchronous(numbered(1, 0));
    psm2_mq_tag_t tag = message.tag;

    if (rank->index == 1) {
        await_message(rank, 0, message);
        vanish(rank);
    }
    RETURNS(psm2_mq_send2(rank->mq, rank->peers[1], message.flags, &tag, NULL, 0),
            PSM2_EPID_UNREACHABLE);
}

CASE(peer_dies_before_its_large_message_is_matched, 2, APART)
{
    if (rank->index == 1) {
        start_send(rank, 0, numbered(1, LARGE));
        barrier(rank);
        vanish(rank);
    }
    struct transfer *witness = post_for(rank, 1, numbered(2, 0));

    await_message(rank, 1, numbered(1, LARGE));
    barrier(rank);
    finish_unreachable(witness);
    finish_unreachable(post_for(rank, 1, numbered(1, LARGE)));
}

static struct rank *doomed_rank;

static int acknowledge_and_vanish(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *src,
                                  uint32_t len)
{
    (void)token, (void)args, (void)nargs, (void)src, (void)len;
    linger(doomed_rank);
    vanish(doomed_rank);
}

static void count_completion(void *counter)
{
    atomic_fetch_add((atomic_int *)counter, 1);
}

CASE(peer_dies_in_a_handler_and_its_completion_runs, 2, APART)
{
    const psm2_am_handler_fn_t handler = acknowledge_and_vanish;
    int index;

    doomed_rank = rank;
    RETURNS(psm2_am_register_handlers(rank->ep, &handler, 1, &index), PSM2_OK);
    barrier(rank);
    if (rank->index == 0)
        RETURNS(psm2_am_request_short(rank->peers[1], index, NULL, 0, NULL, 0, 0, count_completion,
                                      &board->counters[0]),
                PSM2_OK);
    while (rank->index == 1 || !board->counters[0])
        progress(rank);
    EQUAL(board->counters[0], 1);
}

/* As libfabric does, rank 0 connects only when a look-up fails. */
CASE(lookup_fails_for_a_link_that_was_broken, 2, UNCONNECTED | APART)
{
    psm2_epconn_t found;

    if (rank->index == 1)
        connect_rank(rank, 0);
    barrier(rank);
    if (rank->index == 1) {
        barrier(rank);
        struct transfer *send = start_send(rank, 0, numbered(1, LARGE));

        disconnect_rank(rank, 0, PSM2_EP_DISCONNECT_FORCE);
        finish_unreachable(send);
        barrier(rank);
        connect_rank(rank, 0);
    } else {
        OK(psm2_ep_epid_lookup2(rank->ep, rank->epids[1], &found));
        barrier(rank);
        while (psm2_ep_epid_lookup2(rank->ep, rank->epids[1], &found) != PSM2_EPID_UNKNOWN)
            progress(rank);
        connect_rank(rank, 1);
        barrier(rank);
    }
    exchange(rank, 2);
}

CASE(connect_takes_one_epid_very_many_times, 2, UNCONNECTED | APART)
{
    enum { TIMES = 3 * 65536 };
    static psm2_epid_t epids[TIMES];
    static psm2_error_t errors[TIMES];
    static psm2_epaddr_t peers[TIMES];

    for (int i = 0; i < TIMES; i++)
        epids[i] = 1;
    REPORTS(psm2_ep_connect(rank->ep, TIMES, epids, NULL, errors, peers, LONG_TIMEOUT),
            PSM2_EPID_UNREACHABLE);
    EQUAL(errors[TIMES - 1], PSM2_EPID_UNREACHABLE);
    connect_rank(rank, 0);
    connect_rank(rank, 1);
    CHECK(rank->peers[0] != rank->peers[1]);
    exchange(rank, 0);
}
