/* Buffers that the CPU must not touch.  While a request for one is under way, host memory stands in
 * its place in user.buffer, and a stage copies between the two.  src/gpu makes stages. */
#pragma once

#include "mq/mq.h"

/* For how long a post polls its own copy.  A small one should end by then, and need no later call.
 */
#define COPY_POLL_TIME (20 * MICROSECOND)

struct stage {
    const struct stage_ops *ops;
    uint8_t *buffer;   /* the user's */
    uint8_t *host;     /* NULL until reserved */
    uint32_t fetched;  /* bytes that a receive takes by a ticket */
    enum status error; /* the first, which the request ends with */
};

/* These start copies and poll them, and do not wait for them. */
struct stage_ops {
    /* Sets `host` to room for the buffer's first @length bytes, or sets `error`. */
    void (*reserve)(struct stage *stage, uint32_t length);

    /* Fills `host` up to @end, or sets `error` and fills it with zeroes.  False if not yet. */
    bool (*read)(struct stage *stage, uint32_t end);

    /* These bytes of `host` are final.  No byte is named twice, and some may never be. */
    void (*stored)(struct stage *stage, uint32_t offset, uint32_t length);

    /* Says how a stage in this process, or in another if @is_foreign, may reach the buffer. */
    void (*lend)(struct stage *stage, uint32_t length, bool is_foreign, struct ptl_export *ticket);

    /* Starts to copy from a buffer that was lent.  False if the data must come by `host`. */
    bool (*fetch)(struct stage *stage, const struct ptl_export *ticket, uint32_t length);

    /* Starts to bring the rest of `host` to the buffer. */
    void (*deliver)(struct stage *stage);

    /* Whether all its copies have ended, well or with `error`. */
    bool (*is_idle)(struct stage *stage);

    /* Frees a stage that is idle, and returns `error`. */
    enum status (*end)(struct stage *stage);
};

/* The counterparts of mq_isend() and mq_irecv().  They take over @stage, even when they fail. */
struct request *mq_isend_staged(struct peer *peer, struct envelope envelope, struct stage *stage,
                                bool synchronous, void *context, enum completion_mode mode);
struct request *mq_irecv_staged(struct mq *mq, struct pattern pattern, struct stage *stage,
                                uint32_t length, void *context);

/* Readies a receive that has been matched.  @ticket is the offer's, or NULL. */
void mq_stage_receive(struct request *receive, const struct ptl_export *ticket);

/* copying.c */

/* Ends a staged request with @error, or with the stage's own, once its copies have ended. */
void mq_unstage(struct request *request, enum status error);

/* For a request that has just been posted: if only a copy is left, polls that for COPY_POLL_TIME.
 */
void mq_await_copy_briefly(struct request *request);

/* Goes on with the requests whose copies have ended, and returns how many they were. */
unsigned mq_poll_copies(struct mq *mq);

/* Whether a copy may be reading a buffer that @peer has lent; or any peer, if that is NULL. */
bool mq_is_importing(struct mq *mq, const struct peer *peer);

/* For an endpoint that is being destroyed, until it returns true: no copy may outlive it. */
bool mq_wind_up_copies(struct mq *mq);

/* receive.c and send.c */

/* Has the data of a matched offer fetched, if the link that the offer came by still stands. */
void receive_accept_offer(struct request *receive);

/* The last step of a request, which has no stage by then. */
void receive_complete(struct request *receive, enum status error);
void send_complete(struct request *send, enum status error);
