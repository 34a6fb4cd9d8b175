/* Taking completed requests.  Callers hold the endpoint's lock. */
#pragma once

#include "core/wait.h"

/* Must come before the user learns that @request is complete; see core/burst.h. */
static ALWAYS_INLINE void ep_flush_for(struct endpoint *ep, const struct request *request)
{
    if (unlikely(ep->mq.host.deferred) && request->msg.is_send)
        burst_complete_send(ep, request->msg.peer, false);
}

/* The oldest completion, after a pass if there is none.  With NULL it has released the lock. */
static ALWAYS_INLINE struct request *ep_first_completion(struct endpoint *ep)
{
    struct list *completed = &ep->mq.completed;
    unsigned done = list_is_empty(completed) ? ep_progress(ep) : 0;

    if (!list_is_empty(completed)) {
        ep_flush_for(ep, request_at(completed->next));
        return request_at(completed->next);
    }
    if (done)
        ep_unlock(ep);
    else
        ep_unlock_idle(ep);
    return NULL;
}

/* Frees a request that is complete or dequeued. */
static ALWAYS_INLINE void ep_release_request(struct request *request)
{
    list_remove(&request->msg.link);
    mq_free_request(request);
}
