/* A simulated HAL.  It takes every liberty that hal.h allows, and fails the run when the engine
 * breaks one of its rules. */
#pragma once

#include "world/world.h"

enum { DEVICE_MAX_FLOWS = 32, DEVICE_MAX_TIDS = 1024, HOSTS_PER_RAIL = 0x1000 };

static inline unsigned rail_of_locator(uint64_t locator)
{
    return (locator >> 16) / HOSTS_PER_RAIL;
}

struct personality {
    struct hal_caps caps;
    bool is_udp;
    uint32_t padding;         /* payloads are padded to a multiple of this */
    uint32_t bytes_per_us;    /* of the link */
    uint32_t send_room;       /* bytes that can wait for the link */
    uint32_t receive_room;    /* payload bytes that can wait to be received */
    uint32_t receive_headers; /* and packets */
    uint32_t most_at_once;    /* packets that one call receives; 0 for no limit */
    uint32_t paths;
    bool bounces; /* the network delivers those that caps.has_bounces allows */

    uint32_t dma_slots;
    uint64_t dma_read_delay;    /* until the packets leave */
    uint64_t dma_release_delay; /* from then until the data is given back */

    uint32_t flows, tids;
    uint32_t tid_pages;    /* in the longest run */
    uint32_t region_pages; /* that one region_open() maps at most */
    bool checks_flows;     /* generations and sequence; only then are headers suppressed */
    bool damage_advances;  /* a damaged packet counts in its flow's progress */
};

struct personality personality_udp(void);
struct personality personality_adapter(void); /* PIO and DMA */
struct personality personality_tids(void);    /* the same, with regions */

struct tid_flow {
    const void *owner; /* the region's registration, or NULL while disarmed */
    uint32_t generation, progress;
    bool out_of_sequence;
};

struct tid {
    uint8_t *pages; /* NULL while free */
    uint32_t bytes;
};

struct regions {
    struct tid_flow flows[DEVICE_MAX_FLOWS];
    struct tid tids[DEVICE_MAX_TIDS];
    uint32_t next_tid;
    uint32_t open;
};

struct device {
    struct hal hal;
    struct hal_ops ops;
    struct personality personality;
    struct world *world;
    char name;

    /* Called when there is something to receive or to service. */
    void (*wake)(void *owner);
    void *owner;

    uint64_t full_until; /* a test sets this to have every send refused until then */
    bool refuses_regions;
    uint64_t link_free_at;
    struct list transfers; /* by DMA, not yet given back */
    uint64_t last_read, finished;

    struct list queue, received;
    uint32_t queued_bytes, queued_packets;
    uint64_t arrivals; /* packets ever queued */
    unsigned events;   /* for service() */
    bool is_dead;
    struct regions *regions;

    uint64_t calls, overflows; /* of its operations; of its receive queue */
};

/* Closed through its hal_ops. */
struct device *device_open(struct world *world, const struct personality *personality,
                           uint64_t locator);
struct device *device_find(const struct world *world, uint64_t locator);

/* Has service() report HAL_EVENT_ @events.  A reset or death loses what DMA has yet to send. */
void device_raise(struct device *device, unsigned events);

/* Within the world: */

static inline struct device *device_of(struct hal *hal)
{
    return container_of(hal, struct device, hal);
}

void device_take(struct device *device, struct packet *packet);

/* transmit.c */
void transmit_init(struct device *device);
void transmit_abort_dma(struct device *device);

/* regions.c */
void device_regions_init(struct device *device);
void device_regions_fini(struct device *device);

/* Places an expected packet and sets its status.  False if its header is suppressed. */
bool device_regions_place(struct device *device, struct packet *packet);
