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
    COMPLETION_DIVIDED, /* a posted receive that mq.divide shares out; queued, once it has ended */
};

/* While a request is not with a transport, msg.link is its place in the queue that its state names.
 */
struct request {
    struct ptl_msg msg;
    struct mq *mq;
    uint8_t state;        /* enum request_state */
    uint8_t mode;         /* enum completion_mode */
    uint8_t index;        /* for mq/match.c: 0 while not indexed */
    bool is_whole;        /* an unexpected eager message that the transport has finished with */
    bool is_handled;      /* an active message whose handler has run */
    bool is_suspect;      /* of being stuck; for core/watchdog.c */
    bool awaits_payload;  /* its sender has buffered it, and only the envelope has come */
    uint8_t long_members; /* LONG_ bits */
    union {
        uint64_t order;  /* among indexed receives */
        uint64_t number; /* among the messages that one sender has buffered */
        uint64_t tick;   /* at which a rendezvous send began */
    };

    struct stage *stage;                 /* NULL unless the CPU must keep off the buffer */
    uint64_t long_capacity, long_length; /* set only where 32 bits fall short */
    alignas(CACHE_LINE) struct list buckets[MATCH_ARRIVAL_INDEXES];
};

enum { LONG_CAPACITY = 1, LONG_LENGTH = 2 };

static_assert(sizeof(struct request) == 256, "millions may be posted");

static inline struct request *request_of(struct ptl_msg *msg)
{
    return container_of(msg, struct request, msg);
}

static inline struct request *request_at(struct list *link)
{
    return request_of(ptl_msg_of(link));
}

static inline uint64_t request_capacity(const struct request *request)
{
    return request->long_members & LONG_CAPACITY ? request->long_capacity : request->msg.capacity;
}

static inline uint64_t request_length(const struct request *request)
{
    return request->long_members & LONG_LENGTH ? request->long_length : request->msg.length;
}

/* After a length past 32 bits, its LONG_ bit must be cleared before another is set. */

static ALWAYS_INLINE void request_set_capacity(struct request *request, uint64_t capacity)
{
    request->msg.capacity = length_saturate(capacity);
    if (unlikely(capacity > UINT32_MAX)) {
        request->long_members |= LONG_CAPACITY;
        request->long_capacity = capacity;
    }
}

static ALWAYS_INLINE void request_set_length(struct request *request, uint64_t length)
{
    request->msg.length = length_saturate(length);
    if (unlikely(length > UINT32_MAX)) {
        request->long_members |= LONG_LENGTH;
        request->long_length = length;
    }
}

/* The bytes that its transport is to move, and those that it has moved. */

static inline uint64_t request_wanted(const struct request *request)
{
    return request->msg.transfer ? request->msg.transfer->wanted : request->msg.wanted;
}

static inline uint64_t request_moved(const struct request *request)
{
    return request->msg.transfer ? request->msg.transfer->moved : request->msg.moved;
}
