/* Making sure that completed sends arrive before their sender leaves.  Callers have the endpoint's
 * lock as visitors. */
#pragma once

#include "core/endpoint.h"

/* How long a receiver may make no progress, for a caller who has named no timeout. */
#define FORCED_TIMEOUT SECOND
#define EXIT_TIMEOUT (5 * SECOND)

/* Asks every peer to take the messages that wait for it here, even beyond its budget. */
void delivery_begin(struct endpoint *ep);

/* Waits until @peer, or each peer if it is NULL, is no longer owed @what.  False after @timeout
 * without progress.  The timeout counts from @moved_at, which is advanced at each progress, so that
 * the waits of one call do not add up. */
bool delivery_await(struct endpoint *ep, struct peer *peer, enum owed what, uint64_t *moved_at,
                    uint64_t timeout);

/* For a process that ends with its links up: says on stderr what each peer loses. */
void delivery_give_up(struct endpoint *ep);

/* The last step: waits for the peers to get our last acknowledgements. */
void delivery_depart(struct endpoint *ep, enum departure how, uint64_t time_left);
