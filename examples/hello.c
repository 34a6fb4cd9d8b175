/* The shortest send and receive: one endpoint passes a message to itself. Between processes the
 * calls are the same, once they have shared the job key and their epids; see pingpong.c. */
#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdio.h>

static void check(psm2_error_t error)
{
    if (error != PSM2_OK)
        errx(1, "%s", psm2_error_get_string(error));
}

int main(void)
{
    static const char greeting[] = "Hello from PSM2";
    const uint64_t tag = 42;
    char received[sizeof(greeting)] = "";
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    psm2_uuid_t job_key;
    psm2_ep_t ep;
    psm2_epid_t epid;
    psm2_mq_t mq;
    psm2_epaddr_t peer;
    psm2_error_t peer_error;
    psm2_mq_req_t request;

    check(psm2_init(&major, &minor));
    psm2_uuid_generate(job_key);
    check(psm2_ep_open(job_key, NULL, &ep, &epid));
    check(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    check(psm2_ep_connect(ep, 1, &epid, NULL, &peer_error, &peer, 0));

    check(psm2_mq_irecv(mq, tag, ~0ULL, 0, received, sizeof(received), NULL, &request));
    check(psm2_mq_send(mq, peer, 0, tag, greeting, sizeof(greeting)));
    check(psm2_mq_wait(&request, NULL));
    puts(received);

    check(psm2_mq_finalize(mq));
    check(psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, 0));
    check(psm2_finalize());
    return 0;
}
