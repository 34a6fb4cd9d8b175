/* Seeing that completed sends arrive before their sender leaves.  Callers have the endpoint's lock
 * as visitors. */
#pragma once

#include "api/endpoint.h"

/* How long a receiver may stand still, for a caller who has named no timeout. */
#define FORCED_PATIENCE SECOND
#define EXIT_PATIENCE (5 * SECOND)

enum owed {
    OWED_MESSAGES, /* the sends that the user may have seen complete */
    OWED_ANSWERS,  /* and what peers need for their own requests to complete */
    OWED_SENDS,    /* and the sends that are not complete */
};

bool peer_may_be_dead(const struct psm2_epaddr *peer);

/* One that may be dead is owed only OWED_MESSAGES. */
bool peer_is_owed(const struct psm2_epaddr *peer, enum owed what);

/* Has every peer take what waits for it here, whatever its budget. */
void delivery_begin(struct psm2_ep *ep);

/* Waits until @peer, or each peer if it is NULL, is no longer owed @what.  False if nothing of that
 * has moved for @patience.  That counts from @moved_at, which it advances, so that the waits of one
 * call do not add up. */
bool delivery_await(struct psm2_ep *ep, struct psm2_epaddr *peer, enum owed what,
                    uint64_t *moved_at, uint64_t patience);

/* For a process that ends with its links up: says on stderr what each peer loses. */
void delivery_give_up(struct psm2_ep *ep);

/* For the same: sees, until @deadline, that network peers know what has come from them. */
void delivery_confirm_receipts(struct psm2_ep *ep, uint64_t deadline);
