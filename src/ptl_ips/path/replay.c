#include "ptl_ips/path/replay.h"

#include <stdlib.h>
#include <string.h>

enum { LEAST_BITS = 1024 };

/* A ring of bits for the counts from `first` on.  It wraps only once it cannot grow. */
struct replay_gaps {
    struct list link;
    struct replay_window *window;
    uint64_t first;
    uint32_t bits; /* a power of two */
    bool has_new_gap;
    uint8_t missing[];
};

static uint32_t bit_of(const struct replay_gaps *gaps, uint64_t count)
{
    return (count - gaps->first) & (gaps->bits - 1);
}

static void set_missing(struct replay_gaps *gaps, uint64_t count, bool is_missing)
{
    uint32_t bit = bit_of(gaps, count);

    gaps->missing[bit / 8] = (gaps->missing[bit / 8] & ~(1 << bit % 8)) | is_missing << bit % 8;
}

bool replay_is_new(const struct replay_window *window, uint64_t count)
{
    const struct replay_gaps *gaps = window->gaps;

    if (count >= window->next)
        return true;
    return gaps && count >= gaps->first && window->next - count <= gaps->bits &&
           gaps->missing[bit_of(gaps, count) / 8] >> bit_of(gaps, count) % 8 & 1;
}

void replay_fini(struct replay_window *window)
{
    if (window->gaps)
        list_remove(&window->gaps->link);
    free(window->gaps);
    window->gaps = NULL;
}

/* Makes room for the counts up to @count, if there is memory. */
static void widen(struct replay_window *window, uint64_t count, struct list *bitmaps)
{
    const struct replay_gaps *old = window->gaps;
    uint64_t first = old ? old->first : window->next;
    uint32_t bits = LEAST_BITS;

    while (bits < REPLAY_DEPTH && count - first >= bits)
        bits *= 2;
    struct replay_gaps *gaps = calloc(1, sizeof(*gaps) + bits / 8);

    if (!gaps)
        return;
    *gaps = (struct replay_gaps){
        .window = window, .first = first, .bits = bits, .has_new_gap = old && old->has_new_gap
    };
    if (old)
        memcpy(gaps->missing, old->missing, old->bits / 8);
    replay_fini(window);
    list_append(bitmaps, &gaps->link);
    window->gaps = gaps;
}

/* A ring that has wrapped for lack of memory stays as it is, since its bits would have to move. */
static bool should_widen(const struct replay_window *window, uint64_t count)
{
    const struct replay_gaps *gaps = window->gaps;

    return !gaps || (gaps->bits < REPLAY_DEPTH && count - gaps->first >= gaps->bits &&
                     window->next - gaps->first <= gaps->bits);
}

static NOINLINE void note_among_gaps(struct replay_window *window, uint64_t count,
                                     struct list *bitmaps)
{
    if (should_widen(window, count))
        widen(window, count, bitmaps);
    struct replay_gaps *gaps = window->gaps;

    if (!gaps)
        return;
    if (count > window->next) {
        gaps->has_new_gap = true;
        for (uint64_t back = MIN(count - window->next, gaps->bits); back; back--)
            set_missing(gaps, count - back, true);
    }
    set_missing(gaps, count, false);
}

void replay_note(struct replay_window *window, uint64_t count, struct list *bitmaps)
{
    if (window->gaps || count != window->next)
        note_among_gaps(window, count, bitmaps);
    window->next = MAX(window->next, count + 1);
}

void replay_age(struct list *bitmaps)
{
    list_for_each_safe(at, bitmaps) {
        struct replay_gaps *gaps = container_of(at, struct replay_gaps, link);

        if (gaps->has_new_gap)
            gaps->has_new_gap = false;
        else
            replay_fini(gaps->window);
    }
}
