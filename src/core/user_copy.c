#include "core/user_copy.h"

#include "core/post.h"
#include "mq/stage.h"

static enum status end_stage(struct stage *stage)
{
    while (!stage->ops->is_idle(stage))
        cpu_relax();
    return stage->ops->end(stage);
}

static bool reserve_host_memory(struct buffer buffer)
{
    if (!buffer.stage->error)
        buffer.stage->ops->reserve(buffer.stage, buffer.length);
    return buffer.stage->host != NULL;
}

enum status ep_copy_from_user(struct endpoint *ep, void *to, const void *from, uint64_t length)
{
    struct buffer buffer;

    if (!ep_classify_buffer(ep, &buffer, from, length))
        return STATUS_NO_MEMORY;
    if (!buffer.stage) {
        copy_bytes(to, from, length);
        return STATUS_OK;
    }
    if (reserve_host_memory(buffer)) {
        while (!buffer.stage->ops->read(buffer.stage, length))
            cpu_relax();
        memcpy(to, buffer.stage->host, length);
    }
    return end_stage(buffer.stage);
}

enum status ep_copy_to_user(struct endpoint *ep, void *to, const void *from, uint64_t length)
{
    struct buffer buffer;

    if (!ep_classify_buffer(ep, &buffer, to, length))
        return STATUS_NO_MEMORY;
    if (!buffer.stage) {
        copy_bytes(to, from, length);
        return STATUS_OK;
    }
    if (reserve_host_memory(buffer)) {
        memcpy(buffer.stage->host, from, length);
        buffer.stage->ops->deliver(buffer.stage);
    }
    return end_stage(buffer.stage);
}
