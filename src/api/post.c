/* Starting sends and receives, and probing for messages.  A post by the lock's owner has a quick
 * way, which hands every rare case to the general one before it has begun, and so stays short. */
#include "api/library.h"
#include "api/progress.h"
#include "api/status.h"

/* Word by word: the caller has just stored it so, and a wider load would wait for those stores to
 * drain, behind one that may be missing the cache. */
static ALWAYS_INLINE uint64_t read_tag_low(const volatile psm2_mq_tag_t *tag)
{
    return (uint64_t)tag->tag1 << 32 | tag->tag0;
}

static ALWAYS_INLINE struct envelope envelope_of(const psm2_mq_tag_t *tag, uint32_t length)
{
    return (struct envelope){ read_tag_low(tag), tag->tag2, length };
}

static ALWAYS_INLINE struct pattern pattern_of(psm2_epaddr_t source, const psm2_mq_tag_t *tag,
                                               const psm2_mq_tag_t *mask)
{
    return (struct pattern){ source, read_tag_low(tag), read_tag_low(mask), tag->tag2, mask->tag2 };
}

static struct psm2_ep *ep_or_null(psm2_mq_t mq)
{
    return mq ? ep_of_mq(mq) : NULL;
}

static COLD psm2_error_t bad_post(psm2_mq_t mq)
{
    return error_raise(
        ep_or_null(mq), PSM2_PARAM_ERR,
        "a queue, address, tag, buffer or handle is NULL, or the address is another endpoint's");
}

static COLD psm2_error_t no_memory(psm2_mq_t mq)
{
    return error_raise(ep_of_mq(mq), PSM2_NO_MEMORY, "out of memory for a request");
}

static ALWAYS_INLINE bool is_valid_send(psm2_mq_t mq, psm2_epaddr_t peer, const void *data,
                                        uint32_t length)
{
    return peer && mq_of(peer) == mq && (likely(data) || !length);
}

static ALWAYS_INLINE bool is_valid_source(psm2_mq_t mq, psm2_epaddr_t source)
{
    return mq && (!source || mq_of(source) == mq);
}

static ALWAYS_INLINE bool is_valid_receive(psm2_mq_t mq, psm2_epaddr_t source, const void *buffer,
                                           uint32_t length)
{
    return is_valid_source(mq, source) && (likely(buffer) || !length);
}

/* If true, the caller has the lock, and mq_new_request() cannot fail. */
static ALWAYS_INLINE bool enter_to_post(psm2_mq_t mq)
{
    if (!lock_enter_quickly(&ep_of_mq(mq)->lock))
        return false;
    if (likely(!mq->gpu) && likely(pool_has_spare(&mq->requests)))
        return true;
    lock_leave_quickly(&ep_of_mq(mq)->lock);
    return false;
}

static ALWAYS_INLINE bool enter_to_receive(psm2_mq_t mq, psm2_epaddr_t source)
{
    if (!enter_to_post(mq))
        return false;
    if (mq_can_just_post(mq, source))
        return true;
    lock_leave_quickly(&ep_of_mq(mq)->lock);
    return false;
}

/* Only a pass takes a request on from a copy, and the caller may make none for a while. */
static struct psm2_mq_req *attend(struct psm2_mq_req *request)
{
    if (!request || !request->stage || request->state != REQUEST_MOVING)
        return request;
    mq_await_copy_briefly(request);
    if (request->stage)
        background_alert(&ep_of_mq(request->mq)->background);
    return request;
}

static NOINLINE psm2_error_t isend_generally(psm2_mq_t mq, psm2_epaddr_t peer, uint32_t flags,
                                             psm2_mq_tag_t *tag, const void *data, uint32_t length,
                                             void *context, psm2_mq_req_t *handle)
{
    if (!is_valid_send(mq, peer, data, length) || !tag || !handle)
        return bad_post(mq);
    struct psm2_ep *ep = ep_of_mq(mq);
    struct envelope envelope = envelope_of(tag, length);
    bool synchronous = flags & PSM2_MQ_FLAG_SENDSYNC;

    lock_acquire(&ep->lock);
    struct psm2_mq_req *request =
        mq->gpu ? attend(gpu_isend(peer, envelope, data, synchronous, context))
                : mq_isend(peer, envelope, data, synchronous, context);

    *handle = request;
    ep_unlock(ep);
    return request ? PSM2_OK : no_memory(mq);
}

FLATTEN psm2_error_t psm2_mq_isend2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags,
                                    psm2_mq_tag_t *stag, const void *buf, uint32_t len,
                                    void *context, psm2_mq_req_t *req)
{
    if (unlikely(!is_valid_send(mq, dest, buf, len) || !stag || !req ||
                 flags & PSM2_MQ_FLAG_SENDSYNC || !enter_to_post(mq)))
        return isend_generally(mq, dest, flags, stag, buf, len, context, req);
    struct psm2_mq_req *send = mq_new_request(mq);

    *req = send;
    mq_start_send(send, dest, envelope_of(stag, len), buf, false, context);
    ep_leave_quickly(ep_of_mq(mq));
    return PSM2_OK;
}

static ALWAYS_INLINE psm2_mq_tag_t widen(uint64_t tag)
{
    return (psm2_mq_tag_t){ .tag = { (uint32_t)tag, tag >> 32 } };
}

FLATTEN psm2_error_t psm2_mq_isend(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                                   const void *buf, uint32_t len, void *context, psm2_mq_req_t *req)
{
    psm2_mq_tag_t tag = widen(stag);

    return psm2_mq_isend2(mq, dest, flags, &tag, buf, len, context, req);
}

static COLD psm2_error_t send_failed(psm2_epaddr_t peer, psm2_error_t error)
{
    char name[PEER_NAME_MAX];

    return error_raise(ep_of_peer(peer), error, "cannot send to %s: %s",
                       library_name_of(peer, name), psm2_error_get_string(error));
}

static ALWAYS_INLINE psm2_error_t send_blocking(psm2_mq_t mq, psm2_epaddr_t peer, uint32_t flags,
                                                struct envelope envelope, const void *data)
{
    if (unlikely(!is_valid_send(mq, peer, data, envelope.length)))
        return bad_post(mq);
    struct psm2_ep *ep = ep_of_mq(mq);
    struct psm2_mq_req *pending = NULL;

    lock_acquire(&ep->lock);
    bool synchronous = flags & PSM2_MQ_FLAG_SENDSYNC;
    psm2_error_t error = unlikely(mq->gpu) ? gpu_send(peer, envelope, data, synchronous, &pending)
                                           : mq_send(peer, envelope, data, synchronous, &pending);

    if (unlikely(pending)) {
        ep_tell_others(ep);
        ep_wait_for_request(ep, pending, false);
        error = pending->msg.user.error_code;
        mq_free_request(pending);
    }
    if (unlikely(mq->host.deferred))
        burst_complete_send(ep, peer, !ep->am.running);
    ep_unlock(ep);
    return likely(!error) ? PSM2_OK : send_failed(peer, error);
}

FLATTEN psm2_error_t psm2_mq_send(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags, uint64_t stag,
                                  const void *buf, uint32_t len)
{
    return send_blocking(mq, dest, flags, (struct envelope){ stag, 0, len }, buf);
}

FLATTEN psm2_error_t psm2_mq_send2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags,
                                   psm2_mq_tag_t *stag, const void *buf, uint32_t len)
{
    return likely(stag) ? send_blocking(mq, dest, flags, envelope_of(stag, len), buf)
                        : bad_post(mq);
}

/* With the very arguments of its caller, so that the call is a jump. */
static NOINLINE psm2_error_t irecv_generally(psm2_mq_t mq, psm2_epaddr_t source, psm2_mq_tag_t *tag,
                                             psm2_mq_tag_t *mask, uint32_t flags, void *buffer,
                                             uint32_t length, void *context, psm2_mq_req_t *handle)
{
    (void)flags;
    if (!is_valid_receive(mq, source, buffer, length) || !tag || !mask || !handle)
        return bad_post(mq);
    struct psm2_ep *ep = ep_of_mq(mq);
    struct pattern pattern = pattern_of(source, tag, mask);

    lock_acquire(&ep->lock);
    struct psm2_mq_req *request = mq->gpu ? attend(gpu_irecv(mq, pattern, buffer, length, context))
                                          : mq_irecv(mq, pattern, buffer, length, context);

    *handle = request;
    ep_unlock(ep);
    return request ? PSM2_OK : no_memory(mq);
}

FLATTEN psm2_error_t psm2_mq_irecv2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                                    psm2_mq_tag_t *rtagsel, uint32_t flags, void *buf, uint32_t len,
                                    void *context, psm2_mq_req_t *req)
{
    if (unlikely(!rtag) || unlikely(!is_valid_receive(mq, src, buf, len)) || unlikely(!rtagsel) ||
        unlikely(!req) || unlikely(!enter_to_receive(mq, src)))
        return irecv_generally(mq, src, rtag, rtagsel, flags, buf, len, context, req);
    struct psm2_mq_req *receive = mq_new_request(mq);

    *req = receive;
    mq_give_buffer(receive, buf, len, context);
    mq_post_receive(mq, receive, pattern_of(src, rtag, rtagsel));
    lock_leave_quickly(&ep_of_mq(mq)->lock);
    return PSM2_OK;
}

FLATTEN psm2_error_t psm2_mq_irecv(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel, uint32_t flags,
                                   void *buf, uint32_t len, void *context, psm2_mq_req_t *req)
{
    psm2_mq_tag_t tag = widen(rtag), mask = widen(rtagsel);

    return psm2_mq_irecv2(mq, PSM2_MQ_ANY_ADDR, &tag, &mask, flags, buf, len, context, req);
}

/* The lock is recursive and posting never waits, so the ordinary calls serve inside a handler. */
psm2_error_t psm2_mq_fp_msg(psm2_ep_t ep, psm2_mq_t mq, psm2_epaddr_t addr, psm2_mq_tag_t *tag,
                            psm2_mq_tag_t *tagsel, uint32_t flags, void *buf, uint32_t len,
                            void *context, enum psm2_mq_fp_op fp_type, psm2_mq_req_t *req)
{
    if (!ep || mq != &ep->mq)
        return BAD_ARGUMENT(ep, "the queue is not the endpoint's");
    if (fp_type == PSM2_MQ_ISEND_FP)
        return psm2_mq_isend2(mq, addr, flags, tag, buf, len, context, req);
    if (fp_type == PSM2_MQ_IRECV_FP)
        return psm2_mq_irecv2(mq, addr, tag, tagsel, flags, buf, len, context, req);
    return BAD_ARGUMENT(ep, "the operation is neither a send nor a receive");
}

static unsigned progress_for_probe(struct psm2_ep *ep, const struct pattern *pattern)
{
    ep->mq.failed_probe = pattern;
    unsigned done = ep_progress(ep);

    ep->mq.failed_probe = NULL;
    return done;
}

/* With @handle, the message is taken out of matching. */
static psm2_error_t probe(psm2_mq_t mq, struct pattern pattern, psm2_mq_req_t *handle,
                          psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (!is_valid_source(mq, pattern.source))
        return bad_post(mq);
    struct psm2_ep *ep = ep_of_mq(mq);

    lock_acquire(&ep->lock);
    struct psm2_mq_req *message = arrival_queue_find(&mq->unexpected, &pattern);

    if (!message && !progress_for_probe(ep, &pattern)) {
        ep_unlock_idle(ep);
        return PSM2_MQ_NO_COMPLETIONS;
    }
    if (!message)
        message = arrival_queue_find(&mq->unexpected, &pattern);
    if (message) {
        status_fill(status, &message->msg.user, message->msg.user.send_msglen, PSM2_OK);
        status2_fill(status2, &message->msg.user, message->msg.user.send_msglen, PSM2_OK);
    }
    if (message && handle) {
        mq_claim(message);
        *handle = message;
    }
    ep_unlock(ep);
    return message ? PSM2_OK : PSM2_MQ_NO_COMPLETIONS;
}

psm2_error_t psm2_mq_iprobe(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel, psm2_mq_status_t *status)
{
    return probe(mq, (struct pattern){ .low = rtag, .low_mask = rtagsel }, NULL, status, NULL);
}

psm2_error_t psm2_mq_iprobe2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                             psm2_mq_tag_t *rtagsel, psm2_mq_status2_t *status)
{
    return rtag && rtagsel ? probe(mq, pattern_of(src, rtag, rtagsel), NULL, NULL, status)
                           : bad_post(mq);
}

psm2_error_t psm2_mq_improbe(psm2_mq_t mq, uint64_t rtag, uint64_t rtagsel, psm2_mq_req_t *req,
                             psm2_mq_status_t *status)
{
    return req ? probe(mq, (struct pattern){ .low = rtag, .low_mask = rtagsel }, req, status, NULL)
               : bad_post(mq);
}

psm2_error_t psm2_mq_improbe2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                              psm2_mq_tag_t *rtagsel, psm2_mq_req_t *reqo,
                              psm2_mq_status2_t *status)
{
    return rtag && rtagsel && reqo ? probe(mq, pattern_of(src, rtag, rtagsel), reqo, NULL, status)
                                   : bad_post(mq);
}

psm2_error_t psm2_mq_imrecv(psm2_mq_t mq, uint32_t flags, void *buf, uint32_t len, void *context,
                            psm2_mq_req_t *reqo)
{
    (void)flags;
    if (!mq || (!buf && len) || !reqo || !*reqo || (*reqo)->mq != mq)
        return bad_post(mq);
    struct psm2_ep *ep = ep_of_mq(mq);

    lock_acquire(&ep->lock);
    bool was_probed = (*reqo)->state == REQUEST_PROBED;
    bool has_memory = !was_probed || !mq->gpu || gpu_prepare_probed(*reqo, buf, len);

    if (was_probed && has_memory) {
        mq_receive_probed(*reqo, buf, len, context);
        attend(*reqo);
    }
    ep_unlock(ep);
    if (!has_memory)
        return no_memory(mq);
    return was_probed ? PSM2_OK : BAD_ARGUMENT(ep, "the request is not from a matched probe");
}
