#include "support/rig.h"

uint8_t rig_data[RIG_DATA_BYTES];

static struct rig_link *link_of(const struct peer *peer)
{
    return peer->link;
}

static bool try_send(struct peer *peer, struct envelope envelope, const void *data,
                     enum message_kind kind)
{
    (void)envelope, (void)data, (void)kind;
    link_of(peer)->sent_at_once += link_of(peer)->has_room;
    return link_of(peer)->has_room;
}

static void queue_send(struct ptl_msg *msg)
{
    list_append(&link_of(msg->peer)->sending, &msg->link);
}

static void queue_acceptance(struct transfer *transfer)
{
    list_append(&link_of(transfer->msg->peer)->accepted, &transfer->link);
}

static void watch(struct peer *peer)
{
    link_of(peer)->watches++;
    peer->unwatched = false;
}

static const struct ptl_ops ops = {
    .try_send = try_send,
    .send = queue_send,
    .accept = queue_acceptance,
    .watch = watch,
};

void rig_connect(struct rig *rig, unsigned peer)
{
    struct rig_link *link = &rig->links[peer];

    *link = (struct rig_link){ 0 };
    list_init(&link->sending);
    list_init(&link->accepted);
    peer_set_up(rig->peers[peer], PTL_SHM, &ops, link);
}

void rig_lose(struct rig *rig, unsigned peer)
{
    ptl_fail_all(&rig->links[peer].sending);
    transfer_fail_all(&rig->links[peer].accepted);
    peer_set_down(rig->peers[peer], STATUS_UNREACHABLE);
}

void rig_open(struct rig *rig)
{
    static const uuid_t job_key;
    struct config config;
    uint64_t random = 1;

    if (!rig_data[0]) {
        for (size_t i = 0; i < sizeof(rig_data); i++)
            rig_data[i] = (uint8_t)random_next(&random) | 1;
    }
    config_preset(&config);
    config.shm_eager_limit = RIG_EAGER_LIMIT;
    config.unexpected_mib = RIG_BUDGET / MIB;
    mq_init(&rig->mq, &config, job_key, 1);
    for (unsigned i = 0; i < RIG_PEERS; i++) {
        rig->peers[i] = peer_get(&rig->mq.host, epid_make(EPID_LOCAL, i, 0));
        rig_connect(rig, i);
    }
}

void rig_close(struct rig *rig)
{
    struct mq *mq = &rig->mq;

    mq_begin_closing(mq);
    for (unsigned i = 0; i < RIG_PEERS; i++)
        rig_lose(rig, i);
    while (!list_is_empty(&mq->completed))
        rig_reap(rig, request_at(mq->completed.next));
    while (!list_is_empty(&mq->active))
        mq_discard(request_at(list_pop(&mq->active)));
    for (unsigned i = 0; i < RIG_PEERS; i++) {
        const struct peer *peer = rig->peers[i];

        assert_int_equal(peer->awaited | peer->unexpected | peer->sends, 0);
        assert_int_equal(peer->copies | peer->active_backlog | peer->backlog, 0);
        assert_null(peer->throttle);
    }
    assert_int_equal(mq->unexpected_bytes | mq->active_bytes | mq->rendezvous_sends |
                         mq->held_sends | mq->wildcards,
                     0);
    assert_int_equal(pool_count_used(&mq->host.transfer_pool), 0);
    assert_int_equal(pool_count_used(&mq->requests), 0);
    mq_fini(mq);
}

void rig_fetch(struct rig *rig, unsigned peer, const void *data)
{
    assert_false(list_is_empty(&rig->links[peer].accepted));
    struct transfer *transfer = transfer_first(&rig->links[peer].accepted);

    copy_bytes(transfer->msg->buffer, data, transfer->wanted);
    transfer_finish(transfer, STATUS_OK);
}

struct ptl_msg rig_reap(struct rig *rig, struct request *request)
{
    struct ptl_msg msg = request->msg;

    assert_int_equal(request->state, REQUEST_COMPLETE);
    assert_ptr_equal(request_at(list_pop(&rig->mq.completed)), request);
    mq_free_request(request);
    return msg;
}
