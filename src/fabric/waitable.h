/* Making progress for a completion queue or a counter, and waiting on one. */
#pragma once

#include "core/wait.h"
#include "fabric/harvest.h"

/* Returns 0 or a negative error. */
int waitable_init(struct waitable *waitable, enum fi_wait_obj kind);
void waitable_fini(struct waitable *waitable);
bool waitable_has_sources(struct waitable *waitable);

/* Either may be called again for the same endpoint.  False without memory. */
bool waitable_add_source(struct waitable *waitable, struct fabric_ep *ep);
void waitable_remove_source(struct waitable *waitable, struct fabric_ep *ep);

/* Makes a pass on each source, and queues what has ended. */
void waitable_progress(struct waitable *waitable);

/* For a caller who will now sleep on the descriptor. */
void waitable_hand_over(struct waitable *waitable);

/* Polls, and then sleeps while the sources' background threads make progress.  @is_over is called
 * with the signal's mutex.  False at the deadline. */
bool waitable_await(struct waitable *waitable, bool (*is_over)(void *subject), void *subject,
                    uint64_t deadline);
