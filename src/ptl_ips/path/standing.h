/* A queue that stands, as flows like ours keep it on a full link.
 *
 * Each of those keeps the same backlog, so the queue's length tells how fast each would be if they
 * were equal, even while they are not. */
#pragma once

#include "ptl_ips/path/delay.h"

struct standing {
    float queue;       /* beyond the target, in nanoseconds; smoothed over up to 8 round trips */
    float round_trips; /* for which it has stood */
};

/* Takes a sample that stands for a part of a round trip. */
void standing_sample(struct standing *standing, const struct delay *delay, float round_trips,
                     uint64_t now);

static inline bool standing_is_steady(const struct standing *standing)
{
    return standing->round_trips > 4;
}

/* What a round trip adds to @window, to make it equal to the others' within about eight. */
float standing_step(const struct standing *standing, const struct delay *delay, float window,
                    float backlog);
