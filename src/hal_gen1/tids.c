/* Registering pages with the driver, which pins them and names them to the adapter by TIDs.
 *
 * A registration is freed with its region, unless the cache is on.  The driver tells the cache of
 * pages that are unmapped, but not of those given up with MADV_DONTNEED: hence the cache is
 * optional. */
#include "hal_gen1/context.h"

#include <errno.h>

enum { ENTRY_GROUP = 8 };

/* The context's count includes its eager entries, in whole groups.  Sharers get equal parts of the
 * rest, unless the driver is told not to watch mappings. */
static uint32_t share_of_entries(const struct gen1 *gen1)
{
    const struct hfi1_ctxt_info *info = &gen1->driver.info;
    uint32_t eager = ALIGN_UP(info->egrtids, ENTRY_GROUP);
    uint32_t entries = info->rcvtids > eager ? info->rcvtids - eager : 0;

    return gen1_driver_has(&gen1->driver, HFI1_CAP_TID_UNMAP) ? entries
                                                              : entries / MAX(gen1->sharers, 1);
}

void gen1_tids_init(struct gen1 *gen1, bool cache)
{
    struct gen1_tids *tids = &gen1->tids;

    pool_init(&tids->registrations, sizeof(struct gen1_registration));
    list_init(&tids->busy);
    list_init(&tids->idle);
    tids->entries = share_of_entries(gen1);
    tids->caches = cache && !gen1_driver_has(&gen1->driver, HFI1_CAP_TID_UNMAP);
}

/* Closing the descriptor frees what is still registered. */
void gen1_tids_fini(struct gen1 *gen1)
{
    map_fini(&gen1->tids.cache);
    pool_fini(&gen1->tids.registrations);
}

static struct gen1_registration *registration_of(struct list *link)
{
    return container_of(link, struct gen1_registration, link);
}

void gen1_tids_uncache(struct gen1_tids *tids, struct gen1_registration *registration)
{
    if (registration->key)
        map_remove(&tids->cache, &registration->key);
    registration->key = 0;
}

static void unregister(struct gen1 *gen1, struct gen1_registration *registration)
{
    struct hfi1_tid_info info = { .tidlist = (uintptr_t)registration->tids,
                                  .tidcnt = registration->count };
    int error = gen1_driver_call(&gen1->driver, HFI1_IOCTL_TID_FREE, &info);

    if (error)
        log_warning("%s could not free TIDs: errno %d", gen1->hal.name, error);
    gen1->tids.in_use -= registration->count;
    gen1_tids_uncache(&gen1->tids, registration);
    list_remove(&registration->link);
    pool_put(&gen1->tids.registrations, registration);
}

static uint32_t entry_of(uint32_t tid)
{
    return 2 * tid_pair(tid) + (tid_control(tid) == TID_SECOND);
}

static void drop_invalid(struct gen1 *gen1, struct list *list, const bool *is_invalid)
{
    list_for_each_safe(link, list) {
        struct gen1_registration *registration = registration_of(link);

        for (uint32_t i = 0; i < registration->count; i++) {
            if (is_invalid[entry_of(registration->tids[i])])
                gen1_tids_uncache(&gen1->tids, registration);
        }
        if (!registration->key && !registration->users)
            unregister(gen1, registration);
    }
}

/* Reading the list is what clears the event.  It may name entries that were freed and used again
 * since, which costs a registration and no more. */
static COLD void read_invalidations(struct gen1 *gen1)
{
    uint32_t list[TID_ENTRIES_MAX];
    bool is_invalid[TID_ENTRIES_MAX];
    struct hfi1_tid_info info = { .tidlist = (uintptr_t)list };
    bool unknown = gen1_driver_call(&gen1->driver, HFI1_IOCTL_TID_INVAL_READ, &info) != 0;

    for (uint32_t entry = 0; entry < TID_ENTRIES_MAX; entry++)
        is_invalid[entry] = unknown;
    for (uint32_t i = 0; !unknown && i < info.tidcnt; i++)
        is_invalid[entry_of(list[i])] = true; /* NOLINT(clang-analyzer-core.CallAndMessage) */
    drop_invalid(gen1, &gen1->tids.busy, is_invalid);
    drop_invalid(gen1, &gen1->tids.idle, is_invalid);
}

void gen1_tids_heed_invalidations(struct gen1 *gen1)
{
    if (load_acquire(gen1->events) & HFI1_EVENT_TID_MMU_NOTIFY)
        read_invalidations(gen1);
}

/* Returns 0 or errno.  With no entry free, older drivers succeed and leave the count alone.  If the
 * process has used up its share, they also keep the pages pinned for ever, so they are not asked.
 */
static int update_tids(struct gen1 *gen1, struct gen1_registration *registration, void *pages,
                       uint32_t count)
{
    struct hfi1_tid_info info = { .vaddr = (uintptr_t)pages,
                                  .tidlist = (uintptr_t)registration->tids,
                                  .length = count * HAL_PAGE };

    if (gen1->tids.in_use >= gen1->tids.entries)
        return ENOSPC;
    int error = gen1_driver_call(&gen1->driver, HFI1_IOCTL_TID_UPDATE, &info);

    registration->count = info.tidcnt;
    return error || info.tidcnt ? error : ENOSPC;
}

static void warn_of_lock_limit(struct gen1 *gen1)
{
    if (!gen1->tids.warned)
        log_warning("%s cannot pin one page of a receive buffer, so large messages are copied: "
                    "raise the limit on locked memory (ulimit -l)",
                    gen1->hal.name);
    gen1->tids.warned = true;
}

/* On failure, idle registrations are freed and the call is repeated: they may be using up the
 * entries or the allowance of pinned memory, or may cover the same pages, which older drivers
 * refuse with EFAULT.  A request that exceeds the allowance fails whole, so half of it is tried
 * next. */
static bool register_pages(struct gen1 *gen1, struct gen1_registration *registration, void *pages,
                           uint32_t count)
{
    struct gen1_tids *tids = &gen1->tids;
    int error;

    while ((error = update_tids(gen1, registration, pages, count))) {
        if (!list_is_empty(&tids->idle) &&
            (error == ENOSPC || error == ENOMEM || error == EFAULT)) {
            do
                unregister(gen1, registration_of(tids->idle.next));
            while (error == EFAULT && !list_is_empty(&tids->idle));
        } else if (error == ENOMEM && count > 1) {
            count /= 2;
        } else {
            if (error == ENOMEM && list_is_empty(&tids->busy))
                warn_of_lock_limit(gen1);
            return false;
        }
    }
    return true;
}

static uint32_t count_pages(const struct gen1_registration *registration)
{
    uint32_t bytes = 0;

    for (uint32_t i = 0; i < registration->count; i++)
        bytes += hal_tid_bytes(registration->tids[i]);
    return bytes / HAL_PAGE;
}

struct gen1_registration *gen1_tids_get(struct gen1 *gen1, void *pages, uint32_t count)
{
    struct gen1_tids *tids = &gen1->tids;
    struct gen1_registration *registration;

    count = MIN(count, MIN(tids->entries, REGION_PAGES));
    gen1_tids_heed_invalidations(gen1);
    uint64_t key = (uintptr_t)pages | count, *cached = map_find(&tids->cache, key);

    if (cached) {
        registration = container_of(cached, struct gen1_registration, key);
        registration->users++;
        list_move(&tids->busy, &registration->link);
        return registration;
    }
    registration = pool_get(&tids->registrations);
    if (!registration)
        return NULL;
    if (!register_pages(gen1, registration, pages, count)) {
        pool_put(&tids->registrations, registration);
        return NULL;
    }
    tids->in_use += registration->count;
    registration->users = 1;
    registration->key = key;
    list_append(&tids->busy, &registration->link);
    /* A partial registration is not cached, or later regions on these pages would be as short. */
    if (!tids->caches || count_pages(registration) < count ||
        !map_add(&tids->cache, &registration->key))
        registration->key = 0;
    return registration;
}

void gen1_tids_put(struct gen1 *gen1, struct gen1_registration *registration)
{
    if (--registration->users)
        return;
    if (registration->key)
        list_move(&gen1->tids.idle, &registration->link);
    else
        unregister(gen1, registration);
}
