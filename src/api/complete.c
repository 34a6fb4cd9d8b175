/* Learning that requests are complete, and giving them back.  Where one already is, and the caller
 * owns the lock, nothing is called but in a tail position, so no register has to be saved. */
#include "api/progress.h"
#include "api/status.h"

static ALWAYS_INLINE void report(const struct psm2_mq_req *request, psm2_mq_status_t *status,
                                 psm2_mq_status2_t *status2)
{
    const struct psm2_mq_req_user *user = &request->msg.user;

    status_fill(status, user, user->recv_msglen, user->error_code);
    status2_fill(status2, user, user->recv_msglen, user->error_code);
}

/* Before the user learns of a complete request. */
static ALWAYS_INLINE void flush_for(struct psm2_ep *ep, const struct psm2_mq_req *request)
{
    if (unlikely(ep->mq.host.deferred) && request->msg.is_send)
        burst_complete_send(ep, request->msg.user.peer, false);
}

/* Returns the oldest completion, making a pass if there is none.  With NULL it has unlocked. */
static ALWAYS_INLINE struct psm2_mq_req *first_completion(struct psm2_ep *ep)
{
    struct list *completed = &ep->mq.completed;
    unsigned done = list_is_empty(completed) ? ep_progress(ep) : 0;

    if (!list_is_empty(completed)) {
        flush_for(ep, request_at(completed->next));
        return request_at(completed->next);
    }
    if (done)
        ep_unlock(ep);
    else
        ep_unlock_idle(ep);
    return NULL;
}

static NOINLINE FLATTEN psm2_error_t peek_and_unlock(struct psm2_ep *ep, psm2_mq_req_t *handle,
                                                     psm2_mq_status_t *status,
                                                     psm2_mq_status2_t *status2)
{
    struct psm2_mq_req *request = first_completion(ep);

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    *handle = request;
    report(request, status, status2);
    ep_unlock(ep);
    return PSM2_OK;
}

static NOINLINE psm2_error_t peek_generally(psm2_mq_t mq, psm2_mq_req_t *handle,
                                            psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (!mq || !handle)
        return error_raise(mq ? ep_of_mq(mq) : NULL, PSM2_PARAM_ERR,
                           "psm2_mq_ipeek: the queue or the handle is NULL");
    lock_acquire(&ep_of_mq(mq)->lock);
    return peek_and_unlock(ep_of_mq(mq), handle, status, status2);
}

static ALWAYS_INLINE psm2_error_t peek(psm2_mq_t mq, psm2_mq_req_t *handle,
                                       psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (unlikely(!mq) || unlikely(!handle) || !lock_enter_quickly(&ep_of_mq(mq)->lock))
        return peek_generally(mq, handle, status, status2);
    if (list_is_empty(&mq->completed) || unlikely(mq->host.deferred))
        return peek_and_unlock(ep_of_mq(mq), handle, status, status2);
    struct psm2_mq_req *request = request_at(mq->completed.next);

    *handle = request;
    report(request, status, status2);
    lock_leave_quickly(&ep_of_mq(mq)->lock);
    return PSM2_OK;
}

psm2_error_t psm2_mq_ipeek(psm2_mq_t mq, psm2_mq_req_t *req, psm2_mq_status_t *status)
{
    return peek(mq, req, status, NULL);
}

psm2_error_t psm2_mq_ipeek2(psm2_mq_t mq, psm2_mq_req_t *req, psm2_mq_status2_t *status)
{
    return peek(mq, req, NULL, status);
}

psm2_error_t psm2_mq_ipeek_dequeue(psm2_mq_t mq, psm2_mq_req_t *req)
{
    if (unlikely(!mq || !req))
        return BAD_ARGUMENT(mq ? ep_of_mq(mq) : NULL, "the queue or the handle is NULL");
    lock_acquire(&ep_of_mq(mq)->lock);
    struct psm2_mq_req *request = first_completion(ep_of_mq(mq));

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    list_move(&mq->dequeued, &request->msg.link);
    request->state = REQUEST_DEQUEUED;
    *req = request;
    ep_unlock(ep_of_mq(mq));
    return PSM2_OK;
}

static ALWAYS_INLINE void give_back(struct psm2_mq_req *request)
{
    list_remove(&request->msg.link);
    mq_free_request(request);
}

psm2_error_t psm2_mq_req_free(psm2_mq_t mq, psm2_mq_req_t req)
{
    if (!mq || (req && req->mq != mq))
        return BAD_ARGUMENT(mq ? ep_of_mq(mq) : NULL, "the queue is NULL, or is not the request's");
    if (!req)
        return PSM2_OK;
    struct psm2_ep *ep = ep_of_mq(mq);

    lock_acquire(&ep->lock);
    bool is_complete = req->state >= REQUEST_COMPLETE;

    if (is_complete)
        give_back(req);
    lock_release(&ep->lock);
    return is_complete ? PSM2_OK : BAD_ARGUMENT(ep, "the request is not complete");
}

psm2_error_t psm2_mq_ipeek_dequeue_multi(psm2_mq_t mq, void *status_array,
                                         psmi_mq_status_copy_user_t status_copy, int *count)
{
    if (!mq || !status_copy || !count || *count < 0)
        return BAD_ARGUMENT(mq ? ep_of_mq(mq) : NULL,
                            "the queue, callback or count is NULL, or the count negative");
    int room = *count, result = 0;
    psm2_mq_req_t request;

    for (*count = 0;
         *count < room && result <= 1 && psm2_mq_ipeek_dequeue(mq, &request) == PSM2_OK;) {
        result = status_copy(&request->msg.user, status_array, *count);
        psm2_mq_req_free(mq, request);
        if (result < 0) {
            *count = result;
            return PSM2_INTERNAL_ERR;
        }
        *count += result > 0;
    }
    return *count == room ? PSM2_OK : PSM2_MQ_NO_COMPLETIONS;
}

/* Whether waiting for @request could end: a probed message must be given a buffer first. */
static bool is_in_flight(const struct psm2_mq_req *request)
{
    return request->state == REQUEST_POSTED || request->state == REQUEST_MOVING;
}

static ALWAYS_INLINE void hand_over(psm2_mq_req_t *handle, struct psm2_mq_req *request,
                                    psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    report(request, status, status2);
    give_back(request);
    *handle = PSM2_MQ_REQINVALID;
}

static NOINLINE FLATTEN psm2_error_t finish_and_unlock(psm2_mq_req_t *handle, bool wait,
                                                       psm2_mq_status_t *status,
                                                       psm2_mq_status2_t *status2,
                                                       struct psm2_mq_req *request)
{
    struct psm2_ep *ep = ep_of_mq(request->mq);

    if (request->state < REQUEST_COMPLETE) {
        if (!wait || unlikely(!is_in_flight(request))) {
            lock_release(&ep->lock);
            return wait ? error_raise(
                              ep, PSM2_PARAM_ERR,
                              "psm2_mq_wait: the request was given back, or has only been probed")
                        : PSM2_MQ_NO_COMPLETIONS;
        }
        ep_wait_for_request(ep, request, true);
    }
    flush_for(ep, request);
    hand_over(handle, request, status, status2);
    ep_unlock(ep);
    return PSM2_OK;
}

static NOINLINE psm2_error_t finish_generally(psm2_mq_req_t *handle, bool wait,
                                              psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (!handle)
        return error_raise(NULL, PSM2_PARAM_ERR, "psm2_mq_%s: the pointer to the handle is NULL",
                           wait ? "wait" : "test");
    struct psm2_mq_req *request = *handle;

    if (!request)
        return PSM2_OK;
    lock_acquire(&ep_of_mq(request->mq)->lock);
    return finish_and_unlock(handle, wait, status, status2, request);
}

static ALWAYS_INLINE psm2_error_t finish(psm2_mq_req_t *handle, bool wait, psm2_mq_status_t *status,
                                         psm2_mq_status2_t *status2)
{
    if (unlikely(!handle) || unlikely(!*handle))
        return finish_generally(handle, wait, status, status2);
    struct psm2_mq_req *request = *handle;
    struct lock *lock = &ep_of_mq(request->mq)->lock;

    if (!lock_enter_quickly(lock))
        return finish_generally(handle, wait, status, status2);
    if (unlikely(request->state != REQUEST_COMPLETE) || unlikely(request->mq->host.deferred))
        return finish_and_unlock(handle, wait, status, status2, request);
    hand_over(handle, request, status, status2);
    lock_leave_quickly(lock);
    return PSM2_OK;
}

psm2_error_t psm2_mq_test(psm2_mq_req_t *request, psm2_mq_status_t *status)
{
    return finish(request, false, status, NULL);
}

psm2_error_t psm2_mq_test2(psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    return finish(request, false, NULL, status);
}

psm2_error_t psm2_mq_wait(psm2_mq_req_t *request, psm2_mq_status_t *status)
{
    return finish(request, true, status, NULL);
}

psm2_error_t psm2_mq_wait2(psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    return finish(request, true, NULL, status);
}

psm2_error_t psm2_mq_cancel(psm2_mq_req_t *req)
{
    if (!req)
        return BAD_ARGUMENT(NULL, "the pointer to the handle is NULL");
    struct psm2_mq_req *request = *req;

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    struct psm2_ep *ep = ep_of_mq(request->mq);

    lock_acquire(&ep->lock);
    bool is_send = request->msg.is_send, is_posted = request->state == REQUEST_POSTED;

    if (is_posted)
        mq_withdraw(request, PSM2_OK);
    ep_unlock(ep);
    if (is_send)
        return BAD_ARGUMENT(ep, "a send cannot be cancelled");
    return is_posted ? PSM2_OK : PSM2_MQ_NO_COMPLETIONS;
}
