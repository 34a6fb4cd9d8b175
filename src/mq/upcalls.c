/* The calls from transports, each passed on by the kind of its message. */
#include "mq/parts.h"

#include <stdlib.h>

/* Of active messages that wait for a caller who is away, with PSM2_RCVTHREAD=0. */
enum { ACTIVE_BUDGET = 16 * MIB };

/* The request that an eager message is to be stored in, if no posted receive takes it.  NULL if
 * there is no room. */
static struct request *begin_unmatched(struct peer *peer, struct envelope envelope,
                                       enum message_kind kind)
{
    struct request *message;

    if (kind == KIND_RMA && !mq_of(peer)->takes_one_sided)
        return message_create_sink(peer, envelope.length);
    switch (kind) {
    case KIND_TAGGED:
    case KIND_UNTAGGED:
    case KIND_MARKED:
        message = message_create(peer, envelope, kind, false);
        if (message)
            message_queue_unexpected(message);
        return message;
    case KIND_ACTIVE:
    case KIND_RMA:
        if (mq_of(peer)->active_bytes > ACTIVE_BUDGET && peer->kind != PTL_SELF)
            return NULL;
        return message_create(peer, envelope, kind, false);
    case KIND_CONTROL:
    case KIND_PAYLOAD:
        return flow_control_begin_receive(peer, envelope, kind);
    default: /* this library sends no other kind */
        return message_create_sink(peer, envelope.length);
    }
}

/* The posted receive that an eager message is for, ready for its data; or NULL. */
static struct request *match_eager(struct peer *peer, struct envelope envelope,
                                   enum message_kind kind)
{
    struct request *receive =
        kind_is_matched(kind) ? message_match(peer, envelope, kind, envelope.length) : NULL;

    if (receive && unlikely(receive->stage))
        message_stage_eager(receive);
    return receive;
}

NOINLINE struct ptl_msg *ptl_up_begin(struct peer *peer, struct envelope envelope,
                                      enum message_kind kind)
{
    struct request *request = match_eager(peer, envelope, kind);

    if (!request)
        request = begin_unmatched(peer, envelope, kind);
    return request ? &request->msg : NULL;
}

bool ptl_up_is_unawaited(struct peer *peer, struct envelope envelope, enum message_kind kind)
{
    return kind_is_matched(kind) && !mq_of(peer)->failed_probe &&
           !receive_queue_search(&mq_of(peer)->posted[kind_of_receive(kind)], peer, envelope);
}

bool ptl_up_is_copy(struct ptl_msg *send)
{
    return request_of(send)->mode == COMPLETION_SILENT;
}

static void finish_arrival(struct request *request, enum status error)
{
    if (unlikely(request->msg.kind == KIND_CONTROL) && request->mode != COMPLETION_SILENT && !error)
        buffered_take_envelope(request);
    else
        receive_finish(request, error);
}

NOINLINE FLATTEN void ptl_up_done(struct ptl_msg *msg, enum status error)
{
    if (msg->is_send)
        send_finish(request_of(msg), error);
    else
        finish_arrival(request_of(msg), error);
}

static NOINLINE FLATTEN bool deliver_unmatched(struct peer *peer, struct envelope envelope,
                                               const void *data, enum message_kind kind)
{
    if (unlikely(kind == KIND_CONTROL) && !envelope.length)
        return flow_control_receive(peer, envelope);
    struct request *request = begin_unmatched(peer, envelope, kind);

    if (!request)
        return false;
    copy_bytes(request->msg.buffer, data, request->msg.wanted);
    finish_arrival(request, STATUS_OK);
    return true;
}

static NOINLINE FLATTEN bool deliver_slow(struct peer *peer, struct envelope envelope,
                                          const void *data, enum message_kind kind)
{
    struct request *receive = match_eager(peer, envelope, kind);

    if (!receive)
        return deliver_unmatched(peer, envelope, data, kind);
    copy_bytes(receive->msg.buffer, data, receive->msg.wanted);
    request_complete(receive, STATUS_OK);
    return true;
}

/* The fast path has no call before the copy, and so keeps all in registers. */
bool ptl_up_message(struct peer *peer, struct envelope envelope, const void *data,
                    enum message_kind kind)
{
    struct mq *mq = mq_of(peer);
    struct receive_queue *posted = &mq->posted[KIND_TAGGED];
    struct request *receive = receive_queue_head(posted, peer, envelope);

    if (unlikely(kind != KIND_TAGGED) || unlikely(!receive) || unlikely(receive->stage) ||
        unlikely(receive->msg.capacity < envelope.length))
        return deliver_slow(peer, envelope, data, kind);
    list_pop(&posted->fresh);
    message_assign(mq, receive, peer, envelope, envelope.length);
    receive->msg.status = STATUS_OK;
    mq_queue_completion(mq, receive);
    copy_bytes(receive->msg.buffer, data, envelope.length);
    return true;
}

/* An unexpected offer keeps its handle as its buffer.  Without memory, the data comes instead. */
static void keep_handle(struct request *offer, const struct ptl_export *handle)
{
    struct ptl_export *kept = malloc(sizeof(*kept));

    if (!kept)
        return;
    *kept = *handle;
    offer->msg.buffer = (uint8_t *)kept;
    request_account(offer, -1);
    offer->msg.capacity = sizeof(*kept);
    request_account(offer, +1);
}

static void accept_matched(struct request *receive, const struct offer *offer)
{
    struct transfer *transfer = receive->msg.transfer;

    transfer->wanted = MIN(offer->length, request_capacity(receive));
    if (unlikely(receive->stage)) {
        transfer->wanted = stage_prepare_receive(receive, transfer->wanted, offer->handle);
        receive->msg.buffer = receive->stage->host;
    }
    offer_accept(receive);
}

NOINLINE bool ptl_up_offer(struct peer *peer, const struct offer *offer)
{
    struct envelope envelope = { offer->tag_low, offer->tag_high, length_saturate(offer->length) };
    struct transfer *transfer = transfer_create(peer->host, offer->length);

    if (!transfer)
        return false;
    struct request *receive = kind_is_matched(offer->kind)
                                  ? message_match(peer, envelope, offer->kind, offer->length)
                                  : NULL;
    struct request *request = receive ? receive : message_create(peer, envelope, offer->kind, true);

    if (!request) {
        transfer_destroy(peer->host, transfer);
        return false;
    }
    request_set_length(request, offer->length);
    transfer_attach(transfer, &request->msg);
    transfer->session = peer->session;
    transfer->remote_id = offer->id;
    transfer->remote_address = offer->address;
    transfer->sender_is_staged = offer->is_staged;
    if (receive) {
        accept_matched(receive, offer);
        return true;
    }
    if (offer->handle)
        keep_handle(request, offer->handle);
    message_queue_unexpected(request);
    return true;
}

/* The quota is set aside as a grant, so that no send overtakes those that have waited. */
void ptl_up_connected(struct peer *peer)
{
    if (!peer->throttle)
        return;
    struct throttle *throttle = throttle_get(peer);

    list_for_each(at, &throttle->held)
        send_note_connected(request_at(at));
    throttle->extra = peer->quota;
    peer->quota = 0;
}

static void note_failure(struct mq *mq)
{
    mq->peers_failed++;
    mq->has_work = true;
}

/* Only with a throttle does any request wait for the connect. */
void ptl_up_connect_failed(struct peer *peer)
{
    note_failure(mq_of(peer));
    if (!peer->throttle)
        return;
    mq_of(peer)->finished++;
    flow_control_end(peer);
    mq_withdraw_from(peer);
}

void ptl_up_silent(struct peer *peer, unsigned seconds)
{
    if (mq_of(peer)->reports.silent)
        mq_of(peer)->reports.silent(peer, seconds);
}

void ptl_up_path_changed(struct peer *peer, const struct path_change *change)
{
    if (mq_of(peer)->reports.path_changed)
        mq_of(peer)->reports.path_changed(peer, change);
}

bool ptl_up_has_said_break(const struct peer *peer)
{
    return throttle_has_said_break(peer);
}

void ptl_up_losing(struct peer *peer, enum loss loss)
{
    struct mq *mq = mq_of(peer);

    peer->loss = loss;
    mq->damage = (struct damage){
        .completed_sends = mq_undelivered(peer).messages,
        .unfinished_sends = peer->sends,
        .waiting_receives = peer->awaited - (peer->throttle ? peer->throttle->fetching : 0),
        .was_agreed = peer->throttle && peer->throttle->is_breaking,
    };
    mq->drops += loss >= LOSS_RESET && mq->damage.completed_sends;
}

void ptl_up_peer_lost(struct peer *peer)
{
    struct mq *mq = mq_of(peer);

    note_failure(mq);
    mq->peer_was_lost = true;
    mq->finished++;
    flow_control_end(peer);
    mq_withdraw_from(peer);
    if (mq->reports.lost)
        mq->reports.lost(peer, &mq->damage);
}
