#include "core/post.h"

#include "core/spin.h"
#include "core/wait.h"
#include "gpu/gpu.h"

/* Copies of active messages that may wait for room to one peer before their sender must too. */
enum { MOST_ACTIVE_BACKLOG = 64 };

/* Only a pass goes on with a request whose GPU copy has ended, and the caller may not make one. */
static struct request *watch_copy(struct request *request)
{
    if (!request || !request->stage || request->state != REQUEST_MOVING)
        return request;
    mq_await_copy_briefly(request);
    if (request->stage)
        ep_alert_background(ep_of_mq(request->mq));
    return request;
}

static bool publish_and_unlock(struct endpoint *ep, struct request *request, void *handle)
{
    memcpy(handle, &request, sizeof(struct request *));
    ep_unlock(ep);
    return request;
}

bool ep_isend(struct peer *peer, struct envelope envelope, const void *data, bool synchronous,
              void *context, void *handle)
{
    struct endpoint *ep = ep_of_peer(peer);

    lock_acquire(&ep->lock);
    return publish_and_unlock(
        ep,
        ep->mq.gpu ? watch_copy(gpu_isend(peer, envelope, data, synchronous, context))
                   : mq_isend(peer, envelope, data, synchronous, context),
        handle);
}

bool ep_irecv(struct endpoint *ep, struct pattern pattern, void *buffer, uint32_t length,
              void *context, void *handle)
{
    lock_acquire(&ep->lock);
    return publish_and_unlock(ep,
                              ep->mq.gpu
                                  ? watch_copy(gpu_irecv(&ep->mq, pattern, buffer, length, context))
                                  : mq_irecv(&ep->mq, pattern, buffer, length, context),
                              handle);
}

enum status ep_send(struct peer *peer, struct envelope envelope, const void *data, bool synchronous)
{
    struct endpoint *ep = ep_of_peer(peer);
    struct request *pending = NULL;

    lock_acquire(&ep->lock);
    enum status error = unlikely(ep->mq.gpu) ? gpu_send(peer, envelope, data, synchronous, &pending)
                                             : mq_send(peer, envelope, data, synchronous, &pending);

    if (unlikely(pending)) {
        ep_wake_others(ep);
        ep_wait_for_request(ep, pending, false);
        error = pending->msg.status;
        mq_free_request(pending);
    }
    if (unlikely(ep->mq.host.deferred))
        burst_complete_send(ep, peer, !ep->am.running);
    ep_unlock(ep);
    return error;
}

struct request *ep_probe(struct endpoint *ep, const struct pattern *pattern)
{
    lock_acquire(&ep->lock);
    struct request *message = arrival_queue_find(&ep->mq.unexpected, pattern);

    if (message)
        return message;
    ep->mq.failed_probe = pattern;
    unsigned done = ep_progress(ep);

    ep->mq.failed_probe = NULL;
    if (!done) {
        ep_unlock_idle(ep);
        return NULL;
    }
    message = arrival_queue_find(&ep->mq.unexpected, pattern);
    if (!message)
        ep_unlock(ep);
    return message;
}

enum status ep_receive_claimed(struct request *message, void *buffer, uint32_t length,
                               void *context)
{
    struct endpoint *ep = ep_of_mq(message->mq);
    enum status error = STATUS_OK;

    lock_acquire(&ep->lock);
    if (message->state != REQUEST_PROBED) {
        error = STATUS_INVALID;
    } else if (ep->mq.gpu && !gpu_prepare_probed(message, buffer, length)) {
        error = STATUS_NO_MEMORY;
    } else {
        mq_receive_probed(message, buffer, length, context);
        watch_copy(message);
    }
    ep_unlock(ep);
    return error;
}

static bool has_short_backlog(void *subject)
{
    const struct peer *peer = subject;

    return peer->active_backlog < MOST_ACTIVE_BACKLOG;
}

enum status ep_send_active(struct peer *peer, const struct am_call *call)
{
    struct endpoint *ep = ep_of_peer(peer);

    lock_acquire(&ep->lock);
    if (!has_short_backlog(peer) && !ep->am.running)
        ep_wait(ep, &(struct wait){ has_short_backlog, peer, .deadline = NEVER });
    enum status error = am_request(&ep->am, peer, call);

    if (peer->epid == ep->mq.host.epid)
        ep_run_handlers(ep);
    else if (ep->mq.host.deferred && !ep->am.running)
        burst_complete_send(ep, peer, true);
    ep_unlock(ep);
    return error;
}
