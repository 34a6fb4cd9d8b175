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
