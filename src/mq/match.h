/* The two queues of matching: receives that wait for a message, and messages that wait for a
 * receive.
 *
 * Entries start in a plain list, `fresh`, whose first few are simply compared.  Only when that
 * fails do they move to `indexed`, so that all of those are older than all that are fresh.  An
 * index is a hash table for one selector: the tag bits that it compares, and whether it names a
 * source. */
#pragma once

#include "mq/request.h"

enum { MATCH_RECEIVE_INDEXES = 8 };

struct selector {
    uint64_t low;
    uint32_t high;
    bool by_source;
};

/* What a receive or a probe asks for. */
struct pattern {
    struct peer *source; /* NULL for any */
    uint64_t low, low_mask;
    uint32_t high, high_mask;
    enum message_kind kind; /* tagged or untagged */
};

struct match_index {
    struct selector selector;
    struct list *buckets; /* each in order of age; &only_bucket until memory is found for more */
    struct list only_bucket;
    uint32_t bits, count;
    uint64_t last_used;
};

/* A receive is in the index of its own selector, and the oldest candidate of all indexes wins. */
struct receive_queue {
    struct list fresh, indexed;
    struct list others; /* indexed receives whose selector found no free index */
    uint64_t next_order;
    unsigned indexes_used; /* those from here on are empty */
    struct match_index indexes[MATCH_RECEIVE_INDEXES];
};

/* A message is in every index, one for each selector that receives have lately used. */
struct arrival_queue {
    struct list fresh, indexed;
    uint64_t indexed_count;
    uint64_t lookups;
    uint64_t steps_scanned; /* for want of an index, since one was last given to a new selector */
    unsigned indexes_used;
    struct match_index indexes[MATCH_ARRIVAL_INDEXES];
};

void receive_queue_init(struct receive_queue *queue);
void receive_queue_fini(struct receive_queue *queue);
void receive_queue_remove(struct receive_queue *queue, struct request *receive);
struct request *receive_queue_search(struct receive_queue *queue, struct peer *source,
                                     struct envelope envelope);

void arrival_queue_init(struct arrival_queue *queue);
void arrival_queue_fini(struct arrival_queue *queue);
void arrival_queue_remove(struct arrival_queue *queue, struct request *message);

/* The oldest message that fits @pattern, or NULL.  It stays in the queue. */
struct request *arrival_queue_find(struct arrival_queue *queue, const struct pattern *pattern);

static inline bool arrival_queue_is_empty(const struct arrival_queue *queue)
{
    return list_is_empty(&queue->fresh) && list_is_empty(&queue->indexed);
}

static ALWAYS_INLINE bool receive_accepts(const struct request *receive, const struct peer *source,
                                          struct envelope envelope)
{
    const struct ptl_msg *msg = &receive->msg;
    uint64_t differences = ((msg->tag.low ^ envelope.low) & msg->selector.low) |
                           ((msg->tag.high ^ envelope.high) & msg->selector.high);

    return !differences && (!msg->peer || msg->peer == source);
}

/* The oldest receive of all, if it accepts the message and is first in `fresh`; else NULL. */
static ALWAYS_INLINE struct request *
receive_queue_head(struct receive_queue *queue, struct peer *source, struct envelope envelope)
{
    if (unlikely(!list_is_empty(&queue->indexed)) || unlikely(list_is_empty(&queue->fresh)))
        return NULL;
    struct request *head = request_at(queue->fresh.next);

    return likely(receive_accepts(head, source, envelope)) ? head : NULL;
}
