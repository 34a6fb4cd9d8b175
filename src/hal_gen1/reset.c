/* Recovery from a halt, which stops this context's PIO, and from a freeze, which stops the adapter.
 *
 * One call to the driver ends either, and after a freeze it also empties the header queue.  Since
 * the two can overlap in several ways, what the call did is read from the queue afterwards.
 *
 * Each step can be left and taken up again later, by any sharer. */
#include "base/system.h"
#include "hal_gen1/queue.h"

#include <errno.h>

enum { HALTS_IN_A_ROW_MAX = 64 };

/* Each try may wait in the driver for a second, and the context is of no use without a link. */
#define RETRY_WITHOUT_LINK (10 * SECOND)
/* The driver's own waits in a freeze add up to 2 s at most. */
#define LONGEST_FREEZE (2500 * MILLISECOND)
#define LAST_ARRIVAL (100 * MILLISECOND) /* of a packet, after a freeze has begun */
#define FIRST_RESTART_GAP (10 * MILLISECOND)

static bool needs_reset(const struct gen1 *gen1)
{
    return atomic_load(&gen1->shared->frozen) || gen1_is_halted(gen1) ||
           gen1_pio_written(gen1) & COUNT_CLOSED;
}

/* If the holder of the resetter's lock finds receive paused, the previous holder died. */
static bool is_receive_paused(const struct gen1 *gen1)
{
    return gen1->sharers && atomic_load(&gen1->shared->relayed) & COUNT_CLOSED;
}

static bool must_restart_receive(const struct gen1 *gen1, uint64_t now)
{
    if (gen1->watch.restart_gap && now >= gen1->watch.next_restart)
        return true;
    return gen1->subcontext == 0 && atomic_load(&gen1->shared->receive_stopped);
}

static bool pause_receive(struct gen1 *gen1, bool once_drained)
{
    if (gen1->sharers && !gen1_relay_pause(gen1))
        return false;
    if (gen1->shared->in_driver) {
        gen1->shared->resetter_died = true;
        return true; /* the queue may be empty already, with the old position still on record */
    }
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

/* A freeze that finds the context halted leaves receive stopped after the reset.  That reset does
 * not wait for the thaw, which nothing announces, so the driver may yet be about to stop receive.
 * Hence the call is repeated, at doubling gaps.  To a running queue it does nothing. */
static void restart_receive(struct gen1 *gen1)
{
    struct gen1_watch *watch = &gen1->watch;
    bool was_used = !gen1_queue_was_emptied(gen1);
    int start = 1;

    gen1_driver_call(&gen1->driver, HFI1_IOCTL_RECV_CTRL, &start);
    if (was_used && gen1_queue_was_emptied(gen1))
        atomic_fetch_add(&gen1->shared->resets, 1);
    if (atomic_exchange(&gen1->shared->receive_stopped, false))
        watch->restart_gap = FIRST_RESTART_GAP;
    else
        watch->restart_gap = 2 * watch->restart_gap < LONGEST_FREEZE ? 2 * watch->restart_gap : 0;
    watch->next_restart = clock_now() + watch->restart_gap;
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

static bool has_tried_for(const struct gen1 *gen1, uint64_t time)
{
    return clock_now() - gen1->shared->trying_since > time;
}

/* ENOLCK means that there was nothing to reset, that the adapter has not thawed yet, or that a
 * signal cut the wait short.  The queue was drained, so a late packet shows that there was nothing
 * to reset. */
static bool may_yet_succeed(struct gen1 *gen1, bool frozen)
{
    if (gen1_is_halted(gen1) || !gen1_link_is_up(gen1)) {
        gen1->shared->trying_since = 0;
        return true;
    }
    return frozen && !has_tried_for(gen1, gen1_queue_has_packet(&gen1->queue) ? LAST_ARRIVAL
                                                                              : LONGEST_FREEZE);
}

/* ETIME means that the chip was slow to halt, and that nothing was done. */
static bool must_try_again(struct gen1 *gen1, int error, bool frozen)
{
    if (error == ENOLCK)
        return may_yet_succeed(gen1, frozen);
    if (error && (error != ETIME || has_tried_for(gen1, LONGEST_FREEZE)))
        gen1_give_up(gen1, "the driver cannot reset the context (errno %d)", error);
    return error;
}

static void reset_context(struct gen1 *gen1)
{
    struct gen1_shared *shared = gen1->shared;
    bool frozen = atomic_load(&shared->frozen), halted = gen1_is_halted(gen1);

    gen1_pio_close(gen1);
    if (!gen1_pio_writers_are_idle(gen1) || !pause_receive(gen1, frozen))
        return;
    if (!shared->trying_since)
        shared->trying_since = clock_now();
    bool was_used = !gen1_queue_was_emptied(gen1);
    int error = gen1_driver_call(&gen1->driver, HFI1_IOCTL_CTXT_RESET, NULL);
    bool unfinished = must_try_again(gen1, error, frozen);

    if (frozen && !(was_used && gen1_queue_was_emptied(gen1)))
        atomic_store(&shared->receive_stopped, true);
    resume_receive(gen1);
    if (unfinished)
        return;
    /* A sharer that died in the driver may have done the reset. */
    bool emptied =
        !error || (shared->resetter_died && !(atomic_load(gen1->pio.credit_word) & CREDIT_COUNT));

    if (frozen)
        gen1_freeze_end(gen1);
    shared->trying_since = 0;
    shared->resetter_died = false;
    gen1_pio_reopen(gen1, emptied);
    atomic_fetch_add(&shared->resets, emptied || frozen);
    if (halted && !frozen)
        count_halt(gen1);
}

static void recover_under_lock(struct gen1 *gen1, uint64_t now, bool on_suspicion)
{
    gen1_freeze_update(gen1, now);
    if (on_suspicion || needs_reset(gen1)) {
        reset_context(gen1);
    } else if (is_receive_paused(gen1)) {
        resume_receive(gen1);
        atomic_fetch_add(&gen1->shared->resets, 1);
    }
    if (must_restart_receive(gen1, now) && pause_receive(gen1, false)) {
        restart_receive(gen1);
        resume_receive(gen1);
    }
}

bool gen1_recover(struct gen1 *gen1, uint64_t now, bool on_suspicion)
{
    struct gen1_watch *watch = &gen1->watch;

    if (!on_suspicion && !needs_reset(gen1) && !gen1_freeze_needs_update(gen1) &&
        !must_restart_receive(gen1, now) && !is_receive_paused(gen1))
        return false;
    gen1->pio.refused = true; /* so that a sleeper comes back soon */
    if (!gen1_link_is_up(gen1)) {
        if (gen1->hal.has_siblings ||
            now < MAX(watch->down_since, watch->next_reset) + RETRY_WITHOUT_LINK)
            return needs_reset(gen1);
        watch->next_reset = now;
    }
    if (gen1_try_lock(&gen1->shared->resetter, NULL)) {
        recover_under_lock(gen1, now, on_suspicion);
        pthread_mutex_unlock(&gen1->shared->resetter);
    }
    return needs_reset(gen1);
}
