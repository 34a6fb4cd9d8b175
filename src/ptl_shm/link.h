/* What the parts of the transport share: an endpoint's state, and its link to one peer. */
#pragma once

#include "ptl_shm/blocks.h"
#include "ptl_shm/shm.h"
#include "ptl_shm/store_choice.h"

#include <sys/socket.h>
#include <sys/un.h>

enum { SHM_MAX_HOT = 16 };

enum link_state {
    LINK_CONNECTING,
    LINK_UP,
    LINK_ENDING,  /* the peer has closed or died; what it sent is still being delivered */
    LINK_CORRUPT, /* the peer has written an invalid slot; nothing after it is read */
    LINK_BROKEN,  /* we broke it, and the peer may still be reading our blocks */
};

/* The peer's process, whose memory we read.  Some sandboxes report a wrong pid, so the pid
 * is trusted only once the peer's random token has been read from that process. */
struct shm_process {
    pid_t pid; /* 0 if its memory cannot be read */
    bool is_verified;
    uint64_t token_address;
    uint64_t inverted_token; /* inverted, so that this copy cannot pass for the token itself */
};

/* The room in the pool that the next payloads are likely to take, and how much of it is preowned.
 */
struct pool_plan {
    uint32_t bytes, done;
};

struct shm_link {
    struct peer *peer; /* NULL once LINK_BROKEN */
    struct shm *shm;
    struct shm_ring *out, *in;
    struct slot_array out_slots, in_slots;
    struct shm_segment *peer_segment;
    uint32_t peer_pool_bytes;
    struct shm_slot *reading;   /* the next slot to read: number `read`, or its second half */
    struct shm_slot *open_half; /* the second half of the last slot written, until it is filled */
    uint32_t written, writable; /* slot numbers: the next, and the first not known to be free */
    uint32_t read;
    uint32_t written_at_read; /* `written` at the last read; see link_wrote_last() */
    uint32_t tiny_sent;       /* since the last read */
    uint32_t last_tiny_sent;  /* in the last burst that had any */
    uint32_t preowned_until;  /* a slot number; see preown.c */
    uint32_t probe;           /* the slot that read_ahead() is watching */
    struct list queue;        /* sends that have not yet left, in order */

    const uint8_t *likely_payload; /* where the peer's next payload is expected, or NULL */
    struct list unread; /* eager sends at LEVEL_ARRIVED; `moved` is the slot after their last */
    struct block_holder blocks;
    struct pool_plan plan;
    bool has_reference; /* the first in `queue` waits for the slots before `reference_end` */
    uint32_t reference_end;
    struct ptl_msg *arriving; /* the eager message that SLOT_MORE continues */
    uint8_t reference_delays; /* times that the reference at `reading` has been put off */

    /* Transfers.  A send's is `offered` until the peer accepts it, and then `chunking`.  A
     * receive's is `accepting` until its acceptance is written, and then `fetching`.  Accepted
     * transfers are numbered in the order of their acceptance, and move in that order. */
    struct list offered, chunking;
    struct list accepting, fetching;
    uint32_t chunked, fetched; /* the number of the first in `chunking` and in `fetching` */
    uint64_t stalled_since;    /* when `fetching` was first seen to make no progress, or 0 */
    struct store_choice stores;
    struct copy_cost write_cost, read_cost;

    uint32_t read_at_housekeeping;
    uint32_t queued;  /* counts the sends that joined `queue` behind others */
    struct list busy; /* in shm.busy, if there is work that no arrival will announce */
    struct list all;
    enum link_state state;
    uint16_t index;      /* in shm.by_index, and the bit that the peer sets in our doorbell */
    uint16_t peer_index; /* the bit that we set in the peer's */
    struct shm_process process;
    struct shm_ring_pair *rings;
    struct shm_socket *socket; /* while connecting */
    epid_t epid;
};

struct shm {
    struct transport transport;
    struct shm_segment *segment;
    unsigned hot_count;
    struct shm_link *hot[SHM_MAX_HOT]; /* polled on every pass */
    struct list busy;
    struct block_pool pool;

    struct ptl_host *host;
    struct list links;
    struct shm_link **by_index; /* SHM_MAX_LINKS entries, NULL where free */
    unsigned wide_rings;        /* that we write */
    uint64_t next_liveness_check;
    bool may_pull;
    uint64_t token; /* random; see struct shm_process */

    int segment_fd, wakeup_fd, listener, epoll;
    struct list sockets;
    unsigned connects;              /* handshakes that we started, still in flight */
    uint64_t backoff, next_connect; /* after descriptors ran short */
    bool listener_paused;           /* `listener` is out of `epoll`, because descriptors ran out */
};

/* memory.c */

/* The largest size that shm_memory_create() allows: a memfd is subject to `ulimit -f`. */
size_t shm_memory_limit(void);

/* A sealed memfd of @size bytes, or -1. */
int shm_memory_create(size_t size);

/* NULL, with errno set, unless @fd holds exactly @size bytes and can be mapped. */
void *shm_memory_map(int fd, size_t size);

/* address.c */

enum shm_service { SHM_LISTENER, SHM_WAKEUP };

/* The abstract socket at which @epid offers @service.  Returns the address's length. */
socklen_t shm_address(epid_t epid, enum shm_service service, struct sockaddr_un *address);

/* link.c */

/* Takes over @rings.  NULL, with errno set, if memory or link indexes have run out. */
struct shm_link *link_create(struct shm *shm, struct peer *peer, struct shm_ring_pair *rings,
                             bool is_connector);

bool link_peer_is_alive(const struct shm_link *link);

static inline void link_mark_busy(struct shm_link *link)
{
    if (list_is_empty(&link->busy))
        list_append(&link->shm->busy, &link->busy);
}

static ALWAYS_INLINE uint32_t link_free_slots(const struct shm_link *link)
{
    return link->writable - link->written;
}

/* A narrow ring keeps one slot for its SLOT_WIDEN. */
static inline void link_review_free_slots(struct shm_link *link)
{
    link->writable = load_acquire(&link->out->consumed) +
                     (slots_are_wide(link->out_slots) ? SHM_SLOTS : SHM_NARROW_SLOTS - 1);
}

/* wake.c */

/* Sets the link's bit in the peer's doorbell. */
void link_set_doorbell(struct shm_link *link);

/* Sends the peer a wake-up, if it sleeps. */
void link_wake_peer(struct shm_link *link);

/* Sets the doorbell bit if the peer does not poll the link, and wakes the peer if it sleeps. */
void link_alert_reader(struct shm_link *link);

/* send.c */

void shm_send(struct ptl_msg *msg);
void shm_accept(struct transfer *transfer);

/* Writes acceptances, queued sends and chunks as far as there is room.  Returns how many. */
unsigned link_write_pending(struct shm_link *link);

/* Completes the sends that the peer has read all of, and that waited only for that. */
unsigned link_retire_read(struct shm_link *link);

/* preown.c */

enum { LEAST_PREOWNED_BURST = 4, MOST_PREOWNED_SLOTS = SHM_SLOTS / 2 };

/* Each takes a few more lines. */
void link_preown_slots(struct shm_link *link);
void link_preown_pool(struct shm_link *link);

static ALWAYS_INLINE uint32_t link_preowned_slots(const struct shm_link *link)
{
    uint32_t ahead = link->preowned_until - link->written;

    return ahead <= SHM_SLOTS ? ahead : 0;
}

/* For an idle link: prepares to send again what it has sent since it last read.  False if there is
 * nothing left to do. */
static ALWAYS_INLINE bool link_preown(struct shm_link *link)
{
    uint32_t burst = link->written - link->written_at_read;

    if (unlikely(link->plan.done != link->plan.bytes))
        link_preown_pool(link);
    else if (unlikely(burst >= LEAST_PREOWNED_BURST) &&
             link_preowned_slots(link) < MIN(burst, MOST_PREOWNED_SLOTS))
        link_preown_slots(link);
    else
        return false;
    return true;
}

/* reference.c */

enum { MOST_REFERENCE_DELAYS = 32 };

/* For the first in `queue`.  False if it cannot go by reference. */
bool link_write_reference(struct shm_link *link, struct ptl_msg *msg);

/* With `has_reference`.  False if the reader has yet to come to it. */
bool link_retire_reference(struct shm_link *link);

/* @slot is a private copy.  False if it is to be presented again. */
bool link_read_reference(struct shm_link *link, const struct shm_slot *slot,
                         enum message_kind kind);

/* receive.c */

/* After link_has_arrivals(): reads slots within a budget.  Returns how much of it was spent. */
unsigned link_drain(struct shm_link *link);

/* Reads one slot, after link_has_arrivals().  It leaves the next alone, which may be a cache
 * miss. */
unsigned link_read_one(struct shm_link *link);

/* Records that @transfer, the first in `fetching`, has arrived up to @end, and finishes it if
 * whole. */
void link_advance_fetch(struct shm_link *link, struct transfer *transfer, uint64_t end);

static ALWAYS_INLINE bool link_has_arrivals(const struct shm_link *link)
{
    return slot_has_arrived(link->reading, link->read);
}

static inline unsigned link_drain_any(struct shm_link *link)
{
    return link_has_arrivals(link) ? link_drain(link) : 0;
}

/* Whether we have written since we last read.  If so, a further send is part of a burst, and an
 * arrival is likely to be a reply. */
static ALWAYS_INLINE bool link_wrote_last(const struct shm_link *link)
{
    return link->written != link->written_at_read;
}

/* Prefetches the expected payload at each poll, so that it arrives with its slot and not after. */
static ALWAYS_INLINE void link_prefetch_payload(const struct shm_link *link)
{
    if (unlikely(link->likely_payload)) {
        __builtin_prefetch(link->likely_payload);
        __builtin_prefetch(link->likely_payload + CACHE_LINE);
    }
}

/* Prefetches the slot after the awaited one while the link is idle.  The writer's hardware
 * prefetcher may have taken that line, and link_drain() would then miss on it before it could
 * return the reply. */
static ALWAYS_INLINE void link_prefetch_next_slot(const struct shm_link *link)
{
    if (link_wrote_last(link)) {
        __builtin_prefetch(slot_at(link->in_slots, link->read + 1));
        link_prefetch_payload(link);
    }
}

/* process.c */

/* Whether its memory can be read. */
bool process_verify(struct shm_process *process);
ssize_t process_read(const struct shm_process *process, void *to, uint64_t from, size_t bytes);

/* pull.c */

/* Reads a piece of the first transfer from the sender's memory, if its chunks have stopped. Returns
 * 1 if it did. */
unsigned link_pull(struct shm_link *link);

/* teardown.c */

/* Fails the link's messages and takes the peer down.  The link stays, as LINK_BROKEN. */
void link_break(struct shm_link *link, enum loss loss);
void link_destroy(struct shm_link *link);
enum loss link_why_peer_ended(const struct shm_link *link);

/* If the peer has closed or died, delivers what it sent and destroys the link.  Returns whether the
 * link was destroyed. */
bool link_reap(struct shm_link *link);

/* ops.c */

extern const struct ptl_ops shm_ops;

static ALWAYS_INLINE struct shm *shm_of(struct transport *transport)
{
    return container_of(transport, struct shm, transport);
}

/* handshake.c */

bool shm_listen(struct shm *shm);
void shm_close_sockets(struct shm *shm);

/* The parts of struct transport_ops that are in address.c, handshake.c and progress.c. */

bool shm_is_local(struct transport *transport, epid_t epid);
enum status shm_connect(struct transport *transport, struct peer *peer,
                        const struct contact *contact, struct failure *why);
void shm_abandon_connect(struct peer *peer);
void shm_accept_handshakes(struct transport *transport);
unsigned shm_housekeep(struct transport *transport, uint64_t now);
uint64_t shm_prepare_sleep(struct transport *transport, struct pollfd *fds, unsigned *count);
void shm_end_sleep(struct transport *transport);
