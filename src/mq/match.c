#include "mq/match.h"

#include <stdlib.h>
#include <sys/mman.h>

enum {
    SCAN_LIMIT = 12,
    NEIGHBOUR_BITS = 6,
    INDEX_OTHERS = MATCH_RECEIVE_INDEXES + 1,
    LOOK_AHEAD = 8,
    HUGE_PAGE = 2 * MIB,
    REBUILD_COST = 8, /* of indexing a message, in steps of a scan */
};

static struct request *request_in_bucket(struct list *link, unsigned slot)
{
    return container_of(link - slot, struct request, buckets);
}

static bool selector_equals(struct selector a, struct selector b)
{
    return a.low == b.low && a.high == b.high && a.by_source == b.by_source;
}

/* Multiplicative, word by word, so that tags that count upward seldom collide.  The lowest bits
 * only pick among neighbouring buckets, so that such tags also stay within the cache.  The hash's
 * top bits shuffle those, and its next pick the neighbourhood.  A larger table splits buckets and
 * never merges them, which keeps each in order of age. */
static struct list *index_bucket(const struct match_index *index, const struct peer *source,
                                 uint64_t low, uint32_t high)
{
    low &= index->selector.low;
    uint64_t hash =
        ((uint32_t)low >> NEIGHBOUR_BITS) * UINT64_C(0x5678dde6e5fd29f1) +
        (low >> 32) * UINT64_C(0x6a09e667f3bcc909) +
        (high & index->selector.high) * UINT64_C(0xbb67ae8584caa73b) +
        (index->selector.by_source ? (uintptr_t)source * UINT64_C(0x3c6ef372fe94f82b) : 0);
    uint64_t neighbour = (low ^ hash >> (64 - NEIGHBOUR_BITS)) % (1 << NEIGHBOUR_BITS);
    /* In two shifts, since one could be of 64 bits. */
    uint64_t neighbourhood = hash << NEIGHBOUR_BITS >> 32 >> (32 + NEIGHBOUR_BITS - index->bits);

    return &index->buckets[index->bits ? neighbourhood << NEIGHBOUR_BITS | neighbour : 0];
}

static struct list *bucket_of(const struct match_index *index, const struct request *request)
{
    const struct ptl_msg *msg = &request->msg;

    return index_bucket(index, msg->peer, msg->tag.low, msg->tag.high);
}

static void index_link(struct match_index *index, struct request *request, unsigned slot)
{
    list_append(bucket_of(index, request), &request->buckets[slot]);
}

/* A deep queue outgrows the cache, so misses are started early wherever the next entry is known.
 * This starts them for the buckets of the entry at @at, and for the entry at @beyond. */
static void prefetch_entries(const struct match_index *indexes, unsigned count, struct list *at,
                             struct list *beyond)
{
    for (unsigned i = 0; i < count; i++)
        prefetch_for_write(bucket_of(&indexes[i], request_at(at)));
    for (size_t offset = 0; offset < sizeof(struct request); offset += CACHE_LINE)
        prefetch_for_write((char *)request_at(beyond) + offset);
    atomic_signal_fence(memory_order_seq_cst); /* or GCC drops the call, as having no effect */
}

/* Keeps @scout, which starts at the first entry of @list, ahead of a walk that indexes it. */
static struct list *scout_ahead(const struct match_index *indexes, unsigned count,
                                struct list *list, struct list *scout)
{
    for (unsigned steps = scout == list->next ? LOOK_AHEAD : 1; steps && scout->next != list;
         steps--, scout = scout->next)
        prefetch_entries(indexes, count, scout, scout->next);
    return scout;
}

/* Once the newest entry of @list has matched, the one before it is likely to be next. */
static void expect_older(const struct match_index *indexes, unsigned count, struct list *list)
{
    if (list->prev->prev != list)
        prefetch_entries(indexes, count, list->prev, list->prev->prev);
}

static void index_init(struct match_index *index)
{
    *index = (struct match_index){ .buckets = &index->only_bucket };
    list_init(&index->only_bucket);
}

static void index_clear(struct match_index *index)
{
    if (index->bits)
        free(index->buckets);
    index_init(index);
}

/* A large table is visited at random, and in small pages each visit would miss the TLB too. */
static struct list *allocate_buckets(uint32_t bits)
{
    size_t size = sizeof(struct list) << bits;

    if (size < HUGE_PAGE)
        return malloc(size);
    struct list *buckets = aligned_alloc(HUGE_PAGE, size);

    if (buckets)
        madvise(buckets, size, MADV_HUGEPAGE);
    return buckets;
}

/* Makes room for @count entries.  Without memory the index stays as it is, only slower. */
static void index_reserve(struct match_index *index, uint64_t count, unsigned slot)
{
    struct list *old = index->buckets;
    uint32_t old_bits = index->bits, bits = MAX(old_bits, NEIGHBOUR_BITS);

    if (2 * count <= UINT64_C(1) << old_bits)
        return;
    while (bits < 30 && UINT64_C(1) << bits < 2 * count)
        bits++;
    struct list *buckets = bits > old_bits ? allocate_buckets(bits) : NULL;

    if (!buckets)
        return;
    size_t left = (size_t)1 << bits;

    do
        list_init(&buckets[--left]);
    while (left);
    index->buckets = buckets;
    index->bits = bits;
    for (size_t i = 0; i < (size_t)1 << old_bits; i++) {
        while (!list_is_empty(&old[i]))
            index_link(index, request_in_bucket(list_pop(&old[i]), slot), slot);
    }
    if (old_bits)
        free(old);
}

static void index_add(struct match_index *index, struct request *request, unsigned slot)
{
    index_reserve(index, ++index->count, slot);
    index_link(index, request, slot);
}

static void index_remove(struct match_index *index, struct request *request, unsigned slot)
{
    list_remove(&request->buckets[slot]);
    index->count--;
}

void receive_queue_init(struct receive_queue *queue)
{
    *queue = (struct receive_queue){ 0 };
    list_init(&queue->fresh);
    list_init(&queue->indexed);
    list_init(&queue->others);
    for (unsigned i = 0; i < MATCH_RECEIVE_INDEXES; i++)
        index_init(&queue->indexes[i]);
}

void receive_queue_fini(struct receive_queue *queue)
{
    for (unsigned i = 0; i < MATCH_RECEIVE_INDEXES; i++)
        index_clear(&queue->indexes[i]);
}

/* The index that @selector has, or else an empty one, which it is given; or else NULL. */
static struct match_index *receive_index_for(struct receive_queue *queue, struct selector selector)
{
    struct match_index *empty = NULL;

    for (unsigned i = 0; i < queue->indexes_used; i++) {
        if (selector_equals(queue->indexes[i].selector, selector))
            return &queue->indexes[i];
        if (!queue->indexes[i].count)
            empty = &queue->indexes[i];
    }
    if (!empty && queue->indexes_used < MATCH_RECEIVE_INDEXES)
        empty = &queue->indexes[queue->indexes_used++];
    if (empty)
        empty->selector = selector;
    return empty;
}

static void index_fresh_receives(struct receive_queue *queue)
{
    struct list *scout = queue->fresh.next;

    list_for_each(at, &queue->fresh) {
        struct request *receive = request_at(at);
        const struct ptl_msg *msg = &receive->msg;
        struct selector selector = { msg->selector.low, msg->selector.high, msg->peer != NULL };
        struct match_index *index = receive_index_for(queue, selector);

        scout = scout_ahead(queue->indexes, queue->indexes_used, &queue->fresh, scout);
        receive->order = queue->next_order++;
        receive->index = index ? 1 + (index - queue->indexes) : INDEX_OTHERS;
        if (index)
            index_add(index, receive, 0);
        else
            list_append(&queue->others, &receive->buckets[0]);
    }
    list_splice(&queue->indexed, &queue->fresh);
}

/* The first receive in @bucket that accepts the message, if it is older than @best; else @best. */
static struct request *older_receive(struct list *bucket, struct request *best, struct peer *source,
                                     struct envelope envelope)
{
    list_for_each(at, bucket) {
        struct request *receive = request_in_bucket(at, 0);

        if (best && best->order < receive->order)
            break;
        if (receive_accepts(receive, source, envelope))
            return receive;
    }
    return best;
}

static struct request *find_indexed_receive(struct receive_queue *queue, struct peer *source,
                                            struct envelope envelope)
{
    struct request *best = NULL;

    for (unsigned i = 0; i < queue->indexes_used; i++) {
        struct list *bucket = index_bucket(&queue->indexes[i], source, envelope.low, envelope.high);

        best = older_receive(bucket, best, source, envelope);
    }
    return older_receive(&queue->others, best, source, envelope);
}

struct request *receive_queue_search(struct receive_queue *queue, struct peer *source,
                                     struct envelope envelope)
{
    struct request *receive = find_indexed_receive(queue, source, envelope);
    unsigned scanned = 0;

    if (receive)
        return receive;
    list_for_each(at, &queue->fresh) {
        if (receive_accepts(request_at(at), source, envelope))
            return request_at(at);
        if (++scanned == SCAN_LIMIT) {
            index_fresh_receives(queue);
            return find_indexed_receive(queue, source, envelope);
        }
    }
    return NULL;
}

void receive_queue_remove(struct receive_queue *queue, struct request *receive)
{
    bool was_newest = receive->msg.link.next == &queue->indexed;

    list_remove(&receive->msg.link);
    if (was_newest)
        expect_older(queue->indexes, queue->indexes_used, &queue->indexed);
    if (receive->index == INDEX_OTHERS)
        list_remove(&receive->buckets[0]);
    else if (receive->index)
        index_remove(&queue->indexes[receive->index - 1], receive, 0);
    receive->index = 0;
    if (list_is_empty(&queue->indexed))
        queue->indexes_used = 0;
}

void arrival_queue_init(struct arrival_queue *queue)
{
    *queue = (struct arrival_queue){ 0 };
    list_init(&queue->fresh);
    list_init(&queue->indexed);
    for (unsigned i = 0; i < MATCH_ARRIVAL_INDEXES; i++)
        index_init(&queue->indexes[i]);
}

void arrival_queue_fini(struct arrival_queue *queue)
{
    for (unsigned i = 0; i < MATCH_ARRIVAL_INDEXES; i++)
        index_clear(&queue->indexes[i]);
}

static bool message_fits(const struct request *message, const struct pattern *pattern)
{
    const struct ptl_msg *msg = &message->msg;

    return !((msg->tag.low ^ pattern->low) & pattern->low_mask) &&
           !((msg->tag.high ^ pattern->high) & pattern->high_mask) &&
           (!pattern->source || pattern->source == msg->peer);
}

/* Compares messages of @list until one fits or @steps, which it counts down, run out. */
static struct request *scan_messages(struct list *list, const struct pattern *pattern,
                                     uint64_t *steps)
{
    for (struct list *at = list->next; at != list && *steps; at = at->next, --*steps) {
        if (message_fits(request_at(at), pattern))
            return request_at(at);
    }
    return NULL;
}

/* The index that @selector has, or one built for it.  It takes the least recently used from another
 * only once scanning has cost as much as that would, so that many selectors do not thrash. */
static struct match_index *arrival_index_for(struct arrival_queue *queue, struct selector selector)
{
    struct match_index *index = queue->indexes;

    for (unsigned i = 0; i < queue->indexes_used; i++) {
        if (selector_equals(queue->indexes[i].selector, selector))
            return &queue->indexes[i];
        if (queue->indexes[i].last_used < index->last_used)
            index = &queue->indexes[i];
    }
    if (queue->indexes_used < MATCH_ARRIVAL_INDEXES)
        index = &queue->indexes[queue->indexes_used++];
    else if (queue->steps_scanned >= REBUILD_COST * queue->indexed_count)
        index_clear(index);
    else
        return NULL;
    queue->steps_scanned = 0;
    index->selector = selector;
    index_reserve(index, queue->indexed_count, index - queue->indexes);
    struct list *scout = queue->indexed.next;

    list_for_each(at, &queue->indexed) {
        scout = scout_ahead(index, 1, &queue->indexed, scout);
        index_add(index, request_at(at), index - queue->indexes);
    }
    return index;
}

static struct request *find_indexed_message(struct arrival_queue *queue,
                                            const struct pattern *pattern)
{
    if (list_is_empty(&queue->indexed))
        return NULL;
    if (message_fits(request_at(queue->indexed.next), pattern))
        return request_at(queue->indexed.next);

    struct selector selector = { pattern->low_mask, pattern->high_mask, pattern->source != NULL };
    struct match_index *index = arrival_index_for(queue, selector);

    if (!index) {
        uint64_t steps = queue->indexed_count;
        struct request *message = scan_messages(&queue->indexed, pattern, &steps);

        queue->steps_scanned += queue->indexed_count - steps;
        return message;
    }
    struct list *bucket = index_bucket(index, pattern->source, pattern->low, pattern->high);

    index->last_used = ++queue->lookups;
    list_for_each(at, bucket) {
        struct request *message = request_in_bucket(at, index - queue->indexes);

        if (message_fits(message, pattern))
            return message;
    }
    return NULL;
}

static void index_fresh_messages(struct arrival_queue *queue)
{
    struct list *scout = queue->fresh.next;

    list_for_each(at, &queue->fresh) {
        scout = scout_ahead(queue->indexes, queue->indexes_used, &queue->fresh, scout);
        request_at(at)->index = 1;
        queue->indexed_count++;
        for (unsigned i = 0; i < queue->indexes_used; i++)
            index_add(&queue->indexes[i], request_at(at), i);
    }
    list_splice(&queue->indexed, &queue->fresh);
}

struct request *arrival_queue_find(struct arrival_queue *queue, const struct pattern *pattern)
{
    struct request *message = find_indexed_message(queue, pattern);
    uint64_t steps = SCAN_LIMIT;

    if (!message)
        message = scan_messages(&queue->fresh, pattern, &steps);
    if (message || steps)
        return message;
    index_fresh_messages(queue);
    return find_indexed_message(queue, pattern);
}

void arrival_queue_remove(struct arrival_queue *queue, struct request *message)
{
    bool was_newest = message->msg.link.next == &queue->indexed;

    list_remove(&message->msg.link);
    if (!message->index)
        return;
    if (was_newest)
        expect_older(queue->indexes, queue->indexes_used, &queue->indexed);
    message->index = 0;
    for (unsigned i = 0; i < queue->indexes_used; i++)
        index_remove(&queue->indexes[i], message, i);
    if (!--queue->indexed_count)
        queue->indexes_used = 0;
}
