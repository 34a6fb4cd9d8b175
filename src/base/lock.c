#include "base/lock.h"

#include "base/system.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { YIELDS_BEFORE_NAPS = 100 };

_Thread_local char lock_thread;

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void lock_init(struct lock *lock)
{
    bool shared = !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);

    *lock = (struct lock){ .shared = shared, .barred = shared };
    pthread_mutex_init(&lock->mutex, NULL);
}

void lock_fini(struct lock *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

static void bar_owner(struct lock *lock)
{
    atomic_store(&lock->barred, true);
    /* A sandbox set up after lock_init() may refuse the call.  Waiting then serves as the barrier:
     * the owner's store is visible well within a millisecond. */
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        fd_wait(NULL, 0, MILLISECOND);
    for (unsigned tries = 0; load_acquire(&lock->depth); tries++) {
        if (tries < YIELDS_BEFORE_NAPS)
            sched_yield();
        else
            fd_wait(NULL, 0, 100 * MICROSECOND);
    }
}

NOINLINE void lock_acquire_slow(struct lock *lock, bool visiting)
{
    if (load_relaxed(&lock->holder) == &lock_thread) {
        lock->holder_depth++;
        return;
    }
    pthread_mutex_lock(&lock->mutex);
    if (!lock->shared) {
        const void *owner = load_relaxed(&lock->owner);

        if (owner == &lock_thread || (!owner && !visiting)) {
            store_relaxed(&lock->owner, &lock_thread);
            store_relaxed(&lock->depth, 1);
            pthread_mutex_unlock(&lock->mutex);
            return;
        }
        if (owner)
            bar_owner(lock);
        lock->shared = !visiting;
    }
    store_relaxed(&lock->holder, &lock_thread);
    lock->holder_depth = 1;
}

NOINLINE void lock_release_slow(struct lock *lock)
{
    if (--lock->holder_depth)
        return;
    store_relaxed(&lock->holder, NULL);
    if (!lock->shared)
        store_release(&lock->barred, false);
    pthread_mutex_unlock(&lock->mutex);
}
