/* Starting sends and receives, and probing for messages.  Callers do not hold the lock.
 *
 * A post by the lock's owner has a fast path, for a tagged message in host memory.  A front end
 * tries that path first; if it fails, it has changed nothing. */
#pragma once

#include "core/endpoint.h"

/* If true, the caller has the lock, and mq_new_request() cannot fail. */
static ALWAYS_INLINE bool ep_enter_to_post(struct endpoint *ep)
{
    if (!lock_enter_fast(&ep->lock))
        return false;
    if (likely(!ep->gpu) && likely(pool_has_spare(&ep->mq.requests)))
        return true;
    lock_leave_fast(&ep->lock);
    return false;
}

/* The same if, besides, the send needs only mq_start_send(). */
static ALWAYS_INLINE bool ep_enter_to_send(struct endpoint *ep, const struct peer *peer,
                                           uint32_t length)
{
    if (!ep_enter_to_post(ep))
        return false;
    if (mq_is_eager_length(&ep->mq, peer, length))
        return true;
    lock_leave_fast(&ep->lock);
    return false;
}

/* The same if, besides, a receive from @source needs only mq_post_receive(). */
static ALWAYS_INLINE bool ep_enter_to_receive(struct endpoint *ep, const struct peer *source)
{
    if (!ep_enter_to_post(ep))
        return false;
    if (mq_can_just_post(&ep->mq, source))
        return true;
    lock_leave_fast(&ep->lock);
    return false;
}

/* The fast path of a blocking send.  False if it has done nothing. */
bool ep_try_send(struct peer *peer, struct envelope envelope, const void *data);

/* With the lock: describes the user's memory.  False if memory has run out. */
bool ep_classify_buffer(struct endpoint *ep, struct buffer *buffer, const void *address,
                        uint64_t length);

/* The slow paths take any memory.  They store the request's address at @handle before any other
 * thread can see it complete, and return false only when memory has run out. */
bool ep_isend(const struct outgoing *outgoing, const void *data, uint64_t length, void *handle);
bool ep_irecv(struct endpoint *ep, struct pattern pattern, void *address, uint64_t length,
              void *context, void *handle);

/* Returns once the send has reached its level. */
enum status ep_send(struct outgoing outgoing, const void *data, uint64_t length);

/* The oldest unexpected message that fits, after a pass if need be, with the lock held; or NULL,
 * without it. */
struct request *ep_probe(struct endpoint *ep, const struct pattern *pattern);

/* For a message from mq_claim(); otherwise STATUS_INVALID. */
enum status ep_receive_claimed(struct request *message, void *address, uint64_t length,
                               void *context);

/* Sends an active message, after waiting for room unless the caller is a handler. */
enum status ep_send_active(struct peer *peer, const struct am_call *call);
