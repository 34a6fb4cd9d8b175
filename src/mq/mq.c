#include "mq/throttle.h"

#include <stdlib.h>

void mq_init(struct psm2_mq *mq, const struct config *config, const psm2_uuid_t job_key,
             uint64_t seed)
{
    *mq = (struct psm2_mq){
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
    pool_init(&mq->requests, sizeof(struct psm2_mq_req));
    ptl_host_init(&mq->host, job_key, seed);
    mq->host.quota_window = THROTTLE_WINDOW;
    receive_queue_init(&mq->posted);
    arrival_queue_init(&mq->unexpected);
}

void mq_fini(struct psm2_mq *mq)
{
    mq_begin_closing(mq);
    while (!list_is_empty(&mq->active))
        mq_discard(request_at(list_pop(&mq->active)));
    receive_queue_fini(&mq->posted);
    arrival_queue_fini(&mq->unexpected);
    ptl_host_fini(&mq->host);
    pool_fini(&mq->requests);
}

void mq_get_stats(const struct psm2_mq *mq, psm2_mq_stats_t *stats)
{
    *stats = mq->stats;
    for (unsigned kind = 0; kind < PTL_KINDS; kind++) {
        stats->tx_num += mq->sent[kind].messages;
        stats->tx_eager_bytes += mq->sent[kind].bytes;
        stats->rx_user_num += mq->received[kind].messages;
        stats->rx_user_bytes += mq->received[kind].bytes;
    }
    stats->tx_eager_num = stats->tx_num - stats->tx_rndv_num;
    stats->tx_eager_bytes -= stats->tx_rndv_bytes;
    stats->rx_user_num -= stats->rx_sys_num;
    stats->rx_user_bytes -= stats->rx_sys_bytes;
    stats->tx_shm_num = mq->sent[PTL_SHM].messages;
    stats->rx_shm_num = mq->received[PTL_SHM].messages;
}

static void pin_named_in(struct list *requests)
{
    list_for_each(at, requests) {
        if (ptl_msg_of(at)->user.peer)
            ptl_msg_of(at)->user.peer->pinned = true;
    }
}

void mq_pin_named_peers(struct psm2_mq *mq)
{
    pin_named_in(&mq->completed);
    pin_named_in(&mq->dequeued);
    pin_named_in(&mq->postponed);
    pin_named_in(&mq->ending);
}

/* A few bytes fit where a client may write only once the request is its own. */
bool mq_attach_buffer(struct psm2_mq_req *request)
{
    struct psm2_mq_req_user *user = &request->msg.user;

    user->buf_len = user->recv_msglen = user->send_msglen;
    if (user->buf_len <= sizeof(user->user_reserved))
        user->buf = (uint8_t *)user->user_reserved;
    else
        user->buf = malloc(user->buf_len);
    return user->buf != NULL;
}

void mq_release_buffer(struct psm2_mq_req *request)
{
    struct psm2_mq_req_user *user = &request->msg.user;

    if (user->buf_len > sizeof(user->user_reserved))
        free(user->buf);
    user->buf = NULL;
    user->buf_len = user->recv_msglen = 0;
}

void ptl_up_done(struct ptl_msg *msg, psm2_error_t error)
{
    struct psm2_mq_req *request = request_of(msg);

    ids_release(&request->mq->host.transfers, &msg->id);
    msg->moved = msg->granted = 0;
    request->mq->finished++;
    if (msg->is_send)
        mq_finish_send(request, error);
    else
        mq_finish_receive(request, error);
}

struct traffic mq_undelivered(const struct psm2_epaddr *peer)
{
    struct traffic undelivered = { 0 };

    if (peer->ops->unacknowledged)
        undelivered = peer->ops->unacknowledged(peer);
    undelivered.messages += peer->copies;
    return undelivered;
}

void ptl_up_silent(struct psm2_epaddr *peer, unsigned seconds)
{
    if (mq_of(peer)->reports.silent)
        mq_of(peer)->reports.silent(peer, seconds);
}

bool ptl_up_has_said_break(const struct psm2_epaddr *peer)
{
    return throttle_has_said_break(peer);
}

void ptl_up_losing(struct psm2_epaddr *peer, enum loss loss)
{
    struct psm2_mq *mq = mq_of(peer);

    peer->loss = loss;
    mq->damage = (struct damage){
        .completed_sends = mq_undelivered(peer).messages,
        .unfinished_sends = peer->sends,
        .waiting_receives = peer->awaited - (peer->throttle ? peer->throttle->fetching : 0),
        .was_agreed = peer->throttle && peer->throttle->is_breaking,
    };
    mq->drops += loss >= LOSS_RESET && mq->damage.completed_sends;
}

void ptl_up_peer_lost(struct psm2_epaddr *peer)
{
    struct psm2_mq *mq = mq_of(peer);

    mq->peer_was_lost = true;
    mq->finished++;
    throttle_end(peer);
    mq_withdraw_from(peer);
    if (mq->reports.lost)
        mq->reports.lost(peer, &mq->damage);
}
