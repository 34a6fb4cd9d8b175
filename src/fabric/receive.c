/* Posting receives, peeking, and cancelling. */
#include "core/post.h"
#include "fabric/multi_receive.h"
#include "fabric/post.h"

#define UNTAGGED_FLAGS (RECEIVE_OP_FLAGS | FI_MORE)
#define TAGGED_FLAGS (FI_COMPLETION | FI_MORE | FI_PEEK | FI_CLAIM | FI_DISCARD)

/* These mean nothing to a receive, but programs pass them along with those of their sends. */
#define IDLE_FLAGS (LEVEL_FLAGS | FI_REMOTE_CQ_DATA)

/* A receive that has been checked. */
struct receive {
    struct pattern pattern;
    struct io_vector destination;
    void *context;
    uint64_t label;          /* the flags of its completion */
    struct request *claimed; /* its message, or NULL */
};

static struct request *start_receive(struct fabric_ep *ep, const struct receive *receive,
                                     void *buffer, uint64_t length)
{
    struct request *request = receive->claimed;

    if (request)
        return ep_receive_claimed(request, buffer, length, receive->context) ? NULL : request;
    ep_irecv(&ep->core, receive->pattern, buffer, length, receive->context, &request);
    return request;
}

static int receive_in_place(struct fabric_ep *ep, const struct receive *receive)
{
    struct request *request = start_receive(ep, receive, io_vector_start(&receive->destination),
                                            receive->destination.length);

    if (request)
        request_label(request, receive->label);
    return request ? 0 : -FI_ENOMEM;
}

static int start_operation(struct fabric_ep *ep, struct operation *operation,
                           const struct receive *receive)
{
    if (operation->type == OPERATION_MULTI_RECEIVE) {
        operation->data = io_vector_start(&receive->destination);
        return multi_receive_post(ep, operation, receive->pattern.source);
    }
    struct request *request = start_receive(ep, receive, operation->bytes, operation->length);

    if (request)
        request_join(request, operation);
    return request ? 0 : -FI_ENOMEM;
}

static int receive_as_operation(struct fabric_ep *ep, const struct receive *receive,
                                enum operation_type type)
{
    uint64_t length = type == OPERATION_DISCARD ? 0 : receive->destination.length;
    struct operation *operation =
        operation_create(ep, type, NULL, type == OPERATION_RECEIVE ? length : 0);

    if (!operation)
        return -FI_ENOMEM;
    operation->context = receive->context;
    operation->flags = receive->label;
    operation->length = length;
    operation->destination = receive->destination;
    int error = start_operation(ep, operation, receive);

    if (error)
        operation_destroy(ep, operation);
    return error;
}

static int receive_plainly(struct fabric_ep *ep, const struct receive *receive)
{
    return receive->destination.count > 1 ? receive_as_operation(ep, receive, OPERATION_RECEIVE)
                                          : receive_in_place(ep, receive);
}

/* A claimed message is kept in the user's struct fi_context, until it is received. */
static void **claim_in(void *context)
{
    return &((struct fi_context *)context)->internal[0];
}

static int report_peek(struct fabric_ep *ep, struct receive *receive, struct request *message,
                       uint64_t flags)
{
    struct completion completion = {
        .entry = { .flags = receive->label, .tag = receive->pattern.low }, .error = ERROR_NO_MESSAGE
    };

    if (!report_reserve(ep))
        return -FI_ENOMEM;
    if (message && flags & FI_DISCARD)
        return receive_as_operation(ep, receive, OPERATION_DISCARD);
    if (message)
        completion =
            (struct completion){ .entry = harvest_describe_message(message, receive->label) };
    if (message && flags & FI_CLAIM) {
        mq_claim(message);
        *claim_in(receive->context) = message;
    }
    completion.entry.op_context = receive->context;
    report_queue(ep, ep->receive.cq, completion, message ? message->msg.peer : NULL);
    return 0;
}

/* The lock is let go meanwhile, so that a peek in vain may yield the CPU.
 *
 * A plain peek at any source leaves what its own pass brings in for the next one.  MPICH's
 * MPI_Dist_graph_create probes and then receives, both from any source, and gets a wrong graph if
 * we answer before it has polled its own shared memory. */
static int peek(struct fabric_ep *ep, struct receive *receive, uint64_t flags)
{
    struct request *message = mq_find_unexpected(&ep->core.mq, &receive->pattern);

    if (message)
        return report_peek(ep, receive, message, flags);
    fabric_ep_unlock(ep);
    message = ep_probe(&ep->core, &receive->pattern);
    if (!message)
        lock_acquire(&ep->core.lock);
    if (!receive->pattern.source && !(flags & (FI_CLAIM | FI_DISCARD)))
        message = NULL;
    return report_peek(ep, receive, message, flags);
}

static int receive_claimed(struct fabric_ep *ep, struct receive *receive, uint64_t flags)
{
    receive->claimed = *claim_in(receive->context);
    if (!receive->claimed || receive->claimed->mq != &ep->core.mq ||
        receive->claimed->state != REQUEST_PROBED)
        return -FI_EINVAL;
    int error = flags & FI_DISCARD ? receive_as_operation(ep, receive, OPERATION_DISCARD)
                                   : receive_plainly(ep, receive);

    if (!error)
        *claim_in(receive->context) = NULL;
    return error;
}

static int choose_receive(struct fabric_ep *ep, struct receive *receive, fi_addr_t address,
                          uint64_t flags)
{
    struct remote *remote = NULL;

    if ((flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM)
        return receive_claimed(ep, receive, flags);
    int error = ep->caps & FI_DIRECTED_RECV && address != FI_ADDR_UNSPEC
                    ? remote_get(ep, address, &remote)
                    : 0;

    if (error)
        return error;
    receive->pattern.source = remote ? remote->peer : NULL;
    if (flags & FI_PEEK)
        return peek(ep, receive, flags);
    if (flags & FI_MULTI_RECV)
        return receive_as_operation(ep, receive, OPERATION_MULTI_RECEIVE);
    return receive_plainly(ep, receive);
}

static int check_flags(uint64_t flags, enum message_kind kind, const struct fi_msg_tagged *message)
{
    uint64_t probing = flags & (FI_PEEK | FI_CLAIM | FI_DISCARD);

    if (flags & ~(IDLE_FLAGS | (kind == KIND_TAGGED ? TAGGED_FLAGS : UNTAGGED_FLAGS)) ||
        probing == FI_DISCARD || probing == (FI_PEEK | FI_CLAIM | FI_DISCARD))
        return -FI_EBADFLAGS;
    return (flags & FI_CLAIM && !message->context) ||
                   (flags & FI_MULTI_RECV && message->iov_count != 1)
               ? -FI_EINVAL
               : 0;
}

ssize_t post_receive(struct fabric_ep *ep, const struct fi_msg_tagged *message, uint64_t flags,
                     enum message_kind kind)
{
    uint64_t type = FI_RECV | (kind == KIND_TAGGED ? FI_TAGGED : FI_MSG);
    struct receive receive = {
        .pattern = kind == KIND_TAGGED
                       ? (struct pattern){ .low = message->tag, .low_mask = ~message->ignore }
                       : wire_untagged_pattern(NULL),
        .context = message->context,
        .label = type | completion_flags(&ep->receive, flags),
    };
    bool has_buffer = !(flags & (FI_PEEK | FI_DISCARD));
    int error = check_flags(flags, kind, message);

    if (!error && has_buffer)
        error = io_vector_init(&receive.destination, message->msg_iov, message->iov_count);
    if (error)
        return error;
    lock_acquire(&ep->core.lock);
    if (!ep->is_enabled)
        error = -FI_EOPBADSTATE;
    else if ((ep->caps & type) != type)
        error = -FI_EOPNOTSUPP;
    else
        error = choose_receive(ep, &receive, message->addr, flags);
    fabric_ep_unlock(ep);
    return error;
}

static bool cancel_listed(struct list *receives, const void *context)
{
    list_for_each(at, receives) {
        if (ptl_msg_of(at)->context == context) {
            mq_withdraw(request_at(at), STATUS_CLOSED);
            return true;
        }
    }
    return false;
}

/* The provider's own receives have no context. */
ssize_t post_cancel(struct fabric_ep *ep, const void *context)
{
    bool is_found = false;

    if (!context)
        return -FI_EINVAL;
    lock_acquire(&ep->core.lock);
    for (unsigned kind = 0; kind < MATCHED_KINDS && !is_found; kind++) {
        struct receive_queue *posted = &ep->core.mq.posted[kind];

        is_found =
            cancel_listed(&posted->indexed, context) || cancel_listed(&posted->fresh, context);
    }
    fabric_ep_unlock(ep);
    return is_found ? 0 : -FI_ENOENT;
}
