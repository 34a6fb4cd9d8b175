/* When small messages may wait to share a packet.
 *
 * A transport whose sends are costly puts off all but the first since the last pass.  They are
 * flushed before the user learns that one is complete, unless that has happened a dozen times for
 * this peer in one burst: with no pause between the sends, and nothing received. */
#pragma once

#include "ptl/peer.h"

struct burst {
    uint32_t number;
    uint64_t at, packets_sent, messages_received; /* as of its last send, by clock_rough() */
};

/* With the lock, while ptl_host.deferred is set.  Only a blocking call @may_wait. */
void burst_complete_send(struct psm2_ep *ep, struct psm2_epaddr *peer, bool may_wait);
