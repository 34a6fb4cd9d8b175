/* What the processes on one context have in common.  A context that is not shared has a private
 * copy, and uses the members for resets and TID flows.
 *
 * Any sharer may be stopped or killed at any instruction.  So no lock here is ever waited for, and
 * pio.c and relay.c can each bypass a sharer that does not come back. */
#pragma once

#include "base/log.h"
#include "hal_gen1/chip.h"

#include <pthread.h>

enum { MAX_SHARERS = HFI1_MAX_SHARED_CTXTS };

/* In `written` and `relayed`: a reset is under way, and the count must not move. */
#define COUNT_CLOSED BIT64(63)

struct gen1_shared {
    _Atomic uint32_t layout;
    _Atomic uint32_t members; /* by subcontext; a killed sharer's bit stays */

    /* Resets.  Members that are not atomic are guarded by the mutex. */
    pthread_mutex_t resetter;
    _Atomic uint32_t resets;
    _Atomic bool frozen;              /* a freeze has been acknowledged, and its reset is owed */
    _Atomic uint32_t thaws;           /* resets that ended a freeze */
    _Atomic uint32_t asked, answered; /* questions to a witness; see freeze.c */
    _Atomic bool receive_stopped;     /* possibly; only subcontext 0 can restart it */
    _Atomic bool writer_died;         /* since the last reset */
    bool in_driver;                   /* still set if the resetter died there */
    bool resetter_died;               /* in the driver, since the ring was last reopened */
    uint64_t trying_since;            /* when the first of a run of failed resets began, or 0 */

    _Atomic uint8_t flow_owners[TID_FLOWS]; /* subcontext + 1, or 0 */
    uint32_t generations[TID_FLOWS];        /* the latest of each flow; its owner's to change */

    alignas(CACHE_LINE) _Atomic uint64_t written; /* PIO blocks reserved since the last reset */

    alignas(CACHE_LINE) _Atomic uint64_t relayed; /* entries taken from the header queue */
    _Atomic uint64_t lease;                       /* when it was taken, or 0 */
    _Atomic uint64_t relayed_at;
    _Atomic uint32_t eager_head;

    struct gen1_sharer {
        alignas(CACHE_LINE) pthread_mutex_t writer; /* held from reserving blocks to filling them */
        /* Offsets in the rings that lead here, by the sharer that fills each. */
        alignas(CACHE_LINE) _Atomic uint32_t tails[MAX_SHARERS];
        _Atomic bool missed_damage; /* a damaged packet found its ring full */
        alignas(CACHE_LINE) _Atomic uint32_t heads[MAX_SHARERS];
    } sharers[MAX_SHARERS];
};

static_assert(sizeof(struct gen1_shared) <= HAL_PAGE, "the driver gives sharers one page");

/* Takes a mutex of struct gen1_shared without waiting.  If its holder died, sets @holder_died. */
bool gen1_try_lock(pthread_mutex_t *mutex, _Atomic bool *holder_died);
