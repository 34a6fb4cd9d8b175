/* Slow start, then additive increase and multiplicative decrease. */
#include "ptl_ips/path/congestion.h"

enum { FIRST_WINDOW = 64, LEAST_WINDOW_BYTES = 16 * KIB, LEAST_WINDOW = 2 };

void congestion_init(struct congestion *congestion, uint32_t limit)
{
    *congestion = (struct congestion){ .window = MIN(FIRST_WINDOW, limit), .threshold = limit };
}

/* Past the threshold, the window grows by one packet whenever @total passes a multiple of it.  That
 * is once in each round trip, and needs no counter. */
void congestion_acknowledged(struct congestion *congestion, uint32_t count, uint32_t total,
                             uint32_t limit)
{
    uint32_t window = congestion->window;

    if (unlikely(congestion->recovery))
        congestion->recovery -= MIN(congestion->recovery, count);
    if (window >= limit)
        return;
    if (window < congestion->threshold)
        window = MIN(window + count, congestion->threshold);
    else
        window += ((total - count) % window + count) / window;
    congestion->window = MIN(window, limit);
}

/* Takes a quarter off, but not for a packet that left before the last cut could have an effect. */
static void cut_window(struct congestion *congestion, struct congestion_signal signal)
{
    uint32_t least = MAX(LEAST_WINDOW_BYTES / signal.packet_bytes, LEAST_WINDOW);

    if (signal.position < congestion->recovery)
        return;
    congestion->recovery = signal.unacknowledged;
    congestion->window = MIN(congestion->window, MAX(congestion->window * 3U / 4, least));
    congestion->threshold = congestion->window;
}

static void trim_window(struct congestion *congestion, uint32_t packet_bytes)
{
    if (congestion->window * packet_bytes > LEAST_WINDOW_BYTES)
        congestion->window -= congestion->window / 32;
    congestion->threshold = congestion->window;
}

/* A queue that overflows drops packets in runs, or drops many.  So a packet that is lost alone is
 * weak evidence of congestion, and costs only a 32nd of the window. */
void congestion_lost(struct congestion *congestion, struct congestion_signal signal, uint32_t count)
{
    if (count > 1)
        cut_window(congestion, signal);
    else
        trim_window(congestion, signal.packet_bytes);
}

void congestion_marked(struct congestion *congestion, struct congestion_signal signal)
{
    cut_window(congestion, signal);
}

unsigned congestion_region_limit(unsigned limit, unsigned most, bool was_marked)
{
    return was_marked ? MAX(limit / 2, 1) : MIN(limit + 1, most);
}
