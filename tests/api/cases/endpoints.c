/* Opening, finding and closing endpoints, and having several. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transfer.h"

/* A further endpoint of this process, connected to itself. */
static struct rank open_another(const struct psm2_ep_open_opts *options)
{
    struct rank another = { .count = 1 };

    OK(psm2_ep_open(board->key, options, &another.ep, &another.epids[0]));
    OK(psm2_mq_init(another.ep, PSM2_MQ_ORDERMASK_NONE, NULL, 0, &another.mq));
    connect_rank(&another, 0);
    return another;
}

static void check_opens_with(const struct psm2_ep_open_opts *options)
{
    struct rank opened = open_another(options);

    send_blocking(&opened, 0, numbered(1, SMALL));
    receive_blocking(&opened, 0, numbered(1, SMALL));
    close_endpoint(&opened);
}

CASE(endpoint_opens_with_any_default_options, 1, BARE)
{
    struct psm2_ep_open_opts options;

    start_library();
    OK(psm2_ep_open_opts_get_defaults(&options));
    CHECK(options.timeout > 0);
    EQUAL(options.unit, -1);
    EQUAL(options.port, 0);
    check_opens_with(&options);
    check_opens_with(NULL);
    options.unit = 0;
    options.port = 1;
    check_opens_with(&options);
    memset(&options, 0xff, sizeof(options));
    check_opens_with(&options);
    OK(psm2_finalize());
}

CASE(endpoint_refuses_an_unknown_device, 1, BARE)
{
    psm2_epid_t epid;
    psm2_ep_t ep;

    start_library();
    EQUAL(setenv("PSM2_DEVICES", "self,pigeon", 1), 0);
    REPORTS(psm2_ep_open(board->key, NULL, &ep, &epid), PSM2_PARAM_ERR);
    EQUAL(setenv("PSM2_DEVICES", "SELF;Shmem", 1), 0);
    check_opens_with(NULL);
    OK(psm2_finalize());
}

CASE(endpoint_has_one_lasting_queue, 2, 0)
{
    struct transfer *receive = rank->index ? post_for(rank, 0, numbered(1, LARGE)) : NULL;
    psm2_mq_t again;

    for (int i = 0; i < 2; i++) {
        OK(psm2_mq_init(rank->ep, PSM2_MQ_ORDERMASK_NONE, NULL, 0, &again));
        EQUAL(again, rank->mq);
        OK(psm2_mq_finalize(again));
    }
    barrier(rank);
    if (receive)
        finish_receive(rank, receive, 0, numbered(1, LARGE));
    else
        send_blocking(rank, 1, numbered(1, LARGE));
}

static void check_listed(const psm2_epinfo_t *info, const struct rank *owner)
{
    char first_byte[3];

    EQUAL(info->ep, owner->ep);
    EQUAL(info->epid, owner->epids[0]);
    EQUAL(memcmp(info->uuid, board->key, sizeof(board->key)), 0);
    EQUAL(strnlen(info->uuid_str, sizeof(info->uuid_str)), 36);
    snprintf(first_byte, sizeof(first_byte), "%02x", board->key[0]);
    EQUAL(strncasecmp(info->uuid_str, first_byte, 2), 0);
}

CASE(endpoint_query_describes_the_open_one, 1, 0)
{
    psm2_epinfo_t infos[3];
    int count = COUNT(infos);

    OK(psm2_ep_query(&count, infos));
    EQUAL(count, 1);
    check_listed(&infos[0], rank);
    count = 0;
    REPORTS(psm2_ep_query(&count, infos), PSM2_PARAM_ERR);
}

CASE(endpoint_query_follows_opens_and_closes, 1, 0)
{
    struct rank second = open_another(NULL);
    psm2_epinfo_t infos[3] = { { 0 } };
    psm2_epconn_t connection;
    int count = 1;

    CHECK(second.epids[0] != rank->epids[0] && second.mq != rank->mq);
    OK(psm2_ep_query(&count, infos));
    EQUAL(count, 1);
    EQUAL(infos[1].ep, NULL);
    count = COUNT(infos);
    OK(psm2_ep_query(&count, infos));
    EQUAL(count, 2);
    check_listed(&infos[infos[0].ep != rank->ep], rank);
    check_listed(&infos[infos[0].ep == rank->ep], &second);

    OK(psm2_ep_epid_lookup(second.epids[0], &connection));
    EQUAL(connection.ep, second.ep);
    EQUAL(psm2_ep_epid_lookup2(rank->ep, second.epids[0], &connection), PSM2_EPID_UNKNOWN);

    close_endpoint(rank);
    OK(psm2_ep_query(&count, infos));
    EQUAL(count, 1);
    check_listed(&infos[0], &second);
    close_endpoint(&second);
    RETURNS(psm2_ep_query(&count, infos), PSM2_EP_WAS_CLOSED);
    RETURNS(psm2_ep_epid_lookup(second.epids[0], &connection), PSM2_EP_WAS_CLOSED);
}

CASE(endpoint_queues_are_separate, 2, APART)
{
    struct rank second = *rank;

    open_endpoint(&second);
    connect_rank(&second, !rank->index);
    if (rank->index == 0) {
        send_blocking(&second, 1, tagged(TAG(1, 1, 1), 2, SMALL));
        barrier(&second);
        send_blocking(rank, 1, tagged(TAG(1, 1, 1), 1, SMALL));
    } else {
        await_message(&second, 0, tagged(TAG(1, 1, 1), 2, SMALL));
        check_nothing_waits(rank);
        barrier(rank);
        receive_blocking(rank, 0, tagged(TAG(1, 1, 1), 1, SMALL));
        receive_blocking(&second, 0, tagged(TAG(1, 1, 1), 2, SMALL));
    }
    barrier(rank);
    close_endpoint(rank);
    exchange(&second, 3);
    barrier(&second);
    close_endpoint(&second);
}

CASE(endpoint_talks_to_another_of_its_process, 1, APART | DATA)
{
    struct rank second = open_another(NULL);

    rank->peers[1] = connect_epid(rank->ep, second.epids[0]);
    second.peers[1] = connect_epid(second.ep, rank->epids[0]);
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);
        struct transfer *send = start_send(rank, 1, message);
        struct transfer *receive = post_for(&second, 1, message);
        psm2_mq_req_t req;

        while (psm2_mq_ipeek(rank->mq, &req, NULL) | psm2_mq_ipeek(second.mq, &req, NULL))
            progress(&second);
        finish_send(send);
        finish_receive(&second, receive, 1, message);
    }
    close_endpoint(&second);
}

CASE(endpoint_epids_can_be_taken_apart, 2, APART)
{
    const psm2_epid_t mine = rank->epids[rank->index], theirs = rank->epids[!rank->index];
    const uint64_t nids[] = { psm2_epid_nid(mine), psm2_epid_nid(theirs) };
    const char *names[] = { "near", "far" };
    int shares = -1;

    CHECK(mine != theirs && mine != 0 && mine != 0xffff);
    EQUAL(psm2_epid_port(mine), psm2_epid_context(mine));
    if (settings.transport == OVER_NETWORK)
        CHECK(nids[0] != nids[1] || psm2_epid_context(mine) != psm2_epid_context(theirs));
    OK(psm2_map_nid_hostname(COUNT(nids), nids, names));
    OK(psm2_map_nid_hostname(1, nids, &names[1]));

    OK(psm2_ep_epid_share_memory(rank->ep, mine, &shares));
    CHECK(shares != 0 && shares != -1);
    shares = -1;
    OK(psm2_ep_epid_share_memory(rank->ep, theirs, &shares));
    CHECK(shares != -1 && (shares || settings.transport != OVER_SHM));
}

/* Receives are posted, messages wait, a rendezvous is unanswered and completions are unread. */
static void close_while_busy(struct rank *rank, int mode, int64_t timeout)
{
    const int other = !rank->index;
    struct transfer *transfers[] = {
        post_for(rank, other, numbered(1, SMALL)),
        post_for(rank, ANY_RANK, numbered(2, LARGE)),
        start_send(rank, other, numbered(3, SMALL)),
        start_send(rank, other, numbered(4, LARGE)),
        start_send(rank, rank->index, synchronous(numbered(5, SMALL))),
    };

    await_message(rank, other, numbered(4, LARGE));
    barrier(rank);
    OK(psm2_ep_close(rank->ep, mode, timeout));
    rank->ep = NULL;
    for (int i = 0; i < COUNT(transfers); i++)
        free_transfer(transfers[i]);
}

CASE(close_gracefully_while_busy, 2, APART)
{
    close_while_busy(rank, PSM2_EP_CLOSE_GRACEFUL, 5 * SECOND);
}

CASE(close_with_a_negative_timeout, 2, APART)
{
    close_while_busy(rank, PSM2_EP_CLOSE_GRACEFUL, -1);
}

CASE(close_by_force_while_busy, 2, APART)
{
    close_while_busy(rank, PSM2_EP_CLOSE_FORCE, 0);
}

CASE(close_delivers_what_was_just_sent, 2, APART)
{
    enum { MESSAGES = 200 };

    if (rank->index == 0) {
        send_blocking(rank, 1, numbered(MESSAGES, LARGE));
        for (int i = 0; i < MESSAGES; i++)
            send_blocking(rank, 1, numbered(i, 13 * i));
        close_endpoint(rank);
        return;
    }
    receive_blocking(rank, 0, numbered(MESSAGES, LARGE));
    for (int i = 0; i < MESSAGES; i++)
        receive_blocking(rank, 0, numbered(i, 13 * i));
}

CASE(close_delivers_to_a_peer_that_is_away, 2, APART)
{
    barrier_away(rank);
    if (rank->index == 0) {
        for (int i = 0; i < 3; i++)
            send_blocking(rank, 1, numbered(i, SMALL));
        close_endpoint(rank);
    }
    barrier_away(rank);
    for (int i = 0; rank->index == 1 && i < 3; i++)
        receive_blocking(rank, 0, numbered(i, SMALL));
}
