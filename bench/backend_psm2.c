/* Any libpsm2, through the 96-bit calls that MPI libraries use. */
#include "backend.h"
#include "meeting.h"

#include <dlfcn.h>
#include <err.h>
#include <psm2.h>
#include <psm2_mq.h>

#define SECOND_NS 1000000000LL

static int my_side;
static psm2_ep_t ep;
static psm2_mq_t mq;
static psm2_epaddr_t peer;
static psm2_mq_req_t pending[MAX_PENDING];
static int pending_count;

static void check(psm2_error_t error)
{
    if (error != PSM2_OK)
        errx(1, "%s", psm2_error_get_string(error));
}

int backend_start(int side)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;

    check(psm2_init(&major, &minor));
    return my_side = side;
}

void backend_connect(void)
{
    struct psm2_ep_open_opts options;
    psm2_uuid_t keys[2];
    psm2_epid_t my_epid, peer_epid;
    psm2_error_t peer_error;

    psm2_uuid_generate(keys[my_side]);
    meeting_swap(keys[my_side], sizeof(*keys), keys[!my_side], sizeof(*keys));
    check(psm2_ep_open_opts_get_defaults(&options));
    options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    check(psm2_ep_open(keys[0], &options, &ep, &my_epid));
    check(psm2_mq_init(ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &mq));
    meeting_swap(&my_epid, sizeof(my_epid), &peer_epid, sizeof(peer_epid));
    check(psm2_ep_connect(ep, 1, &peer_epid, NULL, &peer_error, &peer, 30 * SECOND_NS));
    meeting_barrier(backend_progress);
}

void backend_close(void)
{
    check(psm2_mq_finalize(mq));
    check(psm2_ep_close(ep, PSM2_EP_CLOSE_GRACEFUL, SECOND_NS));
    check(psm2_finalize());
}

const char *backend_identity(void)
{
    Dl_info info;

    return dladdr(dlsym(RTLD_DEFAULT, "psm2_init"), &info) ? info.dli_fname : "libpsm2";
}

void backend_send(uint32_t tag, const void *data, size_t size)
{
    check(psm2_mq_send2(mq, peer, 0, &(psm2_mq_tag_t){ .tag = { tag } }, data, size));
}

void backend_post_send(uint32_t tag, const void *data, size_t size)
{
    check(psm2_mq_isend2(mq, peer, 0, &(psm2_mq_tag_t){ .tag = { tag } }, data, size, NULL,
                         &pending[pending_count++]));
}

void backend_post_receive(uint32_t tag, void *data, size_t size)
{
    static psm2_mq_tag_t all_bits = { .tag = { ~0U, ~0U, ~0U } };

    check(psm2_mq_irecv2(mq, PSM2_MQ_ANY_ADDR, &(psm2_mq_tag_t){ .tag = { tag } }, &all_bits, 0,
                         data, size, NULL, &pending[pending_count++]));
}

void backend_wait(void)
{
    for (int i = 0; i < pending_count; i++)
        check(psm2_mq_wait2(&pending[i], NULL));
    pending_count = 0;
}

void backend_progress(void)
{
    psm2_poll(ep);
}
