/* Turning the core's completed requests into completions.  Callers hold the endpoint's lock.
 *
 * Requests stay in the core's list until somebody reads a queue or a counter, and most then go
 * straight to that reader's array.  Only while a caller sleeps, or is away, are they harvested as
 * they end. */
#pragma once

#include "core/completion.h"
#include "fabric/operation.h"
#include "fabric/report.h"

/* A call of fi_cq_read() under way. */
struct reader {
    struct cq *cq;
    uint8_t *next;
    fi_addr_t *next_source; /* or NULL */
    size_t room;
};

/* Queues all completions, as far as there is memory.  Returns how many requests it has ended. */
unsigned harvest_all(struct fabric_ep *ep);

/* The same, but that those for @reader go to it while nothing is queued before them.  It may stop
 * once the reader is full. */
void harvest_for(struct fabric_ep *ep, struct reader *reader);

/* The completion of a receive that has ended, or of a message that a peek has found. */
struct fi_cq_tagged_entry harvest_describe_message(const struct request *request, uint64_t flags);

static ALWAYS_INLINE void reader_put(struct reader *reader, const struct fi_cq_tagged_entry *entry)
{
    struct fi_cq_tagged_entry *to = (void *)reader->next;
    size_t size = reader->cq->entry_size;

    to->op_context = entry->op_context;
    if (size >= sizeof(struct fi_cq_msg_entry)) {
        to->flags = entry->flags & ~FI_COMPLETION;
        to->len = entry->len;
    }
    if (size >= sizeof(struct fi_cq_data_entry)) {
        to->buf = entry->buf;
        to->data = entry->data;
    }
    if (size >= sizeof(struct fi_cq_tagged_entry))
        to->tag = entry->tag;
    reader->next += size;
    reader->room--;
}

/* Releases the lock after a call that may have ended a request. */
static ALWAYS_INLINE void fabric_ep_unlock(struct fabric_ep *ep)
{
    if (unlikely(ep->core.watchers))
        harvest_all(ep);
    ep_unlock(&ep->core);
}

/* For struct front_end. */
unsigned harvest_serve(struct endpoint *core);
