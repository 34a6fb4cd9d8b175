#include "core/wait.h"

#include "core/spin.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#define YIELDING_TIME MILLISECOND
#define COPY_POLL_INTERVAL (100 * MICROSECOND) /* nothing wakes a sleeper when a GPU copy ends */
#define LONGEST_SLEEP (100 * MILLISECOND)

static uint64_t time_until(uint64_t deadline)
{
    uint64_t now = clock_now();

    return deadline > now ? deadline - now : 0;
}

uint64_t ep_prepare_sleep(struct endpoint *ep, struct pollfd fds[EP_MAX_FDS], unsigned *count,
                          unsigned *done)
{
    uint64_t limit = LONGEST_SLEEP;

    *count = 0;
    ep_for_each_transport(transport, ep, prepare_sleep) {
        uint64_t longest = transport->ops->prepare_sleep(transport, fds, count);

        limit = MIN(limit, longest);
    }
    ep->mq.awaits_copy = false;
    unsigned found = ep_progress_thoroughly(ep);

    ep_for_each_transport(transport, ep, deadline) {
        uint64_t longest = time_until(transport->ops->deadline(transport));

        limit = MIN(limit, longest);
    }
    if (ep->mq.awaits_copy)
        limit = MIN(limit, COPY_POLL_INTERVAL);
    *done += found;
    return found ? 0 : limit;
}

NOINLINE void ep_end_sleep(struct endpoint *ep)
{
    ep_for_each_transport(transport, ep, end_sleep)
        transport->ops->end_sleep(transport);
}

static void relock(struct endpoint *ep, const struct wait *wait)
{
    if (wait->visiting)
        lock_visit(&ep->lock);
    else
        lock_acquire(&ep->lock);
}

/* One sleeper, the leader, watches the descriptors.  Returns what its last pass found. */
static unsigned sleep_as_leader(struct endpoint *ep, const struct wait *wait, uint64_t most)
{
    struct pollfd fds[1 + EP_MAX_FDS] = { { .fd = ep->leader_wakeup_fd, .events = POLLIN } };
    unsigned count, done = 0;
    uint64_t limit = ep_prepare_sleep(ep, fds + 1, &count, &done);

    if (!limit || wait->is_over(wait->subject))
        return done;
    store_relaxed(&ep->has_leader, true);
    ep->has_sleepers = true;
    lock_release(&ep->lock);
    fd_wait(fds, 1 + count, MIN(limit, most));
    relock(ep, wait);
    store_relaxed(&ep->has_leader, false);
    store_relaxed(&ep->housekeeping_due, true);
    if (fds[0].revents)
        fd_clear(ep->leader_wakeup_fd);
    return 0;
}

/* Followers are woken by any thread that changes something, and by the leader when it leaves. */
static void sleep_as_follower(struct endpoint *ep, const struct wait *wait, uint64_t most)
{
    struct timespec limit = to_timespec(most);
    uint32_t wakeups = load_relaxed(&ep->wakeups);

    ep->has_sleepers = true;
    lock_release(&ep->lock);
    syscall(SYS_futex, &ep->wakeups, FUTEX_WAIT_PRIVATE, wakeups, &limit, NULL, 0);
    relock(ep, wait);
}

struct backoff {
    uint64_t idle_since; /* or 0 */
    bool has_slept;
};

static void end_back_off(struct endpoint *ep, struct backoff *backoff)
{
    if (unlikely(backoff->has_slept) && !load_relaxed(&ep->has_leader))
        ep_end_sleep(ep);
    *backoff = (struct backoff){ 0 };
}

static NOINLINE void back_off(struct endpoint *ep, const struct wait *wait, struct backoff *backoff)
{
    uint64_t now = clock_now();

    if (!backoff->idle_since)
        backoff->idle_since = now;
    if (now - backoff->idle_since < YIELDING_TIME && !spin_choose_nap(ep)) {
        lock_release(&ep->lock);
        spin_yield(ep);
        relock(ep, wait);
        return;
    }
    uint64_t most =
        time_until(MIN(wait->deadline, now + (wait->recheck ? wait->recheck : LONGEST_SLEEP)));

    if (wait->cancellable) {
        /* This thread may have been the leader, and may be cancelled next.  So if there is no
         * leader, the followers are woken, and one of them takes over. */
        if (!load_relaxed(&ep->has_leader) && ep->has_sleepers)
            ep_wake_others(ep);
        lock_release(&ep->lock);
        pthread_testcancel();
        relock(ep, wait);
        if (wait->is_over(wait->subject))
            return;
    }
    backoff->has_slept = true;
    if (load_relaxed(&ep->has_leader)) {
        sleep_as_follower(ep, wait, most);
    } else if (sleep_as_leader(ep, wait, most)) {
        end_back_off(ep, backoff);
        ep_wake_others(ep); /* the last pass may have ended a follower's wait */
    }
}

static ALWAYS_INLINE bool wait_until(struct endpoint *ep, const struct wait *wait,
                                     bool (*is_over)(void *subject), uint64_t deadline)
{
    struct backoff backoff = { 0 };
    bool over = is_over(wait->subject);

    while (!over) {
        unsigned done = ep_progress(ep);

        over = is_over(wait->subject);
        if (over || (deadline != NEVER && clock_now() >= deadline))
            break;
        if (done) {
            end_back_off(ep, &backoff);
            ep_unlock(ep);
            relock(ep, wait);
        } else if (unlikely(backoff.has_slept || spin_budget_is_spent(ep))) {
            back_off(ep, wait, &backoff);
            over = is_over(wait->subject);
        } else {
            lock_release(&ep->lock);
            cpu_relax();
            relock(ep, wait);
        }
    }
    end_back_off(ep, &backoff);
    return over;
}

bool ep_wait(struct endpoint *ep, const struct wait *wait)
{
    return wait_until(ep, wait, wait->is_over, wait->deadline);
}

static bool request_is_complete(void *subject)
{
    const struct request *request = subject;

    return request->state >= REQUEST_COMPLETE;
}

static NOINLINE void wait_for_request_slow(struct endpoint *ep, struct request *request,
                                           bool cancellable)
{
    const struct wait wait = { request_is_complete, request, NEVER, .cancellable = cancellable };

    ep->watchdog.awaited = request;
    wait_until(ep, &wait, request_is_complete, NEVER);
    ep->watchdog.awaited = NULL;
}

void ep_wait_for_request(struct endpoint *ep, struct request *request, bool cancellable)
{
    if (!request_is_complete(request) && ep_may_busy_poll(ep))
        ep_busy_poll(ep);
    if (!request_is_complete(request))
        wait_for_request_slow(ep, request, cancellable);
}

/* A poller may not come back, so it does not become the leader, on whom others would rely.  Nor
 * does it end the transports' sleep, which may be another thread's too. */
static NOINLINE bool unlock_and_nap(struct endpoint *ep, uint64_t most)
{
    struct pollfd fds[EP_MAX_FDS];
    unsigned count, done = 0;
    uint64_t limit = ep_prepare_sleep(ep, fds, &count, &done);

    if (done) {
        ep_unlock(ep);
        return true;
    }
    lock_release(&ep->lock);
    fd_wait(fds, count, MIN(limit, most));
    store_relaxed(&ep->housekeeping_due, true);
    return false;
}

bool ep_unlock_idle(struct endpoint *ep)
{
    bool must_give_way = spin_budget_is_spent(ep);
    uint64_t nap = unlikely(must_give_way) ? spin_choose_nap(ep) : 0;

    if (nap)
        return unlock_and_nap(ep, nap);
    lock_release(&ep->lock);
    if (unlikely(must_give_way))
        spin_yield(ep);
    return false;
}

bool ep_poll(struct endpoint *ep)
{
    lock_acquire(&ep->lock);
    if (!ep_progress(ep))
        return ep_unlock_idle(ep);
    ep_unlock(ep);
    return true;
}

uint64_t deadline_after(uint64_t timeout, uint32_t setting_s)
{
    if (setting_s != CONFIG_UNSET)
        timeout = setting_s * SECOND;
    return timeout ? clock_now() + timeout : NEVER;
}
