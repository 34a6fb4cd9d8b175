#include "api/library.h"

#include "api/delivery.h"
#include "base/system.h"

#include <stdio.h>
#include <stdlib.h>

#define FINALIZE_GRACE SECOND
#define EXIT_GRACE (250 * MILLISECOND)

struct host_name {
    uint64_t nid;
    char name[];
};

/* A search takes endpoints' locks, and a handler searches while it holds one.  So the mutex is
 * never held while another is taken: a search is counted instead, and removals wait for it. */
static struct {
    pthread_mutex_t mutex;
    pthread_once_t once;
    _Atomic unsigned users;
    unsigned searches;
    struct list endpoints;
    struct map host_names;
} library = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
    .once = PTHREAD_ONCE_INIT,
    .endpoints = { &library.endpoints, &library.endpoints },
};

static void lock_library(void)
{
    pthread_mutex_lock(&library.mutex);
}

static void unlock_library(void)
{
    pthread_mutex_unlock(&library.mutex);
}

static void lock_library_to_remove(void)
{
    for (lock_library(); library.searches; lock_library()) {
        unlock_library();
        fd_wait(NULL, 0, 10 * MICROSECOND);
    }
}

static void forget_endpoints_in_child(void)
{
    list_init(&library.endpoints);
    library.searches = 0;
    unlock_library();
}

static void watch_forks(void)
{
    pthread_atfork(lock_library, unlock_library, forget_endpoints_in_child);
}

static struct psm2_ep *ep_at(struct list *link)
{
    return container_of(link, struct psm2_ep, in_library);
}

bool library_is_started(void)
{
    return atomic_load(&library.users);
}

void library_add(struct psm2_ep *ep)
{
    lock_library();
    list_append(&library.endpoints, &ep->in_library);
    unlock_library();
}

void library_remove(struct psm2_ep *ep)
{
    lock_library_to_remove();
    list_remove(&ep->in_library);
    unlock_library();
}

bool library_search(bool (*visit)(struct psm2_ep *ep, void *argument), void *argument)
{
    bool found = false;

    lock_library();
    library.searches++;
    for (struct list *at = library.endpoints.next; !found && at != &library.endpoints;
         at = at->next) {
        unlock_library();
        found = visit(ep_at(at), argument);
        lock_library();
    }
    library.searches--;
    unlock_library();
    return found;
}

static bool is_same(struct psm2_ep *ep, void *other)
{
    return ep == other;
}

bool library_has(const struct psm2_ep *ep)
{
    return library_search(is_same, (void *)ep);
}

psm2_error_t psm2_init(int *api_verno_major, int *api_verno_minor)
{
    if (!api_verno_major || !api_verno_minor)
        return BAD_ARGUMENT(NULL, "a version is NULL");
    int asked = *api_verno_major;

    *api_verno_major = PSM2_VERNO_MAJOR;
    *api_verno_minor = PSM2_VERNO_MINOR;
    if (asked != PSM2_VERNO_MAJOR && asked != PSM2_VERNO_COMPAT_MAJOR)
        return error_raise(NULL, PSM2_INIT_BAD_API_VERSION,
                           "API version %d was asked for, and this is %d.%d", asked,
                           PSM2_VERNO_MAJOR, PSM2_VERNO_MINOR);
    unsigned plugs = stdio_plug();

    /* After a failure, opening an endpoint tries again and does the explaining. */
    if (config_is_on("PSM2_CUDA"))
        gpu_load_driver(&(struct failure){ 0 });
    stdio_unplug(plugs);
    pthread_once(&library.once, watch_forks);
    lock_library();
    library.users++;
    unlock_library();
    return PSM2_OK;
}

static void forget_host_names(void)
{
    for (uint32_t i = 0; i < library.host_names.size; i++)
        free(library.host_names.slots[i]);
    map_fini(&library.host_names);
}

/* All endpoints begin to deliver before any is waited for, so that their waits overlap. */
static psm2_error_t close_all(struct list *endpoints)
{
    struct closing closing = { clock_now(), FINALIZE_GRACE, EXIT_PATIENCE, true };
    psm2_error_t worst = PSM2_OK;

    list_for_each(at, endpoints) {
        lock_visit(&ep_at(at)->lock);
        delivery_begin(ep_at(at));
        ep_unlock(ep_at(at));
    }
    list_for_each_safe(at, endpoints) {
        if (ep_close(ep_at(at), &closing))
            worst = PSM2_EP_CLOSE_TIMEOUT;
    }
    return worst;
}

psm2_error_t psm2_finalize(void)
{
    struct list left_open;

    list_init(&left_open);
    lock_library_to_remove();
    bool was_started = library.users;

    if (was_started && !--library.users) {
        list_splice(&left_open, &library.endpoints);
        forget_host_names();
    }
    unlock_library();
    return was_started ? close_all(&left_open) : NOT_STARTED();
}

/* exit() may come from a message's handler, between two steps of the library's; or from a signal's,
 * in the middle of one, and then nothing can be done. */
static bool enter_at_exit(struct psm2_ep *ep)
{
    if (lock_depth(&ep->lock) > (ep->am.is_in_user_code ? 1 : 0))
        return false;
    lock_visit(&ep->lock);
    return true;
}

static bool begin_exit(struct psm2_ep *ep, void *unused)
{
    (void)unused;
    if (enter_at_exit(ep)) {
        am_remove_handlers(&ep->am);
        delivery_begin(ep);
        ep_unlock(ep);
    }
    return false;
}

static bool deliver_at_exit(struct psm2_ep *ep, void *moved_at)
{
    if (!enter_at_exit(ep))
        return false;
    if (!delivery_await(ep, NULL, OWED_ANSWERS, moved_at, EXIT_GRACE) &&
        !delivery_await(ep, NULL, OWED_MESSAGES, moved_at, EXIT_PATIENCE))
        delivery_give_up(ep);
    if (ep->ips)
        delivery_confirm_receipts(ep, clock_now() + EXIT_GRACE);
    ep_unlock(ep);
    return false;
}

/* A program that exits without closing has still been told that its sends were complete.  The
 * library is never unmapped, so this runs at exit and not at dlclose(). */
__attribute__((destructor)) static void settle_at_exit(void)
{
    uint64_t start = clock_now();

    /* A signal handler may have interrupted this very thread while it held the mutex. */
    while (pthread_mutex_trylock(&library.mutex)) {
        if (clock_now() > start + EXIT_GRACE)
            return;
        fd_wait(NULL, 0, 10 * MICROSECOND);
    }
    unlock_library();
    library_search(begin_exit, NULL);
    library_search(deliver_at_exit, &start);
}

uint64_t psm2_get_capability_mask(uint64_t req_cap_mask)
{
    return req_cap_mask & (PSM2_MULTI_EP_CAP | PSM2_LIB_REFCOUNT_CAP);
}

void psm2_uuid_generate(psm2_uuid_t uuid_out)
{
    uint64_t halves[] = { system_random(), system_random() };

    if (uuid_out)
        memcpy(uuid_out, halves, sizeof(halves));
    else
        BAD_ARGUMENT(NULL, "the result is NULL");
}

static bool remember_host_name(uint64_t nid, const char *name)
{
    if (map_find(&library.host_names, nid))
        return true;
    size_t size = strlen(name) + 1;
    struct host_name *entry = malloc(sizeof(*entry) + size);

    if (!entry)
        return false;
    entry->nid = nid;
    memcpy(entry->name, name, size);
    if (map_add(&library.host_names, &entry->nid))
        return true;
    free(entry);
    return false;
}

psm2_error_t psm2_map_nid_hostname(int num, const uint64_t *nids, const char **hostnames)
{
    bool stored = true;

    if (!library_is_started())
        return NOT_STARTED();
    if (num < 0 || !nids || !hostnames)
        return BAD_ARGUMENT(NULL, "the count is negative, or an array is NULL");
    for (int i = 0; i < num; i++) {
        if (!hostnames[i])
            return BAD_ARGUMENT(NULL, "a host name is NULL");
    }
    lock_library();
    for (int i = 0; i < num && stored; i++)
        stored = remember_host_name(nids[i], hostnames[i]);
    unlock_library();
    return stored ? PSM2_OK : error_raise(NULL, PSM2_NO_MEMORY, "out of memory for host names");
}

static const char *name_peer(psm2_epid_t epid, uint32_t rank, const char *label,
                             char text[PEER_NAME_MAX])
{
    char address[EPID_TEXT_MAX];

    lock_library();
    uint64_t *nid = map_find(&library.host_names, epid_node(epid));

    if (!label && nid)
        label = container_of(nid, struct host_name, nid)->name;
    epid_describe(epid, address);
    if (rank == RANK_UNKNOWN)
        snprintf(text, PEER_NAME_MAX, "%.100s%s%s", label ? label : "", label ? " at " : "",
                 address);
    else if (label)
        snprintf(text, PEER_NAME_MAX, "rank %u (%.100s) at %s", rank, label, address);
    else
        snprintf(text, PEER_NAME_MAX, "rank %u at %s", rank, address);
    unlock_library();
    return text;
}

const char *library_name_of(const struct psm2_epaddr *peer, char text[PEER_NAME_MAX])
{
    return name_peer(peer->epid, load_relaxed(&peer->rank), peer->label, text);
}

const char *library_name_peer(psm2_epid_t epid, const char *label, char text[PEER_NAME_MAX])
{
    return name_peer(epid, RANK_UNKNOWN, label, text);
}
