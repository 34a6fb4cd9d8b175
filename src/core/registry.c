#include "core/registry.h"

#include "base/system.h"

/* A search takes endpoints' locks, and a handler searches while it holds one.  So the mutex is
 * never held while another is taken: a search is counted instead, and removals wait for it. */
static struct {
    pthread_mutex_t mutex;
    pthread_once_t once;
    _Atomic unsigned users;
    unsigned searches;
    struct list endpoints;
} registry = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
    .once = PTHREAD_ONCE_INIT,
    .endpoints = { &registry.endpoints, &registry.endpoints },
};

static void lock_registry(void)
{
    pthread_mutex_lock(&registry.mutex);
}

static void unlock_registry(void)
{
    pthread_mutex_unlock(&registry.mutex);
}

static void lock_registry_to_remove(void)
{
    for (lock_registry(); registry.searches; lock_registry()) {
        unlock_registry();
        fd_wait(NULL, 0, 10 * MICROSECOND);
    }
}

static void forget_endpoints_in_child(void)
{
    list_init(&registry.endpoints);
    registry.searches = 0;
    unlock_registry();
}

static void watch_forks(void)
{
    pthread_atfork(lock_registry, unlock_registry, forget_endpoints_in_child);
}

bool registry_has_users(void)
{
    return atomic_load(&registry.users);
}

void registry_add(struct endpoint *ep)
{
    lock_registry();
    list_append(&registry.endpoints, &ep->in_registry);
    unlock_registry();
}

void registry_remove(struct endpoint *ep)
{
    lock_registry_to_remove();
    list_remove(&ep->in_registry);
    unlock_registry();
}

bool registry_search(bool (*visit)(struct endpoint *ep, void *argument), void *argument)
{
    bool found = false;

    lock_registry();
    registry.searches++;
    for (struct list *at = registry.endpoints.next; !found && at != &registry.endpoints;
         at = at->next) {
        unlock_registry();
        found = visit(registry_entry(at), argument);
        lock_registry();
    }
    registry.searches--;
    unlock_registry();
    return found;
}

static bool is_same(struct endpoint *ep, void *other)
{
    return ep == other;
}

bool registry_has(const struct endpoint *ep)
{
    return registry_search(is_same, (void *)ep);
}

void registry_join(void)
{
    pthread_once(&registry.once, watch_forks);
    lock_registry();
    registry.users++;
    unlock_registry();
}

bool registry_leave(struct list *left_open)
{
    lock_registry_to_remove();
    bool had_users = registry.users;

    if (had_users && !--registry.users)
        list_splice(left_open, &registry.endpoints);
    unlock_registry();
    return had_users;
}

bool registry_is_usable(uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;

    while (pthread_mutex_trylock(&registry.mutex)) {
        if (clock_now() > deadline)
            return false;
        fd_wait(NULL, 0, 10 * MICROSECOND);
    }
    unlock_registry();
    return true;
}
