#include "mapping.h"
#include "kernel.h"
#include "rules.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/mman.h>

uint64_t mapping_token(const struct file *file, enum mapping_type type)
{
    return (uint64_t)TOKEN_MAGIC << 32 | type << 24 | file->context->number << 16 |
           file->sub << 12 | context_data_offset(file->context, type, file->sub) % PAGE;
}

static bool is_read_only(enum mapping_type type)
{
    return type == MAPPING_CREDITS || type == MAPPING_EAGER || type == MAPPING_STATUS ||
           type == MAPPING_TAIL;
}

static int check(const struct file *file, enum mapping_type type,
                 const struct mapping_request *request)
{
    size_t length = context_mapping_length(file->context, type);

    if (!length || request->offset != mapping_token(file, type) / PAGE * PAGE)
        return rule_broken(RULE_MAP_TOKEN, request->pid, "%#" PRIx64, request->offset);
    if (!(request->flags & MAP_SHARED))
        return rule_broken(RULE_MAP_PRIVATE, request->pid, "type %u", type);
    if (round_up(request->length, PAGE) != length)
        return rule_broken(RULE_MAP_LENGTH, request->pid, "%" PRIu64 " for type %u, not %zu",
                           request->length, type, length);
    if (request->protection & PROT_WRITE && is_read_only(type))
        return rule_broken(RULE_MAP_READ_ONLY, request->pid, "type %u", type);
    if (options.chip != 7)
        return rule_broken(RULE_WRONG_CHIP, request->pid, "the chip is %u", options.chip);
    return type == MAPPING_EAGER && !kernel_maps_eager_buffers() ? -EINVAL : 0;
}

int64_t mapping_open(struct file *file, const struct mapping_request *request, int *memory)
{
    enum mapping_type type = token_type(request->offset);
    int error = check(file, type, request);

    if (error)
        return error;
    if (request->flags & MAP_LOCKED && options.memlock != NO_MEMLOCK_LIMIT) {
        if (file->locked_bytes + request->length > options.memlock)
            return -EAGAIN;
        file->locked_bytes += request->length;
    }

    int fd = file_open_memory(file, !is_read_only(type));
    if (fd < 0)
        return fd;
    *memory = fd;
    if (type == MAPPING_CREDITS) {
        file->page->credits = kernel_map_credits(file, request->offset);
        file->page->credits.unit = file->unit->number;
    }
    /* Beyond the end of the memory, any access raises SIGBUS. */
    if (type == MAPPING_CREDITS && file->page->credits.is_wrong)
        return (int64_t)file->context->size;
    return (int64_t)(context_data_offset(file->context, type, file->sub) / PAGE * PAGE);
}
