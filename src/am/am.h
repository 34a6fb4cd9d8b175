/* Active messages: handlers, tokens and completions.  Callers hold the endpoint's lock.
 *
 * They travel as flagged eager messages, whose tag says what to run and whose data is the arguments
 * and then the payload.  Handlers run from am_run() alone, so never inside a transport. */
#pragma once

#include "mq/mq.h"

#include <psm2_am.h>

enum { AM_MAX_HANDLERS = 256, AM_MAX_ARGS = 10, AM_MAX_PAYLOAD = 8192 };

struct am_handler {
    psm2_am_handler_fn_t plain;
    psm2_am_handler_2_fn_t with_context; /* at most one of the two is set */
    void *context;
};

/* A request or reply as its sender describes it. */
struct am_call {
    psm2_handler_t handler;
    const psm2_amarg_t *args;
    int nargs;
    const void *payload;
    size_t length;
    int flags;
    psm2_am_completion_fn_t completion;
    void *completion_context;
};

/* The token that handlers are given is the address of this. */
struct am {
    struct psm2_mq *mq;
    struct psm2_epaddr *source; /* of the message whose handler is running, or NULL */
    bool may_reply;
    bool running;
    bool is_in_user_code;   /* a handler or a completion function */
    bool is_waiting;        /* the next message, for replies to its sender to leave */
    uint64_t waiting_since; /* in mq.ticks */
    struct list completions;
    struct ids completion_ids;
    struct pool completion_pool;
    struct am_handler handlers[AM_MAX_HANDLERS];
    alignas(psm2_amarg_t) uint8_t outgoing[AM_MAX_ARGS * sizeof(psm2_amarg_t) + AM_MAX_PAYLOAD];
};

void am_init(struct am *am, struct psm2_mq *mq);

/* Calls the completion functions that are still owed. */
void am_fini(struct am *am);

unsigned am_count_free_handlers(const struct am *am);

/* Takes the lowest free slot, of which there must be one, and returns its index. */
int am_add_handler(struct am *am, struct am_handler handler);
void am_remove_handlers(struct am *am);

/* @call must be within the limits above. */
psm2_error_t am_request(struct am *am, struct psm2_epaddr *peer, const struct am_call *call);
psm2_error_t am_reply(struct am *am, const struct am_call *call);

static inline bool am_has_work(const struct am *am)
{
    return !list_is_empty(&am->mq->active) || am->mq->peer_was_lost;
}

/* Runs the handlers and completion functions that are due, unless one of them is the caller. */
void am_run(struct am *am);
