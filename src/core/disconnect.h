/* Disconnecting gives up our address for a peer.  It is one-sided, like connecting: the link stays,
 * since the peer may still be using its address for us, and completed sends go on being delivered.
 * Only force breaks it, to fail the sends that a transport has begun. */
#pragma once

#include "core/endpoint.h"

/* One call's parameters.  A graceful disconnect fails, and keeps the address, once nothing has
 * moved for `timeout`.  A forced one fails only if it has dropped completed sends. */
struct disconnect {
    bool force;
    uint64_t timeout;  /* may be NEVER */
    uint64_t moved_at; /* at first, now */
};

/* With the lock, as a visitor.  A call takes each step for all its peers before the next, so that
 * their waits overlap, and calls mq_pin_named_peers() before the last, which may free the peer. */
void disconnect_begin(struct peer *peer);
enum status disconnect_await(struct disconnect *call, struct peer *peer);
void disconnect_end(struct peer *peer);
