/* The calls that write and read a peer's memory. */
#include "fabric/post.h"

static ssize_t post_rma(struct fid_ep *fid, enum rma_opcode opcode,
                        const struct fi_msg_rma *message, uint64_t flags)
{
    struct one_sided call = { .header.opcode = opcode,
                              .address = message->addr,
                              .context = message->context,
                              .cq_data = message->data };
    struct io_vector *local = opcode == RMA_READ ? &call.result : &call.source;
    int error = io_vector_init(local, message->msg_iov, message->iov_count);

    if (error)
        return error;
    if (message->rma_iov_count != 1 || !message->rma_iov || message->rma_iov->len < local->length)
        return -FI_EINVAL;
    call.target =
        (struct rma_target){ message->rma_iov->addr, message->rma_iov->key, local->length };
    return post_one_sided(fabric_ep_of(fid), &call, flags);
}

static ssize_t post_vector(struct fid_ep *fid, enum rma_opcode opcode, const struct iovec *parts,
                           size_t count, fi_addr_t address, uint64_t at, uint64_t key,
                           uint64_t cq_data, void *context, uint64_t flags)
{
    struct fi_rma_iov target = { at, SIZE_MAX, key };

    return post_rma(
        fid, opcode,
        &(struct fi_msg_rma){ parts, NULL, count, address, &target, 1, context, cq_data }, flags);
}

static ssize_t post_message(struct fid_ep *fid, enum rma_opcode opcode,
                            const struct fi_msg_rma *message, uint64_t flags)
{
    if (!message || flags & UNREPORTED)
        return message ? -FI_EBADFLAGS : -FI_EINVAL;
    return post_rma(fid, opcode, message, flags);
}

static ssize_t rma_read_message(struct fid_ep *fid, const struct fi_msg_rma *message,
                                uint64_t flags)
{
    return post_message(fid, RMA_READ, message, flags & ~FI_REMOTE_CQ_DATA);
}

static ssize_t rma_write_message(struct fid_ep *fid, const struct fi_msg_rma *message,
                                 uint64_t flags)
{
    return post_message(fid, RMA_WRITE, message, flags);
}

static ssize_t rma_read_vector(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
                               size_t count, fi_addr_t address, uint64_t at, uint64_t key,
                               void *context)
{
    (void)descriptors;
    return post_vector(fid, RMA_READ, parts, count, address, at, key, 0, context,
                       fabric_ep_of(fid)->transmit.op_flags);
}

static ssize_t rma_write_vector(struct fid_ep *fid, const struct iovec *parts, void **descriptors,
                                size_t count, fi_addr_t address, uint64_t at, uint64_t key,
                                void *context)
{
    (void)descriptors;
    return post_vector(fid, RMA_WRITE, parts, count, address, at, key, 0, context,
                       fabric_ep_of(fid)->transmit.op_flags);
}

static ssize_t rma_read(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
                        fi_addr_t address, uint64_t at, uint64_t key, void *context)
{
    return rma_read_vector(fid, &(struct iovec){ buffer, length }, &descriptor, 1, address, at, key,
                           context);
}

static ssize_t rma_write(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                         fi_addr_t address, uint64_t at, uint64_t key, void *context)
{
    return rma_write_vector(fid, &(struct iovec){ (void *)data, length }, &descriptor, 1, address,
                            at, key, context);
}

static ssize_t rma_write_data(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                              uint64_t cq_data, fi_addr_t address, uint64_t at, uint64_t key,
                              void *context)
{
    (void)descriptor;
    return post_vector(fid, RMA_WRITE, &(struct iovec){ (void *)data, length }, 1, address, at, key,
                       cq_data, context, fabric_ep_of(fid)->transmit.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *data, size_t length, fi_addr_t address,
                          uint64_t at, uint64_t key)
{
    return post_vector(fid, RMA_WRITE, &(struct iovec){ (void *)data, length }, 1, address, at, key,
                       0, NULL, FI_INJECT | UNREPORTED);
}

static ssize_t rma_inject_data(struct fid_ep *fid, const void *data, size_t length,
                               uint64_t cq_data, fi_addr_t address, uint64_t at, uint64_t key)
{
    return post_vector(fid, RMA_WRITE, &(struct iovec){ (void *)data, length }, 1, address, at, key,
                       cq_data, NULL, FI_INJECT | UNREPORTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_ops = {
    .size = sizeof(rma_ops),
    .read = rma_read,
    .readv = rma_read_vector,
    .readmsg = rma_read_message,
    .write = rma_write,
    .writev = rma_write_vector,
    .writemsg = rma_write_message,
    .inject = rma_inject,
    .writedata = rma_write_data,
    .injectdata = rma_inject_data,
};
