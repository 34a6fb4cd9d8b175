#include "fabric/operation.h"

#include "core/user_copy.h"

#include <stdlib.h>

struct operation *operation_create(struct fabric_ep *ep, enum operation_type type,
                                   struct remote *remote, uint64_t bytes)
{
    struct operation *operation = malloc(sizeof(*operation) + bytes);

    if (!operation)
        return NULL;
    *operation = (struct operation){ .type = type, .remote = remote };
    list_init(&operation->waiting);
    list_append(&ep->operations, &operation->link);
    if (remote)
        remote->operations++;
    return operation;
}

void operation_destroy(struct fabric_ep *ep, struct operation *operation)
{
    list_remove(&operation->link);
    list_remove(&operation->waiting);
    if (operation->region)
        atomic_fetch_sub(&operation->region->users, 1);
    if (operation->remote) {
        operation->remote->operations--;
        remote_settle(ep, operation->remote);
    }
    free(operation);
}

int io_vector_init(struct io_vector *vector, const struct iovec *parts, size_t count)
{
    vector->count = vector->length = 0;
    if (count > IOV_LIMIT || (count && !parts))
        return -FI_EINVAL;
    for (const struct iovec *part = parts; count; count--, part++) {
        if (part->iov_len > MOST_MESSAGE_BYTES - vector->length)
            return -FI_EMSGSIZE;
        if (part->iov_len && !part->iov_base)
            return -FI_EINVAL;
        if (part->iov_len)
            vector->parts[vector->count++] = *part;
        vector->length += part->iov_len;
    }
    return 0;
}

enum status io_vector_gather(struct fabric_ep *ep, const struct io_vector *vector, uint8_t *to)
{
    enum status error = STATUS_OK;

    for (unsigned i = 0; i < vector->count && !error; to += vector->parts[i++].iov_len)
        error =
            ep_copy_from_user(&ep->core, to, vector->parts[i].iov_base, vector->parts[i].iov_len);
    return error;
}

enum status io_vector_scatter(struct fabric_ep *ep, const struct io_vector *vector,
                              const uint8_t *from, uint64_t length)
{
    enum status error = STATUS_OK;

    for (unsigned i = 0; i < vector->count && length && !error; i++) {
        uint64_t bytes = MIN(length, vector->parts[i].iov_len);

        error = ep_copy_to_user(&ep->core, vector->parts[i].iov_base, from, bytes);
        from += bytes;
        length -= bytes;
    }
    return error;
}
