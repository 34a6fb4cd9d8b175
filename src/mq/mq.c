#include "mq/throttle.h"

#include <stdlib.h>

void mq_init(struct mq *mq, const struct config *config, const uuid_t job_key, uint64_t seed)
{
    *mq = (struct mq){
        .eager_limit = { [PTL_SELF] = UINT32_MAX,
                         [PTL_SHM] = config->shm_eager_limit,
                         [PTL_IPS] = config->network_eager_limit },
        .unexpected_budget = (uint64_t)config->unexpected_mib * MIB,
    };
    list_init(&mq->completed);
    list_init(&mq->probed);
    list_init(&mq->dequeued);
    list_init(&mq->active);
    list_init(&mq->throttles);
    list_init(&mq->postponed);
    list_init(&mq->ending);
    list_init(&mq->copying);
    pool_init(&mq->requests, sizeof(struct request));
    ptl_host_init(&mq->host, job_key, seed);
    mq->host.quota_grant = QUOTA_GRANT;
    receive_queue_init(&mq->posted);
    arrival_queue_init(&mq->unexpected);
}

void mq_fini(struct mq *mq)
{
    mq_begin_closing(mq);
    while (!list_is_empty(&mq->active))
        mq_discard(request_at(list_pop(&mq->active)));
    receive_queue_fini(&mq->posted);
    arrival_queue_fini(&mq->unexpected);
    ptl_host_fini(&mq->host);
    pool_fini(&mq->requests);
}

static void pin_named_in(struct list *requests)
{
    list_for_each(at, requests) {
        if (ptl_msg_of(at)->peer)
            ptl_msg_of(at)->peer->pinned = true;
    }
}

void mq_pin_named_peers(struct mq *mq)
{
    pin_named_in(&mq->completed);
    pin_named_in(&mq->dequeued);
    pin_named_in(&mq->postponed);
    pin_named_in(&mq->ending);
}

/* A few bytes fit where a client may write only once the request is its own. */
bool mq_attach_buffer(struct request *request)
{
    struct ptl_msg *msg = &request->msg;

    msg->capacity = msg->wanted = msg->length;
    if (msg->capacity <= sizeof(msg->scratch))
        msg->buffer = (uint8_t *)msg->scratch;
    else
        msg->buffer = malloc(msg->capacity);
    return msg->buffer != NULL;
}

void mq_release_buffer(struct request *request)
{
    struct ptl_msg *msg = &request->msg;

    if (msg->capacity > sizeof(msg->scratch))
        free(msg->buffer);
    msg->buffer = NULL;
    msg->capacity = msg->wanted = 0;
}

void ptl_up_done(struct ptl_msg *msg, enum status error)
{
    struct request *request = request_of(msg);

    ids_release(&request->mq->host.transfers, &msg->id);
    msg->moved = msg->granted = 0;
    request->mq->finished++;
    if (msg->is_send)
        mq_finish_send(request, error);
    else
        mq_finish_receive(request, error);
}

struct traffic mq_undelivered(const struct peer *peer)
{
    struct traffic undelivered = { 0 };

    if (peer->ops->unacknowledged)
        undelivered = peer->ops->unacknowledged(peer);
    undelivered.messages += peer->copies;
    return undelivered;
}

void ptl_up_silent(struct peer *peer, unsigned seconds)
{
    if (mq_of(peer)->reports.silent)
        mq_of(peer)->reports.silent(peer, seconds);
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

    mq->peer_was_lost = true;
    mq->finished++;
    throttle_end(peer);
    mq_withdraw_from(peer);
    if (mq->reports.lost)
        mq->reports.lost(peer, &mq->damage);
}

bool mq_may_be_dead(const struct peer *peer)
{
    return peer->ops->may_be_dead && peer->ops->may_be_dead(peer);
}

bool mq_owes(const struct peer *peer, enum owed what)
{
    if (mq_may_be_dead(peer))
        what = OWED_MESSAGES;
    if (peer->copies || (what == OWED_SENDS && peer->sends))
        return true;
    if (!peer->ops->is_flushed || peer->ops->is_flushed(peer))
        return false;
    return what != OWED_MESSAGES || mq_undelivered(peer).messages;
}
