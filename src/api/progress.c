#include "api/progress.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* Polling a socket costs more than a message through shared memory.  So while only that is in
     * use, or there is no connection, the network is polled on few passes. */
    NETWORK_REST = 512,
    NETWORK_LEAST_INTERVAL = 2048,
    NETWORK_HEAT = 4096,

    SYSTEM_CALL_IDLENESS = 24,
    PATIENCE_ALONE = 2048,
    PATIENCE_IN_A_CROWD = 16,
    STARE_LOOKS = 64,
    YIELDS_PER_CENSUS = 8,
};

#define CHORES_INTERVAL (10 * MILLISECOND)
#define YIELDING_TIME MILLISECOND
#define COPY_POLL_INTERVAL (100 * MICROSECOND) /* nothing wakes a sleeper when a GPU copy ends */
#define LONGEST_SLEEP (100 * MILLISECOND)

void progress_init(struct psm2_ep *ep)
{
    store_relaxed(&ep->patience, PATIENCE_ALONE);
}

static NOINLINE unsigned poll_network(struct psm2_ep *ep)
{
    bool was_busy = ips_is_busy(ep->ips);
    uint32_t finished = ep->mq.finished;
    unsigned packets = ips_progress(ep->ips, clock_now());

    if (packets || was_busy)
        ep->network_heat = NETWORK_HEAT;
    else
        ep->network_heat -= ep->network_heat != 0;
    if (!ep->network_heat && !ips_has_connections(ep->ips))
        ep->network_rest = NETWORK_REST;
    ep->idleness += ep->rails[0]->caps.has_costly_sends ? SYSTEM_CALL_IDLENESS : 4;
    return packets + (ep->mq.finished != finished); /* a timer may end requests too */
}

static COLD unsigned do_chores(struct psm2_ep *ep)
{
    uint64_t now = clock_now();

    store_relaxed(&ep->chores_due, false);
    ep->network_rest = 0;
    if (now < ep->next_chores)
        return 0;
    ep->next_chores = now + CHORES_INTERVAL;
    /* Only a yield finds that a crowd has left, and none comes while answers are prompt. */
    if (!load_relaxed(&ep->has_yielded))
        store_relaxed(&ep->patience, PATIENCE_ALONE);
    store_relaxed(&ep->has_yielded, false);
    mq_tick(&ep->mq, now);
    if (ep->ips)
        ips_keep_alive(ep->ips, now);
    unsigned done = ep->shm ? shm_chores(ep->shm, now) : 0;

    if (ep->config.stuck_s)
        diagnose_wait(ep, now);
    return done;
}

/* What a pass has sent leaves before the caller does, since this may be its last call. */
static void flush_network(struct psm2_ep *ep)
{
    if (ep->ips && ips_is_busy(ep->ips)) {
        ips_flush(ep->ips, clock_now());
        ep->network_heat = NETWORK_HEAT;
    }
}

NOINLINE void ep_run_handlers(struct psm2_ep *ep)
{
    am_run(&ep->am);
    flush_network(ep);
}

static NOINLINE unsigned control_flow(struct psm2_ep *ep)
{
    unsigned done = mq_progress(&ep->mq, ep->caller_is_away);

    if (done)
        flush_network(ep);
    return done;
}

static ALWAYS_INLINE bool network_is_due(struct psm2_ep *ep, uint32_t passes)
{
    if (!ep->network_rest || ep->network_heat || ips_is_busy(ep->ips))
        return true;
    ep->network_rest--;
    return passes % NETWORK_LEAST_INTERVAL == 0;
}

static bool may_run_handlers(const struct psm2_ep *ep)
{
    return !ep->am.running && (!ep->caller_is_away || ep->config.background_handlers);
}

NOINLINE FLATTEN unsigned ep_progress(struct psm2_ep *ep)
{
    uint32_t passes = load_relaxed(&ep->passes) + 1;
    unsigned done = likely(ep->shm) ? shm_progress(ep->shm) : 0;

    store_relaxed(&ep->passes, passes);
    if (done)
        ep->network_rest = NETWORK_REST;
    if (unlikely(load_relaxed(&ep->chores_due)))
        done += do_chores(ep);
    if (ep->ips && network_is_due(ep, passes))
        done += poll_network(ep);
    if (unlikely(mq_has_work(&ep->mq)))
        done += control_flow(ep);
    if (unlikely(am_has_work(&ep->am)) && may_run_handlers(ep)) {
        ep_run_handlers(ep);
        done++;
    }
    ep->idleness = done ? 0 : ep->idleness + 1;
    return done;
}

unsigned ep_progress_thoroughly(struct psm2_ep *ep)
{
    store_relaxed(&ep->chores_due, true);
    return ep_progress(ep);
}

static bool has_lost_patience(struct psm2_ep *ep)
{
    if (likely(ep->idleness < load_relaxed(&ep->patience)))
        return false;
    ep->idleness = 0;
    return true;
}

/* How often this thread has had to give up its CPU.  Timing a yield would not tell: on some
 * machines one that switches to nobody takes longer than a switch does on others. */
static long count_displacements(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_THREAD, &usage) ? 0 : usage.ru_nivcsw;
}

/* Where another thread wants this CPU, it may well be the peer, and spinning only delays it. */
static NOINLINE void yield(struct psm2_ep *ep)
{
    static _Thread_local long displacements;
    static _Thread_local unsigned yields;
    bool was_crowded = load_relaxed(&ep->patience) == PATIENCE_IN_A_CROWD;
    long before = was_crowded ? displacements : count_displacements();

    sched_yield();
    store_relaxed(&ep->has_yielded, true);
    if (was_crowded && ++yields % YIELDS_PER_CENSUS)
        return;
    displacements = count_displacements();
    store_relaxed(&ep->patience, displacements != before ? PATIENCE_IN_A_CROWD : PATIENCE_ALONE);
}

void ep_unlock_idle(struct psm2_ep *ep)
{
    bool should_yield = has_lost_patience(ep);

    lock_release(&ep->lock);
    if (unlikely(should_yield))
        yield(ep);
}

NOINLINE void ep_tell_others(struct psm2_ep *ep)
{
    if (ep->mq.host.deferred)
        background_alert(&ep->background);
    if (!ep->has_sleepers)
        return;
    ep->has_sleepers = false;
    atomic_fetch_add(&ep->wakings, 1);
    syscall(SYS_futex, &ep->wakings, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    if (load_relaxed(&ep->has_lookout))
        fd_signal(ep->lookout_bell);
}

static uint64_t time_until(uint64_t deadline)
{
    uint64_t now = clock_now();

    return deadline > now ? deadline - now : 0;
}

uint64_t ep_prepare_sleep(struct psm2_ep *ep, struct pollfd fds[EP_MAX_FDS], unsigned *count,
                          unsigned *done)
{
    uint64_t limit = LONGEST_SLEEP;

    *count = 0;
    if (ep->shm) {
        fds[0].events = POLLIN;
        limit = shm_prepare_sleep(ep->shm, &fds[(*count)++].fd);
    }
    for (unsigned rail = 0; rail < ep->rail_count; rail++) {
        struct hal *hal = ep->rails[rail];
        uint64_t device_limit = hal->ops->prepare_sleep ? hal->ops->prepare_sleep(hal) : NEVER;

        limit = MIN(limit, device_limit);
        fds[(*count)++] = (struct pollfd){ .fd = hal->fd, .events = POLLIN };
    }
    ep->mq.awaits_copy = false;
    unsigned found = ep_progress_thoroughly(ep);
    uint64_t engine_limit = ep->ips ? time_until(ips_deadline(ep->ips)) : NEVER;

    if (ep->mq.awaits_copy)
        limit = MIN(limit, COPY_POLL_INTERVAL);
    *done += found;
    return found ? 0 : MIN(limit, engine_limit);
}

static void relock(struct psm2_ep *ep, const struct wait *wait)
{
    if (wait->visiting)
        lock_visit(&ep->lock);
    else
        lock_acquire(&ep->lock);
}

/* One sleeper, the lookout, watches the descriptors.  Returns what its last look found. */
static unsigned sleep_as_lookout(struct psm2_ep *ep, const struct wait *wait, uint64_t most)
{
    struct pollfd fds[1 + EP_MAX_FDS] = { { .fd = ep->lookout_bell, .events = POLLIN } };
    unsigned count, done = 0;
    uint64_t limit = ep_prepare_sleep(ep, fds + 1, &count, &done);

    if (!limit || wait->is_over(wait->subject))
        return done;
    store_relaxed(&ep->has_lookout, true);
    ep->has_sleepers = true;
    lock_release(&ep->lock);
    fd_wait(fds, 1 + count, MIN(limit, most));
    relock(ep, wait);
    store_relaxed(&ep->has_lookout, false);
    store_relaxed(&ep->chores_due, true);
    if (fds[0].revents)
        fd_clear(ep->lookout_bell);
    return 0;
}

/* The others are woken by any thread that changes something, and by the lookout when it leaves. */
static void sleep_behind_lookout(struct psm2_ep *ep, const struct wait *wait, uint64_t most)
{
    struct timespec limit = to_timespec(most);
    uint32_t wakings = load_relaxed(&ep->wakings);

    ep->has_sleepers = true;
    lock_release(&ep->lock);
    syscall(SYS_futex, &ep->wakings, FUTEX_WAIT_PRIVATE, wakings, &limit, NULL, 0);
    relock(ep, wait);
}

struct rest {
    uint64_t idle_since; /* or 0 */
    bool has_slept;
};

static void stop_resting(struct psm2_ep *ep, struct rest *rest)
{
    if (unlikely(rest->has_slept) && ep->shm && !load_relaxed(&ep->has_lookout))
        shm_end_sleep(ep->shm);
    *rest = (struct rest){ 0 };
}

static NOINLINE void take_rest(struct psm2_ep *ep, const struct wait *wait, struct rest *rest)
{
    uint64_t now = clock_now();

    if (!rest->idle_since)
        rest->idle_since = now;
    if (now - rest->idle_since < YIELDING_TIME) {
        lock_release(&ep->lock);
        yield(ep);
        relock(ep, wait);
        return;
    }
    uint64_t most =
        time_until(MIN(wait->deadline, now + (wait->recheck ? wait->recheck : LONGEST_SLEEP)));

    if (wait->cancellable) {
        /* Wakes the others only if the lookout's place is empty, in case this thread was it. */
        if (!load_relaxed(&ep->has_lookout) && ep->has_sleepers)
            ep_tell_others(ep);
        lock_release(&ep->lock);
        pthread_testcancel();
        relock(ep, wait);
        if (wait->is_over(wait->subject))
            return;
    }
    rest->has_slept = true;
    if (load_relaxed(&ep->has_lookout)) {
        sleep_behind_lookout(ep, wait, most);
    } else if (sleep_as_lookout(ep, wait, most)) {
        stop_resting(ep, rest);
        ep_tell_others(ep); /* what the last look found may be theirs */
    }
}

static ALWAYS_INLINE bool wait_until(struct psm2_ep *ep, const struct wait *wait,
                                     bool (*is_over)(void *subject), uint64_t deadline)
{
    struct rest rest = { 0 };
    bool over = is_over(wait->subject);

    while (!over) {
        unsigned done = ep_progress(ep);

        over = is_over(wait->subject);
        if (over || (deadline != NEVER && clock_now() >= deadline))
            break;
        if (done) {
            stop_resting(ep, &rest);
            ep_unlock(ep);
            relock(ep, wait);
        } else if (unlikely(rest.has_slept || has_lost_patience(ep))) {
            take_rest(ep, wait, &rest);
            over = is_over(wait->subject);
        } else {
            lock_release(&ep->lock);
            cpu_relax();
            relock(ep, wait);
        }
    }
    stop_resting(ep, &rest);
    return over;
}

bool ep_wait(struct psm2_ep *ep, const struct wait *wait)
{
    return wait_until(ep, wait, wait->is_over, wait->deadline);
}

static bool request_is_complete(void *subject)
{
    const struct psm2_mq_req *request = subject;

    return request->state >= REQUEST_COMPLETE;
}

static NOINLINE void wait_patiently(struct psm2_ep *ep, struct psm2_mq_req *request,
                                    bool cancellable)
{
    const struct wait wait = { request_is_complete, request, NEVER, .cancellable = cancellable };

    ep->vigil.awaited = request;
    wait_until(ep, &wait, request_is_complete, NEVER);
    ep->vigil.awaited = NULL;
}

/* Whether only shared memory is in use, the caller owns the lock, nobody sleeps, and no other
 * thread wants the CPU. */
static ALWAYS_INLINE bool may_stare(struct psm2_ep *ep)
{
    return ep->shm && ep->network_rest && !ep->network_heat && !ep->has_sleepers &&
           !load_relaxed(&ep->lock.holder) && load_relaxed(&ep->patience) == PATIENCE_ALONE;
}

/* An answer that comes within a few microseconds is seen sooner, and handed over without the rest
 * of a pass, by staring at the hot lanes.  The pass before that keeps all else from starving. */
static ALWAYS_INLINE void pass_and_stare(struct psm2_ep *ep)
{
    if (ep_progress(ep))
        return;
    if (shm_stare(ep->shm, STARE_LOOKS)) {
        ep->idleness = 0;
        ep->network_rest = NETWORK_REST;
    }
}

void ep_wait_for_request(struct psm2_ep *ep, struct psm2_mq_req *request, bool cancellable)
{
    if (!request_is_complete(request) && may_stare(ep))
        pass_and_stare(ep);
    if (!request_is_complete(request))
        wait_patiently(ep, request, cancellable);
}

uint64_t deadline_after(uint64_t timeout, uint32_t setting_s)
{
    if (setting_s != CONFIG_UNSET)
        timeout = setting_s * SECOND;
    return timeout ? clock_now() + timeout : NEVER;
}

psm2_error_t psm2_poll(psm2_ep_t ep)
{
    if (unlikely(!ep))
        return BAD_ARGUMENT(NULL, "the endpoint is NULL");
    lock_acquire(&ep->lock);
    if (!ep_progress(ep)) {
        ep_unlock_idle(ep);
        return PSM2_OK_NO_PROGRESS;
    }
    ep_unlock(ep);
    return PSM2_OK;
}
