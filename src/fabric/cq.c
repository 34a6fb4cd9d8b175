/* Completion queues.  They grow as needed, and so never overrun. */
#include "fabric/unsupported.h"
#include "fabric/waitable.h"

#include <stdlib.h>

static struct cq *cq_of(struct fid_cq *fid)
{
    return container_of(fid, struct cq, fid);
}

static struct completion *first_completion(struct cq *cq)
{
    return list_is_empty(&cq->completions)
               ? NULL
               : container_of(cq->completions.next, struct completion, link);
}

static void drop_first_completion(struct cq *cq)
{
    free(container_of(list_pop(&cq->completions), struct completion, link));
    if (list_is_empty(&cq->completions)) {
        store_release(&cq->has_completions, false);
        signal_lower(&cq->waitable.signal);
    }
}

/* Returns whether an error is next. */
static NOINLINE bool read_queued(struct reader *reader)
{
    struct cq *cq = reader->cq;
    struct completion *completion;

    pthread_mutex_lock(&cq->waitable.signal.mutex);
    while ((completion = first_completion(cq)) && !completion->error && reader->room) {
        reader_put(reader, &completion->entry);
        if (reader->next_source)
            *reader->next_source++ = completion->source;
        drop_first_completion(cq);
    }
    bool is_error_next = completion && completion->error;

    pthread_mutex_unlock(&cq->waitable.signal.mutex);
    return is_error_next;
}

/* A pass is left out only if completions are waiting for this very reader. */
static ALWAYS_INLINE void read_source(struct fabric_ep *ep, struct reader *reader)
{
    struct endpoint *core = &ep->core;
    size_t room = reader->room;

    lock_acquire(&core->lock);
    harvest_for(ep, reader);
    if (reader->room != room) {
        fabric_ep_unlock(ep);
        return;
    }
    unsigned done = ep_progress(core);

    if (!done && list_is_empty(&core->mq.completed)) {
        ep_unlock_idle(core);
        return;
    }
    if (likely(room))
        harvest_for(ep, reader);
    else
        harvest_all(ep);
    fabric_ep_unlock(ep);
}

/* The sources take turns to be first, so that a busy one starves no other. */
static NOINLINE void read_sources(struct waitable *waitable, struct reader *reader)
{
    unsigned count = waitable->source_count;

    for (unsigned i = 0; i < count; i++)
        read_source(waitable->sources[(reader->cq->turn + i) % count], reader);
    reader->cq->turn++;
}

static ALWAYS_INLINE ssize_t read_completions(struct cq *cq, void *entries, size_t count,
                                              fi_addr_t *sources)
{
    struct reader reader = { cq, entries, sources, count };

    if (unlikely(!entries && count))
        return -FI_EINVAL;
    lock_acquire(&cq->waitable.lock);
    if (likely(cq->waitable.source_count == 1))
        read_source(cq->waitable.sources[0], &reader);
    else
        read_sources(&cq->waitable, &reader);
    lock_release(&cq->waitable.lock);
    bool has_queued = load_acquire(&cq->has_completions);
    bool is_error_next = unlikely(has_queued) && read_queued(&reader);

    if (reader.room != count)
        return (ssize_t)(count - reader.room);
    return is_error_next ? -FI_EAVAIL : has_queued && !count ? 0 : -FI_EAGAIN;
}

static FLATTEN ssize_t cq_read(struct fid_cq *fid, void *entries, size_t count)
{
    return read_completions(cq_of(fid), entries, count, NULL);
}

static ssize_t cq_read_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources)
{
    return read_completions(cq_of(fid), entries, count, sources);
}

/* From version 1.20 on, the user's struct ends with the source's address. */
static void fill_error(const struct cq *cq, const struct completion *completion,
                       struct fi_cq_err_entry *error)
{
    uint32_t version = cq->domain->fabric->fid.api_version;

    memcpy(error, &completion->entry, sizeof(completion->entry));
    error->olen = completion->overflow;
    error->err = fabric_errno(completion->error);
    error->prov_errno = completion->error;
    if (version < FI_VERSION(1, 5) || !error->err_data_size)
        error->err_data = NULL;
    if (version >= FI_VERSION(1, 5))
        error->err_data_size = 0;
    if (version >= FI_VERSION(1, 20))
        memcpy(&error->err_data_size + 1, &completion->source, sizeof(completion->source));
}

static ssize_t cq_read_error(struct fid_cq *fid, struct fi_cq_err_entry *error, uint64_t flags)
{
    struct cq *cq = cq_of(fid);

    (void)flags;
    if (!error)
        return -FI_EINVAL;
    pthread_mutex_lock(&cq->waitable.signal.mutex);
    struct completion *completion = first_completion(cq);
    bool is_found = completion && completion->error;

    if (is_found) {
        fill_error(cq, completion, error);
        drop_first_completion(cq);
    }
    pthread_mutex_unlock(&cq->waitable.signal.mutex);
    return is_found ? 1 : -FI_EAGAIN;
}

struct cq_wait {
    struct cq *cq;
    uint64_t signals; /* that had been taken when it began */
    bool is_signalled;
};

static bool has_news(void *subject)
{
    struct cq_wait *wait = subject;
    struct cq *cq = wait->cq;

    if (first_completion(cq))
        return true;
    wait->is_signalled = load_relaxed(&cq->signals) != wait->signals;
    store_relaxed(&cq->signals_taken, load_relaxed(&cq->signals));
    signal_lower(&cq->waitable.signal);
    return wait->is_signalled;
}

/* A threshold is only a hint, which this does not take. */
static ssize_t cq_wait_from(struct fid_cq *fid, void *entries, size_t count, fi_addr_t *sources,
                            const void *threshold, int timeout)
{
    struct cq *cq = cq_of(fid);
    struct cq_wait wait = { cq, load_relaxed(&cq->signals_taken), false };
    uint64_t deadline = signal_deadline(timeout);
    ssize_t result;

    (void)threshold;
    do
        result = cq_read_from(fid, entries, count, sources);
    while (result == -FI_EAGAIN && !wait.is_signalled &&
           waitable_await(&cq->waitable, has_news, &wait, deadline));
    return result;
}

static ssize_t cq_wait(struct fid_cq *fid, void *entries, size_t count, const void *threshold,
                       int timeout)
{
    return cq_wait_from(fid, entries, count, NULL, threshold, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
    struct cq *cq = cq_of(fid);

    pthread_mutex_lock(&cq->waitable.signal.mutex);
    atomic_fetch_add(&cq->signals, 1);
    signal_raise(&cq->waitable.signal);
    pthread_mutex_unlock(&cq->waitable.signal.mutex);
    return 0;
}

int cq_try_wait(struct fid *fid)
{
    struct cq *cq = container_of(fid, struct cq, fid.fid);
    struct cq_wait wait = { cq, load_relaxed(&cq->signals_taken), false };

    waitable_progress(&cq->waitable);
    if (signal_await(&cq->waitable.signal, has_news, &wait, 0))
        return -FI_EAGAIN;
    waitable_hand_over(&cq->waitable);
    return 0;
}

static const char *cq_describe_error(struct fid_cq *fid, int error, const void *data, char *text,
                                     size_t size)
{
    (void)fid, (void)data;
    return fabric_strerror(error, text, size);
}

static int cq_control(struct fid *fid, int command, void *argument)
{
    return signal_control(&container_of(fid, struct cq, fid.fid)->waitable.signal, command,
                          argument);
}

static int cq_close(struct fid *fid)
{
    struct cq *cq = container_of(fid, struct cq, fid.fid);

    if (waitable_has_sources(&cq->waitable))
        return -FI_EBUSY;
    list_for_each_safe(at, &cq->completions)
        free(container_of(at, struct completion, link));
    waitable_fini(&cq->waitable);
    cq->domain->users--;
    free(cq);
    return 0;
}

static struct fi_ops cq_fid_ops = FID_OPS(cq_close, fid_no_bind, cq_control);

static struct fi_ops_cq cq_ops = {
    sizeof(cq_ops), cq_read,      cq_read_from, cq_read_error,
    cq_wait,        cq_wait_from, cq_signal,    cq_describe_error,
};

int cq_open(struct fid_domain *parent, struct fi_cq_attr *attr, struct fid_cq **out, void *context)
{
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };

    if (!attr || !out || (unsigned)attr->format >= ARRAY_SIZE(entry_sizes))
        return -FI_EINVAL;
    if (attr->flags & ~FI_AFFINITY)
        return -FI_EBADFLAGS;
    struct cq *cq = calloc(1, sizeof(*cq));
    int error = cq ? waitable_init(&cq->waitable, attr->wait_obj) : -FI_ENOMEM;

    if (error) {
        free(cq);
        return error;
    }
    cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq_ops };
    cq->domain = domain_of(parent);
    cq->entry_size = entry_sizes[attr->format];
    list_init(&cq->completions);
    cq->domain->users++;
    *out = &cq->fid;
    return 0;
}
