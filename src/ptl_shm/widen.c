/* A ring starts narrow, so that a pair which says little touches one page.  It widens for good when
 * it first fills.  An endpoint's first few rings widen as soon as they have gone round once. */
#include "ptl_shm/write.h"

enum { RINGS_WIDENED_FREELY = 16 };

/* The narrow slots always have room for this one. */
static void widen(struct shm_link *link)
{
    struct shm_slot *last = next_slot(link);
    struct slot_array wide = ring_wide_slots(link->rings, link->out);

    /* With a lap this old, none passes for an unread slot or for one that is about to come. */
    for (uint32_t i = 0; i < SHM_SLOTS; i++)
        store_relaxed(&wide.slots[i].control,
                      control_word(link->written - SHM_SLOTS, SLOT_PADDING, 0));
    publish_slot(link, last, SLOT_WIDEN, 0);
    link->out_slots = wide;
    link->shm->wide_rings++;
    link->preowned_until = link->written;
    link_review_free_slots(link);
}

NOINLINE bool link_find_slots(struct shm_link *link, uint32_t count)
{
    link_review_free_slots(link);
    if (unlikely(!slots_are_wide(link->out_slots)) &&
        (link_free_slots(link) < count || link->shm->wide_rings < RINGS_WIDENED_FREELY))
        widen(link);
    return link_free_slots(link) >= count;
}
