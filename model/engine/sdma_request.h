/* An SDMA request, and its splitting into packets. */
#ifndef MODEL_SDMA_REQUEST_H
#define MODEL_SDMA_REQUEST_H

#include "packet.h"
#include "rules.h"

#include <rdma/hfi/hfi1_user.h>
#include <sys/uio.h>

enum { MAX_PAYLOAD_VECTORS = 8, MAX_TIDINFOS = 1024 };

/* How far the splitting has come; it starts zeroed. */
struct split {
    unsigned packets;
    size_t sent;
    unsigned tidinfo, tid_offset;
    bool misaligned; /* a packet had to start off its offset unit */
};

struct sdma_request {
    struct sdma_request *next;
    struct sdma_req_info info;
    struct packet template;
    bool expected;
    uint32_t *tidinfos;
    unsigned tidinfo_count;

    struct iovec vectors[MAX_PAYLOAD_VECTORS];
    unsigned vector_count;
    uint8_t *data; /* a copy, padded to a dword */
    size_t length;

    unsigned engine;
    int64_t due;
    bool doomed; /* it was queued on a stopped engine */
    struct split split;
};

/* Makes the next packet, and returns RULES_KEPT or the reason that the driver cannot. */
enum rule sdma_split_next(const struct sdma_request *request, struct split *split,
                          struct packet *packet);

#endif
