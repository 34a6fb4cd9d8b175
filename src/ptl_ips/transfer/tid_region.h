/* TID flows: a rendezvous whose data the receiver's device places by itself.  The receiving end of
 * one run of pages is a TID region, and the sending end a TID send.
 *
 * Both number a region's packets from its start.  A packet's sequence number is its number less
 * that of the first packet of the generation. */
#pragma once

#include "ptl_ips/path/expected.h"
#include "ptl_ips/transfer/parts.h"

enum { SEQUENCE_MASK = (1 << HEADER_SEQUENCE_BITS) - 1 };

struct tid_region {
    struct list link;    /* in xfer_conn.regions */
    struct list on_rail; /* in xfer_engine.regions */
    struct flow *flow;
    struct transfer *transfer;
    uint64_t deadline; /* at which RESUME is repeated */
    uint64_t offset;   /* in the message */
    uint32_t id;
    uint16_t packets;
    uint16_t first; /* of this generation */
    uint16_t next;  /* the first that is missing */
    uint8_t round;  /* counts the RESUMEs that asked for something new */
    uint8_t backoff;
    uint8_t outcome; /* enum wire_outcome, once closed */
    bool is_closed;
    bool counts_in_software; /* the device stopped counting at a sequence error */
    bool is_congested;
    bool owes_resume;
    struct hal_region pages;
};

/* The rail of a TID flow is that of its lane's number at both ends, wherever the lane's flow is. */
static inline struct hal *tid_hal(struct flow *flow)
{
    return flow_conn_of(flow)->path.engine->rails[flow_lane(flow)];
}

static inline struct tid_region *region_at(struct list *link)
{
    return container_of(link, struct tid_region, link);
}

static inline bool regions_refer_to(const struct xfer_conn *conn, const struct transfer *transfer)
{
    chain_for_each(at, &conn->regions) {
        if (region_at(at)->transfer == transfer)
            return true;
    }
    return false;
}
