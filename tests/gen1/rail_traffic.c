/* Two processes exchange checked messages in rounds, until stdin ends.  The parent prints the LID
 * of its first rail, and then a line for each round. */
#include <err.h>
#include <poll.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SECOND_NS 1000000000LL

enum { MESSAGES = 5, LONGEST = 1 << 20 };

static const uint32_t lengths[MESSAGES] = { 8, LONGEST, 3000, 40000, 200003 };
static uint8_t outgoing[MESSAGES][LONGEST], incoming[MESSAGES][LONGEST];
static psm2_ep_t ep;
static psm2_mq_t mq;
static psm2_epaddr_t peer;

static void check(psm2_error_t error)
{
    if (error != PSM2_OK)
        errx(1, "%s", psm2_error_get_string(error));
}

static uint64_t swap(int socket, uint64_t ours)
{
    uint64_t theirs;

    if (send(socket, &ours, sizeof(ours), MSG_NOSIGNAL) != sizeof(ours) ||
        recv(socket, &theirs, sizeof(theirs), MSG_WAITALL) != sizeof(theirs))
        errx(1, "the other process has left");
    return theirs;
}

static psm2_epid_t meet(int socket)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_uuid_t job_key = "rail traffic";
    psm2_epid_t ours, theirs;
    psm2_error_t error;

    check(psm2_init(&major, &minor));
    check(psm2_ep_open(job_key, NULL, &ep, &ours));
    check(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    theirs = swap(socket, ours);
    check(psm2_ep_connect(ep, 1, &theirs, NULL, &error, &peer, 100 * SECOND_NS));
    return ours;
}

static uint8_t byte_of(uint64_t tag, uint32_t at)
{
    return (uint8_t)((tag + at) * 0x9e3779b1U >> 13);
}

static void check_message(psm2_mq_req_t *receive, uint64_t tag, unsigned index)
{
    psm2_mq_status_t status;

    check(psm2_mq_wait(receive, &status));
    check(status.error_code);
    if (status.msg_tag != tag || status.nbytes != lengths[index])
        errx(1, "message %lu came in place of %lu", status.msg_tag, tag);
    for (uint32_t at = 0; at < lengths[index]; at++) {
        if (incoming[index][at] != byte_of(tag, at))
            errx(1, "message %lu is wrong at byte %u", tag, at);
    }
}

/* Each receive takes any tag, so a message out of order shows. */
static void exchange(uint64_t first_tag)
{
    psm2_mq_req_t sends[MESSAGES], receives[MESSAGES];
    psm2_mq_status_t status;

    for (unsigned i = 0; i < MESSAGES; i++) {
        for (uint32_t at = 0; at < lengths[i]; at++)
            outgoing[i][at] = byte_of(first_tag + i, at);
        check(psm2_mq_irecv(mq, 0, 0, 0, incoming[i], LONGEST, NULL, &receives[i]));
    }
    for (unsigned i = 0; i < MESSAGES; i++)
        check(psm2_mq_isend(mq, peer, 0, first_tag + i, outgoing[i], lengths[i], NULL, &sends[i]));
    for (unsigned i = 0; i < MESSAGES; i++) {
        check_message(&receives[i], first_tag + i, i);
        check(psm2_mq_wait(&sends[i], &status));
        check(status.error_code);
    }
}

/* Whether the parent's stdin has ended.  The word goes by PSM2, so both keep making progress. */
static bool agree_to_stop(bool is_parent)
{
    bool stops = is_parent && poll(&(struct pollfd){ STDIN_FILENO, POLLIN, 0 }, 1, 0) > 0;
    psm2_mq_req_t receive;

    if (is_parent) {
        check(psm2_mq_send(mq, peer, PSM2_MQ_FLAG_SENDSYNC, 0, &stops, sizeof(stops)));
    } else {
        check(psm2_mq_irecv(mq, 0, 0, 0, &stops, sizeof(stops), NULL, &receive));
        check(psm2_mq_wait(&receive, NULL));
    }
    return stops;
}

int main(void)
{
    int sockets[2], status = 0;
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) ? -1 : fork();

    if (child < 0)
        err(1, "cannot start the other process");
    close(sockets[!child]);
    setlinebuf(stdout);
    psm2_epid_t epid = meet(sockets[!!child]);

    if (child)
        printf("%lu\n", psm2_epid_nid(epid));
    for (uint64_t round = 0; !agree_to_stop(child); round++) {
        exchange(1 + round * MESSAGES);
        if (child)
            puts("round");
    }
    swap(sockets[!!child], 0);
    check(psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, SECOND_NS));
    check(psm2_finalize());
    return child && (waitpid(child, &status, 0) < 0 || status);
}
