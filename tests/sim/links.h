/* For the cases about paths: the rig's two nodes joined by a link for each rail, with checked
 * traffic that goes on for as long as a case likes.  Nothing is logged or scripted. */
#pragma once

#include "rig.h"

enum { STREAM_MOST_DEPTH = 8 };

/* A case may change it at any time. */
struct link {
    bool is_cut_from[SIDES];
    bool is_rejecting; /* as if the port were closed */
    uint32_t mtu;      /* longer payloads vanish */
    unsigned loss_percent;
    uint64_t delay;
    uint8_t dropped_opcode;

    uint64_t bytes_from[SIDES]; /* of payload that was sent, whether it arrived or not */
    uint32_t longest_carried;   /* of DATA */
    unsigned resets_invited;
};

struct stream_slot {
    struct stream *stream;
    uint8_t *buffer;
    uint32_t number, length;
    unsigned unfinished; /* of its send and its receive */
    uint64_t posted;
};

/* Messages in one direction, `depth` at a time.  Each must arrive once, whole and in its turn. */
struct stream {
    enum side from;
    const uint32_t *lengths; /* taken in turn; it ends with 0 */
    unsigned depth;

    bool is_running;
    uint32_t posted, failed;
    const uint32_t *next_length;
    uint64_t bytes;        /* delivered */
    uint64_t longest_wait; /* from posting a message until both ends had completed it */
    struct stream_slot slots[STREAM_MOST_DEPTH];
};

struct links {
    struct rig *rig;
    struct link rails[HAL_MAX_RAILS];
    struct stream streams[SIDES];
    unsigned failures_told[SIDES], returns_told[SIDES];
    uint64_t packets[UINT8_MAX + 1]; /* by opcode */
    uint64_t random;
};

/* Opens the nodes with @rails each, and connects them.  Each link carries 100 Mbit/s, unless
 * @bytes_per_us has a speed for each. */
struct links *links_connect(struct rig *rig, unsigned rails, const uint32_t *bytes_per_us);

void link_set_cut(struct link *link, bool is_cut);

struct stream *stream_start(struct links *links, enum side from, const uint32_t *lengths,
                            unsigned depth);

/* Posts no more, and runs until every message has ended, which must take under @limit. */
void streams_end(struct links *links, uint64_t limit);

/* The same, and all must have been delivered on the first connection. */
void streams_finish(struct links *links);

/* Runs for @duration, and returns the bytes that @side has sent on @link meanwhile. */
uint64_t link_bytes_in(struct links *links, struct link *link, enum side side, uint64_t duration);
