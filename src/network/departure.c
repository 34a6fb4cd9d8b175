#include "network/departure.h"

#include "base/system.h"

#define FORCED_LINGER (20 * MILLISECOND)
#define GRACEFUL_LINGER (300 * MILLISECOND) /* longer than a waiting peer leaves between probes */
#define LONGEST_LINGER (3 * SECOND)
#define EXIT_PROBE_INTERVAL (20 * MILLISECOND)

/* Without bounces, a peer that misses our CLOSE in a reset or an outage waits until its timeout, so
 * the linger is longer. */
static uint64_t choose_linger(enum departure how, uint64_t time_left, bool has_bounces)
{
    if (how == DEPARTURE_EXIT)
        return time_left;
    if (how == DEPARTURE_FORCED)
        return FORCED_LINGER;
    return has_bounces ? GRACEFUL_LINGER : MAX(GRACEFUL_LINGER, MIN(time_left, LONGEST_LINGER));
}

void departure_begin(struct departure_state *departure, struct ips *ips, enum departure how,
                     uint64_t time_left, bool has_bounces)
{
    uint64_t now = clock_now();

    *departure =
        (struct departure_state){ how, now, choose_linger(how, time_left, has_bounces), now };
    if (how == DEPARTURE_EXIT) {
        ips_begin_confirming(ips);
    } else {
        ips_flush(ips, now);
        ips_begin_closing(ips, now);
    }
}

static bool are_receipts_confirmed(struct departure_state *departure, struct ips *ips, uint64_t now)
{
    bool is_probe_due = now >= departure->next_probe;

    if (is_probe_due)
        departure->next_probe = now + EXIT_PROBE_INTERVAL;
    return ips_confirm(ips, is_probe_due);
}

/* A peer that goes on probing has missed our CLOSE so far, and so prolongs the linger. */
bool departure_is_over(struct departure_state *departure, struct ips *ips)
{
    uint64_t now = clock_now(), began_at = departure->began_at;

    if (departure->how == DEPARTURE_EXIT)
        return now >= began_at + departure->linger || are_receipts_confirmed(departure, ips, now);
    uint64_t last_need =
        MIN(MAX(began_at, ips_probed_while_closing(ips)), began_at + LONGEST_LINGER);

    return ips_is_closed(ips) || now >= last_need + departure->linger;
}
