/* A recursive lock that costs one thread, its owner, no atomic instruction.
 *
 * The owner raises `depth` and then looks at `barred`.  Any other thread takes the mutex, raises
 * `barred`, forces a memory barrier on the owner with membarrier(2), and waits for `depth` to
 * fall: one of the two is bound to see the other.  A visitor lowers `barred` when it leaves.  A
 * second thread that uses lock_acquire() leaves it raised, and the lock is a mutex from then on. */
#pragma once

#include "base/compiler.h"

#include <pthread.h>

struct lock {
    _Atomic(const void *) owner;  /* the first thread to call lock_acquire() */
    _Atomic(const void *) holder; /* the thread that is inside by way of the mutex */
    _Atomic unsigned depth;       /* of the owner, when inside without the mutex */
    _Atomic bool barred;
    bool shared; /* barred for good */
    unsigned holder_depth;
    pthread_mutex_t mutex;
};

/* Its address names the calling thread. */
extern _Thread_local char lock_thread __attribute__((tls_model("initial-exec")));

/* Call it before starting threads that will use the lock: registering for membarrier(2) is much
 * slower once a process has threads. */
void lock_init(struct lock *lock);
void lock_fini(struct lock *lock);

void lock_acquire_slow(struct lock *lock, bool visiting);
void lock_release_slow(struct lock *lock);

static ALWAYS_INLINE bool lock_enter_as_owner(struct lock *lock)
{
    if (unlikely(load_relaxed(&lock->owner) != &lock_thread))
        return false;
    unsigned depth = load_relaxed(&lock->depth);

    store_relaxed(&lock->depth, depth + 1);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(!load_acquire(&lock->barred)) || depth)
        return true;
    store_release(&lock->depth, 0);
    return false;
}

static ALWAYS_INLINE void lock_acquire(struct lock *lock)
{
    if (unlikely(!lock_enter_as_owner(lock)))
        lock_acquire_slow(lock, false);
}

/* Acquires the lock for a rare call, without becoming its owner or ending the owner's fast path. */
static inline void lock_visit(struct lock *lock)
{
    if (!lock_enter_as_owner(lock))
        lock_acquire_slow(lock, true);
}

static ALWAYS_INLINE void lock_release(struct lock *lock)
{
    if (unlikely(load_relaxed(&lock->holder)))
        lock_release_slow(lock);
    else
        store_release(&lock->depth, load_relaxed(&lock->depth) - 1);
}

/* The fast path: succeeds only for the owner, and only if it does not hold the lock yet, so that
 * lock_leave_fast() needs no test.  lock_release() may stand in for lock_leave_fast(). */
static ALWAYS_INLINE bool lock_enter_fast(struct lock *lock)
{
    if (unlikely(load_relaxed(&lock->owner) != &lock_thread) ||
        unlikely(load_relaxed(&lock->depth)))
        return false;
    store_relaxed(&lock->depth, 1);
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(!load_acquire(&lock->barred)))
        return true;
    store_release(&lock->depth, 0);
    return false;
}

static ALWAYS_INLINE void lock_leave_fast(struct lock *lock)
{
    store_release(&lock->depth, 0);
}

/* How many times over this thread holds the lock. */
static inline unsigned lock_depth(struct lock *lock)
{
    if (load_relaxed(&lock->holder) == &lock_thread)
        return lock->holder_depth;
    return load_relaxed(&lock->owner) == &lock_thread ? load_relaxed(&lock->depth) : 0;
}

static inline bool lock_is_held_by_me(struct lock *lock)
{
    return lock_depth(lock) != 0;
}
