/* Taking the cache lines that we are about to write from the reader's cache, before they are
 * needed.  A store that misses holds up all later ones, so the misses of a burst would otherwise
 * come one after another.
 *
 * Each line gets a store to a byte that nobody is reading.  Prefetches for writing would not do:
 * some CPUs drop most of those that come close together. */
#include "ptl_shm/link.h"

enum { LINES_AT_ONCE = 16, POLLED_SLOTS = 2 /* the reader would take these back */ };

static void preown_line(void *line)
{
    ((volatile uint8_t *)line)[CACHE_LINE - 1] = 0;
}

NOINLINE void link_preown_slots(struct shm_link *link)
{
    uint32_t ahead = MAX(link_preowned_slots(link), POLLED_SLOTS), end = ahead + LINES_AT_ONCE;

    if (!slots_are_wide(link->out_slots)) {
        link->preowned_until = link->written + MOST_PREOWNED_SLOTS;
        return;
    }
    if (link_free_slots(link) < end)
        link_review_free_slots(link);
    end = MIN(end, link_free_slots(link));
    for (; ahead < end; ahead++)
        preown_line(slot_at(link->out_slots, link->written + ahead));
    link->preowned_until = link->written + end;
}

NOINLINE void link_preown_pool(struct shm_link *link)
{
    struct pool_plan *plan = &link->plan;
    int32_t pool_offset =
        blocks_make_room(&link->shm->pool, &link->blocks, BLOCK_LARGE, plan->bytes, BLOCK_TOP);

    if (pool_offset == BLOCKS_NO_ROOM) {
        plan->done = plan->bytes;
        return;
    }
    uint32_t end = MIN(plan->done + LINES_AT_ONCE * CACHE_LINE, plan->bytes);

    for (; plan->done < end; plan->done += CACHE_LINE)
        preown_line(link->shm->segment->pool + pool_offset + plan->done);
}
