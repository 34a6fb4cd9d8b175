/* A request: a send, a receive, or a message that has arrived before its receive. */
#pragma once

#include "ptl/ptl.h"

enum { MATCH_ARRIVAL_INDEXES = 4 };

enum request_state {
    REQUEST_FREE,
    REQUEST_POSTED,     /* a receive, waiting to be matched */
    REQUEST_UNEXPECTED, /* a message, waiting to be matched */
    REQUEST_PROBED,     /* a message that a matched probe has taken */
    REQUEST_MOVING,     /* with a transport */
    REQUEST_COMPLETE,   /* in the queue of completions */
    REQUEST_DEQUEUED,   /* complete: a blocking send's, or in mq.dequeued */
};

enum completion_mode {
    COMPLETION_QUEUED,  /* its completion is queued */
    COMPLETION_AWAITED, /* a blocking send is watching it */
    COMPLETION_SILENT,  /* it owns its buffer, and is freed when done */
};

/* While a request is not
 * with a transport, msg.link is its place in whichever queue its state says. */
struct request {
    struct ptl_msg msg;
    struct mq *mq;
    uint8_t state;       /* enum request_state */
    uint8_t mode;        /* enum completion_mode */
    uint8_t index;       /* for src/mq/match.c: 0 while not indexed */
    bool is_whole;       /* an unexpected eager message that the transport has finished with */
    bool is_handled;     /* an active message whose handler has run */
    bool is_suspect;     /* of being stuck; for src/api */
    bool awaits_payload; /* its sender has buffered it, and only the envelope has come */
    union {
        uint64_t order;  /* among indexed receives */
        uint64_t number; /* among the messages that one sender has buffered */
        uint64_t tick;   /* at which a rendezvous send began */
    };

    struct stage *stage; /* NULL unless the CPU must keep off the buffer */
    alignas(CACHE_LINE) struct list buckets[MATCH_ARRIVAL_INDEXES];
};

static_assert(sizeof(struct request) == 256, "millions may be posted");

static inline struct request *request_of(struct ptl_msg *msg)
{
    return container_of(msg, struct request, msg);
}

static inline struct request *request_at(struct list *link)
{
    return request_of(ptl_msg_of(link));
}
