/* The stall watchdog of PSM2_STUCK_SECONDS.  Callers hold the endpoint's lock. */
#pragma once

#include "mq/request.h"

struct endpoint;

/* What the caller seems to be waiting for, and since when. */
struct watchdog {
    struct request *awaited; /* by a blocking call; NULL if the caller only polls */
    const struct request *suspect;
    uint64_t since, report_at;
    uint64_t traffic; /* messages sent and received, at the last check */
};

/* Reports on stderr a wait that has lasted PSM2_STUCK_SECONDS, and again whenever its length
 * doubles. */
void watchdog_check(struct endpoint *ep, uint64_t now);
