/* Telling from the freeze event whether a reset is owed.
 *
 * The event is one bit, so it is acknowledged before the reset: afterwards, that could erase the
 * news of another freeze.  A needless reset is harmless, but holds up sending for a second or more.
 *
 * Each sharer has a bit of its own, and one resets for all.  Those that acknowledged before that
 * reset are its witnesses: their bits tell of later freezes only.  Any other sharer cannot tell an
 * old freeze from a new one.  It acknowledges, and then asks a witness, which answers if its own
 * bit is still clear.  If none answers, as when they are stopped or dead, it resets to be sure. */
#include "hal_gen1/context.h"

/* A witness is serviced about every 100 ms. */
#define ANSWER_TIMEOUT (500 * MILLISECOND)

static bool has_event(const struct gen1 *gen1)
{
    return load_acquire(gen1->events) & HFI1_EVENT_FROZEN;
}

static void acknowledge_freeze(struct gen1 *gen1)
{
    unsigned long event = HFI1_EVENT_FROZEN;

    gen1_driver_call(&gen1->driver, HFI1_IOCTL_ACK_EVENT, &event);
}

static bool is_witness(const struct gen1 *gen1)
{
    return !gen1->freeze.asked_at && gen1->freeze.witness_of == atomic_load(&gen1->shared->thaws);
}

static void owe_reset(struct gen1 *gen1)
{
    struct gen1_shared *shared = gen1->shared;

    atomic_store(&shared->frozen, true);
    shared->trying_since = 0;
    gen1->freeze = (struct gen1_freeze){ .witness_of = atomic_load(&shared->thaws) + 1 };
}

static void ask_witness(struct gen1 *gen1, uint64_t now)
{
    gen1->freeze.witness_of = atomic_load(&gen1->shared->thaws);
    gen1->freeze.question = atomic_fetch_add(&gen1->shared->asked, 1) + 1;
    if (!gen1->freeze.asked_at)
        gen1->freeze.asked_at = now;
}

static void answer_all(struct gen1_shared *shared)
{
    atomic_store(&shared->answered, atomic_load(&shared->asked));
}

static void await_answer(struct gen1 *gen1, uint64_t now)
{
    struct gen1_freeze *freeze = &gen1->freeze;

    if ((int32_t)(atomic_load(&gen1->shared->answered) - freeze->question) >= 0)
        freeze->asked_at = 0;
    else if (now - freeze->asked_at > ANSWER_TIMEOUT)
        owe_reset(gen1);
}

bool gen1_freeze_needs_update(const struct gen1 *gen1)
{
    const struct gen1_shared *shared = gen1->shared;

    return has_event(gen1) || gen1->freeze.asked_at ||
           (is_witness(gen1) && atomic_load(&shared->asked) != atomic_load(&shared->answered));
}

void gen1_freeze_update(struct gen1 *gen1, uint64_t now)
{
    if (gen1->freeze.asked_at)
        await_answer(gen1, now);
    bool frozen = atomic_load(&gen1->shared->frozen);

    if (has_event(gen1)) {
        if (frozen || is_witness(gen1))
            owe_reset(gen1);
        else
            ask_witness(gen1, now);
        acknowledge_freeze(gen1);
    } else if (!frozen && is_witness(gen1)) {
        answer_all(gen1->shared);
    }
}

void gen1_freeze_end(struct gen1 *gen1)
{
    atomic_fetch_add(&gen1->shared->thaws, 1);
    answer_all(gen1->shared);
    atomic_store(&gen1->shared->frozen, false);
}
