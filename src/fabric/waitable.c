#include "fabric/waitable.h"

#include "base/system.h"

#include <stdlib.h>

#define POLLING_TIME MILLISECOND

int waitable_init(struct waitable *waitable, enum fi_wait_obj kind)
{
    *waitable = (struct waitable){ .watchers = kind == FI_WAIT_FD };
    int error = signal_init(&waitable->signal, kind);

    if (!error)
        lock_init(&waitable->lock);
    return error;
}

void waitable_fini(struct waitable *waitable)
{
    signal_fini(&waitable->signal);
    lock_fini(&waitable->lock);
    free(waitable->sources);
}

bool waitable_has_sources(struct waitable *waitable)
{
    lock_visit(&waitable->lock);
    bool has_sources = waitable->source_count;

    lock_release(&waitable->lock);
    return has_sources;
}

static void add_watchers(struct fabric_ep *ep, int count)
{
    lock_visit(&ep->core.lock);
    ep->core.watchers += count;
    fabric_ep_unlock(ep);
}

static unsigned find_source(const struct waitable *waitable, const struct fabric_ep *ep)
{
    unsigned at = 0;

    while (at < waitable->source_count && waitable->sources[at] != ep)
        at++;
    return at;
}

static bool append_source(struct waitable *waitable, struct fabric_ep *ep)
{
    struct fabric_ep **sources =
        reallocarray(waitable->sources, waitable->source_count + 1, sizeof(*sources));

    if (!sources)
        return false;
    waitable->sources = sources;
    sources[waitable->source_count++] = ep;
    add_watchers(ep, (int)waitable->watchers);
    return true;
}

bool waitable_add_source(struct waitable *waitable, struct fabric_ep *ep)
{
    lock_visit(&waitable->lock);
    bool is_added =
        find_source(waitable, ep) < waitable->source_count || append_source(waitable, ep);

    lock_release(&waitable->lock);
    return is_added;
}

void waitable_remove_source(struct waitable *waitable, struct fabric_ep *ep)
{
    lock_visit(&waitable->lock);
    unsigned at = find_source(waitable, ep);

    if (at < waitable->source_count) {
        waitable->sources[at] = waitable->sources[--waitable->source_count];
        add_watchers(ep, -(int)waitable->watchers);
    }
    lock_release(&waitable->lock);
}

void waitable_progress(struct waitable *waitable)
{
    lock_acquire(&waitable->lock);
    for (unsigned i = 0; i < waitable->source_count; i++) {
        struct fabric_ep *ep = waitable->sources[i];

        lock_acquire(&ep->core.lock);
        unsigned done = ep_progress(&ep->core);

        if (done + harvest_all(ep))
            ep_unlock(&ep->core);
        else
            ep_unlock_idle(&ep->core);
    }
    lock_release(&waitable->lock);
}

static void summon_sources(const struct waitable *waitable)
{
    for (unsigned i = 0; i < waitable->source_count; i++)
        ep_hand_over(&waitable->sources[i]->core);
}

void waitable_hand_over(struct waitable *waitable)
{
    lock_acquire(&waitable->lock);
    summon_sources(waitable);
    lock_release(&waitable->lock);
}

static void count_sleeper(struct waitable *waitable, int sign)
{
    lock_acquire(&waitable->lock);
    waitable->watchers += sign;
    for (unsigned i = 0; i < waitable->source_count; i++)
        add_watchers(waitable->sources[i], sign);
    if (sign > 0)
        summon_sources(waitable);
    lock_release(&waitable->lock);
}

bool waitable_await(struct waitable *waitable, bool (*is_over)(void *subject), void *subject,
                    uint64_t deadline)
{
    uint64_t start = clock_now(), now;

    do {
        waitable_progress(waitable);
        if (signal_await(&waitable->signal, is_over, subject, 0))
            return true;
        now = clock_now();
    } while (now < MIN(start + POLLING_TIME, deadline));
    if (now >= deadline)
        return false;
    count_sleeper(waitable, +1);
    bool over = signal_await(&waitable->signal, is_over, subject, deadline);

    count_sleeper(waitable, -1);
    return over;
}
