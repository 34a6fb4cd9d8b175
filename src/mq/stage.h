/* Buffers that the CPU must not touch.  While a request for one is under way, host memory stands in
 * its place in user.buf, and a stage copies between the two.  src/gpu makes stages. */
#pragma once

#include "mq/mq.h"

struct stage {
    const struct stage_ops *ops;
    uint8_t *buffer;    /* the user's */
    uint8_t *host;      /* NULL until reserved */
    uint32_t fetched;   /* bytes that a receive has taken by a ticket */
    psm2_error_t error; /* the first, which the request ends with */
};

/* Each waits for the copies that its result depends on, and leaves others running. */
struct stage_ops {
    /* Sets `host` to room for the buffer's first @length bytes, or sets `error`. */
    void (*reserve)(struct stage *stage, uint32_t length);

    /* Fills `host` up to @end, or sets `error` and fills it with zeroes. */
    void (*read)(struct stage *stage, uint32_t end);

    /* These bytes of `host` are final.  No byte is named twice, and some may never be. */
    void (*stored)(struct stage *stage, uint32_t offset, uint32_t length);

    /* Says how a stage in this process, or in another if @is_foreign, may reach the buffer. */
    void (*lend)(struct stage *stage, uint32_t length, bool is_foreign, struct ptl_ticket *ticket);

    /* Copies straight from a buffer that was lent.  False if the data must come by `host`. */
    bool (*fetch)(struct stage *stage, const struct ptl_ticket *ticket, uint32_t length);

    /* Brings the rest of `host` to the buffer if @deliver, frees the stage, and returns `error`. */
    psm2_error_t (*end)(struct stage *stage, bool deliver);
};

/* The counterparts of mq_isend() and mq_irecv().  They take over @stage, even when they fail. */
struct psm2_mq_req *mq_isend_staged(struct psm2_epaddr *peer, struct envelope envelope,
                                    struct stage *stage, bool synchronous, void *context,
                                    enum request_audience audience);
struct psm2_mq_req *mq_irecv_staged(struct psm2_mq *mq, struct pattern pattern, struct stage *stage,
                                    uint32_t length, void *context);

/* Readies a receive that has been matched.  @ticket is the offer's, or NULL. */
void mq_stage_receive(struct psm2_mq_req *receive, const struct ptl_ticket *ticket);

/* Gives a request that ends with @error its own buffer back, and returns how it ends now. */
psm2_error_t mq_unstage(struct psm2_mq_req *request, psm2_error_t error);
