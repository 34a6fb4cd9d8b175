/* An endpoint's own thread.  It answers handshakes within the host and psm2-info, and makes
 * progress for a caller who is away.  It takes the lock for nothing else, so a busy caller is not
 * disturbed. */
#pragma once

#include "api/inquiries.h"
#include "base/log.h"

#include <pthread.h>
#include <semaphore.h>

struct background {
    _Atomic bool wanted; /* work has been put off since its last look */
    _Atomic bool alert;  /* it is looking every millisecond */
    _Atomic bool stopping;
    bool started;
    int bell;
    struct inquiries inquiries;
    pthread_t thread;
    sem_t running;
};

psm2_error_t background_start(struct psm2_ep *ep, struct failure *why);

/* Without the lock. */
void background_stop(struct psm2_ep *ep);

/* Has it step in within a millisecond or two, unless the caller makes a pass first. */
void background_alert(struct background *background);
