/* The receiver maps the sender's allocation and copies from it.  Mapping is slow, so mappings are
 * kept.  The sender describes the allocation anew for each message, so one that has been freed is
 * never mistaken for its successor at the same address.  Any failure here means staging instead. */
#include "gpu/parts.h"

#include <stdlib.h>

struct allocation {
    uint64_t process;
    cu_address base;
    size_t size; /* 0 if there is no handle */
    unsigned long long id;
    struct cu_ipc_handle handle;
};

/* What a struct ptl_export holds.  All zeroes exports nothing. */
struct exported_buffer {
    cu_address address;
    struct allocation allocation;
};

static_assert(sizeof(struct exported_buffer) == sizeof(struct ptl_export),
              "a change is a new SHM_VERSION");

struct mapping {
    struct allocation allocation;
    cu_address base;  /* here, or 0 if it cannot be mapped */
    uint32_t users;   /* between ipc_import() and ipc_release() */
    struct list link; /* in no list once it is forgotten, and its last user then frees it */
};

static bool describe_allocation(struct allocation *allocation, cu_address address)
{
    unsigned attribute = CU_ATTRIBUTE_BUFFER_ID;

    return cu.get_range && cu.get_handle &&
           cu.get_range(&allocation->base, &allocation->size, address) == CU_OK &&
           cu.get_attributes(1, &attribute, &(void *){ &allocation->id }, address) == CU_OK &&
           cu.get_handle(&allocation->handle, allocation->base) == CU_OK;
}

void ipc_export(cu_address address, bool needs_handle, struct ptl_export *handle)
{
    struct exported_buffer exported = { address, { .process = cu_process() } };

    if (!needs_handle || !describe_allocation(&exported.allocation, address))
        exported.allocation.size = 0;
    memcpy(handle, &exported, sizeof(exported));
}

static struct mapping *mapping_at(struct list *link)
{
    return container_of(link, struct mapping, link);
}

static void forget_mapping(struct context *context, struct mapping *mapping, bool close)
{
    if (close && mapping->users)
        stream_wait(&context->to_device);
    if (close && mapping->base)
        cu_check(cu.close_handle(mapping->base), "unmap a peer's buffer");
    list_detach(&mapping->link);
    context->mapping_count--;
    if (!mapping->users)
        free(mapping);
}

void ipc_forget_all(struct context *context, bool close)
{
    list_for_each_safe(at, &context->mappings)
        forget_mapping(context, mapping_at(at), close);
}

static bool allocations_overlap(const struct allocation *a, const struct allocation *b)
{
    return a->process == b->process && a->base < b->base + b->size && b->base < a->base + a->size;
}

/* Finds the mapping of @allocation.  Any other that overlaps it is of freed memory, and is closed,
 * because the new one cannot be opened until then. */
static struct mapping *find_mapping_of(struct context *context, const struct allocation *allocation)
{
    list_for_each_safe(at, &context->mappings) {
        struct mapping *mapping = mapping_at(at);

        if (!allocations_overlap(&mapping->allocation, allocation))
            continue;
        if (!memcmp(&mapping->allocation, allocation, sizeof(*allocation)))
            return mapping;
        forget_mapping(context, mapping, true);
    }
    return NULL;
}

static cu_address open_handle(struct context *context, const struct allocation *allocation)
{
    cu_address base;
    cu_result result = cu.open_handle(&base, allocation->handle, CU_LAZY_PEER_ACCESS);

    if (result == CU_ALREADY_MAPPED || result == CU_OUT_OF_MEMORY) {
        ipc_forget_all(context, true);
        result = cu.open_handle(&base, allocation->handle, CU_LAZY_PEER_ACCESS);
    }
    return result == CU_OK ? base : 0;
}

/* NULL if memory has run out. */
static struct mapping *get_mapping(struct context *context, const struct allocation *allocation)
{
    struct mapping *mapping = find_mapping_of(context, allocation);

    if (mapping) {
        list_move(&context->mappings, &mapping->link);
        return mapping;
    }
    mapping = malloc(sizeof(*mapping));
    if (!mapping)
        return NULL;
    *mapping = (struct mapping){ *allocation, .base = open_handle(context, allocation) };
    list_append(&context->mappings, &mapping->link);
    context->mapping_count++;
    return mapping;
}

/* Where the exported bytes are in this process, or 0. */
static cu_address locate_export(struct context *context, const struct exported_buffer *exported,
                                uint64_t length, struct mapping **used)
{
    const struct allocation *allocation = &exported->allocation;
    uint64_t offset = exported->address - allocation->base;

    if (allocation->process == cu_process())
        return exported->address;
    if (!cu.open_handle || !cu.close_handle || offset >= allocation->size ||
        length > allocation->size - offset)
        return 0;
    struct mapping *mapping = *used = get_mapping(context, allocation);

    if (!mapping)
        return 0;
    mapping->users++;
    return mapping->base ? mapping->base + offset : 0;
}

bool ipc_import(struct context *context, cu_address to, const struct ptl_export *handle,
                uint64_t length, struct mapping **used)
{
    struct exported_buffer exported;

    *used = NULL;
    memcpy(&exported, handle, sizeof(exported));
    cu_address from = cu.copy_on_device ? locate_export(context, &exported, length, used) : 0;

    return from && cu.copy_on_device(to, from, length, context->to_device.handle) == CU_OK;
}

void ipc_release(struct gpu *gpu, struct context *context, struct mapping *used)
{
    if (!used)
        return;
    if (!--used->users && list_is_empty(&used->link))
        free(used);
    list_for_each_safe(at, &context->mappings) {
        if (context->mapping_count <= gpu->mapping_limit)
            break;
        if (!mapping_at(at)->users)
            forget_mapping(context, mapping_at(at), true);
    }
}
