/* A peer is killed. Rank 1 is the victim. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

#define NOTICE_DEADLINE (15 * SECOND)
#define CLOSE_DEADLINE (5 * SECOND)

enum { VICTIM = 1 };

static _Noreturn void poll_until_killed(struct rank *rank)
{
    for (;;) {
        progress(rank);
        pause_for(100 * MICROSECOND);
    }
}

/* These each use one call alone to make progress. */
static void await_by_peek(struct rank *rank, struct transfer *transfer)
{
    psm2_mq_req_t req;

    while (psm2_mq_ipeek(rank->mq, &req, NULL) == PSM2_MQ_NO_COMPLETIONS)
        continue;
    EQUAL(req, transfer->req);
    finish_unreachable(transfer);
}

static void await_by_test(struct rank *rank, struct transfer *transfer)
{
    psm2_mq_status2_t status;

    while (psm2_mq_test2(&transfer->req, &status) == PSM2_MQ_NO_COMPLETIONS)
        progress(rank);
    EQUAL(status.error_code, PSM2_EPID_UNREACHABLE);
    free_transfer(transfer);
}

static void check_later_calls_fail(struct rank *rank)
{
    for (int kind = 0; kind < KINDS; kind++) {
        finish_unreachable(start_send(rank, VICTIM, numbered(kind, kind_lengths[kind])));
        finish_unreachable(post_for(rank, VICTIM, numbered(UINT32_MAX, kind_lengths[kind])));
    }
    REPORTS(psm2_mq_send(rank->mq, rank->peers[VICTIM], 0, 0, NULL, 0), PSM2_EPID_UNREACHABLE);
    REPORTS(psm2_am_request_short(rank->peers[VICTIM], 0, NULL, 0, NULL, 0, 0, NULL, NULL),
            PSM2_EPID_UNREACHABLE);
}

static void check_close_is_quick(struct rank *rank)
{
    const int64_t start = now();

    close_endpoint(rank);
    check_time("close", start, CLOSE_DEADLINE);
}

static void lose_peer(struct rank *rank, bool sending,
                      void (*await)(struct rank *rank, struct transfer *transfer))
{
    exchange(rank, 1);
    if (rank->index == VICTIM)
        poll_until_killed(rank);
    struct message message = numbered(2, LARGE);
    struct transfer *transfer =
        sending ? start_send(rank, VICTIM, message) : post_for(rank, VICTIM, message);

    check_pending(rank, transfer);
    const int64_t start = now();

    kill_rank(VICTIM);
    if (await)
        await(rank, transfer);
    else
        finish_unreachable(transfer);
    check_time("kill to error", start, NOTICE_DEADLINE);
    check_later_calls_fail(rank);
    check_close_is_quick(rank);
}

CASE(killed_fails_a_waiting_receive, 2, 0)
{
    lose_peer(rank, false, NULL);
}

CASE(killed_fails_a_polled_receive, 2, 0)
{
    lose_peer(rank, false, await_by_peek);
}

CASE(killed_fails_a_waiting_send, 2, 0)
{
    lose_peer(rank, true, NULL);
}

CASE(killed_fails_a_polled_send, 2, 0)
{
    lose_peer(rank, true, await_by_test);
}

CASE(killed_ends_a_stream_of_small_sends, 2, 0)
{
    psm2_error_t error;

    if (rank->index == VICTIM)
        poll_until_killed(rank);
    kill_rank(VICTIM);
    const int64_t start = now();

    check_allow_errors();
    while (!(error = psm2_mq_send(rank->mq, rank->peers[VICTIM], 0, 0, "x", 1)))
        pause_for(MILLISECOND);
    check_forbid_errors();
    EQUAL(error, PSM2_EPID_UNREACHABLE);
    check_time("kill to error", start, NOTICE_DEADLINE);
}

CASE(killed_unnoticed_does_not_delay_close, 2, 0)
{
    if (rank->index == VICTIM)
        poll_until_killed(rank);
    stop_rank(VICTIM);
    struct transfer *small = start_send(rank, VICTIM, numbered(1, SMALL));
    struct transfer *large = start_send(rank, VICTIM, numbered(2, LARGE));

    kill_rank(VICTIM);
    check_close_is_quick(rank);
    free_transfer(small);
    free_transfer(large);
}

CASE(killed_cannot_be_connected_to, 2, UNCONNECTED)
{
    if (rank->index == VICTIM)
        poll_until_killed(rank);
    kill_rank(VICTIM);
    const int64_t start = now();

    EQUAL(try_connect(rank, rank->epids[VICTIM], 0), PSM2_EPID_UNREACHABLE);
    check_time("connect to error", start, NOTICE_DEADLINE);
}

CASE(killed_is_noticed_though_its_child_lives, 2, 0)
{
    if (rank->index == VICTIM) {
        if (!fork()) {
            alarm(settings.deadline_s);
            board->counters[0] = 1;
            while (board->counters[0] == 1)
                pause_for(MILLISECOND);
            _exit(0);
        }
        poll_until_killed(rank);
    }
    while (!board->counters[0])
        progress(rank);
    kill_rank(VICTIM);
    finish_unreachable(start_send(rank, VICTIM, numbered(1, LARGE)));
    board->counters[0] = 2;
}

static void die_now(int signal)
{
    (void)signal;
    raise(SIGKILL);
}

/* The victim's last message runs into a page that is not there, so it dies inside the copy. */
static void die_in_mid_write(struct rank *rank, uint32_t length)
{
    const size_t page = sysconf(_SC_PAGESIZE), size = (length / page + 2) * page;
    char *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    psm2_mq_tag_t tag = numbered(2, 0).tag;

    CHECK(pages != MAP_FAILED && !mprotect(pages + size - page, page, PROT_NONE));
    board->doomed[VICTIM] = true;
    CHECK(signal(SIGSEGV, die_now) != SIG_ERR);
    psm2_mq_send2(rank->mq, rank->peers[0], 0, &tag, pages + size - page - length + 8, length);
    FAIL("the send read no further than it could");
}

static void survive_half_a_message(struct rank *rank, uint32_t length)
{
    if (rank->index == VICTIM) {
        send_blocking(rank, 0, synchronous(numbered(1, SMALL)));
        barrier(rank);
        die_in_mid_write(rank, length);
    } else if (rank->index == 0) {
        receive_blocking(rank, VICTIM, numbered(1, SMALL));
        struct transfer *broken = post_for(rank, VICTIM, numbered(2, length));

        barrier(rank);
        finish_unreachable(broken);
        barrier(rank);
        for (int i = 0; i < 100; i++)
            receive_blocking(rank, 2, numbered(i, kind_lengths[i % KINDS]));
    } else {
        barrier(rank);
        barrier_away(rank);
        for (int i = 0; i < 100; i++)
            send_blocking(rank, 0, numbered(i, kind_lengths[i % KINDS]));
    }
}

CASE(killed_in_mid_write_of_a_slot, 3, 0)
{
    survive_half_a_message(rank, 40);
}

CASE(killed_in_mid_write_of_fragments, 3, 0)
{
    survive_half_a_message(rank, 30000);
}

enum { STREAMERS = 6, SURVIVOR = STREAMERS + 1 };

static struct message streamed(int from, int number)
{
    return numbered(from << 24 | number, kind_lengths[(from + number) % KINDS]);
}

/* False once the sender is known to be dead. Until then every message must be whole. */
static bool take_streamed(struct rank *rank, int from, int number)
{
    struct transfer *receive = post_for(rank, from, streamed(from, number));
    psm2_mq_status2_t status;

    OK(psm2_mq_wait2(&receive->req, &status));
    if (status.error_code == PSM2_EPID_UNREACHABLE)
        free_transfer(receive);
    else
        verify_receive(receive, &status, rank->peers[from], streamed(from, number));
    return !status.error_code;
}

static void *kill_streamers(void *argument)
{
    uint64_t random = settings.seed;

    for (int victim = 1; victim <= STREAMERS; victim++) {
        pause_for((int64_t)(next_random(&random) % (20 * MILLISECOND)));
        kill_rank(victim);
    }
    return argument;
}

CASE(killed_at_random_moments_spare_the_rest, SURVIVOR + 1, 0)
{
    bool dead[SURVIVOR] = { false };
    pthread_t killer;

    for (int number = 0; rank->index && (rank->index != SURVIVOR || !board->counters[0]); number++)
        send_blocking(rank, 0, synchronous(streamed(rank->index, number)));
    if (rank->index)
        return;
    EQUAL(pthread_create(&killer, NULL, kill_streamers, NULL), 0);
    for (int number = 0, left = STREAMERS; !board->counters[0]; number++) {
        for (int from = 1; from <= STREAMERS; from++) {
            if (!dead[from] && (dead[from] = !take_streamed(rank, from, number)))
                left--;
        }
        await_message(rank, SURVIVOR, streamed(SURVIVOR, number));
        board->counters[0] = !left;
        CHECK(take_streamed(rank, SURVIVOR, number));
    }
    EQUAL(pthread_join(killer, NULL), 0);
}

/* Rank 0 is always behind its other senders, so its socket is never seen empty. */
CASE(killed_is_noticed_amid_other_traffic, 5, 0)
{
    static char payload[8 * KIB];
    psm2_mq_status2_t status;

    if (rank->index == VICTIM)
        poll_until_killed(rank);
    while (rank->index && !board->counters[0])
        OK(psm2_am_request_short(rank->peers[0], 0, NULL, 0, payload, 8 * KIB, 0, NULL, NULL));
    if (rank->index)
        return;
    const int64_t start = now();

    kill_rank(VICTIM);
    struct transfer *send = start_send(rank, VICTIM, numbered(1, LARGE));

    while (psm2_mq_test2(&send->req, &status) == PSM2_MQ_NO_COMPLETIONS) {
        progress(rank);
        pause_for(200 * MICROSECOND);
    }
    board->counters[0] = 1;
    EQUAL(status.error_code, PSM2_EPID_UNREACHABLE);
    check_time("kill to error", start, NOTICE_DEADLINE);
    free_transfer(send);
}
