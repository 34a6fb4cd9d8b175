/* A peer is stopped, or silent. Rank 1 is that peer. */
#include "support.h"

enum { SLEEPER = 1, BURST = 25 * KINDS };

static struct message in_burst(int from, int number)
{
    return numbered(from << 16 | number, kind_lengths[number % KINDS]);
}

/* The peer is stopped with transfers under way in both directions, and more are started. */
static void stop_in_mid_transfer(struct rank *rank, int64_t time)
{
    struct transfer *sends[BURST], *receives[BURST];
    const int other = !rank->index;

    for (int i = 0; i < BURST; i++) {
        if (rank->index != SLEEPER && i == BURST / 2) {
            while (!board->counters[0])
                progress(rank);
            stop_rank(SLEEPER);
        }
        receives[i] = post_for(rank, other, in_burst(other, i));
        sends[i] = start_send(rank, other, in_burst(rank->index, i));
    }
    board->counters[0] = 1;
    if (rank->index != SLEEPER) {
        for (const int64_t end = now() + time; now() < end;)
            linger(rank);
        resume_rank(SLEEPER);
    }
    for (int i = 0; i < BURST; i++) {
        finish_receive(rank, receives[i], other, in_burst(other, i));
        finish_send(sends[i]);
    }
}

CASE(stopped_peer_resumes_intact, 2, 0)
{
    stop_in_mid_transfer(rank, SECOND);
}

CASE(stopped_for_longer_than_a_death_takes_to_show, 2, LONG)
{
    stop_in_mid_transfer(rank, 8 * SECOND);
}

/* Within a host the setting does not apply, and over the network 0 is never. */
CASE(stopped_peer_need_never_be_given_up, 2, BARE | LONG)
{
    set("PSM2_PEER_TIMEOUT", settings.transport == OVER_SHM ? "1" : "0");
    join(rank);
    stop_in_mid_transfer(rank, 4 * SECOND);
    leave(rank);
}

CASE(stopped_peers_hold_up_no_other, 5, 0)
{
    enum { FIRST_SLEEPER = 2, EACH = 100 };
    static struct transfer *sends[MAX_RANKS][EACH];

    for (int to = FIRST_SLEEPER; rank->index == 0 && to < rank->count; to++) {
        stop_rank(to);
        for (int i = 0; i < EACH; i++)
            sends[to][i] = start_send(rank, to, numbered(i, 30000));
    }
    exchange_all_kinds(rank, 1);
    for (int to = FIRST_SLEEPER; rank->index == 0 && to < rank->count; to++) {
        resume_rank(to);
        for (int i = 0; i < EACH; i++)
            finish_send(sends[to][i]);
    }
    for (int i = 0; rank->index >= FIRST_SLEEPER && i < EACH; i++)
        receive_blocking(rank, 0, numbered(i, 30000));
}

CASE(stopped_peer_answers_a_connect_later, 2, UNCONNECTED)
{
    if (rank->index != SLEEPER) {
        stop_rank(SLEEPER);
        EQUAL(try_connect(rank, rank->epids[SLEEPER], SECOND), PSM2_TIMEOUT);
        resume_rank(SLEEPER);
    }
    barrier(rank);
    connect_rank(rank, !rank->index);
    exchange(rank, 1);
}

CASE(udp_stopped_peer_is_given_up_in_time, 2, BARE)
{
    set("PSM2_PEER_TIMEOUT", "1");
    join(rank);
    struct transfer *receive = post_for(rank, !rank->index, numbered(1, SMALL));

    if (rank->index == SLEEPER) {
        finish_unreachable(receive); /* it is told when it wakes */
    } else {
        stop_rank(SLEEPER);
        const int64_t start = now();

        finish_unreachable(receive);
        CHECK(now() - start > SECOND);
        check_time("stop to error, with a timeout of 1 s", start, 10 * SECOND);
        resume_rank(SLEEPER);
    }
    barrier(rank);
    connect_rank(rank, !rank->index);
    exchange(rank, 2);
    leave(rank);
}

/* A program that computes still has its library answer for it. */
CASE(silent_program_is_not_given_up, 2, BARE | LONG)
{
    set("PSM2_PEER_TIMEOUT", "1");
    join(rank);
    if (rank->index == SLEEPER)
        pause_for(4 * SECOND);
    exchange_all_kinds(rank, 1);
    leave(rank);
}

CASE(udp_stopped_peer_fails_a_graceful_close, 2, 0)
{
    if (rank->index == SLEEPER) {
        receive_blocking(rank, 0, numbered(1, SMALL));
        return;
    }
    stop_rank(SLEEPER);
    send_blocking(rank, SLEEPER, numbered(1, SMALL));
    RETURNS(psm2_ep_close(rank->ep, PSM2_EP_CLOSE_GRACEFUL, 200 * MILLISECOND),
            PSM2_EP_CLOSE_TIMEOUT);
    resume_rank(SLEEPER);
    close_endpoint(rank);
}
