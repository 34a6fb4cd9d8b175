/* The calls for atomic operations. */
#include "fabric/post.h"
#include "fabric/reduce.h"

/* The user's array of elements, in pieces. */
struct elements {
    const struct fi_ioc *parts;
    size_t count;
};

static const struct elements none = { NULL, 0 };

static int vector_of_elements(struct io_vector *vector, struct elements elements, size_t size)
{
    struct iovec parts[IOV_LIMIT];

    if (elements.count > IOV_LIMIT || (elements.count && !elements.parts))
        return -FI_EINVAL;
    for (size_t i = 0; i < elements.count; i++) {
        if (elements.parts[i].count > INJECT_BYTES)
            return -FI_EMSGSIZE;
        parts[i] = (struct iovec){ elements.parts[i].addr, elements.parts[i].count * size };
    }
    return io_vector_init(vector, parts, elements.count);
}

/* FI_ATOMIC_READ has no operand, so its result gives the length. */
static int describe_arrays(struct one_sided *call, struct elements operand, struct elements compare,
                           struct elements result, size_t size)
{
    bool only_reads = call->header.op == FI_ATOMIC_READ;
    int error = vector_of_elements(&call->source, only_reads ? none : operand, size);

    if (!error)
        error = vector_of_elements(&call->compare, compare, size);
    if (!error)
        error = vector_of_elements(&call->result, result, size);
    if (error)
        return error;
    uint64_t length = call->target.length = only_reads ? call->result.length : call->source.length;

    if ((call->header.opcode != RMA_ATOMIC && call->result.length != length) ||
        (call->header.opcode == RMA_COMPARE && call->compare.length != length))
        return -FI_EINVAL;
    return rma_is_bulk(length) ? -FI_EMSGSIZE : 0;
}

static ssize_t post_atomic(struct fid_ep *fid, enum rma_opcode opcode,
                           const struct fi_msg_atomic *message, struct elements compare,
                           struct elements result, uint64_t flags)
{
    if (!message || message->rma_iov_count != 1 || !message->rma_iov)
        return -FI_EINVAL;
    struct one_sided call = {
        .header = { .opcode = opcode, .datatype = message->datatype, .op = message->op },
        .address = message->addr,
        .target = { message->rma_iov->addr, message->rma_iov->key, 0 },
        .context = message->context,
        .cq_data = message->data,
    };
    size_t size = reduce_element_size(opcode, message->datatype, message->op);

    if (!size)
        return -FI_EOPNOTSUPP;
    int error = describe_arrays(&call, (struct elements){ message->msg_iov, message->iov_count },
                                compare, result, size);

    if (error || message->rma_iov->count < call.target.length / size)
        return error ? error : -FI_EINVAL;
    return post_one_sided(fabric_ep_of(fid), &call, flags);
}

/* A call that names its target by an address and a key. */
#define MESSAGE(parts, count, context)                                                           \
    &(struct fi_msg_atomic)                                                                      \
    {                                                                                            \
        parts, NULL, count, address, &(struct fi_rma_ioc){ at, SIZE_MAX, key }, 1, datatype, op, \
            context, 0                                                                           \
    }

static uint64_t usual_flags(struct fid_ep *fid)
{
    return fabric_ep_of(fid)->transmit.op_flags;
}

static ssize_t atomic_write_message(struct fid_ep *fid, const struct fi_msg_atomic *message,
                                    uint64_t flags)
{
    return flags & UNREPORTED ? -FI_EBADFLAGS
                              : post_atomic(fid, RMA_ATOMIC, message, none, none, flags);
}

static ssize_t atomic_write_vector(struct fid_ep *fid, const struct fi_ioc *parts,
                                   void **descriptors, size_t count, fi_addr_t address, uint64_t at,
                                   uint64_t key, enum fi_datatype datatype, enum fi_op op,
                                   void *context)
{
    (void)descriptors;
    return atomic_write_message(fid, MESSAGE(parts, count, context), usual_flags(fid));
}

static ssize_t atomic_write(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                            fi_addr_t address, uint64_t at, uint64_t key, enum fi_datatype datatype,
                            enum fi_op op, void *context)
{
    return atomic_write_vector(fid, &(struct fi_ioc){ (void *)operand, count }, &descriptor, 1,
                               address, at, key, datatype, op, context);
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *operand, size_t count,
                             fi_addr_t address, uint64_t at, uint64_t key,
                             enum fi_datatype datatype, enum fi_op op)
{
    struct fi_ioc part = { (void *)operand, count };

    return post_atomic(fid, RMA_ATOMIC, MESSAGE(&part, 1, NULL), none, none,
                       FI_INJECT | UNREPORTED);
}

static ssize_t atomic_fetch_message(struct fid_ep *fid, const struct fi_msg_atomic *message,
                                    struct fi_ioc *results, void **descriptors, size_t result_count,
                                    uint64_t flags)
{
    (void)descriptors;
    return flags & UNREPORTED ? -FI_EBADFLAGS
                              : post_atomic(fid, RMA_FETCH, message, none,
                                            (struct elements){ results, result_count }, flags);
}

static ssize_t atomic_fetch_vector(struct fid_ep *fid, const struct fi_ioc *parts,
                                   void **descriptors, size_t count, struct fi_ioc *results,
                                   void **result_descriptors, size_t result_count,
                                   fi_addr_t address, uint64_t at, uint64_t key,
                                   enum fi_datatype datatype, enum fi_op op, void *context)
{
    (void)descriptors;
    return atomic_fetch_message(fid, MESSAGE(parts, count, context), results, result_descriptors,
                                result_count, usual_flags(fid));
}

static ssize_t atomic_fetch(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                            void *result, void *result_descriptor, fi_addr_t address, uint64_t at,
                            uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
    return atomic_fetch_vector(fid, &(struct fi_ioc){ (void *)operand, count }, &descriptor, 1,
                               &(struct fi_ioc){ result, count }, &result_descriptor, 1, address,
                               at, key, datatype, op, context);
}

static ssize_t atomic_compare_message(struct fid_ep *fid, const struct fi_msg_atomic *message,
                                      const struct fi_ioc *compares, void **compare_descriptors,
                                      size_t compare_count, struct fi_ioc *results,
                                      void **result_descriptors, size_t result_count,
                                      uint64_t flags)
{
    (void)compare_descriptors, (void)result_descriptors;
    return flags & UNREPORTED ? -FI_EBADFLAGS
                              : post_atomic(fid, RMA_COMPARE, message,
                                            (struct elements){ compares, compare_count },
                                            (struct elements){ results, result_count }, flags);
}

static ssize_t atomic_compare_vector(struct fid_ep *fid, const struct fi_ioc *parts,
                                     void **descriptors, size_t count,
                                     const struct fi_ioc *compares, void **compare_descriptors,
                                     size_t compare_count, struct fi_ioc *results,
                                     void **result_descriptors, size_t result_count,
                                     fi_addr_t address, uint64_t at, uint64_t key,
                                     enum fi_datatype datatype, enum fi_op op, void *context)
{
    (void)descriptors;
    return atomic_compare_message(fid, MESSAGE(parts, count, context), compares,
                                  compare_descriptors, compare_count, results, result_descriptors,
                                  result_count, usual_flags(fid));
}

static ssize_t atomic_compare(struct fid_ep *fid, const void *operand, size_t count,
                              void *descriptor, const void *compare, void *compare_descriptor,
                              void *result, void *result_descriptor, fi_addr_t address, uint64_t at,
                              uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
    return atomic_compare_vector(fid, &(struct fi_ioc){ (void *)operand, count }, &descriptor, 1,
                                 &(struct fi_ioc){ (void *)compare, count }, &compare_descriptor, 1,
                                 &(struct fi_ioc){ result, count }, &result_descriptor, 1, address,
                                 at, key, datatype, op, context);
}

static int most_elements(enum rma_opcode opcode, enum fi_datatype datatype, enum fi_op op,
                         size_t *count)
{
    size_t size = reduce_element_size(opcode, datatype, op);

    if (size && count)
        *count = INJECT_BYTES / size;
    return size ? 0 : -FI_EOPNOTSUPP;
}

static int atomic_write_is_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                                 size_t *count)
{
    (void)fid;
    return most_elements(RMA_ATOMIC, datatype, op, count);
}

static int atomic_fetch_is_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                                 size_t *count)
{
    (void)fid;
    return most_elements(RMA_FETCH, datatype, op, count);
}

static int atomic_compare_is_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
                                   size_t *count)
{
    (void)fid;
    return most_elements(RMA_COMPARE, datatype, op, count);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
                 struct fi_atomic_attr *attr, uint64_t flags)
{
    enum rma_opcode opcode = flags & FI_COMPARE_ATOMIC ? RMA_COMPARE
                             : flags & FI_FETCH_ATOMIC ? RMA_FETCH
                                                       : RMA_ATOMIC;

    (void)domain;
    if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
    if (!attr)
        return -FI_EINVAL;
    attr->size = reduce_element_size(opcode, datatype, op);
    return most_elements(opcode, datatype, op, &attr->count);
}

struct fi_ops_atomic atomic_ops = {
    .size = sizeof(atomic_ops),
    .write = atomic_write,
    .writev = atomic_write_vector,
    .writemsg = atomic_write_message,
    .inject = atomic_inject,
    .readwrite = atomic_fetch,
    .readwritev = atomic_fetch_vector,
    .readwritemsg = atomic_fetch_message,
    .compwrite = atomic_compare,
    .compwritev = atomic_compare_vector,
    .compwritemsg = atomic_compare_message,
    .writevalid = atomic_write_is_valid,
    .readwritevalid = atomic_fetch_is_valid,
    .compwritevalid = atomic_compare_is_valid,
};
