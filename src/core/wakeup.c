/* Getting the attention of an endpoint's other threads. */
#include "base/system.h"
#include "core/endpoint.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void ep_alert_background(struct endpoint *ep)
{
    struct background *background = &ep->background;

    store_relaxed(&background->wanted, true);
    if (!load_relaxed(&background->alert)) {
        store_relaxed(&background->alert, true);
        fd_signal(background->wakeup_fd);
    }
}

void ep_hand_over(struct endpoint *ep)
{
    atomic_store(&ep->background.is_summoned, true);
    fd_signal(ep->background.wakeup_fd);
}

NOINLINE void ep_wake_others(struct endpoint *ep)
{
    if (ep->mq.host.deferred)
        ep_alert_background(ep);
    if (!ep->has_sleepers)
        return;
    ep->has_sleepers = false;
    atomic_fetch_add(&ep->wakeups, 1);
    syscall(SYS_futex, &ep->wakeups, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    if (load_relaxed(&ep->has_leader))
        fd_signal(ep->leader_wakeup_fd);
}
