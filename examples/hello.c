/* The shortest send and receive: one endpoint passes a message to itself. Between processes the
 * calls are the same, once they have shared the job key and their epids; see pingpong.c.
 *
 * Results go unchecked because PSM2's default error handler reports a failure and ends the process.
 */
#include <psm2.h>
#include <psm2_mq.h>
#include <stdio.h>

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

    psm2_init(&major, &minor);
    psm2_uuid_generate(job_key);
    psm2_ep_open(job_key, NULL, &ep, &epid);
    psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq);
    psm2_ep_connect(ep, 1, &epid, NULL, &peer_error, &peer, 0);

    psm2_mq_irecv(mq, tag, ~0ULL, 0, received, sizeof(received), NULL, &request);
    psm2_mq_send(mq, peer, 0, tag, greeting, sizeof(greeting));
    psm2_mq_wait(&request, NULL);
    puts(received);

    psm2_mq_finalize(mq);
    psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, 0);
    return psm2_finalize() != PSM2_OK;
}
