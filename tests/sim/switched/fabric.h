/* A switch with one output port for each host.  All of a host's nodes share that port. */
#pragma once

#include "world/world.h"

enum { FABRIC_HOSTS = 1024, FRAME_OVERHEAD = 14 + 20 + 8 /* Ethernet, IP and UDP */ };

struct fabric_spec {
    uint32_t mbit;           /* each port's rate, in Mbit/s */
    uint32_t queue;          /* bytes; a frame that does not fit is dropped */
    uint32_t mark_above;     /* queued bytes above which ECN is set, or 0 for none */
    uint64_t round_trip;     /* of the wires alone */
    double loss, reordering; /* fractions of the frames, in both directions */
    uint64_t seed;
};

struct port_counts {
    uint64_t frames, drops, marks;
    uint64_t queue_sum, greatest_queue; /* bytes, as arriving frames find them */
};

struct fabric {
    struct world world;
    struct fabric_spec spec;
    uint64_t random;
    uint64_t free_at[FABRIC_HOSTS]; /* in picoseconds, as a fast port needs */
    struct port_counts counts[FABRIC_HOSTS];
};

/* world_fini() ends it. */
void fabric_init(struct fabric *fabric, const struct fabric_spec *spec);

/* A frame of @bytes comes to the switch now.  Returns the time until it reaches @host, or NEVER.
 * Sets @marked, unless that is NULL, if the queue is above its threshold. */
uint64_t fabric_forward(struct fabric *fabric, uint32_t host, uint32_t bytes, bool *marked);

/* The port of @host sends nothing for @duration, which fills its queue by as much. */
void fabric_stall(struct fabric *fabric, uint32_t host, uint64_t duration);

/* How long a port takes to send @bytes. */
static inline uint64_t fabric_time_for(const struct fabric_spec *spec, uint64_t bytes)
{
    return bytes * 8 * MICROSECOND / spec->mbit;
}

/* From 0 up to 1. */
double random_fraction(uint64_t *state);
