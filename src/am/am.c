#include "am/am.h"

#include "base/system.h"

/* The most messages in one am_run(): handlers that send to their own endpoint could otherwise
 * prolong it for ever. */
enum { RUN_LIMIT = 64 * KIB };

enum { MOST_WAITING_REPLIES = 256, TICKS_TO_WAIT_FOR_REPLIES = 10 };

enum am_kind { AM_REQUEST, AM_ONE_WAY, AM_HANDLED };

/* The low 64 bits of the tag. */
struct am_header {
    uint8_t kind; /* enum am_kind */
    uint8_t handler;
    uint8_t nargs;
    uint8_t unused;
    uint32_t completion; /* the sender's id, to be returned in AM_HANDLED; or 0 */
};

static_assert(sizeof(struct am_header) == sizeof(uint64_t), "it travels as a tag");
static_assert(AM_MAX_HANDLERS == UINT8_MAX + 1, "every handler byte is an index of the table");

struct completion {
    struct list link;
    void (*function)(void *context);
    void *context;
    struct peer *peer; /* its `awaited` counts this, so it is not freed and stays watched */
    uint32_t session;
    uint32_t id;
};

void am_init(struct am *am, struct mq *mq)
{
    am->mq = mq;
    list_init(&am->completions);
    pool_init(&am->completion_pool, sizeof(struct completion));
}

static struct completion *expect_completion(struct am *am, struct peer *peer,
                                            const struct am_call *call)
{
    struct completion *completion = pool_get(&am->completion_pool);

    if (!completion)
        return NULL;
    *completion = (struct completion){ .function = call->completion,
                                       .context = call->completion_context,
                                       .peer = peer,
                                       .session = peer->session };
    if (!ids_assign(&am->completion_ids, &completion->id)) {
        pool_put(&am->completion_pool, completion);
        return NULL;
    }
    list_append(&am->completions, &completion->link);
    peer->awaited++;
    if (peer->unwatched && peer->state == PEER_UP)
        peer->ops->watch(peer);
    return completion;
}

static void forget_completion(struct am *am, struct completion *completion)
{
    completion->peer->awaited--;
    list_remove(&completion->link);
    ids_release(&am->completion_ids, &completion->id);
    pool_put(&am->completion_pool, completion);
}

static void run_completion(struct am *am, struct completion *completion)
{
    am->is_in_user_code = true;
    completion->function(completion->context);
    am->is_in_user_code = false;
    forget_completion(am, completion);
}

void am_fini(struct am *am)
{
    am->running = true;
    while (!list_is_empty(&am->completions))
        run_completion(am, container_of(am->completions.next, struct completion, link));
    ids_fini(&am->completion_ids);
    pool_fini(&am->completion_pool);
}

static bool is_free_handler(const struct am_handler *handler)
{
    return !handler->run;
}

unsigned am_count_free_handlers(const struct am *am)
{
    unsigned count = 0;

    for (unsigned i = 0; i < AM_MAX_HANDLERS; i++)
        count += is_free_handler(&am->handlers[i]);
    return count;
}

int am_add_handler(struct am *am, struct am_handler handler)
{
    int index = 0;

    while (!is_free_handler(&am->handlers[index]))
        index++;
    am->handlers[index] = handler;
    return index;
}

void am_remove_handlers(struct am *am)
{
    memset(am->handlers, 0, sizeof(am->handlers));
}

static enum status send_header(struct peer *peer, struct am_header header, const void *data,
                               uint32_t length)
{
    struct envelope envelope = { .length = length };

    memcpy(&envelope.low, &header, sizeof(header));
    return mq_send_active(peer, envelope, data);
}

static enum status send_call(struct am *am, struct peer *peer, enum am_kind kind,
                             const struct am_call *call)
{
    struct am_header header = { .kind = kind, .handler = call->handler, .nargs = call->nargs };
    size_t args_length = (size_t)call->nargs * AM_ARG_BYTES;
    struct completion *completion = NULL;

    if (call->completion) {
        completion = expect_completion(am, peer, call);
        if (!completion)
            return STATUS_NO_MEMORY;
        header.completion = completion->id;
    }
    copy_bytes(am->outgoing, call->args, args_length);
    copy_bytes(am->outgoing + args_length, call->payload, call->length);
    enum status error = send_header(peer, header, am->outgoing, args_length + call->length);

    if (error && completion)
        forget_completion(am, completion);
    return error;
}

enum status am_request(struct am *am, struct peer *peer, const struct am_call *call)
{
    return send_call(am, peer, call->is_one_way ? AM_ONE_WAY : AM_REQUEST, call);
}

enum status am_reply(struct am *am, const struct am_call *call)
{
    if (!am->may_reply)
        return STATUS_NO_REPLY_ALLOWED;
    am->may_reply = false;
    enum status error = send_call(am, am->source, AM_ONE_WAY, call);

    /* A requester's death is no fault of the handler's, and must not end this process. */
    if (error != STATUS_UNREACHABLE)
        return error;
    am->mq->peer_was_lost = true;
    return !call->completion || expect_completion(am, am->source, call) ? STATUS_OK
                                                                        : STATUS_NO_MEMORY;
}

static void run_handler(struct am *am, const struct ptl_msg *message, struct am_header header)
{
    const struct am_handler *handler = &am->handlers[header.handler];
    uint32_t args_length = header.nargs * AM_ARG_BYTES;

    if (!handler->run || args_length > message->length)
        return;
    struct am_arrival arrival = { message->buffer, header.nargs, message->buffer + args_length,
                                  message->length - args_length };

    am->source = message->peer;
    am->may_reply = header.kind == AM_REQUEST;
    am->is_in_user_code = true;
    handler->run(am, handler, arrival);
    am->is_in_user_code = false;
    am->source = NULL;
    am->may_reply = false;
}

/* A reply is never refused, so a message waits while many replies to its sender are queued.  If
 * that backlog lasts, the sender is stopped or is waiting for us in the same way; its messages are
 * then handled anyway, to avoid a deadlock. */
static bool waits_for_replies(struct am *am, struct peer *peer)
{
    bool has_backlog = peer->active_backlog >= MOST_WAITING_REPLIES;

    if (!am->is_waiting)
        am->waiting_since = am->mq->ticks;
    peer->takes_no_replies =
        has_backlog &&
        (peer->takes_no_replies || am->mq->ticks - am->waiting_since >= TICKS_TO_WAIT_FOR_REPLIES);
    am->is_waiting = has_backlog && !peer->takes_no_replies;
    return am->is_waiting;
}

/* False if @message must be tried again: it waits for replies to leave, or there was no memory for
 * its AM_HANDLED. */
static bool dispatch_active(struct am *am, struct request *message)
{
    struct ptl_msg *msg = &message->msg;
    struct am_header header;

    memcpy(&header, &msg->tag, sizeof(header));
    if (header.kind == AM_HANDLED) {
        uint32_t *id = ids_find(&am->completion_ids, header.completion);

        if (id)
            run_completion(am, container_of(id, struct completion, id));
        return true;
    }
    if (!message->is_handled && waits_for_replies(am, msg->peer))
        return false;
    if (!message->is_handled)
        run_handler(am, msg, header);
    message->is_handled = true;
    header.kind = AM_HANDLED;
    return !header.completion || send_header(msg->peer, header, NULL, 0) != STATUS_NO_MEMORY;
}

/* A lost peer will send no AM_HANDLED, so its completion functions are run without one. */
static void complete_for_lost_peers(struct am *am)
{
    am->mq->peer_was_lost = false;
    list_for_each_safe(at, &am->completions) {
        struct completion *completion = container_of(at, struct completion, link);
        const struct peer *peer = completion->peer;

        if (peer->state != PEER_UP || peer->session != completion->session)
            run_completion(am, completion);
    }
}

void am_run(struct am *am)
{
    struct list *queue = &am->mq->active;

    if (am->running)
        return;
    int cancel_state = cancel_disable();

    am->running = true;
    for (unsigned count = 0; count < RUN_LIMIT && !list_is_empty(queue); count++) {
        if (!dispatch_active(am, request_at(queue->next)))
            break;
        mq_discard(request_at(list_pop(queue)));
    }
    if (am->mq->peer_was_lost)
        complete_for_lost_peers(am);
    am->running = false;
    cancel_restore(cancel_state);
}
