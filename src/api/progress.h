/* Making progress, and waiting for it.  Callers hold the endpoint's lock. */
#pragma once

#include "api/endpoint.h"
#include "base/system.h"

enum { EP_MAX_FDS = 1 + HAL_MAX_RAILS };

void progress_init(struct psm2_ep *ep);

/* One pass over the transports, and then the handlers.  Returns how much was done. */
unsigned ep_progress(struct psm2_ep *ep);

/* The same, leaving nothing for a later pass that is only due now and then. */
unsigned ep_progress_thoroughly(struct psm2_ep *ep);

void ep_run_handlers(struct psm2_ep *ep);

/* Unlocks after a pass that did nothing, and yields the CPU if many have. */
void ep_unlock_idle(struct psm2_ep *ep);

/* Arranges for arrivals to make one of @fds readable, looks once more, and returns how long the
 * caller may sleep on them.  That is 0 if the look found anything, which is then added to @done. */
uint64_t ep_prepare_sleep(struct psm2_ep *ep, struct pollfd fds[EP_MAX_FDS], unsigned *count,
                          unsigned *done);

struct wait {
    bool (*is_over)(void *subject); /* called with the lock */
    void *subject;
    uint64_t deadline;
    uint64_t recheck; /* if not 0, the longest to sleep: the wait depends on more than arrivals */
    bool visiting;    /* the lock was taken by lock_visit() */
    bool cancellable; /* a sleep is a cancellation point, with the lock released */
};

/* Spins, then yields, then sleeps, letting other threads in throughout.  False at the deadline. */
bool ep_wait(struct psm2_ep *ep, const struct wait *wait);

/* Waits for a request to be REQUEST_COMPLETE or beyond. */
void ep_wait_for_request(struct psm2_ep *ep, struct psm2_mq_req *request, bool cancellable);

/* The deadline for an API timeout in nanoseconds, where 0 is none; @setting_s overrides it if set.
 */
uint64_t deadline_after(uint64_t timeout, uint32_t setting_s);
