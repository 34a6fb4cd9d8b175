/* Closing an endpoint without losing what it has sent.  Callers do not hold its lock. */
#pragma once

#include "core/endpoint.h"

/* How long a close waits.  Each wait starts over for as long as what it waits for is moving. */
struct closing {
    uint64_t moved_at; /* when progress was last seen; at first, now */
    uint64_t grace;    /* for sends that are not complete, and for acknowledgements; may be 0 */
    uint64_t timeout;  /* for completed sends; may be NEVER */
    bool may_drop;     /* completed sends, after the timeout; else the endpoint stays open */
};

struct closing closing_by_force(void);

/* For a caller who cannot keep the endpoint open, and so waits only briefly for unfinished sends.
 */
struct closing closing_for_good(const struct endpoint *ep);

/* A @timeout of 0 is none, and a negative one the default.  PSM2_CLOSE_TIMEOUT overrides it. */
struct closing closing_gracefully(const struct endpoint *ep, int64_t timeout);

/* For an endpoint in the registry.  After an error it is still open, unless `may_drop`. */
enum status ep_close(struct endpoint *ep, struct closing *closing);

/* For an endpoint that is not in the registry, however far it was opened. */
void ep_destroy(struct endpoint *ep);
