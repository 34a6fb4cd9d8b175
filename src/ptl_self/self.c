#include "ptl_self/self.h"

/* A message that is synchronous, or too large to buffer, is offered by its own address. */
static void self_send(struct ptl_msg *msg)
{
    struct ptl_ticket ticket;
    bool is_staged = ptl_up_is_staged(msg);

    if (is_staged)
        ptl_up_lend(msg, &ticket);
    if (!ptl_up_lent_offer(msg->user.peer, ptl_envelope(msg), 0, (uintptr_t)msg,
                           is_staged ? &ticket : NULL))
        ptl_up_done(msg, PSM2_NO_MEMORY);
}

static void self_accept(struct ptl_msg *receive)
{
    struct ptl_msg *send = (struct ptl_msg *)(uintptr_t)receive->remote_address;
    enum ptl_read read = ptl_up_read(send, receive->user.recv_msglen);
    bool has_data = read == PTL_READ;

    if (read == PTL_READING) {
        ptl_up_postpone(receive);
        return;
    }
    if (has_data)
        ptl_store(receive, 0, send->user.buf, send->user.send_msglen);
    ptl_up_done(send, receive->is_declined ? PSM2_EPID_UNREACHABLE : PSM2_OK);
    ptl_up_done(receive, has_data ? PSM2_OK : PSM2_EP_DEVICE_FAILURE);
}

static const struct ptl_ops self_ops = {
    .try_send = ptl_up_message,
    .send = self_send,
    .accept = self_accept,
};

void self_connect(struct psm2_epaddr *peer)
{
    peer_set_up(peer, PTL_SELF, &self_ops, NULL);
}
