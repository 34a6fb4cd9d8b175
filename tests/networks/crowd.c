/* So many ranks connect to each other at once that most handshakes meet a busy peer.  Every
 * connection must still come to carry the largest packets that loopback allows. */
#include <psm2.h>
#include <psm2_mq.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 96, FULL_MTU = 8912, DEADLINE_S = 240, REST_US = 20000 };

static struct board {
    psm2_uuid_t key;
    psm2_epid_t epids[RANKS];
    atomic_int opened, satisfied, narrow_at_first;
} * board;

static void check(psm2_error_t error)
{
    if (error != PSM2_OK) {
        fprintf(stderr, "crowd: %s\n", psm2_error_get_string(error));
        _exit(EXIT_FAILURE);
    }
}

static int count_narrow(int rank, psm2_mq_t mq, const psm2_epaddr_t peers[RANKS])
{
    int count = 0;

    for (int peer = 0; peer < RANKS; peer++) {
        psm2_info_query_arg_t arguments[] = { { .mq = mq }, { .epaddr = peers[peer] } };
        uint32_t mtu = FULL_MTU;

        if (peer != rank)
            check(psm2_info_query(PSM2_INFO_QUERY_MTU, &mtu, 2, arguments));
        count += mtu != FULL_MTU;
    }
    return count;
}

static void poll_and_rest(psm2_ep_t ep)
{
    while (psm2_poll(ep) == PSM2_OK)
        continue;
    usleep(REST_US);
}

static void be_a_rank(int rank)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_epaddr_t peers[RANKS];
    psm2_error_t errors[RANKS];
    psm2_ep_t ep;
    psm2_mq_t mq;

    alarm(DEADLINE_S);
    check(psm2_init(&major, &minor));
    check(psm2_ep_open(board->key, NULL, &ep, &board->epids[rank]));
    check(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    for (board->opened++; board->opened < RANKS;)
        usleep(REST_US);
    check(psm2_ep_connect(ep, RANKS, board->epids, NULL, errors, peers, 0));
    board->narrow_at_first += count_narrow(rank, mq, peers);
    while (count_narrow(rank, mq, peers))
        poll_and_rest(ep);
    for (board->satisfied++; board->satisfied < RANKS;)
        poll_and_rest(ep);
    _exit(EXIT_SUCCESS);
}

int main(void)
{
    int status, passed = 0;

    board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        return EXIT_FAILURE;
    psm2_uuid_generate(board->key);
    for (int rank = 0; rank < RANKS; rank++) {
        if (!fork())
            be_a_rank(rank);
    }
    while (wait(&status) > 0)
        passed += !status;
    printf("%d of %d ranks have the full MTU to every peer; %d ends began with less\n", passed,
           RANKS, board->narrow_at_first);
    return passed != RANKS;
}
