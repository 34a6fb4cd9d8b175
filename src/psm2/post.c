/* The calls that start sends and receives, and probe for messages. */
#include "core/post.h"
#include "core/names.h"
#include "psm2/error.h"
#include "psm2/status.h"

/* Reads the tag word by word, as the caller has just stored it.  A wider load would wait for those
 * stores to drain, perhaps behind one that misses the cache. */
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
    return (struct pattern){ from_epaddr(source), read_tag_low(tag), read_tag_low(mask),
                             tag->tag2,           mask->tag2,        KIND_TAGGED };
}

static struct outgoing outgoing_of(psm2_epaddr_t peer, uint32_t flags, struct envelope envelope,
                                   void *context)
{
    return (struct outgoing){ .peer = from_epaddr(peer),
                              .tag_low = envelope.low,
                              .tag_high = envelope.high,
                              .level = flags & PSM2_MQ_FLAG_SENDSYNC ? LEVEL_MATCHED : LEVEL_COPIED,
                              .context = context };
}

static COLD psm2_error_t bad_post(psm2_mq_t mq)
{
    return error_raise(
        owner_of_mq(mq), PSM2_PARAM_ERR,
        "a queue, address, tag, buffer or handle is NULL, or the address is another endpoint's");
}

static COLD psm2_error_t no_memory(psm2_mq_t mq)
{
    return error_raise(owner_of_mq(mq), PSM2_NO_MEMORY, "out of memory for a request");
}

static ALWAYS_INLINE bool is_valid_send(psm2_mq_t mq, psm2_epaddr_t peer, const void *data,
                                        uint32_t length)
{
    return peer && mq_of(from_epaddr(peer)) == from_mq(mq) && (likely(data) || !length);
}

static ALWAYS_INLINE bool is_valid_source(psm2_mq_t mq, psm2_epaddr_t source)
{
    return mq && (!source || mq_of(from_epaddr(source)) == from_mq(mq));
}

static ALWAYS_INLINE bool is_valid_receive(psm2_mq_t mq, psm2_epaddr_t source, const void *buffer,
                                           uint32_t length)
{
    return is_valid_source(mq, source) && (likely(buffer) || !length);
}

static NOINLINE psm2_error_t isend_slow(psm2_mq_t mq, psm2_epaddr_t peer, uint32_t flags,
                                        psm2_mq_tag_t *tag, const void *data, uint32_t length,
                                        void *context, psm2_mq_req_t *handle)
{
    if (!is_valid_send(mq, peer, data, length) || !tag || !handle)
        return bad_post(mq);
    struct outgoing outgoing = outgoing_of(peer, flags, envelope_of(tag, length), context);

    return ep_isend(&outgoing, data, length, handle) ? PSM2_OK : no_memory(mq);
}

FLATTEN psm2_error_t psm2_mq_isend2(psm2_mq_t mq, psm2_epaddr_t dest, uint32_t flags,
                                    psm2_mq_tag_t *stag, const void *buf, uint32_t len,
                                    void *context, psm2_mq_req_t *req)
{
    if (unlikely(!is_valid_send(mq, dest, buf, len) || !stag || !req ||
                 flags & PSM2_MQ_FLAG_SENDSYNC ||
                 !ep_enter_to_send(ep_of_mq(from_mq(mq)), from_epaddr(dest), len)))
        return isend_slow(mq, dest, flags, stag, buf, len, context, req);
    struct request *send = mq_new_request(from_mq(mq));

    *req = to_req(send);
    mq_start_send(from_mq(mq), send, from_epaddr(dest), envelope_of(stag, len), buf, context);
    ep_unlock_fast(ep_of_mq(from_mq(mq)));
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

static COLD psm2_error_t send_failed(const struct peer *peer, enum status error)
{
    char name[PEER_NAME_MAX];

    return error_raise(to_ep(ep_of_peer(peer)), to_error(error), "cannot send to %s: %s",
                       peer_name(peer, name), status_text(error));
}

static NOINLINE psm2_error_t send_slow(psm2_epaddr_t peer, uint32_t flags, struct envelope envelope,
                                       const void *data)
{
    enum status error = ep_send(outgoing_of(peer, flags, envelope, NULL), data, envelope.length);

    return likely(!error) ? PSM2_OK : send_failed(from_epaddr(peer), error);
}

static ALWAYS_INLINE psm2_error_t send_blocking(psm2_mq_t mq, psm2_epaddr_t peer, uint32_t flags,
                                                struct envelope envelope, const void *data)
{
    if (unlikely(!is_valid_send(mq, peer, data, envelope.length)))
        return bad_post(mq);
    if (likely(!(flags & PSM2_MQ_FLAG_SENDSYNC)) &&
        likely(ep_try_send(from_epaddr(peer), envelope, data)))
        return PSM2_OK;
    return send_slow(peer, flags, envelope, data);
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

/* Takes the same arguments as its caller, so that the call compiles to a jump. */
static NOINLINE psm2_error_t irecv_slow(psm2_mq_t mq, psm2_epaddr_t source, psm2_mq_tag_t *tag,
                                        psm2_mq_tag_t *mask, uint32_t flags, void *buffer,
                                        uint32_t length, void *context, psm2_mq_req_t *handle)
{
    (void)flags;
    if (!is_valid_receive(mq, source, buffer, length) || !tag || !mask || !handle)
        return bad_post(mq);
    return ep_irecv(ep_of_mq(from_mq(mq)), pattern_of(source, tag, mask), buffer, length, context,
                    handle)
               ? PSM2_OK
               : no_memory(mq);
}

FLATTEN psm2_error_t psm2_mq_irecv2(psm2_mq_t mq, psm2_epaddr_t src, psm2_mq_tag_t *rtag,
                                    psm2_mq_tag_t *rtagsel, uint32_t flags, void *buf, uint32_t len,
                                    void *context, psm2_mq_req_t *req)
{
    if (unlikely(!rtag) || unlikely(!is_valid_receive(mq, src, buf, len)) || unlikely(!rtagsel) ||
        unlikely(!req) || unlikely(!ep_enter_to_receive(ep_of_mq(from_mq(mq)), from_epaddr(src))))
        return irecv_slow(mq, src, rtag, rtagsel, flags, buf, len, context, req);
    struct request *receive = mq_new_request(from_mq(mq));

    *req = to_req(receive);
    mq_give_buffer(receive, buf, len, context);
    mq_post_receive(from_mq(mq), receive, pattern_of(src, rtag, rtagsel));
    lock_leave_fast(&ep_of_mq(from_mq(mq))->lock);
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
    if (!ep || from_mq(mq) != &ep->core.mq)
        return BAD_ARGUMENT(ep, "the queue is not the endpoint's");
    if (fp_type == PSM2_MQ_ISEND_FP)
        return psm2_mq_isend2(mq, addr, flags, tag, buf, len, context, req);
    if (fp_type == PSM2_MQ_IRECV_FP)
        return psm2_mq_irecv2(mq, addr, tag, tagsel, flags, buf, len, context, req);
    return BAD_ARGUMENT(ep, "the operation is neither a send nor a receive");
}

/* With @handle, the message is taken out of matching. */
static psm2_error_t probe(psm2_mq_t mq, struct pattern pattern, psm2_mq_req_t *handle,
                          psm2_mq_status_t *status, psm2_mq_status2_t *status2)
{
    if (!is_valid_source(mq, to_epaddr(pattern.source)))
        return bad_post(mq);
    struct request *message = ep_probe(ep_of_mq(from_mq(mq)), &pattern);

    if (!message)
        return PSM2_MQ_NO_COMPLETIONS;
    status_fill(status, &message->msg, message->msg.length, STATUS_OK);
    status2_fill(status2, &message->msg, message->msg.length, STATUS_OK);
    if (handle) {
        mq_claim(message);
        *handle = to_req(message);
    }
    ep_unlock(ep_of_mq(from_mq(mq)));
    return PSM2_OK;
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
    if (!mq || (!buf && len) || !reqo || !*reqo || from_req(*reqo)->mq != from_mq(mq))
        return bad_post(mq);
    enum status error = ep_receive_claimed(from_req(*reqo), buf, len, context);

    if (error == STATUS_NO_MEMORY)
        return no_memory(mq);
    return error ? BAD_ARGUMENT(owner_of_mq(mq), "the request is not from a matched probe")
                 : PSM2_OK;
}
