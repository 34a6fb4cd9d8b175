/* Which counts of one direction of a connection have been seen.  While packets come in order that
 * is one number.  A gap makes a bitmap, which grows with the traffic that follows it. */
#pragma once

#include "base/list.h"

/* A packet that this many later ones have overtaken is taken for a replay, and so is lost. */
enum { REPLAY_DEPTH = 1 << 18 };

struct replay_window {
    uint64_t next;            /* the count after the highest that was seen */
    struct replay_gaps *gaps; /* NULL if all before it count as seen */
};

bool replay_is_new(const struct replay_window *window, uint64_t count);

/* Notes a new @count.  A bitmap that this makes is put in @bitmaps.  Without memory, the counts
 * that it skips are taken as seen. */
void replay_note(struct replay_window *window, uint64_t count, struct list *bitmaps);

/* Frees those of @bitmaps that have had no new gap since the last call. */
void replay_age(struct list *bitmaps);

void replay_fini(struct replay_window *window);
