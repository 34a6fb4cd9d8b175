/* Recovery from a halt, which stops this context's PIO, and from a freeze, which stops the adapter.
 *
 * One call to the driver ends either, and after a freeze it also empties the header queue.  Since
 * the two can overlap in several ways, what the call did is read from the queue afterwards.
 *
 * Each step can be left and taken up again later, by any sharer. */
#include "hal_gen1/queue.h"

#include <errno.h>

enum { HALTS_IN_A_ROW_MAX = 64, VAIN_RESETS_MAX = 3 };

/* Each try may wait in the driver for a second, and the context is of no use without a link. */
#define RETRY_WITHOUT_LINK (10 * SECOND)

static bool is_frozen(const struct gen1 *gen1)
{
    return load_acquire(gen1->events) & HFI1_EVENT_FROZEN;
}

static void acknowledge_freeze(struct gen1 *gen1)
{
    unsigned long event = HFI1_EVENT_FROZEN;

    gen1_driver_call(&gen1->driver, HFI1_IOCTL_ACK_EVENT, &event);
}

/* Every sharer is told of a freeze, but only one resets the context. */
static void follow_thaw(struct gen1 *gen1)
{
    uint32_t self = 1U << gen1->subcontext;

    if (!(atomic_load(&gen1->shared->thawed) & self))
        return;
    atomic_fetch_and(&gen1->shared->thawed, ~self);
    if (is_frozen(gen1))
        acknowledge_freeze(gen1);
}

static bool needs_reset(const struct gen1 *gen1)
{
    return is_frozen(gen1) || gen1_is_halted(gen1) || gen1_pio_written(gen1) & COUNT_CLOSED;
}

static bool must_restart_receive(const struct gen1 *gen1)
{
    return gen1->subcontext == 0 && atomic_load(&gen1->shared->receive_stopped);
}

static bool pause_receive(struct gen1 *gen1, bool once_drained)
{
    if (gen1->sharers && !gen1_relay_pause(gen1))
        return false;
    if (gen1->shared->in_driver)
        return true; /* the queue may be empty already, with the old position still on record */
    if (once_drained && gen1_queue_has_packet(&gen1->queue)) {
        if (gen1->sharers)
            gen1_relay_resume(gen1, false);
        return false;
    }
    gen1_queue_give_back_all(gen1);
    gen1->shared->in_driver = true;
    return true;
}

static void resume_receive(struct gen1 *gen1)
{
    bool emptied = gen1_queue_was_emptied(gen1);

    if (gen1->sharers)
        gen1_relay_resume(gen1, emptied);
    else if (emptied)
        gen1_queue_restart(&gen1->queue);
    gen1->shared->in_driver = false;
}

/* A freeze that finds the context halted leaves receive stopped after the reset.  If it is running,
 * this does nothing. */
static void restart_receive(struct gen1 *gen1)
{
    int start = 1;

    if (gen1->subcontext == 0)
        gen1_driver_call(&gen1->driver, HFI1_IOCTL_RECV_CTRL, &start);
    atomic_store(&gen1->shared->receive_stopped, gen1->subcontext != 0);
}

static void count_halt(struct gen1 *gen1)
{
    struct gen1_watch *watch = &gen1->watch;

    if (watch->queue_offset != gen1->queue.offset)
        watch->halts_in_a_row = 0;
    watch->queue_offset = gen1->queue.offset;
    if (++watch->halts_in_a_row == HALTS_IN_A_ROW_MAX)
        gen1_give_up(gen1, "its send context halted %d times with no traffic between",
                     HALTS_IN_A_ROW_MAX);
}

/* ENOLCK means that the adapter has not thawed yet, or that there was nothing to reset. */
static bool may_yet_succeed(struct gen1 *gen1, bool frozen)
{
    if (gen1_is_halted(gen1) || !gen1_link_is_up(gen1))
        return true;
    return frozen && ++gen1->watch.vain_resets < VAIN_RESETS_MAX;
}

static void reset(struct gen1 *gen1)
{
    struct gen1_shared *shared = gen1->shared;
    bool frozen = is_frozen(gen1), halted = gen1_is_halted(gen1), inherited = shared->in_driver;

    gen1_pio_close(gen1);
    if (!gen1_pio_writers_are_idle(gen1) || !pause_receive(gen1, frozen))
        return;
    int error = gen1_driver_call(&gen1->driver, HFI1_IOCTL_CTXT_RESET, NULL);

    if (error && error != ENOLCK)
        gen1_give_up(gen1, "the driver cannot reset the context (errno %d)", error);
    if (error && (error != ENOLCK || may_yet_succeed(gen1, frozen))) {
        resume_receive(gen1);
        return;
    }
    if (frozen) {
        restart_receive(gen1);
        atomic_store(&shared->thawed, ~(1U << gen1->subcontext));
        acknowledge_freeze(gen1);
    }
    resume_receive(gen1);
    /* A sharer that died in the driver may have done the reset. */
    bool emptied = !error || (inherited && !(atomic_load(gen1->pio.credit_word) & CREDIT_COUNT));

    gen1_pio_reopen(gen1, emptied);
    atomic_fetch_add(&shared->resets, emptied || frozen);
    gen1->watch.vain_resets = 0;
    if (halted && !frozen)
        count_halt(gen1);
}

static void reset_if_still_needed(struct gen1 *gen1, bool on_suspicion)
{
    follow_thaw(gen1);
    if (on_suspicion || needs_reset(gen1)) {
        reset(gen1);
    } else if (must_restart_receive(gen1) && pause_receive(gen1, false)) {
        restart_receive(gen1);
        resume_receive(gen1);
    }
}

void gen1_recover(struct gen1 *gen1, uint64_t now, bool on_suspicion)
{
    struct gen1_watch *watch = &gen1->watch;

    follow_thaw(gen1);
    if (!on_suspicion && !needs_reset(gen1) && !must_restart_receive(gen1))
        return;
    gen1->pio.refused = true; /* so that a sleeper comes back soon */
    if (!gen1_link_is_up(gen1)) {
        if (now < MAX(watch->down_since, watch->next_reset) + RETRY_WITHOUT_LINK)
            return;
        watch->next_reset = now;
    }
    if (gen1_try_lock(&gen1->shared->resetter, NULL)) {
        reset_if_still_needed(gen1, on_suspicion);
        pthread_mutex_unlock(&gen1->shared->resetter);
    }
}
