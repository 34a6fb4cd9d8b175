/* Every copy runs in the context of the user's buffer, whichever the calling thread has. */
#include "base/system.h"
#include "gpu/parts.h"

#include <stdlib.h>

static struct context *context_at(struct list *link)
{
    return container_of(link, struct context, link);
}

/* A new context may have the handle of one that was destroyed or reset, but not its id. */
static unsigned long long id_of(cu_context handle)
{
    unsigned long long id = 0;

    return cu.get_context_id && cu.get_context_id(handle, &id) == CU_OK ? id : 0;
}

static bool is_alive(struct context *context)
{
    if (context->handle && id_of(context->handle) != context->id) {
        context->handle = NULL;
        ipc_forget_all(context, false);
    }
    return context->handle != NULL;
}

enum { MODE_UNCHANGED = CU_CAPTURE_RELAXED };

/* Unless the mode is relaxed, our calls would fail while a graph is being captured, and invalidate
 * it.  They never touch a stream that is captured.  Returns what restore_capture_mode() needs. */
static unsigned relax_capture_mode(void)
{
    unsigned mode = CU_CAPTURE_RELAXED;

    return cu.exchange_capture_mode && cu.exchange_capture_mode(&mode) == CU_OK ? mode
                                                                                : MODE_UNCHANGED;
}

static void restore_capture_mode(unsigned mode)
{
    if (mode != MODE_UNCHANGED)
        cu_check(cu.exchange_capture_mode(&mode), "restore the thread's capture mode");
}

static bool try_to_enter(struct context *context, cu_result *result)
{
    context->cancel_state = cancel_disable();
    *result = is_alive(context) ? cu.push_context(context->handle) : CU_INVALID_CONTEXT;
    if (*result == CU_OK)
        context->capture_mode = relax_capture_mode();
    else
        cancel_restore(context->cancel_state);
    return *result == CU_OK;
}

bool context_enter(struct context *context)
{
    cu_result result;

    return try_to_enter(context, &result) || cu_check(result, "enter a buffer's context");
}

void context_leave(struct context *context)
{
    cu_context left;

    restore_capture_mode(context->capture_mode);
    cu_check(cu.pop_context(&left), "leave a buffer's context");
    cancel_restore(context->cancel_state);
}

/* The stream is non-blocking, so that a copy never waits for a kernel, which may be waiting for the
 * message. */
static bool ensure_stream(struct stream *stream)
{
    cu_stream handle = stream->handle;

    if (!handle && !cu_check(cu.create_stream(&handle, CU_NON_BLOCKING), "create a stream"))
        return false;
    stream->handle = handle;
    return true;
}

static bool ensure_streams(struct context *context)
{
    if (context->to_device.handle)
        return true;
    if (!context_enter(context))
        return false;
    bool has_both = ensure_stream(&context->to_host) && ensure_stream(&context->to_device);

    context_leave(context);
    return has_both;
}

static struct context *find_or_add(struct gpu *gpu, cu_context handle)
{
    list_for_each(at, &gpu->contexts) {
        if (context_at(at)->handle == handle && is_alive(context_at(at)))
            return context_at(at);
    }
    struct context *context = malloc(sizeof(*context));

    if (!context)
        return NULL;
    *context = (struct context){ .handle = handle, .id = id_of(handle), .retained_device = -1 };
    list_init(&context->mappings);
    list_append(&gpu->contexts, &context->link);
    return context;
}

static bool retain_primary(cu_context *handle, int device)
{
    unsigned mode = relax_capture_mode();
    cu_result result = cu.retain_primary(handle, device);

    restore_capture_mode(mode);
    return cu_check(result, "retain a primary context");
}

static void release_primary(int device)
{
    unsigned mode = relax_capture_mode();
    cu_result result = cu.release_primary(device);

    restore_capture_mode(mode);
    if (result != CU_DEINITIALIZED && result != CU_INVALID_CONTEXT)
        cu_check(result, "release a primary context");
}

/* Memory from a pool, or mapped by hand, belongs to a device and to no context. */
static struct context *find_primary(struct gpu *gpu, cu_address address)
{
    unsigned attribute = CU_ATTRIBUTE_DEVICE_ORDINAL;
    int ordinal = 0, device;
    cu_context handle;

    if (!cu.get_device || !cu.retain_primary || !cu.release_primary ||
        !cu_check(cu.get_attributes(1, &attribute, &(void *){ &ordinal }, address),
                  "name a buffer's device") ||
        !cu_check(cu.get_device(&device, ordinal), "find a buffer's device") ||
        !retain_primary(&handle, device))
        return NULL;
    struct context *context = find_or_add(gpu, handle);

    if (context && context->retained_device < 0)
        context->retained_device = device;
    else
        release_primary(device);
    return context;
}

struct context *context_find(struct gpu *gpu, cu_context handle, cu_address address)
{
    struct context *context = handle ? find_or_add(gpu, handle) : find_primary(gpu, address);

    return context && ensure_streams(context) ? context : NULL;
}

static void destroy_stream(const struct stream *stream)
{
    if (stream->handle)
        cu_check(cu.destroy_stream(stream->handle), "destroy a stream");
}

/* The user may well have destroyed a context first, and with it our streams and mappings there. */
void context_destroy_all(struct gpu *gpu)
{
    list_for_each_safe(at, &gpu->contexts) {
        struct context *context = context_at(at);
        cu_result result;
        bool has_entered = try_to_enter(context, &result);

        ipc_forget_all(context, has_entered);
        if (has_entered) {
            block_free_idle(gpu, true);
            destroy_stream(&context->to_host);
            destroy_stream(&context->to_device);
            context_leave(context);
        }
        if (context->retained_device >= 0)
            release_primary(context->retained_device);
        free(context);
    }
    block_free_idle(gpu, false);
}
