/* One process's state for one context of an adapter, and the functions that the files share. */
#pragma once

#include "base/config.h"
#include "base/list.h"
#include "base/map.h"
#include "base/pool.h"
#include "base/timer.h"
#include "hal_gen1/driver.h"
#include "hal_gen1/shared.h"

#include <xmmintrin.h>

enum { SDMA_IN_FLIGHT_MAX = 32, REGION_PAGES = 64, REGION_BYTES = REGION_PAGES * HAL_PAGE };

/* The first block of a packet: the PBC and the header. */
union gen1_lead {
    uint64_t qwords[BLOCK / 8];
    struct {
        uint64_t pbc;
        struct hal_header header;
    };
};

/* Copies whole blocks to the PIO ring, each byte once. */
typedef void gen1_block_copy(volatile void *to, const void *from, size_t blocks);

/* The parts of a header that are the same in every packet, or for every route on a channel. */
struct gen1_stamp {
    uint64_t bth;
    uint32_t job_key;
    uint32_t pbc[SERVICE_LEVELS];
};

struct gen1_pio {
    volatile uint8_t *start_alias, *ring;
    uint32_t offset; /* of the next block, in a context that is not shared */
    uint32_t limit;  /* a packet that ends before this offset takes the fast path */
    uint32_t blocks;
    uint64_t earlier_laps; /* in blocks */
    const _Atomic uint64_t *credit_word;
    gen1_block_copy *copy;
    bool refused;  /* since the last prepare_sleep() */
    bool bypassed; /* a sharer blocks the ring, so packets go by SDMA */
};

struct gen1_sdma {
    const _Atomic uint32_t (*completions)[2]; /* status and error code; NULL without SDMA */
    uint32_t slots;
    uint8_t *copies[SDMA_IN_FLIGHT_MAX]; /* by slot: data that did not go from where it was */
    bool warned;
};

struct gen1_queue {
    const uint8_t *entries, *eager;
    const volatile uint64_t *tail; /* NULL if the RHF's sequence number says what is new */
    uint32_t offset, sequence;     /* of the next entry */
    uint32_t entry_size, size;
    uint32_t mark, mark_step; /* entries are given back after each mark is passed */
    uint32_t eager_size, eager_count;
    uint32_t eager_head; /* the buffer of the latest payload */
    uint32_t owed;       /* OWED_ bits */
    uint64_t laps;
};

struct gen1_relay {
    uint8_t *rings;
    uint32_t ring_size, ring_wrap;
    uint64_t position; /* the value of `relayed` that the queue's offset stands for */
    uint64_t wanted;   /* entries before this one have been received already */
    uint64_t drained;  /* no entry before this one is still to be received */
    uint32_t heads[MAX_SHARERS];
    bool has_unreleased;
};

struct gen1_flows {
    uint32_t owned; /* a bit for each */
    uint32_t next, quota;
    uint32_t disarmed; /* the generation that no region has */
    bool suppress;
};

struct gen1_tids {
    struct pool registrations;
    struct map cache;
    struct list busy, idle;   /* the longest idle comes first */
    uint32_t entries, in_use; /* this process's share of the context's, and how many it holds */
    bool caches, warned;
};

/* What gen1_service() remembers between calls. */
struct gen1_watch {
    unsigned events; /* not yet reported */
    uint32_t resets; /* that have been reported */
    uint32_t halts_in_a_row;
    uint32_t queue_offset; /* at the last halt */
    uint32_t freed;        /* the credit count, when it last moved */
    uint64_t moved_at, asked_at, stuck_since;
    uint64_t next_reset, next_report, next_port_read, down_since;
    uint64_t next_port_check, level_lost_at;
    uint64_t next_restart, restart_gap; /* of receive; the gap is 0 if none is planned */
    uint32_t levels_used;               /* a bit for each service level that a route has named */
    uint32_t stalls;
    bool port_is_stale;
};

struct gen1_freeze {
    uint32_t witness_of; /* the value of `thaws` for which this process is a witness */
    uint32_t question;   /* the value of `asked` that awaits its answer */
    uint64_t asked_at;   /* 0 if none does */
};

struct gen1 {
    struct hal hal;
    struct gen1_pio pio;
    struct gen1_queue queue;
    const _Atomic uint64_t *events;
    volatile uint64_t *registers;
    struct gen1_stamp stamp;
    struct gen1_shared *shared;
    unsigned sharers; /* 0 if the context is not shared */
    unsigned subcontext;
    struct gen1_relay relay;
    struct gen1_sdma sdma;
    struct gen1_flows flows;
    struct gen1_tids tids;
    struct gen1_watch watch;
    struct gen1_freeze freeze;
    unsigned service_level, path_policy;
    struct gen1_port port;
    struct gen1_unit unit;
    struct gen1_driver driver;
    struct hal_ops ops;
};

static inline struct gen1 *gen1_of(struct hal *hal)
{
    return container_of(hal, struct gen1, hal);
}

static inline void *gen1_mapping(const struct gen1 *gen1, enum gen1_mapping mapping)
{
    return gen1->driver.mappings[mapping].at;
}

static inline struct gen1_sharer *gen1_self(const struct gen1 *gen1)
{
    return &gen1->shared->sharers[gen1->subcontext];
}

static inline bool gen1_link_is_up(const struct gen1 *gen1)
{
    const volatile struct hfi1_status *status = gen1_mapping(gen1, MAPPING_STATUS);

    return status->port & HFI1_STATUS_IB_READY;
}

static inline bool gen1_is_halted(const struct gen1 *gen1)
{
    return load_relaxed(gen1->pio.credit_word) & CREDIT_HALTED;
}

/* A halt or a driver event raises no interrupt, so an idle receiver polls for them. */
static inline void gen1_check_for_events(struct gen1 *gen1)
{
    if (unlikely(load_relaxed(gen1->events) || gen1_is_halted(gen1)))
        gen1->hal.needs_service = true;
}

/* Stores to the PIO ring are write-combined, and can stay in the CPU until this. */
static inline void gen1_flush_stores(void)
{
    _mm_sfence();
}

/* context.c */
enum status gen1_open_context(const struct config *config, const struct gen1_unit *unit,
                              const struct gen1_allocation *allocation, struct hal **hal,
                              struct failure *why);

/* shared.c */
enum status gen1_join(struct gen1 *gen1, struct failure *why);
void gen1_leave(struct gen1 *gen1);

/* route.c */
void gen1_stamp_init(struct gen1 *gen1, uint16_t partition_key);
void gen1_stamp_channels(struct gen1 *gen1);
uint64_t gen1_locator(const struct gen1 *gen1);
uint64_t gen1_route(struct hal *hal, uint64_t locator, unsigned service_level, unsigned path);
bool gen1_is_from(struct hal *hal, const struct hal_packet *packet, uint64_t locator);

/* pio_copy.c: the widest copy that the CPU has, up to @max_width bytes a store. */
gen1_block_copy *gen1_choose_copy(unsigned max_width);

/* pio.c */
void gen1_pio_init(struct gen1 *gen1, unsigned max_width);
bool gen1_send(struct hal *hal, uint64_t route, const struct hal_header *header,
               const void *payload, uint32_t length);
bool gen1_pio_send(struct gen1 *gen1, union gen1_lead *lead, const void *payload, uint32_t length);
bool gen1_pio_has_room(struct gen1 *gen1, uint32_t blocks);
uint64_t gen1_pio_written(const struct gen1 *gen1);
bool gen1_pio_writers_are_idle(struct gen1 *gen1);
void gen1_pio_close(struct gen1 *gen1);
void gen1_pio_reopen(struct gen1 *gen1, bool emptied);

/* sdma.c */
struct gen1_request {
    union gen1_lead lead;
    const uint8_t *data;
    uint32_t length, fragment, packets;
    const uint32_t *tids; /* NULL for eager packets */
    uint32_t tid_count;
};

void gen1_sdma_init(struct gen1 *gen1);
void gen1_sdma_fini(struct gen1 *gen1);
/* With @copy, it is done with the data on return. */
bool gen1_sdma_send(struct gen1 *gen1, const struct gen1_request *request, bool copy);
void gen1_sdma_reap(struct gen1 *gen1);

/* bulk.c */
bool gen1_send_bulk(struct hal *hal, uint64_t route, const struct hal_bulk *bulk);
uint32_t gen1_send_expected(struct hal *hal, uint64_t route, const struct hal_bulk *bulk,
                            const struct hal_region *region, uint32_t offset);

/* relay.c */
void gen1_relay_init(struct gen1 *gen1);
uint32_t gen1_relay_mtu(const struct gen1 *gen1);

/* The number of the entry that the adapter will write next. */
uint64_t gen1_relay_end(struct gen1 *gen1);
unsigned gen1_relay_receive(struct hal *hal, struct hal_packet *packets, unsigned max);
/* False if a packet is waiting. */
bool gen1_relay_prepare_sleep(struct gen1 *gen1);
/* Stops all sharers from reading the header queue.  False if that must be tried again later. */
bool gen1_relay_pause(struct gen1 *gen1);
void gen1_relay_resume(struct gen1 *gen1, bool emptied);

/* flows.c */
void gen1_flows_init(struct gen1 *gen1, bool suppress);
/* Disarms every flow and seeds its generations, in a context that nobody else uses yet. */
void gen1_flows_set_up(struct gen1 *gen1);
/* Gives up the flows of this subcontext, which an earlier process may have held. */
void gen1_flows_release_all(struct gen1 *gen1);
/* Rewrites the registers that a reset has lost. */
void gen1_flows_restore(struct gen1 *gen1);
bool gen1_flow_allocate(struct gen1 *gen1, uint32_t *flow);
void gen1_flow_release(struct gen1 *gen1, uint32_t flow);
/* Returns the fresh generation. */
uint32_t gen1_flow_arm(struct gen1 *gen1, uint32_t flow);
uint32_t gen1_flow_progress(const struct gen1 *gen1, uint32_t flow, uint32_t generation);

/* tids.c */
struct gen1_registration {
    struct list link;
    uint64_t key; /* the address and length asked for, while in the cache; otherwise 0 */
    uint32_t users, count;
    uint32_t tids[REGION_PAGES];
};

void gen1_tids_init(struct gen1 *gen1, bool cache);
void gen1_tids_fini(struct gen1 *gen1);
/* Registers at least the first of @count pages, or returns NULL. */
struct gen1_registration *gen1_tids_get(struct gen1 *gen1, void *pages, uint32_t count);
void gen1_tids_put(struct gen1 *gen1, struct gen1_registration *registration);
/* Takes @registration out of the cache, so that its last user frees it. */
void gen1_tids_uncache(struct gen1_tids *tids, struct gen1_registration *registration);
void gen1_tids_heed_invalidations(struct gen1 *gen1);

/* region.c */
void gen1_region_ops(struct hal_ops *ops);

/* freeze.c.  All but the first need the resetter's mutex. */
bool gen1_freeze_needs_update(const struct gen1 *gen1);
/* Acknowledges the event, and sets `frozen` if a reset is owed for it. */
void gen1_freeze_update(struct gen1 *gen1, uint64_t now);
void gen1_freeze_end(struct gen1 *gen1);

/* reset.c: resets the context if it is halted or frozen, or if @on_suspicion.  Returns whether a
 * reset is still owed. */
bool gen1_recover(struct gen1 *gen1, uint64_t now, bool on_suspicion);

/* service.c */
unsigned gen1_service(struct hal *hal, uint64_t now);

/* failure.c: logs why the adapter is unusable, and has the next gen1_service() report it dead. */
PRINTF_LIKE(2, 3) void gen1_give_up(struct gen1 *gen1, const char *format, ...);
