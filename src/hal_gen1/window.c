/* A window is a registration and a TID flow. */
#include "hal_gen1/queue.h"

enum { SMALLEST_FRAGMENT = 256 };

static_assert(WINDOW_BYTES / SMALLEST_FRAGMENT + WINDOW_PAGES < 1 << HEADER_SEQUENCE_BITS,
              "a window's sequence numbers must not wrap");
static_assert((int)WINDOW_PAGES <= HAL_WINDOW_TIDS, "each page may take a TID");

/* The two entries of a pair can be named as one, which lets a packet span them. */
static void add_tid(struct hal_window *window, uint32_t tid)
{
    uint32_t last = window->count ? window->tids[window->count - 1] : 0;

    window->length += hal_tid_bytes(tid);
    if (tid_control(last) == TID_FIRST && tid_control(tid) == TID_SECOND &&
        tid_pair(last) == tid_pair(tid))
        window->tids[window->count - 1] =
            (last | TID_BOTH << TID_CONTROL_SHIFT) + hal_tid_bytes(tid) / HAL_PAGE;
    else
        window->tids[window->count++] = tid;
}

/* Parking a flow does not stop a packet that it has just let through.  So the pages of a window
 * that may have stragglers are given back to the driver, even if the cache is on. */
static void window_rearm(struct hal *hal, struct hal_window *window)
{
    struct gen1 *gen1 = gen1_of(hal);

    gen1_tids_uncache(&gen1->tids, window->registration);
    window->generation = gen1_flow_arm(gen1, window->flow);
}

static bool window_open(struct hal *hal, void *pages, uint32_t length, struct hal_window *window)
{
    struct gen1 *gen1 = gen1_of(hal);

    if (length < HAL_PAGE || !gen1_flow_claim(gen1, &window->flow))
        return false;
    struct gen1_registration *registration = gen1_tids_get(gen1, pages, length / HAL_PAGE);

    if (!registration) {
        gen1_flow_release(gen1, window->flow);
        return false;
    }
    window->registration = registration;
    window->length = window->count = 0;
    for (uint32_t i = 0; i < registration->count; i++)
        add_tid(window, registration->tids[i]);
    window->generation = gen1_flow_arm(gen1, window->flow);
    return true;
}

static void window_close(struct hal *hal, struct hal_window *window)
{
    struct gen1 *gen1 = gen1_of(hal);

    gen1_flow_release(gen1, window->flow);
    gen1_tids_put(gen1, window->registration);
    window->registration = NULL;
    window->mark = gen1->sharers
                       ? gen1_relay_end(gen1)
                       : gen1_queue_taken_bytes(&gen1->queue) + gen1_queue_waiting_bytes(gen1);
}

static bool window_is_settled(struct hal *hal, const struct hal_window *window)
{
    const struct gen1 *gen1 = gen1_of(hal);

    return window->mark <=
           (gen1->sharers ? gen1->relay.settled : gen1_queue_taken_bytes(&gen1->queue));
}

static uint32_t window_progress(struct hal *hal, const struct hal_window *window)
{
    return gen1_flow_progress(gen1_of(hal), window->flow, window->generation);
}

void gen1_window_ops(struct hal_ops *ops)
{
    ops->window_open = window_open;
    ops->window_close = window_close;
    ops->window_is_settled = window_is_settled;
    ops->window_rearm = window_rearm;
    ops->window_progress = window_progress;
    ops->send_expected = gen1_send_expected;
}
