/* Posting sends and one-sided operations. */
#include "core/post.h"
#include "fabric/initiator.h"
#include "fabric/post.h"

#define TRANSMIT_FLAGS (TRANSMIT_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE | UNREPORTED)

/* Takes the lock, whatever it returns.  A caller who is told to try again may make no progress
 * first, so a pass is made for it. */
static int begin_transmit(struct fabric_ep *ep, fi_addr_t address, uint64_t capability,
                          bool is_limited, struct remote **remote)
{
    lock_acquire(&ep->core.lock);
    if (!ep->is_enabled)
        return -FI_EOPBADSTATE;
    if ((ep->caps & capability) != capability)
        return -FI_EOPNOTSUPP;
    int error = report_reserve(ep) ? remote_get(ep, address, remote) : -FI_ENOMEM;

    if (error || !is_limited ||
        MAX(mq_unsent_copies((*remote)->peer), (*remote)->operations) < ep->queue_size)
        return error;
    ep_progress(&ep->core);
    harvest_all(ep);
    return -FI_EAGAIN;
}

static enum completion_level level_for(uint64_t flags)
{
    if (flags & FI_MATCH_COMPLETE)
        return LEVEL_DELIVERED;
    if (flags & FI_DELIVERY_COMPLETE)
        return LEVEL_ARRIVED;
    return flags & FI_TRANSMIT_COMPLETE ? LEVEL_ACKNOWLEDGED : LEVEL_COPIED;
}

static struct outgoing describe_send(const struct fi_msg_tagged *message, uint64_t flags,
                                     enum message_kind kind)
{
    bool has_data = flags & FI_REMOTE_CQ_DATA;
    struct outgoing outgoing = { .tag_low = message->tag,
                                 .tag_high = has_data ? (uint32_t)message->data : NO_CQ_DATA,
                                 .kind = kind,
                                 .level = level_for(flags),
                                 .context = message->context };

    if (kind == KIND_UNTAGGED)
        outgoing.tag_low = has_data ? UNTAGGED_HAS_DATA : 0;
    else if (has_data && outgoing.tag_high == NO_CQ_DATA)
        outgoing.kind = KIND_MARKED;
    return outgoing;
}

/* Gives @operation the bytes of @source: in place, or as a copy at @offset of its own. */
static int take_source(struct fabric_ep *ep, struct operation *operation,
                       const struct io_vector *source, bool copies, size_t offset)
{
    operation->data = copies ? operation->bytes + offset : io_vector_start(source);
    return copies ? -fabric_errno(io_vector_gather(ep, source, operation->data)) : 0;
}

static int submit_or_destroy(struct fabric_ep *ep, struct operation *operation, uint64_t flags,
                             int error)
{
    operation->is_fenced = flags & FI_FENCE;
    if (error)
        operation_destroy(ep, operation);
    else
        initiator_submit(ep, operation);
    return error;
}

static int send_as_operation(struct fabric_ep *ep, struct remote *remote,
                             const struct outgoing *outgoing, const struct io_vector *source,
                             uint64_t flags, uint64_t label)
{
    bool copies = flags & FI_INJECT || source->count > 1;
    struct operation *operation =
        operation_create(ep, OPERATION_SEND, remote, copies ? source->length : 0);

    if (!operation)
        return -FI_ENOMEM;
    operation->outgoing = *outgoing;
    operation->context = outgoing->context;
    operation->flags = label;
    operation->length = source->length;
    operation->is_injected = flags & FI_INJECT && outgoing->level == LEVEL_COPIED;
    return submit_or_destroy(ep, operation, flags, take_source(ep, operation, source, copies, 0));
}

static int send_as_request(const struct outgoing *outgoing, const struct io_vector *source,
                           uint64_t label)
{
    struct request *send;

    if (!ep_isend(outgoing, io_vector_start(source), source->length, &send))
        return -FI_ENOMEM;
    request_label(send, label);
    return 0;
}

/* The caller may take the operation to have left, and make no further call. */
static void flush_injected(struct fabric_ep *ep, struct peer *peer)
{
    if (ep->core.mq.host.deferred)
        burst_complete_inject(&ep->core, peer);
}

ssize_t post_send(struct fabric_ep *ep, const struct fi_msg_tagged *message, uint64_t flags,
                  enum message_kind kind)
{
    uint64_t type = FI_SEND | (kind == KIND_TAGGED ? FI_TAGGED : FI_MSG);
    uint64_t label = type | completion_flags(&ep->transmit, flags);
    struct outgoing outgoing = describe_send(message, flags, kind);
    struct io_vector source;
    struct remote *remote;
    int error = flags & ~TRANSMIT_FLAGS
                    ? -FI_EBADFLAGS
                    : io_vector_init(&source, message->msg_iov, message->iov_count);

    if (error || (flags & FI_INJECT && source.length > INJECT_BYTES))
        return error ? error : -FI_EMSGSIZE;
    error = begin_transmit(ep, message->addr, type, flags & FI_INJECT, &remote);
    if (!error) {
        outgoing.peer = remote->peer;
        if (remote->direct && source.count <= 1 && !(flags & (FI_INJECT | FI_FENCE)))
            error = send_as_request(&outgoing, &source, label);
        else
            error = send_as_operation(ep, remote, &outgoing, &source, flags, label);
    }
    if (!error && flags & FI_INJECT)
        flush_injected(ep, outgoing.peer);
    fabric_ep_unlock(ep);
    return error;
}

/* An operation's bytes are its request, which has any operands, and then room for a large transfer
 * whose buffer is in pieces. */
static int create_one_sided(struct fabric_ep *ep, struct remote *remote,
                            const struct one_sided *call, uint64_t flags, uint64_t label)
{
    uint64_t length = call->target.length;
    bool is_bulk = rma_is_bulk(length),
         copies = !is_bulk || call->source.count > 1 || call->result.count > 1;
    uint64_t operands = call->source.length + call->compare.length;
    struct operation *operation = operation_create(ep, OPERATION_ONE_SIDED, remote,
                                                   sizeof(call->target) + (!copies   ? 0
                                                                           : is_bulk ? length
                                                                                     : operands));

    if (!operation)
        return -FI_ENOMEM;
    memcpy(operation->bytes, &call->target, sizeof(call->target));
    operation->request_length = sizeof(call->target) + (is_bulk ? 0 : operands);
    operation->header = call->header;
    operation->header.has_cq_data = !!(flags & FI_REMOTE_CQ_DATA);
    operation->cq_data = call->cq_data;
    operation->context = call->context;
    operation->flags = label;
    operation->length = length;
    operation->is_injected = flags & UNREPORTED;
    int error = take_source(ep, operation, &call->source, copies, sizeof(call->target));

    if (copies)
        operation->destination = call->result;
    else if (call->result.count)
        operation->data = io_vector_start(&call->result);
    if (!error && call->compare.count)
        error = -fabric_errno(
            io_vector_gather(ep, &call->compare, operation->bytes + sizeof(call->target) + length));
    return submit_or_destroy(ep, operation, flags, error);
}

ssize_t post_one_sided(struct fabric_ep *ep, const struct one_sided *call, uint64_t flags)
{
    enum rma_opcode opcode = call->header.opcode;
    uint64_t type = (opcode >= RMA_ATOMIC ? FI_ATOMIC : FI_RMA) |
                    (opcode == RMA_WRITE || opcode == RMA_ATOMIC ? FI_WRITE : FI_READ);
    struct remote *remote;

    if (flags & ~TRANSMIT_FLAGS)
        return -FI_EBADFLAGS;
    if (flags & FI_INJECT && call->source.length > INJECT_BYTES)
        return -FI_EMSGSIZE;
    int error = begin_transmit(ep, call->address, type, true, &remote);
    struct peer *peer = error ? NULL : remote->peer;

    if (!error)
        error = create_one_sided(ep, remote, call, flags,
                                 type | completion_flags(&ep->transmit, flags));
    if (!error && flags & UNREPORTED)
        flush_injected(ep, peer);
    fabric_ep_unlock(ep);
    return error;
}
