/* A TID region is a registration of pages and a TID flow. */
#include "hal_gen1/queue.h"

enum { SMALLEST_FRAGMENT = 256 };

static_assert(REGION_BYTES / SMALLEST_FRAGMENT + REGION_PAGES < 1 << HEADER_SEQUENCE_BITS,
              "a region's sequence numbers must not wrap");
static_assert((int)REGION_PAGES <= HAL_REGION_TIDS, "each page may take a TID");

/* The two entries of a pair can be named as one, which lets a packet span them. */
static void add_tid(struct hal_region *region, uint32_t tid)
{
    uint32_t last = region->count ? region->tids[region->count - 1] : 0;

    region->length += hal_tid_bytes(tid);
    if (tid_control(last) == TID_FIRST && tid_control(tid) == TID_SECOND &&
        tid_pair(last) == tid_pair(tid))
        region->tids[region->count - 1] =
            (last | TID_BOTH << TID_CONTROL_SHIFT) + hal_tid_bytes(tid) / HAL_PAGE;
    else
        region->tids[region->count++] = tid;
}

/* Disarming a flow does not stop a packet that it has just let through.  So the pages of a region
 * that late packets may still reach are given back to the driver, even if the cache is on. */
static void region_rearm(struct hal *hal, struct hal_region *region)
{
    struct gen1 *gen1 = gen1_of(hal);

    gen1_tids_uncache(&gen1->tids, region->registration);
    region->generation = gen1_flow_arm(gen1, region->flow);
}

static bool region_open(struct hal *hal, void *pages, uint32_t length, struct hal_region *region)
{
    struct gen1 *gen1 = gen1_of(hal);

    if (length < HAL_PAGE || !gen1_flow_allocate(gen1, &region->flow))
        return false;
    struct gen1_registration *registration = gen1_tids_get(gen1, pages, length / HAL_PAGE);

    if (!registration) {
        gen1_flow_release(gen1, region->flow);
        return false;
    }
    region->registration = registration;
    region->length = region->count = 0;
    for (uint32_t i = 0; i < registration->count; i++)
        add_tid(region, registration->tids[i]);
    region->generation = gen1_flow_arm(gen1, region->flow);
    return true;
}

static void region_close(struct hal *hal, struct hal_region *region)
{
    struct gen1 *gen1 = gen1_of(hal);

    gen1_flow_release(gen1, region->flow);
    gen1_tids_put(gen1, region->registration);
    region->registration = NULL;
    region->mark = gen1->sharers
                       ? gen1_relay_end(gen1)
                       : gen1_queue_taken_bytes(&gen1->queue) +
                             (uint64_t)gen1_queue_count_waiting(gen1) * gen1->queue.entry_size;
}

static bool region_is_drained(struct hal *hal, const struct hal_region *region)
{
    const struct gen1 *gen1 = gen1_of(hal);

    return region->mark <=
           (gen1->sharers ? gen1->relay.drained : gen1_queue_taken_bytes(&gen1->queue));
}

static uint32_t region_progress(struct hal *hal, const struct hal_region *region)
{
    return gen1_flow_progress(gen1_of(hal), region->flow, region->generation);
}

void gen1_region_ops(struct hal_ops *ops)
{
    ops->region_open = region_open;
    ops->region_close = region_close;
    ops->region_is_drained = region_is_drained;
    ops->region_rearm = region_rearm;
    ops->region_progress = region_progress;
    ops->send_expected = gen1_send_expected;
}
