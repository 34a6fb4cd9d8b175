#include "gpu/parts.h"

#include <stdlib.h>

static bool has_driver(const struct config *config)
{
    static atomic_bool has_explained;
    struct failure why;
    enum gpu_driver driver = gpu_load_driver(&why);

    if (driver == GPU_USABLE)
        return true;
    if ((driver == GPU_FAULTY || config->identify) && !atomic_exchange(&has_explained, true))
        log_warning("PSM2_CUDA is set, but buffers must be in host memory, and one on a GPU would "
                    "crash the process: %s",
                    why.text);
    return false;
}

enum status gpu_create(const struct config *config, struct gpu **out, struct failure *why)
{
    if (!has_driver(config))
        return STATUS_OK;
    struct gpu *gpu = malloc(sizeof(*gpu));

    if (!gpu)
        return fail(why, STATUS_NO_MEMORY, "out of memory for an endpoint");
    *gpu = (struct gpu){ .pinned_budget = (uint64_t)config->cuda_pinned_mib * MIB,
                         .mapping_limit = config->cuda_mappings };
    stage_pool_init(&gpu->stages);
    list_init(&gpu->contexts);
    list_init(&gpu->idle_blocks);
    *out = gpu;
    return STATUS_OK;
}

void gpu_destroy(struct gpu *gpu)
{
    context_destroy_all(gpu);
    pool_fini(&gpu->stages);
    free(gpu);
}

/* A message to oneself is otherwise buffered, and so would cross the bus twice.  The receive
 * that is posted may be meant for an earlier send, if any is still held. */
static bool can_go_straight(struct peer *peer, struct envelope envelope)
{
    return peer->kind == PTL_SELF && envelope.length >= LEAST_LENT_BYTES && !mq_holds_sends(peer) &&
           receive_queue_search(&mq_of(peer)->posted, peer, envelope);
}

NOINLINE struct request *gpu_isend(struct peer *peer, struct envelope envelope, const void *data,
                                   bool synchronous, void *context)
{
    struct stage *stage;

    if (!stage_create(mq_of(peer)->gpu, data, envelope.length, &stage))
        return NULL;
    if (!stage)
        return mq_isend(peer, envelope, data, synchronous, context);
    return mq_isend_staged(peer, envelope, stage, synchronous || can_go_straight(peer, envelope),
                           context, COMPLETION_QUEUED);
}

NOINLINE enum status gpu_send(struct peer *peer, struct envelope envelope, const void *data,
                              bool synchronous, struct request **pending)
{
    struct stage *stage;

    if (!stage_create(mq_of(peer)->gpu, data, envelope.length, &stage))
        return STATUS_NO_MEMORY;
    if (!stage)
        return mq_send(peer, envelope, data, synchronous, pending);
    *pending =
        mq_isend_staged(peer, envelope, stage, synchronous || can_go_straight(peer, envelope), NULL,
                        COMPLETION_AWAITED);
    return *pending ? STATUS_OK : STATUS_NO_MEMORY;
}

NOINLINE struct request *gpu_irecv(struct mq *mq, struct pattern pattern, void *buffer,
                                   uint32_t length, void *context)
{
    struct stage *stage;

    if (!stage_create(mq->gpu, buffer, length, &stage))
        return NULL;
    return stage ? mq_irecv_staged(mq, pattern, stage, length, context)
                 : mq_irecv(mq, pattern, buffer, length, context);
}

bool gpu_prepare_probed(struct request *message, void *buffer, uint32_t length)
{
    return stage_create(message->mq->gpu, buffer, length, &message->stage);
}
