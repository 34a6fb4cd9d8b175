/* An operation: the state of a call that needs more than one request of the core, or a buffer of
 * its own.  Callers hold the endpoint's lock. */
#pragma once

#include "fabric/remote.h"
#include "fabric/wire.h"

struct io_vector {
    struct iovec parts[IOV_LIMIT];
    unsigned count;
    uint64_t length;
};

enum operation_type {
    OPERATION_SEND,
    OPERATION_RECEIVE,
    OPERATION_MULTI_RECEIVE,
    OPERATION_DISCARD,
    OPERATION_ONE_SIDED,
    OPERATION_SERVED, /* a peer's large write or read */
};

struct operation {
    struct list link;    /* in fabric_ep.operations */
    struct list waiting; /* in one of its remote's lists, or in none */
    enum operation_type type;
    struct remote *remote; /* of a send or a one-sided operation */
    void *context;
    uint64_t flags; /* for its completion, with FI_COMPLETION if that is wanted */
    bool is_fenced;
    bool
        is_injected; /* the user has seen it complete, so it counts in peer.copies while deferred */
    int error;       /* the first */
    unsigned events; /* that must come before it ends: requests, a reply */

    /* The bytes to send or receive: the user's memory, or `bytes`.  In that case what is received
     * is then copied to `destination`. */
    void *data;
    uint64_t length;
    struct io_vector destination;

    struct outgoing outgoing; /* of a send */

    /* Of a one-sided operation, at either end. */
    struct rma_header header;
    uint32_t cq_data;
    uint32_t request_length; /* in `bytes`, from the struct rma_target on */
    uint32_t session;
    struct request *bulk; /* or NULL */
    struct region *region;

    alignas(16) uint8_t bytes[];
};

/* What a request of the provider's keeps in its `scratch`. */
enum { SCRATCH_FLAGS, SCRATCH_OPERATION };

/* For a request that reports for itself: @flags are those of its completion. */
static ALWAYS_INLINE void request_label(struct request *request, uint64_t flags)
{
    request->msg.scratch[SCRATCH_FLAGS] = flags;
    request->msg.scratch[SCRATCH_OPERATION] = 0;
}

/* For one whose end is an event of @operation. */
static inline void request_join(struct request *request, struct operation *operation)
{
    request->msg.scratch[SCRATCH_OPERATION] = (uintptr_t)operation;
    operation->events++;
}

static ALWAYS_INLINE struct operation *request_operation(const struct request *request)
{
    return (struct operation *)(uintptr_t)request->msg.scratch[SCRATCH_OPERATION];
}

static inline void operation_fail(struct operation *operation, int error)
{
    if (!operation->error)
        operation->error = error;
}

/* With room for so many `bytes`; NULL without memory.  @remote may be NULL. */
struct operation *operation_create(struct fabric_ep *ep, enum operation_type type,
                                   struct remote *remote, uint64_t bytes);
void operation_destroy(struct fabric_ep *ep, struct operation *operation);

/* Checks and copies the user's vector.  Returns 0 or a negative error. */
int io_vector_init(struct io_vector *vector, const struct iovec *parts, size_t count);

static inline void *io_vector_start(const struct io_vector *vector)
{
    return vector->count ? vector->parts[0].iov_base : NULL;
}

enum status io_vector_gather(struct fabric_ep *ep, const struct io_vector *vector, uint8_t *to);
enum status io_vector_scatter(struct fabric_ep *ep, const struct io_vector *vector,
                              const uint8_t *from, uint64_t length);
