#include "core/wait.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

enum { WAKEUP, INQUIRIES, LISTENERS, OWN_FDS = LISTENERS + PTL_KINDS };
enum { ALERT_CHECKS = 16, STARVED_CHECKS = 4, LEAST_STACK = 2 * MIB };

#define ALERT_TICK MILLISECOND
#define TICK (10 * MILLISECOND)
#define SLOW_TICK (50 * MILLISECOND) /* while a waiter sleeps on the descriptors, or has no CPU */

struct thread_state {
    struct endpoint *ep;
    struct pollfd fds[OWN_FDS + EP_MAX_FDS];
    unsigned device_fds;
    bool is_standing_in; /* for a caller who is away */
    bool is_summoned;
    uint32_t passes;         /* at the last check */
    unsigned alert_checks;   /* still to come */
    unsigned starved_checks; /* likewise: slow ones, since the caller lately had no CPU */
    uint64_t next_check;
};

static bool caller_is_away(const struct thread_state *state)
{
    return load_relaxed(&state->ep->passes) == state->passes &&
           !load_relaxed(&state->ep->has_leader);
}

/* Makes a pass in the caller's place, and returns how long to sleep before the next. */
static uint64_t progress_for_caller(struct thread_state *state)
{
    struct endpoint *ep = state->ep;
    uint64_t limit = 0;

    lock_visit(&ep->lock);
    ep->caller_is_away = true;
    unsigned done = ep_progress_thoroughly(ep);

    state->device_fds = 0;
    if (!done)
        limit = ep_prepare_sleep(ep, state->fds + OWN_FDS, &state->device_fds, &done);
    else
        ep_end_sleep(ep);
    ep->caller_is_away = false;
    state->passes = load_relaxed(&ep->passes);
    ep_unlock(ep);
    return MIN(limit, SLOW_TICK);
}

/* Not during an alert, since deferred sends must leave. */
static bool may_wait_for_caller(const struct thread_state *state)
{
    return !state->is_standing_in && !state->is_summoned && !state->alert_checks &&
           starvation_explains_absence(&state->ep->background.starvation);
}

static void check_on_caller(struct thread_state *state)
{
    struct endpoint *ep = state->ep;
    uint64_t pause = load_relaxed(&ep->has_leader) || state->starved_checks ? SLOW_TICK : TICK;

    state->starved_checks -= state->starved_checks != 0;
    if (atomic_exchange(&ep->background.wanted, false))
        state->alert_checks = ALERT_CHECKS;
    else if (state->alert_checks)
        state->alert_checks--;
    /* A caller reads `alert` without a fence, and may find it set just after it was cleared.  So it
     * is cleared one check early, and that last check finds the caller's work. */
    store_relaxed(&ep->background.alert, state->alert_checks > 1);
    if (!caller_is_away(state)) {
        state->is_standing_in = false;
        state->passes = load_relaxed(&ep->passes);
        state->device_fds = 0;
        store_relaxed(&ep->housekeeping_due, true);
        starvation_note_pass(&ep->background.starvation);
    } else if (may_wait_for_caller(state)) {
        pause = SLOW_TICK;
        state->starved_checks = STARVED_CHECKS;
    } else {
        state->is_standing_in = true;
        pause = progress_for_caller(state);
    }
    state->is_summoned = false;
    state->next_check = clock_now() + (state->alert_checks ? MIN(pause, ALERT_TICK) : pause);
}

static void accept_handshakes(struct thread_state *state)
{
    struct endpoint *ep = state->ep;

    for (unsigned kind = 0; kind < PTL_KINDS; kind++) {
        if (!state->fds[LISTENERS + kind].revents)
            continue;
        lock_visit(&ep->lock);
        ep->transports[kind]->ops->accept(ep->transports[kind]);
        ep_unlock(ep);
    }
}

static void sleep_until_check(struct thread_state *state)
{
    struct endpoint *ep = state->ep;
    uint64_t now = clock_now();

    do {
        state->fds[INQUIRIES].fd = inquiries_fd(&ep->background.inquiries, now);
        fd_wait(state->fds, OWN_FDS + state->device_fds,
                state->next_check - MIN(now, state->next_check));
        now = clock_now();
        accept_handshakes(state);
        if (state->fds[INQUIRIES].revents)
            inquiries_answer(&ep->background.inquiries, ep);
        if (state->fds[WAKEUP].revents) {
            fd_clear(ep->background.wakeup_fd);
            state->next_check = MIN(state->next_check, now + ALERT_TICK);
        }
        if (atomic_exchange(&ep->background.is_summoned, false)) {
            state->is_summoned = true;
            state->passes = load_relaxed(&ep->passes);
            state->next_check = now;
        }
    } while (!state->is_standing_in && now < state->next_check &&
             !atomic_load(&ep->background.stopping));
}

static void *background_main(void *argument)
{
    struct endpoint *ep = argument;
    struct thread_state state = {
        .ep = ep,
        .fds = { [WAKEUP] = { .fd = ep->background.wakeup_fd, .events = POLLIN },
                 [INQUIRIES] = { .events = POLLIN } },
    };

    pthread_setname_np(pthread_self(), "anypsm");
    for (unsigned kind = 0; kind < PTL_KINDS; kind++) {
        int listener = ep->transports[kind] ? ep->transports[kind]->listener : -1;

        state.fds[LISTENERS + kind] = (struct pollfd){ .fd = listener, .events = POLLIN };
    }
    ep_for_each_transport(transport, ep, thread_started)
        transport->ops->thread_started(transport);
    sem_post(&ep->background.running);
    while (!atomic_load(&ep->background.stopping)) {
        check_on_caller(&state);
        sleep_until_check(&state);
    }
    ep_for_each_transport(transport, ep, thread_stopping)
        transport->ops->thread_stopping(transport);
    return NULL;
}

/* The thread touches the user's buffers and runs its handlers.  If that raised a signal that was
 * blocked, the kernel would end the process without calling the program's handler. */
static sigset_t signals_to_block(void)
{
    static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS };
    sigset_t blocked;

    sigfillset(&blocked);
    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        sigdelset(&blocked, faults[i]);
    return blocked;
}

/* The user's handlers run on the thread, and musl's default stack is only 128 KiB. */
static int create_thread(struct endpoint *ep)
{
    pthread_attr_t attributes;
    size_t stack = 0;

    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    pthread_attr_setstacksize(&attributes, MAX(stack, LEAST_STACK));
    int error = pthread_create(&ep->background.thread, &attributes, background_main, ep);

    pthread_attr_destroy(&attributes);
    return error;
}

enum status background_start(struct endpoint *ep, struct failure *why)
{
    struct background *background = &ep->background;
    sigset_t blocked = signals_to_block(), before;

    background->wakeup_fd = fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (background->wakeup_fd < 0)
        return fail_errno(why, STATUS_NO_RESOURCES, "cannot start the background thread");
    store_relaxed(&background->wanted, true); /* calls are likeliest just after opening */
    starvation_init(&background->starvation);
    inquiries_open(&background->inquiries);
    sem_init(&background->running, 0, 0);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = create_thread(ep);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    background->started = !error;
    while (background->started && sem_wait(&background->running))
        continue;
    if (background->started)
        return STATUS_OK;
    inquiries_close(&background->inquiries);
    fd_close(background->wakeup_fd);
    errno = error;
    return fail_errno(why, STATUS_NO_RESOURCES,
                      "no memory or thread (see ulimit -v and -u) for the background thread");
}

void background_stop(struct endpoint *ep)
{
    struct background *background = &ep->background;

    if (!background->started)
        return;
    atomic_store(&background->stopping, true);
    fd_signal(background->wakeup_fd);
    pthread_join(background->thread, NULL);
    sem_destroy(&background->running);
    store_relaxed(&background->alert, true); /* so that nobody signals the closed descriptor */
    inquiries_close(&background->inquiries);
    fd_close(background->wakeup_fd);
}
