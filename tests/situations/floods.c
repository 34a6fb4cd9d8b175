/* Messages that nobody has asked for, and the memory that they take. Rank 0 receives. */
#include "support.h"

enum { PAGE = 4 * KIB, LONGEST_EAGER = 64 * KIB, SENT = 0 };

static void join_with_budget(struct rank *rank, const char *mebibytes)
{
    set("PSM2_UNEXPECTED_MB", mebibytes);
    join(rank);
}

static void check_peak(const char *what, int64_t limit)
{
    check_memory(what, proc_bytes("/proc/self/status", "VmHWM:"), limit);
}

static void receive_page(struct rank *rank, uint64_t tag, uint64_t selector, int number)
{
    psm2_mq_status_t status;
    psm2_mq_req_t req;
    char page[PAGE];

    OK(psm2_mq_irecv(rank->mq, tag, selector, 0, page, PAGE, NULL, &req));
    OK(psm2_mq_wait(&req, &status));
    OK(status.error_code);
    EQUAL(status.msg_tag, number);
    pattern_check(page, PAGE, number);
}

static void send_pages(struct rank *rank, int to, int count)
{
    char page[PAGE];

    for (int i = 0; i < count; i++) {
        pattern_fill(page, PAGE, i);
        OK(psm2_mq_send(rank->mq, rank->peers[to], 0, i, page, PAGE));
    }
}

static void receive_pages(struct rank *rank, int count)
{
    for (int i = 0; i < count; i++)
        receive_page(rank, 0, 0, i);
}

/* The sender blocks on each message, and then closes at once. */
static void flood(struct rank *rank, int count, int64_t limit)
{
    if (rank->index == 1) {
        send_pages(rank, 0, count);
        OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 0));
        rank->ep = NULL;
        return;
    }
    receive_page(rank, count - 1, UINT64_MAX, count - 1);
    receive_pages(rank, count - 1);
    check_peak("the receiver's peak", limit);
}

CASE(load_of_a_flood_stays_with_its_sender, 2, BARE)
{
    join_with_budget(rank, "4");
    flood(rank, 64 * MIB / PAGE, 32 * MIB);
    OK(psm2_finalize());
}

CASE(load_of_two_gibibytes_unasked_for, 2, LONG)
{
    flood(rank, 2 * (1024 * MIB / PAGE), 512 * MIB);
}

/* Returns once the senders' count of completed sends has stood still for a while. */
static void compute_until_senders_are_held(void)
{
    for (int sent = -1; sent != board->counters[SENT] || !sent; pause_for(200 * MILLISECOND))
        sent = board->counters[SENT];
}

static void flood_a_receiver_that_computes(struct rank *rank, uint32_t length, int count)
{
    static char buffer[LONGEST_EAGER];
    psm2_mq_status_t status;
    psm2_mq_req_t req;

    join_with_budget(rank, "4");
    for (int i = 0; rank->index && i < count; i++, board->counters[SENT]++)
        OK(psm2_mq_send(rank->mq, rank->peers[0], 0, i, buffer, length));
    if (rank->index == 0) {
        compute_until_senders_are_held();
        CHECK(board->counters[SENT] * (length + 256LL) < (4LL + 3 * (rank->count - 1)) * MIB);
    }
    for (int i = 0; rank->index == 0 && i < count * (rank->count - 1); i++) {
        OK(psm2_mq_irecv(rank->mq, 0, 0, 0, buffer, length, NULL, &req));
        OK(psm2_mq_wait(&req, &status));
        OK(status.error_code);
    }
    check_peak(rank->index ? "a sender's peak" : "the receiver's peak", 40 * MIB);
    leave(rank);
}

CASE(flood_of_long_messages_is_bounded_at_both_ends, 2, BARE)
{
    flood_a_receiver_that_computes(rank, LONGEST_EAGER, 2048);
}

CASE(flood_of_empty_messages_is_bounded_at_both_ends, 2, BARE)
{
    flood_a_receiver_that_computes(rank, 0, 400000);
}

CASE(flood_from_several_senders_is_bounded, 5, BARE)
{
    flood_a_receiver_that_computes(rank, PAGE, 8192);
}

CASE(flood_of_nonblocking_sends_is_not_copied, 2, BARE)
{
    enum { COUNT = 2048 };
    static char buffer[LONGEST_EAGER];
    static psm2_mq_req_t reqs[COUNT];
    psm2_mq_status_t status;

    join_with_budget(rank, "4");
    for (int i = 0; rank->index == 1 && i < COUNT; i++)
        OK(psm2_mq_isend(rank->mq, rank->peers[0], 0, i, buffer, sizeof(buffer), NULL, &reqs[i]));
    if (rank->index == 0)
        compute_until_senders_are_held();
    for (int i = 0; i < COUNT; i++, board->counters[SENT]++) {
        if (rank->index == 0)
            OK(psm2_mq_irecv(rank->mq, 0, 0, 0, buffer, sizeof(buffer), NULL, &reqs[i]));
        OK(psm2_mq_wait(&reqs[i], &status));
        OK(status.error_code);
        EQUAL(status.msg_tag, i);
    }
    check_peak("the peak", 40 * MIB);
    leave(rank);
}

static atomic_int replies;

static int reply_with_a_page(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *data,
                             uint32_t length)
{
    static char page[PAGE];

    (void)args, (void)nargs, (void)data, (void)length;
    return psm2_am_reply_short(token, 1, NULL, 0, page, PAGE, 0, NULL, NULL);
}

static int count_reply(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *data,
                       uint32_t length)
{
    (void)token, (void)args, (void)nargs, (void)data;
    replies += length == PAGE;
    return 0;
}

static void flood_with_requests(struct rank *rank, bool is_requesting)
{
    enum { REQUESTS = 100000 };
    const psm2_am_handler_fn_t handlers[] = { reply_with_a_page, count_reply };
    int indexes[COUNT(handlers)];

    OK(psm2_am_register_handlers(rank->ep, handlers, COUNT(handlers), indexes));
    barrier(rank);
    for (int i = 0; is_requesting && i < REQUESTS; i++)
        OK(psm2_am_request_short(rank->peers[!rank->index], 0, NULL, 0, NULL, 0, 0, NULL, NULL));
    while (is_requesting && replies < REQUESTS)
        progress(rank);
    barrier(rank);
}

CASE(flood_of_requests_does_not_pile_up_replies, 2, 0)
{
    flood_with_requests(rank, rank->index == 1);
    check_peak("the peak", 100 * MIB);
}

CASE(flood_of_requests_both_ways_is_answered, 2, LONG)
{
    flood_with_requests(rank, true);
}

/* Each of these would otherwise take 10 s for each MiB, and so miss its deadline. */

enum { PAGES = 32 * MIB / PAGE };

CASE(flood_gives_way_to_a_probe, 2, BARE)
{
    join_with_budget(rank, "1");
    if (rank->index == 1)
        send_pages(rank, 0, PAGES);
    while (rank->index == 0 && psm2_mq_iprobe(rank->mq, PAGES - 1, UINT64_MAX, NULL))
        pause_for(MILLISECOND);
    if (rank->index == 0)
        receive_pages(rank, PAGES);
    leave(rank);
}

CASE(flood_gives_way_around_a_ring_of_senders, 3, BARE)
{
    join_with_budget(rank, "1");
    send_pages(rank, (rank->index + 1) % rank->count, PAGES);
    receive_pages(rank, PAGES);
    leave(rank);
}

CASE(flood_gives_way_to_a_receiver_in_a_rendezvous, 2, BARE)
{
    join_with_budget(rank, "1");
    if (rank->index == 0) {
        send_blocking(rank, 1, numbered(1, LARGE));
        receive_pages(rank, PAGES);
    } else {
        send_pages(rank, 0, PAGES);
        receive_blocking(rank, 0, numbered(1, LARGE));
    }
    leave(rank);
}

CASE(flood_that_is_held_for_long_moves_on_and_says_so_once, 2, BARE | LONG)
{
    enum { COUNT = 12 * MIB / PAGE };

    join_with_budget(rank, "4");
    if (rank->index == 1) {
        const int64_t start = now();

        capture_begin();
        send_pages(rank, 0, COUNT);
        EQUAL(count_occurrences(capture_end(), "PSM2_UNEXPECTED_MB"), 1);
        CHECK(now() - start > 20 * SECOND);
    }
    barrier_away(rank);
    if (rank->index == 0)
        receive_pages(rank, COUNT);
    leave(rank);
}

/* Taking the sender's payloads lasts longer than its timeout. */
CASE(load_that_is_taken_slowly_fails_no_close, 2, BARE)
{
    enum { PAUSES = 6 };

    join_with_budget(rank, "0");
    if (rank->index == 1)
        send_pages(rank, 0, PAGES);
    else
        receive_page(rank, PAGES - 1, UINT64_MAX, PAGES - 1);
    barrier(rank);
    for (int i = 0; rank->index == 0 && i < PAGES - 1; i++) {
        if (i % (PAGES / PAUSES) == 0)
            pause_for(250 * MILLISECOND);
        receive_page(rank, PAGES - 2 - i, UINT64_MAX, PAGES - 2 - i);
    }
    OK(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 700 * MILLISECOND));
    rank->ep = NULL;
    OK(psm2_finalize());
}
