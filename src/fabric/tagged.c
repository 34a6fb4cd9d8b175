/* The calls for tagged messages, with the fast paths: one buffer in host memory, a peer that has
 * been used before, and a caller who owns the lock. */
#include "core/post.h"
#include "fabric/post.h"

#define NEEDS_SLOW_SEND ((LEVEL_FLAGS & ~FI_INJECT_COMPLETE) | FI_INJECT)

static NOINLINE ssize_t send_slow(struct fid_ep *fid, const void *data, size_t length,
                                  fi_addr_t address, uint64_t tag, uint64_t cq_data, void *context,
                                  uint64_t flags)
{
    struct iovec part = { (void *)data, length };

    return post_send(fabric_ep_of(fid),
                     &(struct fi_msg_tagged){ &part, NULL, 1, address, tag, 0, context, cq_data },
                     flags, KIND_TAGGED);
}

/* Returns the peer, with the lock, if a send needs nothing but the core's fast path. */
static ALWAYS_INLINE struct peer *enter_to_send(struct fabric_ep *ep, const void *data,
                                                size_t length, fi_addr_t address, uint64_t cq_data,
                                                uint64_t flags)
{
    if (unlikely(!data && length) ||
        unlikely(flags & FI_REMOTE_CQ_DATA && (uint32_t)cq_data == NO_CQ_DATA) ||
        unlikely(~ep->caps & (FI_TAGGED | FI_SEND)) || !ep_enter_to_post(&ep->core))
        return NULL;
    struct peer *peer = remote_direct(ep, address);

    if (likely(peer) && mq_is_eager_length(&ep->core.mq, peer, length) &&
        likely(!ep->core.watchers))
        return peer;
    lock_leave_fast(&ep->core.lock);
    return NULL;
}

static ALWAYS_INLINE struct envelope envelope_for(uint64_t tag, uint64_t cq_data, size_t length,
                                                  uint64_t flags)
{
    return (struct envelope){ tag, flags & FI_REMOTE_CQ_DATA ? (uint32_t)cq_data : NO_CQ_DATA,
                              length };
}

static ALWAYS_INLINE ssize_t send_buffer(struct fid_ep *fid, const void *data, size_t length,
                                         fi_addr_t address, uint64_t tag, uint64_t cq_data,
                                         void *context, uint64_t flags)
{
    struct fabric_ep *ep = fabric_ep_of(fid);
    struct peer *peer =
        flags & NEEDS_SLOW_SEND ? NULL : enter_to_send(ep, data, length, address, cq_data, flags);

    if (!peer)
        return send_slow(fid, data, length, address, tag, cq_data, context, flags);
    struct request *send = mq_new_request(&ep->core.mq);

    request_label(send, FI_SEND | FI_TAGGED | completion_flags(&ep->transmit, flags));
    mq_start_send(&ep->core.mq, send, peer, envelope_for(tag, cq_data, length, flags), data,
                  context);
    ep_unlock_fast(&ep->core);
    return 0;
}

static ALWAYS_INLINE ssize_t inject_buffer(struct fid_ep *fid, const void *data, size_t length,
                                           fi_addr_t address, uint64_t tag, uint64_t cq_data,
                                           uint64_t flags)
{
    struct fabric_ep *ep = fabric_ep_of(fid);
    struct peer *peer = likely(length <= INJECT_BYTES)
                            ? enter_to_send(ep, data, length, address, cq_data, flags)
                            : NULL;

    if (likely(peer) &&
        likely(mq_try_send(peer, envelope_for(tag, cq_data, length, flags), data))) {
        report_count(ep, COUNT_SEND, 0);
        if (unlikely(ep->core.mq.host.deferred))
            burst_complete_inject(&ep->core, peer);
        ep_unlock_fast(&ep->core);
        return 0;
    }
    if (peer)
        lock_leave_fast(&ep->core.lock);
    return send_slow(fid, data, length, address, tag, cq_data, NULL,
                     flags | FI_INJECT | UNREPORTED);
}

static FLATTEN ssize_t tagged_send(struct fid_ep *fid, const void *data, size_t length,
                                   void *descriptor, fi_addr_t address, uint64_t tag, void *context)
{
    (void)descriptor;
    return send_buffer(fid, data, length, address, tag, 0, context,
                       fabric_ep_of(fid)->transmit.op_flags & TRANSMIT_OP_FLAGS);
}

static FLATTEN ssize_t tagged_send_data(struct fid_ep *fid, const void *data, size_t length,
                                        void *descriptor, uint64_t cq_data, fi_addr_t address,
                                        uint64_t tag, void *context)
{
    (void)descriptor;
    return send_buffer(fid, data, length, address, tag, cq_data, context,
                       fabric_ep_of(fid)->transmit.op_flags | FI_REMOTE_CQ_DATA);
}

static FLATTEN ssize_t tagged_inject(struct fid_ep *fid, const void *data, size_t length,
                                     fi_addr_t address, uint64_t tag)
{
    return inject_buffer(fid, data, length, address, tag, 0, 0);
}

static FLATTEN ssize_t tagged_inject_data(struct fid_ep *fid, const void *data, size_t length,
                                          uint64_t cq_data, fi_addr_t address, uint64_t tag)
{
    return inject_buffer(fid, data, length, address, tag, cq_data, FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_send_message(struct fid_ep *fid, const struct fi_msg_tagged *message,
                                   uint64_t flags)
{
    if (!message || flags & UNREPORTED)
        return message ? -FI_EBADFLAGS : -FI_EINVAL;
    if (message->iov_count != 1 || !message->msg_iov ||
        flags & ~(FI_COMPLETION | FI_INJECT_COMPLETE | FI_REMOTE_CQ_DATA | FI_MORE))
        return post_send(fabric_ep_of(fid), message, flags, KIND_TAGGED);
    return send_buffer(fid, message->msg_iov->iov_base, message->msg_iov->iov_len, message->addr,
                       message->tag, message->data, message->context, flags);
}

static ssize_t tagged_send_vector(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
                                  size_t count, fi_addr_t address, uint64_t tag, void *context)
{
    return tagged_send_message(
        fid, &(struct fi_msg_tagged){ parts, descriptors, count, address, tag, 0, context, 0 },
        fabric_ep_of(fid)->transmit.op_flags);
}

static NOINLINE ssize_t receive_slow(struct fid_ep *fid, void *buffer, size_t length,
                                     fi_addr_t address, uint64_t tag, uint64_t ignore,
                                     void *context, uint64_t flags)
{
    struct iovec part = { buffer, length };

    return post_receive(fabric_ep_of(fid),
                        &(struct fi_msg_tagged){ &part, NULL, 1, address, tag, ignore, context, 0 },
                        flags, KIND_TAGGED);
}

static ALWAYS_INLINE ssize_t receive_buffer(struct fid_ep *fid, void *buffer, size_t length,
                                            fi_addr_t address, uint64_t tag, uint64_t ignore,
                                            void *context, uint64_t flags)
{
    struct fabric_ep *ep = fabric_ep_of(fid);

    if (unlikely(!buffer && length) || unlikely(length > UINT32_MAX) ||
        unlikely(~ep->caps & (FI_TAGGED | FI_RECV)) || !ep_enter_to_post(&ep->core))
        return receive_slow(fid, buffer, length, address, tag, ignore, context, flags);
    bool is_directed = address != FI_ADDR_UNSPEC && ep->caps & FI_DIRECTED_RECV;
    struct peer *source = is_directed ? remote_direct(ep, address) : NULL;

    if (unlikely(is_directed ? !source : !ep->is_enabled) ||
        !mq_can_just_post(&ep->core.mq, source)) {
        lock_leave_fast(&ep->core.lock);
        return receive_slow(fid, buffer, length, address, tag, ignore, context, flags);
    }
    struct request *receive = mq_new_request(&ep->core.mq);

    request_label(receive, FI_RECV | FI_TAGGED | completion_flags(&ep->receive, flags));
    mq_give_buffer(receive, buffer, length, context);
    mq_post_receive(&ep->core.mq, receive,
                    (struct pattern){ source, tag, ~ignore, .kind = KIND_TAGGED });
    lock_leave_fast(&ep->core.lock);
    return 0;
}

/* FI_MULTI_RECV among the endpoint's flags is for untagged receives. */
static ALWAYS_INLINE uint64_t receive_flags(struct fid_ep *fid)
{
    return fabric_ep_of(fid)->receive.op_flags & FI_COMPLETION;
}

static FLATTEN ssize_t tagged_receive(struct fid_ep *fid, void *buffer, size_t length,
                                      void *descriptor, fi_addr_t address, uint64_t tag,
                                      uint64_t ignore, void *context)
{
    (void)descriptor;
    return receive_buffer(fid, buffer, length, address, tag, ignore, context, receive_flags(fid));
}

static ssize_t tagged_receive_message(struct fid_ep *fid, const struct fi_msg_tagged *message,
                                      uint64_t flags)
{
    if (!message)
        return -FI_EINVAL;
    if (flags & ~(FI_COMPLETION | FI_MORE) || message->iov_count != 1 || !message->msg_iov)
        return post_receive(fabric_ep_of(fid), message, flags, KIND_TAGGED);
    return receive_buffer(fid, message->msg_iov->iov_base, message->msg_iov->iov_len, message->addr,
                          message->tag, message->ignore, message->context, flags);
}

static ssize_t tagged_receive_vector(struct fid_ep *fid, const struct iovec *parts,
                                     void **descriptors, size_t count, fi_addr_t address,
                                     uint64_t tag, uint64_t ignore, void *context)
{
    return tagged_receive_message(
        fid, &(struct fi_msg_tagged){ parts, descriptors, count, address, tag, ignore, context, 0 },
        receive_flags(fid));
}

struct fi_ops_tagged tagged_ops = {
    .size = sizeof(tagged_ops),
    .recv = tagged_receive,
    .recvv = tagged_receive_vector,
    .recvmsg = tagged_receive_message,
    .send = tagged_send,
    .sendv = tagged_send_vector,
    .sendmsg = tagged_send_message,
    .inject = tagged_inject,
    .senddata = tagged_send_data,
    .injectdata = tagged_inject_data,
};
