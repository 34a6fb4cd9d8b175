/* One sender that always has data, under congestion control, on a link with a rate and an endless
 * queue.  Time is virtual, and every packet is full, arrives, and is reported. */
#pragma once

#include "ptl_ips/path/congestion.h"

enum { PACKET = 1000, FIRST_WINDOW = 24 * PACKET, MOST_IN_FLIGHT = 4096 };

struct bottleneck_packet {
    uint64_t reported_at;
    struct congestion_sample sample;
    bool is_timed;
};

struct bottleneck {
    struct congestion congestion;
    uint64_t now;
    uint32_t packet_time; /* on the link */
    uint32_t round_trip;  /* besides that and our own queue */
    uint64_t busy_until;
    uint64_t probe_sent_at, probe_answered_at; /* the latter is NEVER if none is awaited */
    uint32_t sent, reported;
    struct bottleneck_packet packets[MOST_IN_FLIGHT];
};

/* What a run has seen. */
struct bottleneck_use {
    unsigned percent;       /* of the link's rate */
    unsigned longest_queue; /* in packets */
};

void bottleneck_init(struct bottleneck *link, uint32_t packet_time, uint32_t round_trip);
struct bottleneck_use bottleneck_run(struct bottleneck *link, uint64_t duration);
