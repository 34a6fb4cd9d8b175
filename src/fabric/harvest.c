#include "fabric/harvest.h"

#include "fabric/initiator.h"
#include "fabric/multi_receive.h"
#include "fabric/target.h"

struct fi_cq_tagged_entry harvest_describe_message(const struct request *request, uint64_t flags)
{
    const struct ptl_msg *msg = &request->msg;
    bool has_data = wire_has_cq_data(msg);

    return (struct fi_cq_tagged_entry){
        .op_context = msg->context,
        .flags = flags | (has_data ? FI_REMOTE_CQ_DATA : 0),
        .len = request_length(request),
        .data = has_data ? msg->tag.high : 0,
        .tag = flags & FI_TAGGED ? msg->tag.low : 0,
    };
}

static struct completion describe_receive(const struct request *receive, uint64_t flags)
{
    const struct ptl_msg *msg = &receive->msg;
    struct completion completion = { .entry = harvest_describe_message(receive, flags),
                                     .error = (int)msg->status };

    completion.entry.buf = msg->buffer;
    if (msg->status == STATUS_TRUNCATED) {
        completion.overflow = completion.entry.len - request_capacity(receive);
        completion.entry.len = request_capacity(receive);
    } else if (msg->status) {
        completion.entry = (struct fi_cq_tagged_entry){ msg->context, flags, .buf = msg->buffer,
                                                        .tag = completion.entry.tag };
        completion.error = msg->status == STATUS_CLOSED ? ERROR_CANCELLED : completion.error;
    }
    return completion;
}

static void report_receive(struct fabric_ep *ep, const struct request *receive,
                           struct completion completion)
{
    report_count(ep, COUNT_RECV, completion.error);
    report_queue(ep, ep->receive.cq, completion, receive->msg.peer);
}

static void end_scattered(struct fabric_ep *ep, struct operation *operation,
                          const struct request *receive)
{
    struct completion completion = describe_receive(receive, operation->flags);
    enum status error =
        io_vector_scatter(ep, &operation->destination, operation->bytes, completion.entry.len);

    completion.entry.buf = io_vector_start(&operation->destination);
    completion.error = error ? (int)error : completion.error;
    report_receive(ep, receive, completion);
    operation_destroy(ep, operation);
}

static void end_discard(struct fabric_ep *ep, struct operation *operation,
                        const struct request *receive)
{
    report_receive(
        ep, receive,
        (struct completion){ .entry = harvest_describe_message(receive, operation->flags) });
    operation_destroy(ep, operation);
}

static void end_event_of(struct fabric_ep *ep, struct operation *operation,
                         const struct request *request)
{
    switch (operation->type) {
    case OPERATION_RECEIVE:
        end_scattered(ep, operation, request);
        break;
    case OPERATION_DISCARD:
        end_discard(ep, operation, request);
        break;
    case OPERATION_MULTI_RECEIVE:
        multi_receive_end_request(ep, operation, request,
                                  describe_receive(request, operation->flags));
        break;
    case OPERATION_SERVED:
        target_end_bulk(ep, operation, request);
        break;
    default:
        initiator_end_request(ep, operation, request);
    }
}

static struct fi_cq_tagged_entry describe_send(const struct request *send, uint64_t flags)
{
    return (struct fi_cq_tagged_entry){ send->msg.context, flags, .len = request_length(send) };
}

/* False without memory. */
static NOINLINE bool harvest_to_queue(struct fabric_ep *ep, struct request *request)
{
    uint64_t flags = request->msg.scratch[SCRATCH_FLAGS];
    int error = (int)request->msg.status;

    if (!report_reserve(ep))
        return false;
    if (request_operation(request)) {
        end_event_of(ep, request_operation(request), request);
    } else if (request->msg.is_send) {
        report_count(ep, COUNT_SEND, error);
        report_queue(ep, ep->transmit.cq,
                     (struct completion){ .entry = describe_send(request, flags), .error = error },
                     NULL);
    } else {
        report_receive(ep, request, describe_receive(request, flags));
    }
    ep_release_request(request);
    return true;
}

unsigned harvest_all(struct fabric_ep *ep)
{
    struct list *completed = &ep->core.mq.completed;
    unsigned count = 0;

    for (; !list_is_empty(completed); count++) {
        ep_flush_for(&ep->core, request_at(completed->next));
        if (!harvest_to_queue(ep, request_at(completed->next)))
            break;
    }
    return count;
}

static ALWAYS_INLINE bool goes_to_reader(const struct fabric_ep *ep, const struct request *request,
                                         const struct reader *reader)
{
    const struct ptl_msg *msg = &request->msg;

    return likely(!request_operation(request)) && likely(!msg->status) &&
           (msg->is_send ? ep->transmit.cq : ep->receive.cq) == reader->cq &&
           likely(!load_acquire(&reader->cq->has_completions));
}

static ALWAYS_INLINE void harvest_to_reader(struct fabric_ep *ep, struct request *request,
                                            struct reader *reader)
{
    const struct ptl_msg *msg = &request->msg;
    uint64_t flags = msg->scratch[SCRATCH_FLAGS];

    report_count(ep, msg->is_send ? COUNT_SEND : COUNT_RECV, 0);
    if (likely(flags & FI_COMPLETION)) {
        struct fi_cq_tagged_entry entry =
            msg->is_send ? describe_send(request, flags) : harvest_describe_message(request, flags);

        entry.buf = msg->is_send ? NULL : msg->buffer;
        reader_put(reader, &entry);
        if (unlikely(reader->next_source))
            *reader->next_source++ = report_source(ep, msg->is_send ? NULL : msg->peer);
    }
    ep_release_request(request);
}

void harvest_for(struct fabric_ep *ep, struct reader *reader)
{
    struct list *completed = &ep->core.mq.completed;

    while (reader->room && !list_is_empty(completed)) {
        struct request *request = request_at(completed->next);

        ep_flush_for(&ep->core, request);
        if (goes_to_reader(ep, request, reader))
            harvest_to_reader(ep, request, reader);
        else if (!harvest_to_queue(ep, request))
            return;
    }
}

/* An inject has no context, and was counted as a success when it was posted. */
static unsigned report_failed_injects(struct fabric_ep *ep)
{
    unsigned count = 0;

    for (; ep->core.mq.failed_copies && report_reserve(ep); ep->core.mq.failed_copies--, count++) {
        report_count(ep, COUNT_SEND, STATUS_UNREACHABLE);
        report_queue(ep, ep->transmit.cq,
                     (struct completion){ .entry.flags = FI_SEND, .error = STATUS_UNREACHABLE },
                     NULL);
    }
    return count;
}

static unsigned take_one_sided(struct fabric_ep *ep)
{
    struct list *arrived = &ep->core.mq.one_sided;
    unsigned count = 0;

    for (; !list_is_empty(arrived) && report_reserve(ep); count++) {
        const struct ptl_msg *msg = ptl_first(arrived);
        struct rma_header header;

        memcpy(&header, &msg->tag.low, sizeof(header));
        if (header.opcode == RMA_REPLY)
            initiator_take_reply(ep, msg, header);
        else if (!target_serve(ep, msg, header))
            break;
        mq_discard(request_at(list_pop(arrived)));
    }
    return count;
}

/* Replies come before the look for lost peers, since a peer may answer and then leave.  A fence
 * may wait for a read to be harvested. */
unsigned harvest_serve(struct endpoint *core)
{
    struct fabric_ep *ep = fabric_ep_of_core(core);
    struct mq *mq = &core->mq;
    unsigned done = take_one_sided(ep);

    done += report_failed_injects(ep);
    done += initiator_serve(ep);
    if (core->caller_is_away || core->watchers || mq->closing || ep->is_deferring)
        done += harvest_all(ep);
    mq->has_work |= !list_is_empty(&mq->one_sided) || mq->failed_copies || mq->closing;
    return done;
}
