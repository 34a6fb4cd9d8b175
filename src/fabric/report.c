#include "fabric/report.h"

#include "fabric/remote.h"

#include <stdlib.h>

void counter_add(struct counter *counter, bool is_error, uint64_t amount)
{
    struct signal *signal = &counter->waitable.signal;

    pthread_mutex_lock(&signal->mutex);
    atomic_fetch_add(is_error ? &counter->errors : &counter->value, amount);
    signal_raise(signal);
    pthread_mutex_unlock(&signal->mutex);
}

bool report_reserve(struct fabric_ep *ep)
{
    if (!ep->spare)
        ep->spare = malloc(sizeof(*ep->spare));
    return ep->spare != NULL;
}

fi_addr_t report_source(struct fabric_ep *ep, const struct peer *peer)
{
    if (!peer || !ep->av || !(ep->caps & FI_SOURCE))
        return FI_ADDR_NOTAVAIL;
    const struct remote *remote = remote_of(peer);

    return remote && remote->address != FI_ADDR_NOTAVAIL ? remote->address
                                                         : address_find(&ep->av->table, peer->epid);
}

void report_queue(struct fabric_ep *ep, struct cq *cq, struct completion completion,
                  const struct peer *source)
{
    if (!cq || !(completion.error || completion.entry.flags & FI_COMPLETION))
        return;
    struct completion *queued = ep->spare;
    struct signal *signal = &cq->waitable.signal;

    ep->spare = NULL;
    *queued = completion;
    queued->entry.flags &= ~FI_COMPLETION;
    queued->source = report_source(ep, source);
    pthread_mutex_lock(&signal->mutex);
    list_append(&cq->completions, &queued->link);
    store_release(&cq->has_completions, true);
    signal_raise(signal);
    pthread_mutex_unlock(&signal->mutex);
}
