#include "fabric/multi_receive.h"

#include "core/post.h"
#include "fabric/report.h"

/* A posted request is withdrawn with this when its room is too small for the next message. */
#define TOO_LITTLE_LEFT STATUS_TRY_AGAIN

/* A message that is longer than the whole buffer would fit no better in another like it. */
static bool belongs_in_next_buffer(const struct operation *operation, uint64_t room,
                                   uint64_t length)
{
    return length > room && room < operation->length;
}

static bool leaves_room(const struct fabric_ep *ep, uint64_t room, uint64_t length)
{
    return length < room && room - length >= ep->least_multi_receive;
}

struct request *multi_receive_divide(struct request *posted, uint64_t length)
{
    struct fabric_ep *ep = fabric_ep_of_core(ep_of_mq(posted->mq));
    struct operation *operation = request_operation(posted);
    uint64_t room = request_capacity(posted);
    struct buffer buffer;

    if (belongs_in_next_buffer(operation, room, length)) {
        mq_withdraw(posted, TOO_LITTLE_LEFT);
        return NULL;
    }
    if (!ep_classify_buffer(&ep->core, &buffer, posted->msg.buffer, MIN(room, length))) {
        mq_withdraw(posted, STATUS_NO_MEMORY);
        return NULL;
    }
    struct request *cut = leaves_room(ep, room, length) ? mq_cut_receive(posted, length) : NULL;
    struct request *taker = cut ? cut : posted;

    if (cut)
        request_join(cut, operation);
    taker->stage = buffer.stage;
    return taker;
}

/* Takes the messages that wait already.  Returns the bytes used, or UINT64_MAX if no more may be.
 */
static uint64_t take_waiting(struct fabric_ep *ep, struct operation *operation,
                             const struct pattern *pattern)
{
    struct request *message;
    uint64_t used = 0;

    while ((message = mq_find_unexpected(&ep->core.mq, pattern))) {
        uint64_t room = operation->length - used, length = request_length(message);

        if (belongs_in_next_buffer(operation, room, length) ||
            !ep_irecv(&ep->core, *pattern, (uint8_t *)operation->data + used, MIN(room, length),
                      operation->context, &message))
            return UINT64_MAX;
        request_join(message, operation);
        if (!leaves_room(ep, room, length))
            return UINT64_MAX;
        used += length;
    }
    return used;
}

/* The posted request has no stage, as each message gets its own. */
int multi_receive_post(struct fabric_ep *ep, struct operation *operation, struct peer *source)
{
    struct pattern pattern = wire_untagged_pattern(source);
    uint64_t used = take_waiting(ep, operation, &pattern);
    struct request *posted = NULL;

    if (used != UINT64_MAX)
        posted = mq_irecv(
            &ep->core.mq, pattern,
            (struct buffer){ (uint8_t *)operation->data + used, operation->length - used, NULL },
            operation->context);
    if (posted)
        request_join(posted, operation);
    if (posted && posted->state == REQUEST_POSTED)
        posted->mode = COMPLETION_DIVIDED;
    return operation->events ? 0 : -FI_ENOMEM;
}

void multi_receive_end_request(struct fabric_ep *ep, struct operation *operation,
                               const struct request *request, struct completion completion)
{
    bool is_last = !--operation->events;

    if (request->msg.status == TOO_LITTLE_LEFT)
        completion = (struct completion){ .entry.op_context = operation->context };
    else
        report_count(ep, COUNT_RECV, completion.error);
    if (is_last)
        completion.entry.flags |= FI_MULTI_RECV | FI_COMPLETION;
    report_queue(ep, ep->receive.cq, completion, request->msg.peer);
    if (is_last)
        operation_destroy(ep, operation);
}
