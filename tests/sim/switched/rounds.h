/* Traffic in rounds, each of which begins when the last has ended. */
#pragma once

#include "switched/bed.h"
#include "switched/samples.h"

enum round_kind {
    ROUND_GATHER,     /* node 0 sends 8 bytes to each other node, which replies */
    ROUND_ALL_TO_ALL, /* each node sends to every other */
};

struct rounds {
    enum round_kind kind;
    unsigned nodes;  /* the first so many take part; two that gather play ping-pong */
    uint32_t length; /* of a reply, or of every message in an all-to-all */
    unsigned count;  /* or 0, to go on for `duration` */
    uint64_t duration;
};

/* Returns the time of each round, in milliseconds.  A round that is stuck is the last, and its time
 * is infinite; the bed must not run after that. */
struct samples rounds_run(struct bed *bed, const struct rounds *rounds);
