#include "core/runtime.h"

#include "base/system.h"
#include "core/close.h"
#include "core/delivery.h"
#include "core/names.h"
#include "core/registry.h"
#include "crypto/libcrypto.h"
#include "gpu/gpu.h"

#define STOP_GRACE SECOND
#define EXIT_GRACE (250 * MILLISECOND)

bool runtime_has_gpu(void)
{
    unsigned plugs = stdio_plug();
    bool is_usable = gpu_load_driver(&(struct failure){ 0 }) == GPU_USABLE;

    stdio_unplug(plugs);
    return is_usable;
}

static void leave_libcrypto(void);

void runtime_start(void)
{
    crypto_on_shutdown(leave_libcrypto);
    /* After a failure, opening an endpoint tries again and reports the cause. */
    if (config_is_on("PSM2_CUDA"))
        runtime_has_gpu();
    registry_join();
}

/* All endpoints begin to deliver before any is waited for, so that their waits overlap. */
static enum status close_all(struct list *endpoints)
{
    struct closing closing = { clock_now(), STOP_GRACE, EXIT_TIMEOUT, true };
    enum status worst = STATUS_OK;

    list_for_each(at, endpoints) {
        lock_visit(&registry_entry(at)->lock);
        delivery_begin(registry_entry(at));
        ep_unlock(registry_entry(at));
    }
    list_for_each_safe(at, endpoints) {
        if (ep_close(registry_entry(at), &closing))
            worst = STATUS_UNDELIVERED;
    }
    return worst;
}

bool runtime_stop(enum status *result)
{
    struct list left_open;

    list_init(&left_open);
    if (!registry_leave(&left_open))
        return false;
    if (!registry_has_users())
        names_forget_hosts();
    *result = close_all(&left_open);
    return true;
}

/* exit() from a message's handler comes between two steps of the library's, and is safe.  From a
 * signal's handler it may come in the middle of one, and then nothing can be done. */
static bool enter_at_exit(struct endpoint *ep)
{
    if (lock_depth(&ep->lock) > (ep->am.is_in_user_code ? 1 : 0))
        return false;
    lock_visit(&ep->lock);
    return true;
}

/* An endpoint that has a key must deliver while libcrypto still works, which may be earlier. */
struct leaving {
    bool only_sealed;
    uint64_t moved_at;
};

static bool is_leaving(const struct endpoint *ep, const struct leaving *leaving)
{
    return ep->mq.host.keyring ? !crypto_is_stopped() : !leaving->only_sealed;
}

static bool begin_exit(struct endpoint *ep, void *leaving)
{
    if (is_leaving(ep, leaving) && enter_at_exit(ep)) {
        am_remove_handlers(&ep->am);
        delivery_begin(ep);
        ep_unlock(ep);
    }
    return false;
}

static bool deliver_at_exit(struct endpoint *ep, void *leaving)
{
    uint64_t *moved_at = &((struct leaving *)leaving)->moved_at;

    if (!is_leaving(ep, leaving) || !enter_at_exit(ep))
        return false;
    if (!delivery_await(ep, NULL, OWED_ANSWERS, moved_at, EXIT_GRACE) &&
        !delivery_await(ep, NULL, OWED_MESSAGES, moved_at, EXIT_TIMEOUT))
        delivery_give_up(ep);
    delivery_depart(ep, DEPARTURE_EXIT, EXIT_GRACE);
    ep_unlock(ep);
    return false;
}

static bool deliver_all(bool only_sealed)
{
    struct leaving leaving = { only_sealed, clock_now() };

    if (!registry_is_usable(EXIT_GRACE))
        return false;
    registry_search(begin_exit, &leaving);
    registry_search(deliver_at_exit, &leaving);
    return true;
}

static bool await_lock(struct endpoint *ep, void *unused)
{
    (void)unused;
    if (enter_at_exit(ep))
        ep_unlock(ep);
    return false;
}

/* Once each lock has been free, no thread is in libcrypto on our behalf. */
static void leave_libcrypto(void)
{
    bool is_usable = deliver_all(true);

    crypto_stop();
    if (is_usable)
        registry_search(await_lock, NULL);
}

/* A program that exits without closing has still been told that its sends were complete.  The
 * library is never unmapped, so this runs at exit and not at dlclose(). */
__attribute__((destructor)) static void deliver_all_at_exit(void)
{
    deliver_all(false);
}
