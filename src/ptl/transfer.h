/* A transfer: the data of one rendezvous on its way, at either end.  The message queue makes and
 * frees it, and a transport has it from the offer, or from accept(), until ptl_up_done(). */
#pragma once

#include "ptl/message.h"

struct transfer {
    struct list link; /* the transport's */
    struct ptl_msg *msg;
    uint64_t length;         /* as sent */
    uint64_t wanted;         /* the bytes that the receiver takes; a sender starts with all */
    uint64_t granted, moved; /* the transport's; 0 at first */
    uint32_t id;             /* in ptl_host.transfers, or 0 */
    uint32_t head;           /* the transport's: bytes sent before a grant, unless dropped */
    bool is_sending_head;    /* the transport's; false at first */
    bool has_failed;         /* likewise */
    bool is_declined;        /* it will never be matched, so its send fails */

    /* At the receiver. */
    bool sender_is_staged;
    uint32_t remote_id;
    uint32_t session;        /* the peer's, when the offer arrived */
    uint64_t remote_address; /* of the data in the sender's process, or 0 */
};

/* Tells a receiver on the same host how to reach a staged buffer.  Transports only carry it. */
struct ptl_export {
    uint64_t words[13];
};

/* What a receiver is told of a rendezvous. */
struct offer {
    uint64_t tag_low;
    uint32_t tag_high;
    enum message_kind kind;
    uint64_t length;
    uint32_t id;
    bool is_staged;                  /* so reading it may fail */
    uint64_t address;                /* of the data, if the receiver may read it there; or 0 */
    const struct ptl_export *handle; /* lets a receive accept no bytes and get all; or NULL */
};

/* NULL when memory has run out. */
static inline struct transfer *transfer_create(struct ptl_host *host, uint64_t length)
{
    struct transfer *transfer = pool_get(&host->transfer_pool);

    if (transfer)
        *transfer = (struct transfer){ .length = length, .wanted = length };
    return transfer;
}

static inline void transfer_attach(struct transfer *transfer, struct ptl_msg *msg)
{
    transfer->msg = msg;
    msg->transfer = transfer;
}

static inline void transfer_destroy(struct ptl_host *host, struct transfer *transfer)
{
    ids_release(&host->transfers, &transfer->id);
    pool_put(&host->transfer_pool, transfer);
}

/* Gives it an id for the peer to refer to, unless it has one.  False when memory has run out. */
static inline bool transfer_assign_id(struct transfer *transfer)
{
    return transfer->id || ids_assign(&transfer->msg->peer->host->transfers, &transfer->id);
}

/* The peer may not refer to it: it could not be offered after all, or its link has ended. */
static inline void transfer_release_id(struct transfer *transfer)
{
    ids_release(&transfer->msg->peer->host->transfers, &transfer->id);
}

static inline struct transfer *transfer_of_id(uint32_t *id)
{
    return container_of(id, struct transfer, id);
}

/* The transfer that @peer may refer to by @id, or NULL. */
static inline struct transfer *transfer_find(const struct peer *peer, uint32_t id, bool is_send)
{
    uint32_t *found = ids_find(&peer->host->transfers, id);
    const struct ptl_msg *msg = found ? transfer_of_id(found)->msg : NULL;

    return msg && msg->peer == peer && msg->is_send == is_send ? msg->transfer : NULL;
}

static inline struct transfer *transfer_at(struct list *link)
{
    return container_of(link, struct transfer, link);
}

/* The first transfer of @list, or NULL. */
static inline struct transfer *transfer_first(struct list *list)
{
    return list_is_empty(list) ? NULL : transfer_at(list->next);
}

/* Where its byte at @offset is.  A staged send has no such place until ptl_up_read(). */
static inline uint8_t *transfer_data(const struct transfer *transfer, uint64_t offset)
{
    return transfer->msg->buffer + offset;
}
