/* An endpoint's background thread.  It answers handshakes within the host and psm2-info, and makes
 * progress for a caller who is away, that is, has made no pass since the last check.  It takes the
 * lock for nothing else, so a busy caller is not disturbed. */
#pragma once

#include "base/log.h"
#include "core/inquiries.h"
#include "core/starvation.h"

#include <pthread.h>
#include <semaphore.h>

struct background {
    _Atomic bool wanted;      /* work has been deferred since its last check */
    _Atomic bool alert;       /* it is checking every millisecond */
    _Atomic bool is_summoned; /* by ep_hand_over() */
    _Atomic bool stopping;
    bool started;
    int wakeup_fd;
    struct inquiries inquiries;
    struct starvation starvation;
    pthread_t thread;
    sem_t running;
};

enum status background_start(struct endpoint *ep, struct failure *why);

/* Without the lock. */
void background_stop(struct endpoint *ep);
