#include "api/progress.h"

#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

enum { BELL, HANDSHAKES, INQUIRIES, OWN_FDS, ALERT_LOOKS = 16, LEAST_STACK = 2 * MIB };

#define ALERT_TICK MILLISECOND
#define TICK (10 * MILLISECOND)
#define DROWSY_TICK (50 * MILLISECOND) /* while a waiter sleeps on the descriptors itself */

struct watch {
    struct psm2_ep *ep;
    struct pollfd fds[OWN_FDS + EP_MAX_FDS];
    unsigned device_fds;
    bool covering;        /* for a caller who is away */
    uint32_t passes;      /* at the last look */
    unsigned alert_looks; /* still to come */
    uint64_t next_look;
};

void background_alert(struct background *background)
{
    store_relaxed(&background->wanted, true);
    if (!load_relaxed(&background->alert)) {
        store_relaxed(&background->alert, true);
        fd_signal(background->bell);
    }
}

static bool caller_is_away(const struct watch *watch)
{
    return load_relaxed(&watch->ep->passes) == watch->passes &&
           !load_relaxed(&watch->ep->has_lookout);
}

/* Makes a pass in the caller's place, and returns how long to sleep before the next. */
static uint64_t cover(struct watch *watch)
{
    struct psm2_ep *ep = watch->ep;
    uint64_t limit = 0;

    lock_visit(&ep->lock);
    ep->caller_is_away = true;
    unsigned done = ep_progress_thoroughly(ep);

    watch->device_fds = 0;
    if (!done)
        limit = ep_prepare_sleep(ep, watch->fds + OWN_FDS, &watch->device_fds, &done);
    else if (ep->shm)
        shm_end_sleep(ep->shm);
    ep->caller_is_away = false;
    watch->passes = load_relaxed(&ep->passes);
    ep_unlock(ep);
    return MIN(limit, DROWSY_TICK);
}

static void look(struct watch *watch)
{
    struct psm2_ep *ep = watch->ep;
    uint64_t pause = load_relaxed(&ep->has_lookout) ? DROWSY_TICK : TICK;

    if (atomic_exchange(&ep->background.wanted, false))
        watch->alert_looks = ALERT_LOOKS;
    else if (watch->alert_looks)
        watch->alert_looks--;
    /* A caller has no fence, and may see the flag raised after it has fallen.  So it falls one look
     * early, and that look finds what the caller wanted. */
    store_relaxed(&ep->background.alert, watch->alert_looks > 1);
    watch->covering = caller_is_away(watch);
    if (watch->covering) {
        pause = cover(watch);
    } else {
        watch->passes = load_relaxed(&ep->passes);
        watch->device_fds = 0;
        store_relaxed(&ep->chores_due, true);
    }
    watch->next_look = clock_now() + (watch->alert_looks ? MIN(pause, ALERT_TICK) : pause);
}

static void sleep_until_look(struct watch *watch)
{
    struct psm2_ep *ep = watch->ep;
    uint64_t now = clock_now();

    do {
        watch->fds[INQUIRIES].fd = inquiries_fd(&ep->background.inquiries, now);
        fd_wait(watch->fds, OWN_FDS + watch->device_fds,
                watch->next_look - MIN(now, watch->next_look));
        now = clock_now();
        if (watch->fds[HANDSHAKES].revents) {
            lock_visit(&ep->lock);
            shm_handshake(ep->shm);
            ep_unlock(ep);
        }
        if (watch->fds[INQUIRIES].revents)
            inquiries_answer(&ep->background.inquiries, ep);
        if (watch->fds[BELL].revents) {
            fd_clear(ep->background.bell);
            watch->next_look = MIN(watch->next_look, now + ALERT_TICK);
        }
    } while (!watch->covering && now < watch->next_look && !atomic_load(&ep->background.stopping));
}

static void *run(void *argument)
{
    struct psm2_ep *ep = argument;
    struct watch watch = {
        .ep = ep,
        .fds = { [BELL] = { .fd = ep->background.bell, .events = POLLIN },
                 [HANDSHAKES] = { .fd = ep->shm ? shm_handshake_fd(ep->shm) : -1,
                                  .events = POLLIN },
                 [INQUIRIES] = { .events = POLLIN } },
    };

    pthread_setname_np(pthread_self(), "anypsm");
    if (ep->shm)
        shm_begin_life(ep->shm);
    sem_post(&ep->background.running);
    while (!atomic_load(&ep->background.stopping)) {
        look(&watch);
        sleep_until_look(&watch);
    }
    if (ep->shm)
        shm_end_life(ep->shm);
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
static int create_thread(struct psm2_ep *ep)
{
    pthread_attr_t attributes;
    size_t stack = 0;

    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    pthread_attr_setstacksize(&attributes, MAX(stack, LEAST_STACK));
    int error = pthread_create(&ep->background.thread, &attributes, run, ep);

    pthread_attr_destroy(&attributes);
    return error;
}

psm2_error_t background_start(struct psm2_ep *ep, struct failure *why)
{
    struct background *background = &ep->background;
    sigset_t blocked = signals_to_block(), before;

    background->bell = fd_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (background->bell < 0)
        return fail_errno(why, PSM2_EP_NO_RESOURCES, "cannot start the background thread");
    store_relaxed(&background->wanted, true); /* calls are likeliest just after opening */
    inquiries_open(&background->inquiries);
    sem_init(&background->running, 0, 0);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = create_thread(ep);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    background->started = !error;
    while (background->started && sem_wait(&background->running))
        continue;
    if (background->started)
        return PSM2_OK;
    inquiries_close(&background->inquiries);
    fd_close(background->bell);
    errno = error;
    return fail_errno(why, PSM2_EP_NO_RESOURCES,
                      "no memory or thread (see ulimit -v and -u) for the background thread");
}

void background_stop(struct psm2_ep *ep)
{
    struct background *background = &ep->background;

    if (!background->started)
        return;
    atomic_store(&background->stopping, true);
    fd_signal(background->bell);
    pthread_join(background->thread, NULL);
    sem_destroy(&background->running);
    store_relaxed(&background->alert, true); /* so that nobody rings the bell */
    inquiries_close(&background->inquiries);
    fd_close(background->bell);
}
