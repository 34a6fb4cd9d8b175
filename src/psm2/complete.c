/* The calls that take completed requests.  On the fast path, where the request is complete and the
 * caller owns the lock, every call is a tail call, so no register has to be saved. */
#include "core/completion.h"
#include "core/wait.h"
#include "psm2/error.h"
#include "psm2/status.h"

static ALWAYS_INLINE void fill_statuses(const struct request *request, psm2_mq_status_t *status,
                                        psm2_mq_status2_t *status2)
{
    const struct ptl_msg *msg = &request->msg;

    status_fill(status, msg, msg->wanted, msg->status);
    status2_fill(status2, msg, msg->wanted, msg->status);
}

static NOINLINE FLATTEN psm2_error_t peek_and_unlock(struct endpoint *ep, psm2_mq_req_t *handle,
                                                     psm2_mq_status_t *status,
                                                     psm2_mq_status2_t *status2)
{
    struct request *request = ep_first_completion(ep);

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    *handle = to_req(request);
    fill_statuses(request, status, status2);
    ep_unlock(ep);
    return PSM2_OK;
}

static NOINLINE psm2_error_t peek_slow(psm2_mq_t mq, psm2_mq_req_t *handle,
                                       psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (!mq || !handle)
        return error_raise(owner_of_mq(mq), PSM2_PARAM_ERR,
                           "psm2_mq_ipeek: the queue or the handle is NULL");
    lock_acquire(&ep_of_mq(from_mq(mq))->lock);
    return peek_and_unlock(ep_of_mq(from_mq(mq)), handle, status, status2);
}

static ALWAYS_INLINE psm2_error_t peek(psm2_mq_t mq, psm2_mq_req_t *handle,
                                       psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (unlikely(!mq) || unlikely(!handle) || !lock_enter_fast(&ep_of_mq(from_mq(mq))->lock))
        return peek_slow(mq, handle, status, status2);
    if (list_is_empty(&from_mq(mq)->completed) || unlikely(from_mq(mq)->host.deferred))
        return peek_and_unlock(ep_of_mq(from_mq(mq)), handle, status, status2);
    struct request *request = request_at(from_mq(mq)->completed.next);

    *handle = to_req(request);
    fill_statuses(request, status, status2);
    lock_leave_fast(&ep_of_mq(from_mq(mq))->lock);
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
        return BAD_ARGUMENT(owner_of_mq(mq), "the queue or the handle is NULL");
    lock_acquire(&ep_of_mq(from_mq(mq))->lock);
    struct request *request = ep_first_completion(ep_of_mq(from_mq(mq)));

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    list_move(&from_mq(mq)->dequeued, &request->msg.link);
    request->state = REQUEST_DEQUEUED;
    *req = to_req(request);
    ep_unlock(ep_of_mq(from_mq(mq)));
    return PSM2_OK;
}

psm2_error_t psm2_mq_req_free(psm2_mq_t mq, psm2_mq_req_t req)
{
    if (!mq || (req && from_req(req)->mq != from_mq(mq)))
        return BAD_ARGUMENT(owner_of_mq(mq), "the queue is NULL, or is not the request's");
    if (!req)
        return PSM2_OK;
    struct endpoint *ep = ep_of_mq(from_mq(mq));

    lock_acquire(&ep->lock);
    bool is_complete = from_req(req)->state >= REQUEST_COMPLETE;

    if (is_complete)
        ep_release_request(from_req(req));
    lock_release(&ep->lock);
    return is_complete ? PSM2_OK : BAD_ARGUMENT(to_ep(ep), "the request is not complete");
}

psm2_error_t psm2_mq_ipeek_dequeue_multi(psm2_mq_t mq, void *status_array,
                                         psmi_mq_status_copy_user_t status_copy, int *count)
{
    if (!mq || !status_copy || !count || *count < 0)
        return BAD_ARGUMENT(owner_of_mq(mq),
                            "the queue, callback or count is NULL, or the count negative");
    int room = *count, result = 0;
    psm2_mq_req_t request;

    for (*count = 0;
         *count < room && result <= 1 && psm2_mq_ipeek_dequeue(mq, &request) == PSM2_OK;) {
        result = status_copy((struct psm2_mq_req_user *)(void *)request, status_array, *count);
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
static bool is_in_flight(const struct request *request)
{
    return request->state == REQUEST_POSTED || request->state == REQUEST_MOVING;
}

static ALWAYS_INLINE void hand_over(psm2_mq_req_t *handle, struct request *request,
                                    psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    fill_statuses(request, status, status2);
    ep_release_request(request);
    *handle = PSM2_MQ_REQINVALID;
}

static NOINLINE FLATTEN psm2_error_t finish_and_unlock(psm2_mq_req_t *handle, bool wait,
                                                       psm2_mq_status_t *status,
                                                       psm2_mq_status2_t *status2,
                                                       struct request *request)
{
    struct endpoint *ep = ep_of_mq(request->mq);

    if (request->state < REQUEST_COMPLETE) {
        if (!wait || unlikely(!is_in_flight(request))) {
            lock_release(&ep->lock);
            return wait ? error_raise(
                              to_ep(ep), PSM2_PARAM_ERR,
                              "psm2_mq_wait: the request was given back, or has only been probed")
                        : PSM2_MQ_NO_COMPLETIONS;
        }
        ep_wait_for_request(ep, request, true);
    }
    ep_flush_for(ep, request);
    hand_over(handle, request, status, status2);
    ep_unlock(ep);
    return PSM2_OK;
}

static NOINLINE psm2_error_t finish_slow(psm2_mq_req_t *handle, bool wait, psm2_mq_status_t *status,
                                         psm2_mq_status2_t *status2)
{
    if (!handle)
        return error_raise(NULL, PSM2_PARAM_ERR, "psm2_mq_%s: the pointer to the handle is NULL",
                           wait ? "wait" : "test");
    struct request *request = from_req(*handle);

    if (!request)
        return PSM2_OK;
    lock_acquire(&ep_of_mq(request->mq)->lock);
    return finish_and_unlock(handle, wait, status, status2, request);
}

static ALWAYS_INLINE psm2_error_t finish_request(psm2_mq_req_t *handle, bool wait,
                                                 psm2_mq_status_t *status,
                                                 psm2_mq_status2_t *status2)
{
    if (unlikely(!handle) || unlikely(!*handle))
        return finish_slow(handle, wait, status, status2);
    struct request *request = from_req(*handle);
    struct lock *lock = &ep_of_mq(request->mq)->lock;

    if (!lock_enter_fast(lock))
        return finish_slow(handle, wait, status, status2);
    if (unlikely(request->state != REQUEST_COMPLETE) || unlikely(request->mq->host.deferred))
        return finish_and_unlock(handle, wait, status, status2, request);
    hand_over(handle, request, status, status2);
    lock_leave_fast(lock);
    return PSM2_OK;
}

psm2_error_t psm2_mq_test(psm2_mq_req_t *request, psm2_mq_status_t *status)
{
    return finish_request(request, false, status, NULL);
}

psm2_error_t psm2_mq_test2(psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    return finish_request(request, false, NULL, status);
}

psm2_error_t psm2_mq_wait(psm2_mq_req_t *request, psm2_mq_status_t *status)
{
    return finish_request(request, true, status, NULL);
}

psm2_error_t psm2_mq_wait2(psm2_mq_req_t *request, psm2_mq_status2_t *status)
{
    return finish_request(request, true, NULL, status);
}

psm2_error_t psm2_mq_cancel(psm2_mq_req_t *req)
{
    if (!req)
        return BAD_ARGUMENT(NULL, "the pointer to the handle is NULL");
    struct request *request = from_req(*req);

    if (!request)
        return PSM2_MQ_NO_COMPLETIONS;
    struct endpoint *ep = ep_of_mq(request->mq);

    lock_acquire(&ep->lock);
    bool is_send = request->msg.is_send, is_posted = request->state == REQUEST_POSTED;

    if (is_posted)
        mq_withdraw(request, STATUS_OK);
    ep_unlock(ep);
    if (is_send)
        return BAD_ARGUMENT(to_ep(ep), "a send cannot be cancelled");
    return is_posted ? PSM2_OK : PSM2_MQ_NO_COMPLETIONS;
}
