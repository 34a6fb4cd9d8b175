/* A network in virtual time: a clock, its events, and the packets in flight between devices.
 * Nothing in it depends on the real time or on an address, so a run repeats exactly. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "base/timer.h"
#include "hal/hal.h"

struct event {
    struct timer timer;
    void (*fire)(struct event *event);
};

struct world;

struct packet {
    struct event arrival;
    struct list link;
    struct world *world;
    uint64_t from, to; /* locators */
    uint64_t arrived;  /* by the wall clock, at a device that has one */
    char sender;       /* its node's name */
    uint8_t path;
    uint8_t status; /* enum hal_status; a link sets it to have the device report that harm */
    bool congested; /* FECN */
    bool bounces;   /* if nothing is at `to` */
    bool is_bulk;
    bool is_short; /* its header is */

    bool is_expected, may_suppress;
    uint32_t flow, tid, tid_offset;

    uint32_t length; /* with its padding */
    alignas(16) struct hal_header header;
    uint8_t payload[];
};

struct world {
    unsigned devices_closed;
    uint64_t now;
    uint64_t latency;
    uint32_t path_mtu; /* longer payloads vanish */

    /* Owns each packet that leaves a device, and passes it to world_carry() or frees it. */
    void (*link)(struct world *world, struct packet *packet, uint64_t delay);

    struct timers events;
    struct map devices;
    struct list in_flight;
};

/* A check has failed.  Each program that uses a world defines this. */
PRINTF_LIKE(1, 2) _Noreturn void world_fail(const char *format, ...);

/* Its link is perfect. */
void world_init(struct world *world);
void world_fini(struct world *world);

/* Moves the clock to the next event and fires it.  False if there is none up to @limit. */
bool world_step(struct world *world, uint64_t limit);
void world_run(struct world *world, uint64_t duration);

/* Has @packet arrive after the latency and @delay. */
void world_carry(struct world *world, struct packet *packet, uint64_t delay);

/* Returns @packet to its sender, as from a closed port. */
void world_bounce(struct world *world, struct packet *packet);

void event_init(struct event *event, void (*fire)(struct event *event));

/* A @due of NEVER cancels it. */
void event_set(struct world *world, struct event *event, uint64_t due);

/* Zeroed but for the payload.  free() frees it. */
struct packet *packet_create(uint32_t length);
struct packet *packet_copy(const struct packet *packet);

/* The payload that a packet as long as this one has under a whole header, as an MTU counts. */
static inline int64_t packet_width(const struct packet *packet)
{
    return (int64_t)packet->length - (packet->is_short ? HAL_SHORT_SAVING : 0);
}

static inline uint32_t packet_wire_bytes(const struct packet *packet)
{
    return sizeof(packet->header) + packet_width(packet);
}

static inline struct packet *packet_at(struct list *link)
{
    return container_of(link, struct packet, link);
}

void packets_free(struct list *packets);
