/* Active messages: handlers, tokens and completions.  Callers hold the endpoint's lock.
 *
 * They travel as flagged eager messages, whose tag says what to run and whose data is the arguments
 * and then the payload.  Handlers run from am_run() alone, so never inside a transport. */
#pragma once

#include "mq/mq.h"

enum { AM_MAX_HANDLERS = 256, AM_MAX_ARGS = 10, AM_ARG_BYTES = 8, AM_MAX_PAYLOAD = 8192 };

struct am;

/* A message as its handler sees it. */
struct am_arrival {
    void *args;
    int nargs;
    void *payload;
    uint32_t length;
};

/* The front end's `run` knows the type of the user's `function`. */
struct am_handler {
    void (*run)(struct am *am, const struct am_handler *handler, struct am_arrival arrival);
    void (*function)(void);
    void *context;
};

/* A request or reply as its sender describes it. */
struct am_call {
    uint32_t handler;
    const void *args;
    int nargs;
    const void *payload;
    size_t length;
    bool is_one_way; /* its handler may not reply */
    void (*completion)(void *context);
    void *completion_context;
};

/* A handler's token is the address of this struct. */
struct am {
    struct mq *mq;
    struct peer *source; /* of the message whose handler is running, or NULL */
    bool may_reply;
    bool running;
    bool is_in_user_code;   /* a handler or a completion function */
    bool is_waiting;        /* the next message waits for replies to its sender to leave */
    uint64_t waiting_since; /* in mq.ticks */
    struct list completions;
    struct ids completion_ids;
    struct pool completion_pool;
    struct am_handler handlers[AM_MAX_HANDLERS];
    alignas(AM_ARG_BYTES) uint8_t outgoing[AM_MAX_ARGS * AM_ARG_BYTES + AM_MAX_PAYLOAD];
};

void am_init(struct am *am, struct mq *mq);

/* Calls the completion functions that are still owed. */
void am_fini(struct am *am);

unsigned am_count_free_handlers(const struct am *am);

/* Takes the lowest free slot, of which there must be one, and returns its index. */
int am_add_handler(struct am *am, struct am_handler handler);
void am_remove_handlers(struct am *am);

/* @call must be within the limits above. */
enum status am_request(struct am *am, struct peer *peer, const struct am_call *call);
enum status am_reply(struct am *am, const struct am_call *call);

static inline bool am_has_work(const struct am *am)
{
    return !list_is_empty(&am->mq->active) || am->mq->peer_was_lost;
}

/* Runs the handlers and completion functions that are due, unless one of them is the caller. */
void am_run(struct am *am);
