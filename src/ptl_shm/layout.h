/* The memory that endpoints on one host share.  Any change to it is a new SHM_VERSION.
 *
 * Each endpoint has a segment, which all its peers map: its doorbell, and the pool of blocks that
 * holds the payloads it sends.  Each pair of endpoints has a ring pair: a ring of slots for each
 * direction.  A ring has one writer and one reader, so a process killed in mid-write holds up
 * nobody else. */
#pragma once

#include "base/compiler.h"
#include "base/platform.h"
#include "ptl/message.h"

#include <pthread.h>

enum {
    SHM_VERSION = 6 | LIBC_FAMILY << 16, /* a segment holds a mutex */
    SHM_MAX_LINKS = 64 * 64,
    SHM_SLOTS = 256,
    SHM_NARROW_SLOTS = 16,
    SHM_INLINE_BYTES = 48,
    SHM_HALF_BYTES = 16,
    SHM_TAIL_BYTES = 60,
    SHM_SPREAD_BYTES = SHM_INLINE_BYTES + 4 * SHM_TAIL_BYTES,
    SHM_BLOCK_BYTES = 32 * KIB,
    SHM_MOST_BLOCKS = 126,
    SHM_LEAST_BLOCKS = 8,
    SHM_APART = 2 * CACHE_LINE, /* CPUs fetch lines in pairs */
};

/* Slot numbers start just before they wrap, so that every link exercises the wrap. */
#define SHM_FIRST_SLOT ((uint32_t)-SHM_NARROW_SLOTS)

enum slot_type {
    SLOT_INLINE,    /* a whole eager message, in `bytes` */
    SLOT_SPREAD,    /* a whole eager message, in `bytes` and in the tails that follow */
    SLOT_SHORT,     /* a whole eager message in the pool, too short to time or to fragment */
    SLOT_EAGER,     /* an eager message of `length`, and its first bytes */
    SLOT_MORE,      /* the next bytes of that message */
    SLOT_REFERENCE, /* an eager message of `length` at the sender's `address`; see reference.c */
    SLOT_OFFER,     /* offers rendezvous message `id`, of `length`, at the sender's `address` */
    SLOT_GPU_OFFER, /* offers a GPU buffer: the payload is its handle, a struct ptl_export */
    SLOT_ACCEPT,    /* wants `length` bytes of message `id`; unless 0, starts a transfer */
    SLOT_DECLINE,   /* message `id` will never be matched */
    SLOT_CHUNK,     /* the bytes at `offset` of transfer `id`; no bytes means it failed */
    SLOT_PADDING,   /* fills a second half that got no message; or is a struct shm_tail */
    SLOT_WIDEN,     /* all later slots are among the ring's wide ones */
};

enum {
    SLOT_TYPE_MASK = 0xf,
    /* On SLOT_INLINE: the next slot is the second half of this line, and is SLOT_INLINE too or else
     * SLOT_PADDING.  In a burst this halves the lines that move between the caches. */
    SLOT_HALF = 0x10,
    SLOT_KIND_SHIFT = 5, /* enum message_kind, on a slot that starts a message */
};

struct shm_slot {
    /* Bits 7:0 the lap of the ring, 15:8 the type and flags, 31:16 the bytes carried.  Written
     * last, with release order: it publishes the slot and its payload. */
    _Atomic uint32_t control;
    uint32_t tag_high;
    uint64_t tag_low;
    union {
        uint8_t bytes[SHM_INLINE_BYTES];
        struct {
            uint32_t pool_offset; /* of the payload, in the writer's pool */
            uint32_t id;
            uint64_t length;
            union {
                uint64_t offset;
                uint8_t first_bytes[8];
            };
            uint64_t address;
        };
    };
};

static_assert(sizeof(struct shm_slot) == CACHE_LINE, "a small message is one cache line");

/* The slots after a SLOT_SPREAD, which publishes them too. */
struct shm_tail {
    _Atomic uint32_t control;
    uint8_t bytes[SHM_TAIL_BYTES];
};

static inline uint32_t spread_tails(uint32_t length)
{
    return (length - SHM_INLINE_BYTES + SHM_TAIL_BYTES - 1) / SHM_TAIL_BYTES;
}

/* How often a narrow ring would have wrapped.  A slot has arrived when its control word shows this
 * lap. */
static inline uint8_t slot_lap(uint32_t number)
{
    return (uint8_t)(number / SHM_NARROW_SLOTS);
}

/* The control word of slot @number.  @type may include flags. */
static ALWAYS_INLINE uint32_t control_word(uint32_t number, unsigned type, uint32_t bytes)
{
    return slot_lap(number) | type << 8 | bytes << 16;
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

static ALWAYS_INLINE bool control_is_half(uint32_t control)
{
    return control & SLOT_HALF << 8;
}

static ALWAYS_INLINE enum message_kind control_kind(uint32_t control)
{
    return control_type_and_flags(control) >> SLOT_KIND_SHIFT;
}

static ALWAYS_INLINE unsigned type_with_kind(enum slot_type type, enum message_kind kind)
{
    return type | kind << SLOT_KIND_SHIFT;
}

static ALWAYS_INLINE uint32_t control_bytes(uint32_t control)
{
    return control >> 16;
}

/* The bytes of a tagged SLOT_INLINE, and for any other slot a number too large for that.  So one
 * comparison tests the type, the kind and the length. */
static ALWAYS_INLINE uint32_t control_inline_bytes(uint32_t control)
{
    uint32_t rest = control & ~(UINT8_MAX | SLOT_HALF << 8);

    static_assert(SLOT_INLINE == 0 && KIND_TAGGED == 0, "they leave no bit set");
    return rest >> 16 | rest << 16;
}

static inline struct shm_slot *slot_second_half(struct shm_slot *slot)
{
    return (struct shm_slot *)(void *)&slot->bytes[SHM_HALF_BYTES];
}

/* How far a reader has come: the number of its current transfer, and the bytes of that, which are
 * rounded down to a page. */
static inline uint64_t fetched_word(uint32_t number, uint64_t bytes)
{
    return (uint64_t)number << 32 | MIN(bytes / (4 * KIB), UINT32_MAX);
}

static inline uint32_t fetched_number(uint64_t word)
{
    return word >> 32;
}

static inline uint64_t fetched_bytes(uint64_t word)
{
    return (word & UINT32_MAX) * (4 * KIB);
}

struct shm_ring {
    /* Written by the reader, often. */
    alignas(SHM_APART) _Atomic uint32_t consumed; /* frees earlier slots and their blocks */
    _Atomic uint32_t read_cost;                   /* see struct store_choice */
    _Atomic uint8_t next_slot; /* low byte of the next slot's address: shows a half-read line */
    _Atomic uint64_t fetched;  /* see fetched_word() */

    /* Written by the reader, seldom. */
    alignas(SHM_APART) _Atomic bool polled; /* the writer need not set the doorbell */
    _Atomic bool refuses_references; /* since one could not be copied; `consumed` releases this */

    /* Written by the writer. */
    alignas(SHM_APART) _Atomic uint32_t chunked; /* transfers whose buffers the user has back */
    _Atomic bool wants_room;                     /* wake the writer when slots are consumed */
    _Atomic bool closed; /* no more slots, and no buffer may be read; releases the last slot */

    alignas(SHM_APART) struct shm_slot narrow[SHM_NARROW_SLOTS]; /* until a SLOT_WIDEN */
};

struct shm_ring_pair {
    struct shm_ring from_connector, from_listener;
    alignas(4 * KIB) struct shm_slot wide[2][SHM_SLOTS];
};

static_assert(offsetof(struct shm_ring_pair, wide) == 4 * KIB, "two narrow rings share a page");

/* The slots that a ring is using. */
struct slot_array {
    struct shm_slot *slots;
    uint32_t mask;
};

static inline struct slot_array ring_narrow_slots(struct shm_ring *ring)
{
    return (struct slot_array){ ring->narrow, SHM_NARROW_SLOTS - 1 };
}

static inline struct slot_array ring_wide_slots(struct shm_ring_pair *pair,
                                                const struct shm_ring *ring)
{
    return (struct slot_array){ pair->wide[ring == &pair->from_listener], SHM_SLOTS - 1 };
}

static inline bool slots_are_wide(struct slot_array array)
{
    return array.mask == SHM_SLOTS - 1;
}

/* Slot @number.  The order is scrambled so that no hardware prefetcher can follow it: one
 * that ran ahead of the reader would take the lines that the writer is about to fill. */
static ALWAYS_INLINE struct shm_slot *slot_at(struct slot_array array, uint32_t number)
{
    return &array.slots[number * (2 * number + 37) & array.mask];
}

static ALWAYS_INLINE bool slot_has_arrived(const struct shm_slot *slot, uint32_t number)
{
    return control_lap(load_relaxed(&slot->control)) == slot_lap(number);
}

struct shm_segment {
    alignas(SHM_APART) _Atomic bool asleep; /* the peer that clears it sends a wake-up */

    alignas(SHM_APART) pthread_mutex_t liveness; /* robust, and held while the endpoint lives */
    _Atomic bool gone;
    _Atomic bool has_closed; /* set before `gone` by an endpoint that closes, and not if it dies */

    /* The doorbell: a bit for each link index, and a summary bit for each word of those. */
    alignas(SHM_APART) _Atomic uint64_t doorbell_summary;
    _Atomic uint64_t doorbell[SHM_MAX_LINKS / 64];

    alignas(4 * KIB) uint8_t pool[]; /* as many blocks as the owner's `ulimit -f` allows */
};

static_assert(sizeof(struct shm_segment) + SHM_MOST_BLOCKS * SHM_BLOCK_BYTES +
                      sizeof(struct shm_ring_pair) <=
                  4 * MIB,
              "the address space that a peer takes");

static inline size_t shm_segment_size(uint32_t pool_bytes)
{
    return sizeof(struct shm_segment) + pool_bytes;
}
