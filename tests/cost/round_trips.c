/* Round trips of 8 bytes with a child, for an instruction counter. The parent waits for each answer
 * outside the library first, so that it counts one send and one receive and no empty poll. */
#include "meet.h"

#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 60, TRANSIT_US = 3000 };

static void check(psm2_error_t error)
{
    if (error)
        errx(1, "%s", psm2_error_get_string(error));
}

static psm2_ep_t ep;
static psm2_mq_t mq;
static psm2_epaddr_t peer;
static psm2_mq_req_t receive;
static uint64_t round_number, received;

__attribute__((noinline)) static void counted_start(void)
{
    psm2_mq_tag_t tag = { .tag = { 1, 2, 3 } }, all_bits = { .tag = { ~0U, ~0U, ~0U } };

    check(psm2_mq_irecv2(mq, peer, &tag, &all_bits, 0, &received, 8, NULL, &receive));
    check(psm2_mq_send2(mq, peer, 0, &tag, &round_number, 8));
}

__attribute__((noinline)) static void counted_finish(void)
{
    psm2_mq_status2_t status;

    check(psm2_mq_wait2(&receive, &status));
}

static void lead(int other)
{
    uint64_t echo;

    psm2_poll(ep);
    counted_start();
    meet_swap(other, &round_number, &echo, sizeof(echo));
    usleep(TRANSIT_US);
    /* A round that a background thread has finished would look too cheap. */
    if (psm2_mq_test2(&receive, NULL) != PSM2_OK)
        counted_finish();
}

static void follow(int other)
{
    psm2_mq_tag_t tag = { .tag = { 1, 2, 3 } };
    uint64_t echo;

    check(psm2_mq_irecv(mq, 0, 0, 0, &received, 8, NULL, &receive));
    check(psm2_mq_wait(&receive, NULL));
    check(psm2_mq_send2(mq, peer, 0, &tag, &round_number, 8));
    meet_swap(other, &round_number, &echo, sizeof(echo));
}

int main(void)
{
    static const psm2_uuid_t key = { 1 };
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR, status = 0;
    psm2_epid_t mine, theirs;
    psm2_error_t error;
    pid_t child;
    int other = meet_fork(&child);

    check(psm2_init(&major, &minor));
    check(psm2_ep_open(key, NULL, &ep, &mine));
    check(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    meet_swap(other, &mine, &theirs, sizeof(mine));
    check(psm2_ep_connect(ep, 1, &theirs, NULL, &error, &peer, 0));
    while (++round_number <= ROUNDS) {
        (child ? lead : follow)(other);
        if (received != round_number)
            errx(1, "wrong data");
    }
    meet_swap(other, &mine, &theirs, sizeof(mine));
    if (child)
        waitpid(child, &status, 0);
    return status != 0;
}
