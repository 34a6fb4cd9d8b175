/* Congestion control: how many packets a sender may have in flight.
 *
 * It does no I/O.  The caller reports what became of its packets, and asks how many more may go.  A
 * packet's position is its distance from the first one that is not yet acknowledged. */
#pragma once

#include "base/compiler.h"

/* All in packets. */
struct congestion {
    uint16_t window;
    uint16_t threshold; /* of slow start: below it, the window doubles in each round trip */
    uint16_t recovery;  /* packets before this position were sent before the last cut */
};

/* Here and below, @limit is the largest window that the receiver allows. */
void congestion_init(struct congestion *congestion, uint32_t limit);

/* How many packets may be sent now. */
static inline uint32_t congestion_room(const struct congestion *congestion, uint32_t in_flight)
{
    return in_flight < congestion->window ? congestion->window - in_flight : 0;
}

/* @count more packets are acknowledged.  @total is a running count that includes them, from any
 * start. */
void congestion_acknowledged(struct congestion *congestion, uint32_t count, uint32_t total,
                             uint32_t limit);

/* A packet that showed congestion, and the sender's state when it learns of that. */
struct congestion_signal {
    int32_t position;        /* negative if the packet has been acknowledged since */
    uint32_t unacknowledged; /* packets */
    uint32_t packet_bytes;   /* the payload of a full one */
};

/* @count packets in a row were lost, starting with that of @signal. */
void congestion_lost(struct congestion *congestion, struct congestion_signal signal,
                     uint32_t count);

/* The packet arrived, but a switch had marked it (FECN). */
void congestion_marked(struct congestion *congestion, struct congestion_signal signal);

/* TID flows have no window; instead their receiver limits the regions that are open at once.
 * Returns that limit, at most @most, after a region has ended. */
unsigned congestion_region_limit(unsigned limit, unsigned most, bool was_marked);
