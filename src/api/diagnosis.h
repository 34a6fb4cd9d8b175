/* Answers to "why is my job slow or stuck?", on stderr.  Callers hold the endpoint's lock. */
#pragma once

#include "mq/request.h"

/* What the caller seems to be waiting for, and since when. */
struct vigil {
    struct psm2_mq_req *awaited; /* by a blocking call; NULL if the caller only polls */
    const struct psm2_mq_req *suspect;
    uint64_t since, report_at;
    uint64_t traffic; /* messages sent and received, at the last look */
};

/* With PSM2_STUCK_SECONDS: reports a wait that has lasted so long, and again each time it doubles.
 */
void diagnose_wait(struct psm2_ep *ep, uint64_t now);

/* With PSM2_COUNTERS. */
void diagnose_counters(struct psm2_ep *ep);
