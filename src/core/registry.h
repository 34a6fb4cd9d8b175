/* The endpoints that are open in this process.  A forked child inherits none. */
#pragma once

#include "core/endpoint.h"

void registry_add(struct endpoint *ep);
void registry_remove(struct endpoint *ep);
bool registry_has(const struct endpoint *ep);

/* Calls @visit on the endpoints, oldest first, until it returns true; returns whether it did. */
bool registry_search(bool (*visit)(struct endpoint *ep, void *argument), void *argument);

/* Counts a user of the library, or one less.  The last to leave is given the endpoints that are
 * still open, in @left_open.  False if there was no user. */
void registry_join(void);
bool registry_leave(struct list *left_open);
bool registry_has_users(void);

/* False if the registry stays locked for @timeout, as when a signal has interrupted its holder. */
bool registry_is_usable(uint64_t timeout);

static inline struct endpoint *registry_entry(struct list *link)
{
    return container_of(link, struct endpoint, in_registry);
}
