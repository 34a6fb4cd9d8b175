/* The calls for untagged messages. */
#include "fabric/post.h"

static struct fi_msg_tagged without_tag(const struct fi_msg *message)
{
    return (struct fi_msg_tagged){
        message->msg_iov, NULL,         message->iov_count, message->addr, 0, 0,
        message->context, message->data
    };
}

static ssize_t message_receive_message(struct fid_ep *fid, const struct fi_msg *message,
                                       uint64_t flags)
{
    if (!message)
        return -FI_EINVAL;
    struct fi_msg_tagged untagged = without_tag(message);

    return post_receive(fabric_ep_of(fid), &untagged, flags, KIND_UNTAGGED);
}

static ssize_t message_receive_vector(struct fid_ep *fid, const struct iovec *parts,
                                      void **descriptors, size_t count, fi_addr_t address,
                                      void *context)
{
    return message_receive_message(
        fid, &(struct fi_msg){ parts, descriptors, count, address, context, 0 },
        fabric_ep_of(fid)->receive.op_flags);
}

static ssize_t message_receive(struct fid_ep *fid, void *buffer, size_t length, void *descriptor,
                               fi_addr_t address, void *context)
{
    return message_receive_vector(fid, &(struct iovec){ buffer, length }, &descriptor, 1, address,
                                  context);
}

static ssize_t message_send_message(struct fid_ep *fid, const struct fi_msg *message,
                                    uint64_t flags)
{
    if (!message || flags & UNREPORTED)
        return message ? -FI_EBADFLAGS : -FI_EINVAL;
    struct fi_msg_tagged untagged = without_tag(message);

    return post_send(fabric_ep_of(fid), &untagged, flags, KIND_UNTAGGED);
}

static ssize_t message_send_vector(struct fid_ep *fid, const struct iovec *parts,
                                   void **descriptors, size_t count, fi_addr_t address,
                                   void *context)
{
    return message_send_message(fid,
                                &(struct fi_msg){ parts, descriptors, count, address, context, 0 },
                                fabric_ep_of(fid)->transmit.op_flags);
}

static ssize_t send_buffer(struct fid_ep *fid, const void *data, size_t length, fi_addr_t address,
                           uint64_t cq_data, void *context, uint64_t flags)
{
    struct iovec part = { (void *)data, length };

    return post_send(fabric_ep_of(fid),
                     &(struct fi_msg_tagged){ &part, NULL, 1, address, 0, 0, context, cq_data },
                     flags, KIND_UNTAGGED);
}

static ssize_t message_send(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                            fi_addr_t address, void *context)
{
    (void)descriptor;
    return send_buffer(fid, data, length, address, 0, context,
                       fabric_ep_of(fid)->transmit.op_flags);
}

static ssize_t message_send_data(struct fid_ep *fid, const void *data, size_t length,
                                 void *descriptor, uint64_t cq_data, fi_addr_t address,
                                 void *context)
{
    (void)descriptor;
    return send_buffer(fid, data, length, address, cq_data, context,
                       fabric_ep_of(fid)->transmit.op_flags | FI_REMOTE_CQ_DATA);
}

static ssize_t message_inject(struct fid_ep *fid, const void *data, size_t length,
                              fi_addr_t address)
{
    return send_buffer(fid, data, length, address, 0, NULL, FI_INJECT | UNREPORTED);
}

static ssize_t message_inject_data(struct fid_ep *fid, const void *data, size_t length,
                                   uint64_t cq_data, fi_addr_t address)
{
    return send_buffer(fid, data, length, address, cq_data, NULL,
                       FI_INJECT | UNREPORTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg message_ops = {
    .size = sizeof(message_ops),
    .recv = message_receive,
    .recvv = message_receive_vector,
    .recvmsg = message_receive_message,
    .send = message_send,
    .sendv = message_send_vector,
    .sendmsg = message_send_message,
    .inject = message_inject,
    .senddata = message_send_data,
    .injectdata = message_inject_data,
};
