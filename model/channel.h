/* What the shim and the engine say to each other.
 *
 * A device descriptor is a connection to the engine's socket.  Calls travel up it and are answered
 * in a shared page; the only bytes that travel down it are wake-ups for poll.  Everything else
 * takes a short connection of its own. */
#ifndef MODEL_CHANNEL_H
#define MODEL_CHANNEL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define ROOT_VARIABLE "PSM2_MODEL_ROOT"
#define NODE_VARIABLE "PSM2_MODEL_NODE"
#define RELEASE_VARIABLE "PSM2_MODEL_RELEASE"

/* The PCI domain and interrupt numbers of the adapters, chosen so as to hide no real ones. */
#define PCI_DOMAIN "4f50"
enum { FIRST_IRQ = 90000, IRQ_COUNT = 1000 };

enum { PAGE = 4096, BLOCK = 64, MAX_CREDITS = 1024, CALL_SLOTS = 64 };

enum operation {
    /* On a short connection, answered by a struct reply. */
    OP_BIND,          /* (wanted node or -1): the caller's node, or EAGAIN */
    OP_OPEN,          /* (wanted node or -1, unit): the connection becomes a device descriptor */
    OP_MAP,           /* (file, offset, length, protection, flags): where in the passed memory */
    OP_VIEW,          /* (file): memory that begins with a struct context_view */
    OP_FAULTS,        /* (file, address), with a userfaultfd for the sharers' eager buffers */
    OP_SETTLE,        /* returns once the engine has seen every earlier close */
    OP_UNMAPPED,      /* (address, length, whether the kernel would tell the driver) */
    OP_WERE_UNMAPPED, /* (address, length): the same, told afterwards */
    OP_INJECT,        /* (event, LID or 0) */
    /* On a device descriptor. */
    OP_IOCTL,  /* (request, argument) */
    OP_WRITEV, /* (vectors, count) */
    OP_KICK,   /* a packet waits in the PIO ring; not answered */
};

struct request {
    uint32_t operation;
    uint32_t slot;
    uint64_t arg[5];
};

struct reply {
    int64_t result; /* a negative errno on failure */
};

enum mapping_type {
    MAPPING_PIO = 1,
    MAPPING_PIO_SOP,
    MAPPING_CREDITS,
    MAPPING_HEADERS,
    MAPPING_EAGER,
    MAPPING_REGISTERS,
    MAPPING_EVENTS,
    MAPPING_STATUS,
    MAPPING_TAIL,
    MAPPING_SHARED_REGISTERS,
    MAPPING_SHARED_HEADERS,
    MAPPING_SHARED_EAGER,
    MAPPING_COMPLETIONS,
    MAPPING_TYPES
};

#define TOKEN_MAGIC 0xdabbad00U

static inline unsigned token_type(uint64_t token)
{
    return token >> 24 & 0xf;
}

struct range {
    _Atomic uint64_t start, end;
};

static inline bool range_overlaps(const struct range *range, uint64_t start, uint64_t length)
{
    return start < range->end && range->start < start + length;
}

enum slot_state { SLOT_FREE, SLOT_CALLING, SLOT_ANSWERED };
enum kill_point { KILL_NEVER, KILL_RESERVED, KILL_BODY };

/* How the kernel has mapped the page of credit words. */
struct credit_mapping {
    uint64_t offset; /* as smaps shows it */
    unsigned unit;
    bool has_pages; /* rather than bare frames */
    bool is_wrong;
};

/* One for each open of a device. */
struct file_page {
    uint64_t id;
    enum kill_point kill_point;
    bool reads_first;                   /* see engine/first_touch.h */
    _Atomic pid_t owner;                /* who assigned the context */
    atomic_bool closed;                 /* every copy of the descriptor is gone */
    struct range pinned;                /* spans all TID registrations */
    struct range mapped[MAPPING_TYPES]; /* in the owner; written by the shim */
    struct credit_mapping credits;
    struct call_slot {
        _Atomic uint32_t state; /* a futex */
        int64_t result;
    } slots[CALL_SLOTS];
};

/* Indices of the 64-bit user registers. */
enum {
    REG_HEADER_TAIL,
    REG_HEADER_HEAD,
    REG_EAGER_TAIL,
    REG_EAGER_HEAD,
    REG_EAGER_OFFSET,
    REG_FLOWS = 0x100,
};
enum { HEADER_HEAD_MASK = 0x7ffff };

/* The part of a context that the shim needs to answer poll and to notice a send. */
struct context_view {
    _Atomic int poll_type;
    atomic_bool wants_any, wants_urgent; /* a poll found nothing */
    atomic_bool urgent;                  /* not yet reported */
    _Atomic uint32_t header_tail;
    atomic_bool kicked;
    _Atomic uint32_t next_packet; /* index into sop */
    /* Half of what fills free PIO memory.  The whole must never enter a client, which could send
     * it as padding. */
    uint32_t half_filler;
    _Alignas(PAGE) _Atomic uint64_t registers[PAGE / 8];
    _Atomic uint64_t sop[MAX_CREDITS * BLOCK / 8];
};

static inline bool view_has_headers(const struct context_view *view)
{
    return (view->registers[REG_HEADER_HEAD] & HEADER_HEAD_MASK) != view->header_tail;
}

/* The directory of the enclosing model, or NULL outside one. */
const char *channel_root(void);

/* None of these is a cancellation point.  They return a negative errno on failure. */

/* Returns a connection to the engine of the enclosing model. */
int channel_connect(bool close_on_exec);
/* Passes descriptor @passed along, unless it is negative. */
int channel_send(int socket, const void *message, size_t size, int passed);
/* Returns the reply's result.  If that is not negative and @passed is given, sets it. */
int64_t channel_exchange(int socket, const struct request *request, int *passed);
/* The same, on a connection of its own. */
int64_t channel_ask(const struct request *request, int *passed);

#endif
