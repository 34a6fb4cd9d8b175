#include "mq/parts.h"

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
    list_init(&mq->one_sided);
    list_init(&mq->throttles);
    list_init(&mq->postponed);
    list_init(&mq->ending);
    pool_init(&mq->requests, sizeof(struct request));
    ptl_host_init(&mq->host, job_key, seed);
    mq->host.quota_grant = QUOTA_GRANT;
    for (unsigned kind = 0; kind < MATCHED_KINDS; kind++) {
        receive_queue_init(&mq->posted[kind]);
        arrival_queue_init(&mq->unexpected[kind]);
    }
}

void mq_fini(struct mq *mq)
{
    mq_begin_closing(mq);
    list_splice(&mq->active, &mq->one_sided);
    while (!list_is_empty(&mq->active))
        mq_discard(request_at(list_pop(&mq->active)));
    for (unsigned kind = 0; kind < MATCHED_KINDS; kind++) {
        receive_queue_fini(&mq->posted[kind]);
        arrival_queue_fini(&mq->unexpected[kind]);
    }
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
