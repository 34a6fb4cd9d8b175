#include "ptl_self/self.h"

/* Only a rendezvous comes here. */
static void self_send(struct ptl_msg *msg)
{
    struct ptl_export handle;
    bool is_staged = ptl_up_is_staged(msg);
    bool has_id = transfer_assign_id(msg->transfer);
    struct offer offer = { .tag_low = msg->tag.low,
                           .tag_high = msg->tag.high,
                           .kind = msg->kind,
                           .length = msg->transfer->length,
                           .id = msg->transfer->id,
                           .is_staged = is_staged,
                           .handle = is_staged ? &handle : NULL };

    if (is_staged)
        ptl_up_export(msg, &handle);
    if (!has_id || !ptl_up_offer(msg->peer, &offer))
        ptl_up_done(msg, STATUS_NO_MEMORY);
}

static void self_accept(struct transfer *transfer)
{
    struct ptl_msg *receive = transfer->msg;
    struct ptl_msg *send = transfer_find(receive->peer, transfer->remote_id, true)->msg;
    enum ptl_read read = ptl_up_read(send, transfer->wanted);
    bool has_data = read == PTL_READ;

    if (read == PTL_READING) {
        ptl_up_postpone(receive);
        return;
    }
    if (has_data && transfer->wanted)
        copy_long(receive->buffer, send->buffer, transfer->wanted);
    ptl_up_done(send, transfer->is_declined ? STATUS_UNREACHABLE : STATUS_OK);
    ptl_up_done(receive, has_data ? STATUS_OK : STATUS_DEVICE_FAILED);
}

static const struct ptl_ops self_ops = {
    .try_send = ptl_up_message,
    .send = self_send,
    .accept = self_accept,
    .immediate_level = LEVEL_ARRIVED,
};

static enum status self_connect(struct transport *transport, struct peer *peer,
                                const struct contact *contact, struct failure *why)
{
    (void)transport, (void)contact, (void)why;
    if (peer->epid != peer->host->epid)
        return STATUS_UNKNOWN_PEER;
    peer_set_up(peer, PTL_SELF, &self_ops, NULL);
    return STATUS_OK;
}

static const struct transport_ops self_transport_ops = { .connect = self_connect };

struct transport self_transport = { &self_transport_ops, { "self" }, .listener = -1 };
