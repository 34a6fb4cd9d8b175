#include "core/post.h"

#include "core/wait.h"
#include "gpu/gpu.h"

/* How many active messages may be queued for one peer before their sender has to wait. */
enum { MOST_ACTIVE_BACKLOG = 64 };

/* A staged request advances only in a pass, and its caller may make none.  So this waits briefly
 * for the GPU copy, and then leaves the request to the background thread. */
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

bool ep_classify_buffer(struct endpoint *ep, struct buffer *buffer, const void *address,
                        uint64_t length)
{
    *buffer = (struct buffer){ (void *)address, length, NULL };
    return likely(!ep->gpu) || gpu_classify(ep->gpu, buffer);
}

bool ep_isend(const struct outgoing *outgoing, const void *data, uint64_t length, void *handle)
{
    struct endpoint *ep = ep_of_peer(outgoing->peer);
    struct request *send = NULL;
    struct buffer buffer;

    lock_acquire(&ep->lock);
    if (ep_classify_buffer(ep, &buffer, data, length))
        send = watch_copy(mq_isend(outgoing, buffer));
    return publish_and_unlock(ep, send, handle);
}

bool ep_irecv(struct endpoint *ep, struct pattern pattern, void *address, uint64_t length,
              void *context, void *handle)
{
    struct request *receive = NULL;
    struct buffer buffer;

    lock_acquire(&ep->lock);
    if (ep_classify_buffer(ep, &buffer, address, length))
        receive = watch_copy(mq_irecv(&ep->mq, pattern, buffer, context));
    return publish_and_unlock(ep, receive, handle);
}

static ALWAYS_INLINE void unlock_after_send(struct endpoint *ep, struct peer *peer)
{
    if (unlikely(ep->mq.host.deferred))
        burst_complete_send(ep, peer, !ep->am.running);
    ep_unlock(ep);
}

bool ep_try_send(struct peer *peer, struct envelope envelope, const void *data)
{
    struct endpoint *ep = ep_of_peer(peer);

    lock_acquire(&ep->lock);
    if (unlikely(ep->gpu) || unlikely(!mq_try_send(peer, envelope, data))) {
        lock_release(&ep->lock);
        return false;
    }
    unlock_after_send(ep, peer);
    return true;
}

enum status ep_send(struct outgoing outgoing, const void *data, uint64_t length)
{
    struct endpoint *ep = ep_of_peer(outgoing.peer);
    enum status error = STATUS_NO_MEMORY;
    struct request *send = NULL;
    struct buffer buffer;

    outgoing.mode = COMPLETION_AWAITED;
    lock_acquire(&ep->lock);
    /* A handler may be running within the very connect that the send would wait for. */
    if (ep->am.running && peer_is_connecting(outgoing.peer))
        error = STATUS_UNREACHABLE;
    else if (ep_classify_buffer(ep, &buffer, data, length))
        send = mq_isend(&outgoing, buffer);

    if (send && send->state != REQUEST_DEQUEUED) {
        ep_wake_others(ep);
        ep_wait_for_request(ep, send, false);
    }
    if (send) {
        error = send->msg.status;
        mq_free_request(send);
    }
    unlock_after_send(ep, outgoing.peer);
    return error;
}

struct request *ep_probe(struct endpoint *ep, const struct pattern *pattern)
{
    lock_acquire(&ep->lock);
    struct request *message = mq_find_unexpected(&ep->mq, pattern);

    if (message)
        return message;
    ep->mq.failed_probe = pattern;
    unsigned done = ep_progress(ep);

    ep->mq.failed_probe = NULL;
    if (!done) {
        ep_unlock_idle(ep);
        return NULL;
    }
    message = mq_find_unexpected(&ep->mq, pattern);
    if (!message)
        ep_unlock(ep);
    return message;
}

enum status ep_receive_claimed(struct request *message, void *address, uint64_t length,
                               void *context)
{
    struct endpoint *ep = ep_of_mq(message->mq);
    enum status error = STATUS_OK;
    struct buffer buffer;

    lock_acquire(&ep->lock);
    if (message->state != REQUEST_PROBED) {
        error = STATUS_INVALID;
    } else if (!ep_classify_buffer(ep, &buffer, address, length)) {
        error = STATUS_NO_MEMORY;
    } else {
        mq_receive_probed(message, buffer, context);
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
