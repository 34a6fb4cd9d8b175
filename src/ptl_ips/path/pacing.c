/* When the packets of a window may leave, and which of them ask for a report. */
#include "ptl_ips/path/window.h"

/* What is due in this time goes at once, so that the sender need not wake for each packet. */
#define BURST_TIME (200 * MICROSECOND)
#define LONGEST_GAP (100 * MILLISECOND) /* so that a passing delay has no lasting effect */
#define REPORT_TIME (400 * MICROSECOND)
#define PACING_GAIN 1.15F
#define CATCH_UP_PACKETS 4

/* Whole packets would then round the window too coarsely, so pacing alone keeps to it. */
static bool is_small(const struct congestion *congestion)
{
    return congestion->window < 4 * congestion->packet && congestion_has_round_trip(congestion);
}

/* As other senders finish, the round trip shortens, and the link would idle until the smoothed one
 * had followed.  But the first windows are too large to be hurried, and so is any in a queue that
 * has overflowed. */
static uint32_t pacing_round_trip(const struct congestion *congestion)
{
    const struct delay *delay = &congestion->delay;

    return congestion->senders > 1 && !has_overflowed(congestion) &&
                   congestion->delivered > 2 * (uint64_t)congestion->first_window
               ? MIN(delay->smoothed, MAX(delay->recent, delay->smoothed / 4))
               : delay->smoothed;
}

/* The end of the last drain, or pause in company.  To make up for either would overflow a short
 * queue. */
static uint64_t paused_until(const struct congestion *congestion)
{
    return MAX(congestion->delay.drain_end, congestion->delay.resumed_at);
}

/* In bytes for each nanosecond. */
static float pacing_rate(const struct congestion *congestion)
{
    bool is_even = is_small(congestion) || shares_tiny_queue(congestion) ||
                   congestion->asked_at < paused_until(congestion) + congestion->delay.smoothed;
    float gain = (is_even ? 1 : PACING_GAIN) + 0.4F * congestion->eagerness;

    return MAX(gain * congestion->window / (float)pacing_round_trip(congestion),
               congestion->packet / LONGEST_GAP);
}

/* In an exchange each flow is slow, and its packets would leave one to a pass and to a system call.
 * So it may save up a few, but not during a pause, nor while it mends a loss. */
static uint64_t catch_up_time(const struct congestion *congestion, uint64_t now)
{
    if (!congestion_is_in_exchange(congestion) || congestion->delivered < congestion->event.end)
        return 0;
    float bytes = MIN(CATCH_UP_PACKETS * congestion->packet, congestion->window / 2);

    return MIN((uint64_t)(bytes / pacing_rate(congestion)),
               now - MIN(now, paused_until(congestion)));
}

/* When the next packet is due, which may be in the past. */
static uint64_t next_due(const struct congestion *congestion, uint64_t now)
{
    return MAX(congestion->paced_until, now - MAX(catch_up_time(congestion, now), BURST_TIME));
}

static uint32_t whole_packets(const struct congestion *congestion, float bytes)
{
    return (uint32_t)(MAX(bytes, 0) / congestion->packet) * (uint32_t)congestion->packet;
}

static void apply_pacing(const struct congestion *congestion, struct congestion_room *room,
                         uint64_t now)
{
    uint64_t since = next_due(congestion, now);

    if (since <= now) {
        float earned = congestion->packet + pacing_rate(congestion) * (float)(now - since);

        room->paced = whole_packets(congestion, MIN((float)room->window, earned));
    }
    room->wait = MAX(since, now) - now + (is_small(congestion) ? 0 : BURST_TIME / 4);
}

/* One of several senders has nothing in flight.  Its window allows a packet, so to wait for a pace
 * from when the queue was longer would leave the link idle. */
static void resume_in_company(struct congestion *congestion, uint64_t now)
{
    congestion->delay.resumed_at = now;
    if (congestion->window >= congestion->packet && !has_overflowed(congestion))
        congestion->paced_until = MIN(congestion->paced_until, now);
}

struct congestion_room congestion_room(struct congestion *congestion, uint32_t in_flight,
                                       uint64_t now)
{
    struct delay *delay = &congestion->delay;

    congestion->asked_at = now;
    if (!in_flight && congestion->delivered && delay->company == COMPANY_SENDERS)
        resume_in_company(congestion, now);
    else if (congestion->has_run_out && delay->company == COMPANY_EXCHANGE)
        delay->resumed_at = now;
    congestion->has_run_out = false;
    float free = congestion->window + congestion->packet * (is_small(congestion) ? 1 : 0.5F) -
                 (float)in_flight;
    struct congestion_room room = {
        whole_packets(congestion, in_flight ? free : MAX(free, congestion->packet)), 0, 0
    };

    if (delay_is_draining(delay, now)) {
        room.wait = MAX(MIN(delay->drain_end, delay->probe_due), now) - now;
        return room;
    }
    if (unlikely(train_is_wanted(&congestion->share.train)))
        train_release(&congestion->share.train,
                      room.window && congestion->delivered >= congestion->event.end,
                      delay->smoothed, now);
    if (congestion_is_in_train(congestion))
        room.window = room.paced =
            whole_packets(congestion, congestion->share.train.unsent + congestion->packet);
    else if (congestion_has_round_trip(congestion))
        apply_pacing(congestion, &room, now);
    else
        room.paced = room.window;
    return room;
}

/* Lone packets go unpaced, and must not run up a debt. */
void congestion_sent(struct congestion *congestion, uint32_t bytes, uint64_t now)
{
    if (!congestion_has_round_trip(congestion))
        return;
    uint64_t start = MIN(next_due(congestion, now), now);

    congestion->paced_until =
        MAX(congestion->paced_until, start + (uint64_t)((float)bytes / pacing_rate(congestion)));
    train_sent(&congestion->share.train, bytes, now);
}

void congestion_repace(struct congestion *congestion, uint64_t now)
{
    congestion->paced_until = MIN(congestion->paced_until,
                                  now + (uint64_t)(congestion->packet / pacing_rate(congestion)));
}

/* What awaits its report is missing from the link, but each report costs both hosts a packet.  In
 * an exchange the windows are small, and the data that comes back acknowledges ours. */
uint32_t congestion_report_interval(const struct congestion *congestion)
{
    if (congestion_is_in_train(congestion))
        return 0;
    float bytes = congestion->window / 6;
    float least = congestion_is_in_exchange(congestion)
                      ? MIN(congestion->window * 2 / 3, 8 * congestion->packet)
                      : MIN(congestion->window / 4, 4 * congestion->packet);

    if (congestion_has_round_trip(congestion))
        bytes = MIN(bytes, pacing_rate(congestion) * REPORT_TIME);
    return (uint32_t)MAX(bytes, least);
}
