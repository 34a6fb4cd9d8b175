/* The pipeline between a device buffer and the host memory that stands in for it.  A send copies
 * its next piece while the transport carries the last.  A receive copies each piece once it is
 * whole, while the next arrives.  No copy outlives its request. */
#include "base/system.h"
#include "gpu/parts.h"

#include <stdlib.h>

enum {
    PIECE = 256 * KIB,
    LEAST_EXPORTED_BYTES = 32 * KIB, /* below this, mapping a buffer costs more than it saves */
};

struct gpu_stage {
    struct stage stage;
    struct gpu *gpu;
    struct context *context;
    struct block *block;
    bool is_managed;
    uint64_t length;         /* as reserved */
    uint64_t started, ready; /* of a send: where the copies that have begun, and ended, reach */
    uint32_t *piece_bytes;   /* of a receive: how much of each piece has arrived; may be NULL */
    struct mapping *mapping; /* that an import is reading, or NULL */
    struct copies copies;
    bool is_abandoned; /* with copies running, since their context could not be entered */
};

static struct gpu_stage *gpu_stage_of(struct stage *stage)
{
    return container_of(stage, struct gpu_stage, stage);
}

static cu_address device_address(const struct gpu_stage *self)
{
    return (uintptr_t)self->stage.buffer;
}

static bool fail_unless(struct gpu_stage *self, bool success)
{
    if (!success && !self->stage.error)
        self->stage.error = STATUS_DEVICE_FAILED;
    return success;
}

static bool enter_context(struct gpu_stage *self)
{
    return fail_unless(self, context_enter(self->context));
}

static void start_copy(struct gpu_stage *self, struct stream *stream, uint64_t from, uint64_t to)
{
    uint8_t *host = self->stage.host + from;
    cu_address device = device_address(self) + from;

    if (self->stage.error || from >= to)
        return;
    if (fail_unless(self, stream == &self->context->to_host
                              ? cu_check(cu.copy_to_host(host, device, to - from, stream->handle),
                                         "copy from a send buffer")
                              : cu_check(cu.copy_to_device(device, host, to - from, stream->handle),
                                         "copy to a receive buffer")))
        copies_add(&self->copies, stream);
}

static void release_mapping(struct gpu_stage *self)
{
    ipc_release(self->gpu, self->context, self->mapping);
    self->mapping = NULL;
}

static bool have_copies_ended(struct gpu_stage *self)
{
    enum copies_state state = copies_poll(&self->copies);

    if (state == COPIES_RUNNING)
        return false;
    fail_unless(self, state == COPIES_DONE);
    release_mapping(self);
    return true;
}

/* Entering the context is tried twice, so that one failure does not end a request whose copy is
 * still running. */
static bool stage_is_idle(struct stage *stage)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (!self->copies.stream || self->is_abandoned)
        return true;
    self->is_abandoned = !enter_context(self) && !context_enter(self->context);
    if (self->is_abandoned)
        return true;
    bool have_ended = have_copies_ended(self);

    context_leave(self->context);
    return have_ended;
}

static void stage_reserve(struct stage *stage, uint64_t length)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (!enter_context(self))
        return;
    self->block = block_get(self->gpu, length);
    context_leave(self->context);
    self->length = length;
    if (self->block)
        stage->host = self->block->bytes;
    else
        stage->error = STATUS_NO_MEMORY;
}

static void start_reading(struct gpu_stage *self, uint64_t end)
{
    end = MIN(end, self->length);
    start_copy(self, &self->context->to_host, self->started, end);
    self->started = MAX(self->started, end);
}

/* Reads ahead by the size of the transport's last step, since its next step is likely to be
 * equal. */
static void advance_reading(struct gpu_stage *self, uint64_t end)
{
    uint64_t step = end - self->ready;

    if (!have_copies_ended(self) || self->stage.error)
        return;
    self->ready = self->started;
    start_reading(self, end > self->ready ? end : self->ready + MAX(step, PIECE));
}

static bool stage_read_up_to(struct stage *stage, uint64_t end)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (end > self->ready && !stage->error && enter_context(self)) {
        advance_reading(self, end);
        context_leave(self->context);
    }
    if (end > self->ready && stage->error && stage_is_idle(stage)) {
        memset(stage->host + self->ready, 0, end - self->ready);
        self->ready = end;
    }
    return end <= self->ready;
}

static void stage_stored(struct stage *stage, uint64_t offset, uint64_t length)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (self->length <= PIECE)
        return;
    if (!self->piece_bytes)
        self->piece_bytes = calloc(self->length / PIECE + 1, sizeof(*self->piece_bytes));
    while (length && self->piece_bytes && !stage->error) {
        uint64_t piece = offset / PIECE, bytes = MIN(length, PIECE - offset % PIECE);

        self->piece_bytes[piece] += bytes;
        if (self->piece_bytes[piece] == PIECE && enter_context(self)) {
            start_copy(self, &self->context->to_device, piece * PIECE, (piece + 1) * PIECE);
            context_leave(self->context);
        }
        offset += bytes;
        length -= bytes;
    }
}

/* Starts a copy for each run of pieces that stage_stored() has not seen whole. */
static void write_rest(struct gpu_stage *self)
{
    uint64_t from = 0;

    for (uint64_t piece = 0; self->piece_bytes && piece < self->length / PIECE; piece++) {
        if (self->piece_bytes[piece] == PIECE) {
            start_copy(self, &self->context->to_device, from, piece * PIECE);
            from = (piece + 1) * PIECE;
        }
    }
    start_copy(self, &self->context->to_device, from, self->length);
}

static void stage_export(struct stage *stage, bool is_foreign, struct ptl_export *handle)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    *handle = (struct ptl_export){ 0 };
    if (!stage->is_worth_exporting || stage->host || !context_enter(self->context))
        return;
    ipc_export(device_address(self), is_foreign && !self->is_managed, handle);
    context_leave(self->context);
}

static bool stage_import(struct stage *stage, const struct ptl_export *handle, uint64_t length)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (!enter_context(self))
        return false;
    bool has_started =
        ipc_import(self->context, device_address(self), handle, length, &self->mapping);

    if (has_started)
        copies_add(&self->copies, &self->context->to_device);
    else
        release_mapping(self);
    context_leave(self->context);
    return has_started;
}

static void stage_deliver(struct stage *stage)
{
    struct gpu_stage *self = gpu_stage_of(stage);

    if (enter_context(self)) {
        write_rest(self);
        context_leave(self->context);
    }
}

static enum status stage_end(struct stage *stage)
{
    struct gpu_stage *self = gpu_stage_of(stage);
    enum status error = stage->error;

    /* A block that a copy may yet write to is never used again. */
    if (self->block && !self->is_abandoned)
        block_put(self->gpu, self->block);
    free(self->piece_bytes);
    pool_put(&self->gpu->stages, self);
    return error;
}

static const struct stage_ops ops = { stage_reserve, stage_read_up_to, stage_stored,  stage_export,
                                      stage_import,  stage_deliver,    stage_is_idle, stage_end };

void stage_pool_init(struct pool *pool)
{
    pool_init(pool, sizeof(struct gpu_stage));
}

/* Without this attribute, a cudaMemcpy() into the buffer may return before its data is there.  Some
 * kinds of memory refuse the attribute, and docs/gpu.md says what their users must do. */
static void make_users_copies_synchronous(cu_address address)
{
    unsigned attribute = CU_ATTRIBUTE_SYNC_MEMOPS, is_set = 0;

    if (cu.set_attribute &&
        cu.get_attributes(1, &attribute, &(void *){ &is_set }, address) == CU_OK && !is_set)
        cu.set_attribute(&(unsigned){ 1 }, attribute, address);
}

/* Whether @result means that the driver does not know the address, which is then host memory. */
static bool is_unknown_address(cu_result result)
{
    return result == CU_INVALID_VALUE || result == CU_INVALID_CONTEXT ||
           result == CU_NOT_INITIALIZED || result == CU_DEINITIALIZED;
}

static bool create_stage_if_on_gpu(struct gpu *gpu, const void *buffer, struct stage **stage)
{
    unsigned attributes[] = { CU_ATTRIBUTE_MEMORY_TYPE, CU_ATTRIBUTE_IS_MANAGED,
                              CU_ATTRIBUTE_CONTEXT };
    unsigned type = 0, is_managed = 0;
    cu_context context = NULL;
    void *values[] = { &type, &is_managed, (void *)&context };
    cu_result result = cu.get_attributes(ARRAY_SIZE(values), attributes, values, (uintptr_t)buffer);

    if (result == CU_OK ? type <= CU_MEMORY_HOST && !is_managed : is_unknown_address(result))
        return true;
    struct gpu_stage *self = pool_get(&gpu->stages);

    if (!self)
        return false;
    *self =
        (struct gpu_stage){ { &ops, .buffer = (uint8_t *)buffer }, gpu, .is_managed = is_managed };
    *stage = &self->stage;
    if (cu_check(result, "tell what memory a buffer is in"))
        self->context = context_find(gpu, context, device_address(self));
    if (fail_unless(self, self->context) && enter_context(self)) {
        make_users_copies_synchronous(device_address(self));
        context_leave(self->context);
    }
    return true;
}

bool gpu_classify(struct gpu *gpu, struct buffer *buffer)
{
    int cancel_state = cancel_disable();
    bool has_memory =
        !buffer->length || create_stage_if_on_gpu(gpu, buffer->address, &buffer->stage);

    cancel_restore(cancel_state);
    if (buffer->stage)
        buffer->stage->is_worth_exporting = buffer->length >= LEAST_EXPORTED_BYTES;
    return has_memory;
}
