/* What endpoints on one host share.  Any change here is a new SHM_VERSION.
 *
 * Each endpoint has a segment, which all its peers map: its doorbell, and the pool of blocks that
 * holds the payloads it sends.  Each pair has a segment of two rings, one for each direction.  A
 * ring has one writer and one reader, so a process killed in mid-write holds up nobody else. */
#pragma once

#include "base/compiler.h"
#include "base/platform.h"

#include <pthread.h>

enum {
    SHM_VERSION = 4 | LIBC_FAMILY << 16, /* a segment holds a mutex */
    SHM_MAX_LINKS = 64 * 64,
    SHM_SLOTS = 256,
    SHM_INLINE_BYTES = 48,
    SHM_HALF_BYTES = 16,
    SHM_BLOCK_BYTES = 32 * KIB,
    SHM_MOST_BLOCKS = 512,
    SHM_LEAST_BLOCKS = 8,
    SHM_APART = 2 * CACHE_LINE, /* CPUs fetch lines in pairs */
};

/* Slots are counted from just before the wrap, so that every link crosses it. */
#define SHM_FIRST_SLOT ((uint32_t)-SHM_SLOTS)

enum slot_type {
    SLOT_INLINE, /* a whole eager message, in `bytes` */
    SLOT_SHORT,  /* the same in the pool, if it is too short to be timed or cut up */
    SLOT_EAGER,  /* an eager message of `length`, and its first bytes */
    SLOT_MORE,   /* the next bytes of that message */
    SLOT_OFFER,  /* a rendezvous message of `length`, known as `id`, at `address` in the sender */
    SLOT_GPU_OFFER, /* an offer with no address, whose payload is a struct ptl_ticket */
    SLOT_ACCEPT, /* `length` bytes of message `id` are wanted.  Unless 0, it is the next transfer */
    SLOT_DECLINE, /* message `id` will never be matched */
    SLOT_CHUNK,   /* the bytes at `offset` of transfer number `id`; with none, it has failed */
    SLOT_PADDING,
};

enum {
    SLOT_TYPE_MASK = 0x3f,
    /* On SLOT_INLINE: the next slot is the second half of this line, and is SLOT_INLINE too or else
     * SLOT_PADDING.  In a burst this halves the lines that move between the caches. */
    SLOT_HALF = 0x40,
    SLOT_ACTIVE = 0x80, /* on SLOT_INLINE, SLOT_SHORT and SLOT_EAGER */
};

struct shm_slot {
    /* Bits 7:0 the lap of the ring, 15:8 the type, 31:16 the bytes carried.  Written last, with
     * release order: it publishes the slot and its payload. */
    _Atomic uint32_t control;
    uint32_t tag_high;
    uint64_t tag_low;
    union {
        uint8_t bytes[SHM_INLINE_BYTES];
        struct {
            uint32_t pool_offset; /* the payload's offset in the writer's pool */
            uint32_t length;
            uint32_t id;
            uint32_t offset;
            uint64_t address;
        };
    };
};

static_assert(sizeof(struct shm_slot) == CACHE_LINE, "a small message is one cache line");

static inline uint8_t slot_lap(uint32_t index)
{
    return (uint8_t)(index / SHM_SLOTS);
}

/* The control word of slot number @index.  @type may include flags. */
static ALWAYS_INLINE uint32_t control_word(uint32_t index, unsigned type, uint32_t bytes)
{
    return slot_lap(index) | type << 8 | bytes << 16;
}

static ALWAYS_INLINE uint8_t control_lap(uint32_t control)
{
    return (uint8_t)control;
}

static ALWAYS_INLINE uint8_t control_type_and_flags(uint32_t control)
{
    return (uint8_t)(control >> 8);
}

static ALWAYS_INLINE enum slot_type control_type(uint32_t control)
{
    return control_type_and_flags(control) & SLOT_TYPE_MASK;
}

/* @flag is SLOT_HALF or SLOT_ACTIVE. */
static ALWAYS_INLINE bool control_has_flag(uint32_t control, unsigned flag)
{
    return control_type_and_flags(control) & flag;
}

static ALWAYS_INLINE uint32_t control_bytes(uint32_t control)
{
    return control >> 16;
}

/* Tests the lap of slot number @index, the type and the flags in one comparison. */
static ALWAYS_INLINE bool control_matches(uint32_t control, uint32_t index, unsigned type)
{
    return (uint16_t)control == control_word(index, type, 0);
}

static inline struct shm_slot *slot_second_half(struct shm_slot *slot)
{
    return (struct shm_slot *)(void *)&slot->bytes[SHM_HALF_BYTES];
}

struct shm_ring {
    /* The reader's, changing often. */
    alignas(
        SHM_APART) _Atomic uint32_t consumed; /* releases the slots before it, and their blocks */
    _Atomic uint32_t read_cost;               /* see struct store_choice */
    _Atomic uint8_t next_slot; /* the low byte of its address, which tells a second half */
    _Atomic uint64_t fetched;  /* the transfer that it is at, above the bytes that it has of it */

    /* The reader's, changing seldom. */
    alignas(SHM_APART) _Atomic bool polled; /* no doorbell is needed */

    /* The writer's. */
    alignas(SHM_APART) _Atomic uint32_t chunked; /* transfers whose buffers it has given back */
    _Atomic bool wants_room;                     /* wake it when slots are consumed */
    _Atomic bool closed; /* it writes no more, and lends no buffer; releases the last slot */

    alignas(SHM_APART) struct shm_slot slots[SHM_SLOTS];
};

/* The slots are used in an order that no prefetcher can follow.  One that ran ahead of the reader
 * would take the very lines that the writer is about to fill. */
static inline struct shm_slot *ring_slot(struct shm_ring *ring, uint32_t index)
{
    return &ring->slots[index * (2 * index + 37) % SHM_SLOTS];
}

struct shm_ring_pair {
    struct shm_ring from_connector, from_listener;
};

struct shm_segment {
    alignas(SHM_APART) _Atomic bool asleep; /* whoever clears it sends a datagram to the bell */

    alignas(SHM_APART) pthread_mutex_t liveness; /* robust, and held while the endpoint lives */
    _Atomic bool gone;
    _Atomic bool has_closed; /* set before `gone`, unless it died */

    /* A bit for each link, and a summary bit for each word of those. */
    alignas(SHM_APART) _Atomic uint64_t doorbell_summary;
    _Atomic uint64_t doorbell[SHM_MAX_LINKS / 64];

    alignas(4 * KIB) uint8_t pool[]; /* as many blocks as the owner's `ulimit -f` allows */
};

static inline size_t shm_segment_size(uint32_t pool_bytes)
{
    return sizeof(struct shm_segment) + pool_bytes;
}
