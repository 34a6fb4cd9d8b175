#include "fabric/initiator.h"

#include "core/post.h"
#include "fabric/report.h"

static void end_event(struct fabric_ep *ep, struct operation *operation)
{
    if (--operation->events)
        return;
    uint64_t flags = operation->flags;
    struct completion completion = {
        .entry = { operation->context, flags, .len = operation->length }, .error = operation->error
    };

    report_count(ep,
                 flags & FI_SEND   ? COUNT_SEND
                 : flags & FI_READ ? COUNT_READ
                                   : COUNT_WRITE,
                 operation->error);
    report_queue(ep, ep->transmit.cq, completion, NULL);
    operation_destroy(ep, operation);
}

static void await_reply(struct fabric_ep *ep, struct operation *operation)
{
    struct peer *peer = operation->remote->peer;

    operation->events++;
    operation->session = peer->session;
    list_append(&operation->remote->unanswered, &operation->waiting);
    remote_settle(ep, operation->remote);
    peer->awaited++;
    if (peer->unwatched)
        peer->ops->watch(peer);
}

static bool is_bulk(const struct operation *operation, enum rma_opcode opcode)
{
    return operation->header.opcode == opcode && rma_is_bulk(operation->length);
}

/* The target of a large write that has failed here would otherwise keep its region open for it. */
static void abandon_write(const struct operation *operation)
{
    struct peer *peer = operation->remote->peer;
    struct rma_header header = { operation->header.id, RMA_ABANDON, 0, 0, 0 };

    if (is_bulk(operation, RMA_WRITE))
        rma_send_or_reset(peer, header, 0, NULL, 0);
}

/* A receive for a read that has failed would wait for ever. */
static void stop_awaiting_reply(struct fabric_ep *ep, struct operation *operation, int error)
{
    operation_fail(operation, error);
    if (operation->bulk && operation->bulk->state == REQUEST_POSTED)
        mq_withdraw(operation->bulk, STATUS_CLOSED);
    ids_release(&ep->operation_ids, &operation->header.id);
    list_detach(&operation->waiting);
    operation->remote->peer->awaited--;
    remote_settle(ep, operation->remote);
    end_event(ep, operation);
}

static enum status join_bulk(struct operation *operation, bool has_memory)
{
    if (has_memory)
        request_join(operation->bulk, operation);
    return has_memory ? STATUS_OK : STATUS_NO_MEMORY;
}

/* The request goes first, so that the target is ready for the bytes of a write. */
static enum status send_request(struct fabric_ep *ep, struct operation *operation)
{
    struct peer *peer = operation->remote->peer;
    uint32_t id = operation->header.id;
    struct outgoing bulk = { peer, wire_bulk_tag(UNTAGGED_WRITTEN, id), .kind = KIND_UNTAGGED };
    enum status error = STATUS_OK;

    if (is_bulk(operation, RMA_READ))
        error = join_bulk(operation,
                          ep_irecv(&ep->core, wire_bulk_pattern(peer, UNTAGGED_READ, id),
                                   operation->data, operation->length, NULL, &operation->bulk));
    if (!error)
        error = rma_send(peer, operation->header, operation->cq_data, operation->bytes,
                         operation->request_length);
    if (error || !is_bulk(operation, RMA_WRITE))
        return error;
    error =
        join_bulk(operation, ep_isend(&bulk, operation->data, operation->length, &operation->bulk));
    if (error)
        abandon_write(operation);
    return error;
}

static void start_one_sided(struct fabric_ep *ep, struct operation *operation)
{
    if (operation->remote->peer->state != PEER_UP) {
        operation_fail(operation, STATUS_UNREACHABLE);
    } else if (!ids_assign(&ep->operation_ids, &operation->header.id)) {
        operation_fail(operation, STATUS_NO_MEMORY);
    } else {
        await_reply(ep, operation);
        enum status error = send_request(ep, operation);

        if (error)
            stop_awaiting_reply(ep, operation, error);
    }
}

static void start_send(struct operation *operation)
{
    const struct outgoing *outgoing = &operation->outgoing;
    struct envelope envelope = { outgoing->tag_low, outgoing->tag_high, operation->length };

    if (!operation->is_injected)
        operation_fail(operation,
                       join_bulk(operation, ep_isend(outgoing, operation->data, operation->length,
                                                     &operation->bulk)));
    else if (outgoing->peer->state == PEER_DOWN)
        operation_fail(operation, STATUS_UNREACHABLE);
    else
        operation_fail(operation,
                       mq_send_copy(outgoing->peer, envelope, operation->data, outgoing->kind));
}

/* Being started is an event too, so that nothing ends the operation meanwhile. */
static void start_operation(struct fabric_ep *ep, struct operation *operation)
{
    operation->events = 1;
    if (operation->type == OPERATION_SEND)
        start_send(operation);
    else
        start_one_sided(ep, operation);
    end_event(ep, operation); /* NOLINT(clang-analyzer-unix.Malloc) */
}

static bool must_wait(const struct operation *operation)
{
    const struct remote *remote = operation->remote;
    const struct peer *peer = remote->peer;

    if (operation->type == OPERATION_ONE_SIDED && peer_is_connecting(peer))
        return true;
    return operation->is_fenced &&
           (peer->sends || mq_unsent_copies(peer) > remote->deferred_copies ||
            !list_is_empty(&remote->unanswered));
}

static void count_deferred(const struct operation *operation, int sign)
{
    operation->remote->peer->copies += sign * operation->is_injected;
    operation->remote->deferred_copies += sign * operation->is_injected;
}

void initiator_submit(struct fabric_ep *ep, struct operation *operation)
{
    struct remote *remote = operation->remote;

    if (list_is_empty(&remote->deferred) && !must_wait(operation)) {
        start_operation(ep, operation);
        return;
    }
    list_append(&remote->deferred, &operation->waiting);
    count_deferred(operation, +1);
    remote_settle(ep, remote);
    ep->core.mq.has_work = ep->is_deferring = true;
}

void initiator_take_reply(struct fabric_ep *ep, const struct ptl_msg *reply,
                          struct rma_header header)
{
    uint32_t *id = ids_find(&ep->operation_ids, header.id);
    struct operation *operation = id ? container_of(id, struct operation, header.id) : NULL;
    int error = (int)reply->tag.high;

    if (!operation || operation->remote->peer != reply->peer)
        return;
    if (!error && (reply->length != operation->destination.length || is_bulk(operation, RMA_READ)))
        error = ERROR_BAD_REQUEST;
    if (!error)
        error = io_vector_scatter(ep, &operation->destination, reply->buffer, reply->length);
    stop_awaiting_reply(ep, operation, error);
}

/* No reply follows the bytes of a read, and none need follow those of a write that has failed.
 * A write's reply has the last word, since its target may leave before it acknowledges the bytes.
 */
void initiator_end_request(struct fabric_ep *ep, struct operation *operation,
                           const struct request *request)
{
    bool is_read = is_bulk(operation, RMA_READ);
    bool is_answered = operation->type == OPERATION_ONE_SIDED && !is_read && !operation->header.id;

    operation->bulk = NULL;
    if (!is_answered)
        operation_fail(operation, request->msg.status);
    if (is_read && !operation->error)
        operation->error =
            io_vector_scatter(ep, &operation->destination, operation->data, operation->length);
    if (operation->header.id && operation->error)
        abandon_write(operation);
    if (operation->header.id && (is_read || operation->error))
        stop_awaiting_reply(ep, operation, 0);
    end_event(ep, operation); /* NOLINT(clang-analyzer-unix.Malloc) */
}

static struct operation *first_of(struct list *list)
{
    return list_is_empty(list) ? NULL : container_of(list->next, struct operation, waiting);
}

static bool is_orphaned(const struct operation *operation)
{
    const struct peer *peer = operation->remote->peer;

    return peer->state != PEER_UP || peer->session != operation->session;
}

/* The bytes of a read may have arrived before the peer left, and its request then tells. */
static unsigned serve_remote(struct fabric_ep *ep, struct remote *remote)
{
    struct operation *operation;
    unsigned done = 0;

    list_for_each_safe(at, &remote->unanswered) {
        operation = container_of(at, struct operation, waiting);
        if (!is_orphaned(operation))
            break;
        if (!report_reserve(ep))
            return done;
        stop_awaiting_reply(ep, operation, is_bulk(operation, RMA_READ) ? 0 : STATUS_UNREACHABLE);
        done++;
    }
    for (; (operation = first_of(&remote->deferred)) && !must_wait(operation) && report_reserve(ep);
         done++) {
        list_detach(&operation->waiting);
        count_deferred(operation, -1);
        start_operation(ep, operation);
    }
    return done;
}

unsigned initiator_serve(struct fabric_ep *ep)
{
    unsigned done = 0;

    if (!ep->is_deferring && ep->peers_failed == ep->core.mq.peers_failed)
        return 0;
    ep->is_deferring = false;
    ep->peers_failed = ep->core.mq.peers_failed;
    list_for_each_safe(at, &ep->busy_remotes) {
        struct remote *remote = container_of(at, struct remote, busy);

        remote->operations++; /* which keeps it */
        done += serve_remote(ep, remote);
        ep->is_deferring |= !list_is_empty(&remote->deferred);
        remote->operations--;
        remote_settle(ep, remote);
    }
    ep->is_deferring |= !report_reserve(ep); /* to come back for what that has left undone */
    ep->core.mq.has_work |= ep->is_deferring;
    return done;
}
