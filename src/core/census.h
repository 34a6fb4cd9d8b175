/* Totals over an endpoint's peers, and the few of them that are most worth showing. */
#pragma once

#include "core/endpoint.h"

enum { CENSUS_NOTABLE = 32 };

struct notable {
    uint64_t order; /* lowest first */
    epid_t epid;
};

struct census {
    uint64_t receives, sends, buffered_sends, unexpected;
    uint64_t peers_up[PTL_KINDS], peers_down;
    unsigned notable_count;
    struct notable notable[CENSUS_NOTABLE + 1]; /* the last is scratch */
};

/* With the lock, taken by lock_visit().  Between every few thousand peers it lets others in, so
 * with more than that the totals of a busy endpoint are not of one moment, and a notable may be
 * gone. */
void census_take(struct endpoint *ep, struct census *census);
