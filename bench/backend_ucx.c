/* UCX's tag API, on a single-threaded worker. */
#include "backend.h"
#include "meeting.h"

#include <err.h>
#include <ucp/api/ucp.h>

static const ucp_request_param_t plain;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h peer;
static ucs_status_ptr_t pending[MAX_PENDING];
static int pending_count;

static void check(ucs_status_t status)
{
    if (status != UCS_OK)
        errx(1, "%s", ucs_status_string(status));
}

static void finish(ucs_status_ptr_t request)
{
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        check(UCS_PTR_STATUS(request));
        return;
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
        ucp_worker_progress(worker);
    ucp_request_free(request);
    check(status);
}

int backend_start(int side)
{
    const ucp_params_t features = { .field_mask = UCP_PARAM_FIELD_FEATURES,
                                    .features = UCP_FEATURE_TAG };
    const ucp_worker_params_t threads = { .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = UCS_THREAD_MODE_SINGLE };

    check(ucp_init(&features, NULL, &context));
    check(ucp_worker_create(context, &threads, &worker));
    return side;
}

void backend_connect(void)
{
    static char peer_address[MEETING_NOTE_SIZE];
    const ucp_ep_params_t remote = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                     .address = (const ucp_address_t *)peer_address };
    ucp_address_t *address;
    size_t size;

    check(ucp_worker_get_address(worker, &address, &size));
    meeting_swap(address, size, peer_address, sizeof(peer_address));
    ucp_worker_release_address(worker, address);
    check(ucp_ep_create(worker, &remote, &peer));
    finish(ucp_ep_flush_nbx(peer, &plain));
    meeting_barrier(backend_progress);
}

void backend_close(void)
{
    finish(ucp_ep_close_nbx(peer, &plain));
    meeting_barrier(backend_progress);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

const char *backend_identity(void)
{
    return ucp_get_version_string();
}

void backend_send(uint32_t tag, const void *data, size_t size)
{
    finish(ucp_tag_send_nbx(peer, data, size, tag, &plain));
}

void backend_post_send(uint32_t tag, const void *data, size_t size)
{
    pending[pending_count++] = ucp_tag_send_nbx(peer, data, size, tag, &plain);
}

void backend_post_receive(uint32_t tag, void *data, size_t size)
{
    pending[pending_count++] = ucp_tag_recv_nbx(worker, data, size, tag, ~0ULL, &plain);
}

void backend_wait(void)
{
    for (int i = 0; i < pending_count; i++)
        finish(pending[i]);
    pending_count = 0;
}

void backend_progress(void)
{
    ucp_worker_progress(worker);
}
