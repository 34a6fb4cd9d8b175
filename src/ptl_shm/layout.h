/* What endpoints on one host share.  Any change here is a new SHM_VERSION.
 *
 * Each endpoint has a home, which all its peers map: its doorbell, and the pool of blocks that
 * holds the payloads it sends.  Each pair has a segment of two lanes, one for each direction.  A
 * lane has one writer and one reader, so a process killed in mid-write holds up nobody else. */
#pragma once

#include "base/compiler.h"
#include "base/platform.h"

#include <pthread.h>

enum {
    SHM_VERSION = 4 | LIBC_FAMILY << 16, /* a home holds a mutex */
    SHM_MAX_LINKS = 64 * 64,
    SHM_CELLS = 256,
    SHM_INLINE_BYTES = 48,
    SHM_HALF_BYTES = 16,
    SHM_BLOCK_BYTES = 32 * KIB,
    SHM_MOST_BLOCKS = 512,
    SHM_LEAST_BLOCKS = 8,
    SHM_APART = 2 * CACHE_LINE, /* CPUs fetch lines in pairs */
};

/* Cells are counted from just before the wrap, so that every link crosses it. */
#define SHM_FIRST_CELL ((uint32_t)-SHM_CELLS)

enum cell_type {
    CELL_INLINE, /* a whole eager message, in `bytes` */
    CELL_SHORT,  /* the same in the pool, if it is too short to be timed or cut up */
    CELL_EAGER,  /* an eager message of `length`, and its first bytes */
    CELL_MORE,   /* the next bytes of that message */
    CELL_OFFER,  /* a rendezvous message of `length`, known as `id`, at `address` in the sender */
    CELL_LOAN,   /* an offer with no address, whose payload is a struct ptl_ticket */
    CELL_ACCEPT, /* `length` bytes of message `id` are wanted.  Unless 0, it is the next transfer */
    CELL_DECLINE, /* message `id` will never be matched */
    CELL_CHUNK,   /* the bytes at `offset` of transfer number `id`; with none, it has failed */
    CELL_NOTHING,
};

enum {
    CELL_TYPE_MASK = 0x3f,
    /* On CELL_INLINE: the next cell is the second half of this line, and is CELL_INLINE too or else
     * CELL_NOTHING.  In a burst this halves the lines that move between the caches. */
    CELL_HALF = 0x40,
    CELL_ACTIVE = 0x80, /* on CELL_INLINE, CELL_SHORT and CELL_EAGER */
};

struct shm_cell {
    /* Bits 7:0 the lap of the ring, 15:8 the type, 31:16 the bytes carried.  Written last, with
     * release order: it publishes the cell and its payload. */
    _Atomic uint32_t control;
    uint32_t tag_high;
    uint64_t tag_low;
    union {
        uint8_t bytes[SHM_INLINE_BYTES];
        struct {
            uint32_t where; /* the payload's offset in the writer's pool */
            uint32_t length;
            uint32_t id;
            uint32_t offset;
            uint64_t address;
        };
    };
};

static_assert(sizeof(struct shm_cell) == CACHE_LINE, "a small message is one cache line");

static inline uint8_t cell_lap(uint32_t index)
{
    return (uint8_t)(index / SHM_CELLS);
}

static inline struct shm_cell *cell_second_half(struct shm_cell *cell)
{
    return (struct shm_cell *)(void *)&cell->bytes[SHM_HALF_BYTES];
}

struct shm_lane {
    /* The reader's, changing often. */
    alignas(
        SHM_APART) _Atomic uint32_t consumed; /* releases the cells before it, and their blocks */
    _Atomic uint32_t read_cost;               /* see struct store_choice */
    _Atomic uint8_t next_cell; /* the low byte of its address, which tells a second half */
    _Atomic uint64_t fetched;  /* the transfer that it is at, above the bytes that it has of it */

    /* The reader's, changing seldom. */
    alignas(SHM_APART) _Atomic bool polled; /* no doorbell is needed */

    /* The writer's. */
    alignas(SHM_APART) _Atomic uint32_t streamed; /* transfers whose buffers it has given back */
    _Atomic bool wants_room;                      /* wake it when cells are consumed */
    _Atomic bool closed; /* it writes no more, and lends no buffer; releases the last cell */

    alignas(SHM_APART) struct shm_cell cells[SHM_CELLS];
};

/* The cells are used in an order that no prefetcher can follow.  One that ran ahead of the reader
 * would take the very lines that the writer is about to fill. */
static inline struct shm_cell *lane_cell(struct shm_lane *lane, uint32_t index)
{
    return &lane->cells[index * (2 * index + 37) % SHM_CELLS];
}

struct shm_segment {
    struct shm_lane from_caller, from_listener;
};

struct shm_home {
    alignas(SHM_APART) _Atomic bool asleep; /* whoever clears it sends a datagram to the bell */

    alignas(SHM_APART) pthread_mutex_t life; /* robust, and held while the endpoint lives */
    _Atomic bool gone;
    _Atomic bool has_closed; /* set before `gone`, unless it died */

    /* A bit for each link, and a summary bit for each word of those. */
    alignas(SHM_APART) _Atomic uint64_t doorbell_summary;
    _Atomic uint64_t doorbell[SHM_MAX_LINKS / 64];

    alignas(4 * KIB) uint8_t pool[]; /* as many blocks as the owner's `ulimit -f` allows */
};

static inline size_t shm_home_size(uint32_t pool_bytes)
{
    return sizeof(struct shm_home) + pool_bytes;
}
