/* When small messages may wait to share a packet.
 *
 * A transport whose sends are system calls defers all but the first since the last pass.  A
 * deferred send is flushed before the user learns that it is complete, except in a burst: once a
 * dozen have been flushed to one peer with no pause between them and nothing received, the rest
 * stay deferred. */
#pragma once

#include "ptl/peer.h"

struct endpoint;

struct burst {
    uint32_t number;
    bool is_long;
    uint8_t long_before; /* the long ones that led up to it, close together */
    uint64_t at, packets_sent, messages_received; /* as of its last send, by clock_rough() */
};

/* With the lock, while ptl_host.deferred is set.  Only a blocking call @may_wait. */
void burst_complete_send(struct endpoint *ep, struct peer *peer, bool may_wait);

/* The same for an inject, which an MPI also makes of a send that its user tests later.  In a stream
 * of long bursts, the next is taken to be long from its start. */
void burst_complete_inject(struct endpoint *ep, struct peer *peer);
