/* What the parts of the layer share. */
#pragma once

#include "gpu/driver.h"
#include "gpu/gpu.h"

struct gpu {
    struct pool stages;
    struct list contexts;
    struct list idle_blocks; /* pinned, the least recently used first */
    uint64_t pinned_bytes, idle_bytes, pinned_budget;
    uint32_t mapping_limit; /* for each context */
};

/* driver.c */

/* An optional call is NULL if the driver lacks it. */
struct cu_calls {
#define X(name, symbol, ...) cu_result (*name)(__VA_ARGS__);
    CU_REQUIRED_CALLS(X)
    CU_OPTIONAL_CALLS(X, struct cu_ipc_handle)
#undef X
};

/* Valid once gpu_load_driver() has succeeded. */
extern struct cu_calls cu;

/* Whether @result is CU_OK.  If not, says that it was impossible to do @what, the first few times.
 */
bool cu_check(cu_result result, const char *what);

/* Tells this process from every other, in whatever namespace. */
uint64_t cu_process(void);

/* context.c */

struct stream {
    cu_stream handle;
    uint32_t failures; /* each may have been of any copy that was then under way */
};

/* Our streams and mappings in a CUDA context that the user's buffers live in. */
struct context {
    cu_context handle; /* NULL once it is known to have been destroyed */
    unsigned long long id;
    int retained_device; /* whose primary context we hold, or -1 */
    int cancel_state;
    unsigned capture_mode; /* like `cancel_state`, what the thread that has entered had before */
    struct stream to_host, to_device;
    struct list mappings; /* the least recently used first */
    uint32_t mapping_count;
    struct list link;
};

/* The context for device memory at @address, which the driver says is in @handle; or NULL. */
struct context *context_find(struct gpu *gpu, cu_context handle, cu_address address);

/* Between these calls @context is the thread's current context, the thread's capture mode is
 * relaxed, and the thread cannot be cancelled. */
bool context_enter(struct context *context);
void context_leave(struct context *context);

/* Also frees the idle blocks. */
void context_destroy_all(struct gpu *gpu);

/* copies.c: learning when copies have ended.  Callers have entered the context. */

/* Some copies in one stream.  All zeroes is none. */
struct copies {
    struct stream *stream; /* NULL unless any may be running */
    cu_event event;        /* recorded after the last */
    uint32_t failures;     /* the stream's, before the first */
};

enum copies_state { COPIES_RUNNING, COPIES_DONE, COPIES_FAILED };

/* Adds the copy that has just been started in @stream. */
void copies_add(struct copies *copies, struct stream *stream);

/* Once the copies have ended, this also resets @copies to none. */
enum copies_state copies_poll(struct copies *copies);

/* Waits for all copies in @stream, with the endpoint locked: for rare cases. */
void stream_wait(struct stream *stream);

/* block.c: host memory for staging.  Callers have entered a context. */

struct block {
    uint8_t *bytes;
    size_t pinned_size; /* 0 for ordinary memory */
    struct list link;
};

/* Pinned if the budget and the driver allow.  NULL if memory has run out. */
struct block *block_get(struct gpu *gpu, uint64_t size);
void block_put(struct gpu *gpu, struct block *block);

/* @unpin is false when the pinning has ended with its context. */
void block_free_idle(struct gpu *gpu, bool unpin);

/* ipc.c: copies from one device buffer to another.  Callers have entered the context. */

struct mapping;

void ipc_export(cu_address address, bool needs_handle, struct ptl_export *handle);

/* Starts a copy in `to_device`, or returns false.  Either way @used is set to a mapping or to NULL,
 * for ipc_release() once no copy is running. */
bool ipc_import(struct context *context, cu_address to, const struct ptl_export *handle,
                uint64_t length, struct mapping **used);
void ipc_release(struct gpu *gpu, struct context *context, struct mapping *used);

/* @close is false when the mappings have ended with their context. */
void ipc_forget_all(struct context *context, bool close);

/* stage.c */

void stage_pool_init(struct pool *pool);
