/* Waiting: a caller spins, then yields, then sleeps.  Callers hold the endpoint's lock. */
#pragma once

#include "base/system.h"
#include "core/progress.h"

enum { EP_MAX_FDS = PTL_KINDS * TRANSPORT_MAX_DEVICES };

/* Arranges for arrivals to make one of @fds readable, makes one more pass, and returns how long the
 * caller may sleep on them.  That is 0 if the pass found anything, which is then added to @done. */
uint64_t ep_prepare_sleep(struct endpoint *ep, struct pollfd fds[EP_MAX_FDS], unsigned *count,
                          unsigned *done);

void ep_end_sleep(struct endpoint *ep);

struct wait {
    bool (*is_over)(void *subject); /* called with the lock */
    void *subject;
    uint64_t deadline;
    uint64_t recheck; /* if not 0, the longest to sleep: the wait depends on more than arrivals */
    bool visiting;    /* the lock was taken by lock_visit() */
    bool cancellable; /* a sleep is a cancellation point, with the lock released */
};

/* Makes passes until the wait is over, letting other threads in.  False at the deadline. */
bool ep_wait(struct endpoint *ep, const struct wait *wait);

/* Waits for a request to be REQUEST_COMPLETE or beyond. */
void ep_wait_for_request(struct endpoint *ep, struct request *request, bool cancellable);

/* Unlocks after a poll that found nothing.  Once the spin budget is spent, it yields or naps.  A
 * nap begins with another pass; returns whether that did anything. */
bool ep_unlock_idle(struct endpoint *ep);

/* Without the lock: takes it, makes a pass, and returns whether that did anything. */
bool ep_poll(struct endpoint *ep);

/* The deadline for an API timeout in nanoseconds, where 0 is none; @setting_s overrides it if set.
 */
uint64_t deadline_after(uint64_t timeout, uint32_t setting_s);
