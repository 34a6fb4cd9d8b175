#include "ptl_self/self.h"

/* A message that is synchronous, or too large to buffer, is offered by its own address. */
static void self_send(struct ptl_msg *msg)
{
    struct ptl_export ticket;
    bool is_staged = ptl_up_is_staged(msg);

    if (is_staged)
        ptl_up_export(msg, &ticket);
    if (!ptl_up_lent_offer(msg->peer, ptl_envelope(msg), 0, (uintptr_t)msg,
                           is_staged ? &ticket : NULL))
        ptl_up_done(msg, STATUS_NO_MEMORY);
}

static void self_accept(struct ptl_msg *receive)
{
    struct ptl_msg *send = (struct ptl_msg *)(uintptr_t)receive->remote_address;
    enum ptl_read read = ptl_up_read(send, receive->wanted);
    bool has_data = read == PTL_READ;

    if (read == PTL_READING) {
        ptl_up_postpone(receive);
        return;
    }
    if (has_data)
        ptl_store(receive, 0, send->buffer, send->length);
    ptl_up_done(send, receive->is_declined ? STATUS_UNREACHABLE : STATUS_OK);
    ptl_up_done(receive, has_data ? STATUS_OK : STATUS_DEVICE_FAILED);
}

static const struct ptl_ops self_ops = {
    .try_send = ptl_up_message,
    .send = self_send,
    .accept = self_accept,
};

static enum status self_connect(struct transport *transport, struct peer *peer, struct failure *why)
{
    (void)transport, (void)why;
    if (peer->epid != peer->host->epid)
        return STATUS_UNKNOWN_PEER;
    peer_set_up(peer, PTL_SELF, &self_ops, NULL);
    return STATUS_OK;
}

static const struct transport_ops self_transport_ops = { .connect = self_connect };

struct transport self_transport = { &self_transport_ops, { "self" }, .listener = -1 };
