/* Buffers that the CPU must not touch.  While a request for one is under way, host memory stands in
 * its place in msg.buffer, and a stage copies between the two.  src/gpu makes stages. */
#pragma once

#include "mq/mq.h"

/* For how long a post polls its own copy.  A small one should end by then, and need no later call.
 */
#define COPY_POLL_TIME (20 * MICROSECOND)

struct stage {
    const struct stage_ops *ops;
    uint8_t *buffer;         /* the user's */
    uint8_t *host;           /* NULL until reserved */
    bool is_worth_exporting; /* long enough to gain by a copy from device to device */
    enum status error;       /* the first, which the request ends with */
};

/* These start copies and poll them, and do not wait for them. */
struct stage_ops {
    /* Sets `host` to room for the buffer's first @length bytes, or sets `error`. */
    void (*reserve)(struct stage *stage, uint64_t length);

    /* Fills `host` up to @end, or sets `error` and fills it with zeroes.  False if not yet. */
    bool (*read)(struct stage *stage, uint64_t end);

    /* These bytes of `host` are final.  No byte is named twice, and some may never be. */
    void (*stored)(struct stage *stage, uint64_t offset, uint64_t length);

    /* Says how a stage in this process, or in another if @is_foreign, may reach the buffer. */
    void (*export_buffer)(struct stage *stage, bool is_foreign, struct ptl_export *handle);

    /* Starts to copy from a buffer that was exported.  False if the data must come by `host`. */
    bool (*import_buffer)(struct stage *stage, const struct ptl_export *handle, uint64_t length);

    /* Starts to bring the rest of `host` to the buffer. */
    void (*deliver)(struct stage *stage);

    /* Whether all its copies have ended, well or with `error`. */
    bool (*is_idle)(struct stage *stage);

    /* Frees a stage that is idle, and returns `error`. */
    enum status (*end)(struct stage *stage);
};

/* For a request that has just been posted: if only a copy is left, polls that for COPY_POLL_TIME.
 */
void mq_await_copy_briefly(struct request *request);

/* Whether a copy may be reading a buffer that @peer has exported; or any peer, if that is NULL. */
bool mq_is_importing(struct mq *mq, const struct peer *peer);

/* For an endpoint that is being destroyed, until it returns true: no copy may outlive it. */
bool mq_wind_up_copies(struct mq *mq);
