#include "ptl_ips/path/delay.h"

enum {
    LEAST_DRAIN_PERIOD_US = 1 << 18, /* a power of two, so that it divides the clock's wrap */
    ROUND_TRIPS_PER_DRAIN = 8,
};

#define LEAST_LIFE (30 * SECOND)
#define LONGEST_DRAIN (250 * MILLISECOND)
#define LONGEST_UNSEEN_QUEUE (8 * MILLISECOND)
#define SETTLING_TIME (100 * MILLISECOND)
#define DRAIN_MARGIN (250 * MICROSECOND)

void delay_init(struct delay *delay)
{
    *delay = (struct delay){ .least = { UINT32_MAX, UINT32_MAX },
                             .lowest = UINT32_MAX,
                             .drain_start = NEVER,
                             .probe_due = NEVER };
}

void delay_recall_least(struct delay *delay, uint32_t least, uint64_t now)
{
    delay->least[1] = delay->smoothed = delay->recent = delay->base = least;
    delay->least_since = now;
}

static void note_least(struct delay *delay, uint32_t round_trip, uint64_t now)
{
    if (now - delay->least_since > LEAST_LIFE) {
        delay->least[1] = delay->least[0];
        delay->least[0] = UINT32_MAX;
        delay->least_since = now;
    }
    if (delay->base == delay_least(delay))
        delay->base = 0; /* no drain has shown more, so it follows the least */
    delay->least[0] = MIN(delay->least[0], round_trip);
    delay->base = MAX(delay->base, delay_least(delay));
    delay->emptied = MIN(delay->emptied, round_trip);
    delay->lowest = MIN(delay->lowest, round_trip);
}

/* A host that stalls can spoil one drain.  So where several have found no other traffic, it takes
 * two to show any. */
static float most_to_believe(const struct delay *delay)
{
    return delay->drains >= 3 && delay->others_part < 0.05F ? 0.2F : 1;
}

/* In company a drain often fails, as another sender starts a message or ends its pause early.  So
 * any short queue since the last drain speaks against other traffic, and what they can send within
 * the drain's margin does not count.  In an exchange, where the senders meet different queues, it
 * also takes several drains to show any. */
static void weigh_others(struct delay *delay, bool may_hide_queue)
{
    bool has_company = delay->company != COMPANY_NONE;
    uint32_t emptied = has_company ? delay->lowest : delay->emptied;
    uint32_t left = emptied - MIN(emptied, delay_target(delay) + (has_company ? DRAIN_MARGIN : 0));
    float change = MIN((float)left / (float)(delay->drained + 1), 1) - delay->others_part;

    if (change < 0 ? (delay->is_measured || has_company) && !may_hide_queue : delay->is_measured)
        delay->others_part +=
            MIN(change / (delay->company == COMPANY_EXCHANGE && change > 0 ? 4.0F : 2.0F),
                most_to_believe(delay));
    delay->lowest = UINT32_MAX;
}

/* The first packets after a drain have had their say too, since its probe may have met
 * those of a sender that ended the drain sooner.  If the least round trip still falls after the
 * first drain, then other traffic's queue is a part of it, and only seems to be gone. */
static void judge_drain(struct delay *delay)
{
    bool may_hide_queue = delay->drains && delay_target(delay) < delay->judged_least / 32 * 31;

    delay->judged_least = delay_least(delay);
    delay->may_have_left_queue = may_hide_queue || delay->emptied > delay_target(delay);
    delay->before_drain = delay->drained + delay_least(delay);
    delay->own_part = delay->is_measured && delay->before_drain < LONGEST_DRAIN
                          ? 1 - MIN((float)delay->emptied / (float)delay->before_drain, 1)
                          : 1;
    weigh_others(delay, may_hide_queue);
    delay->is_measured = false;
    delay->drains += delay->drain_end != 0;
}

static void plan_drain(struct delay *delay, uint32_t their_clock, uint64_t now)
{
    uint32_t period = LEAST_DRAIN_PERIOD_US;

    while (period < ROUND_TRIPS_PER_DRAIN * (uint64_t)delay->smoothed / MICROSECOND)
        period *= 2;
    delay->drain_start = now + (period - their_clock % period) * MICROSECOND;
}

void delay_sample(struct delay *delay, uint32_t round_trip, uint32_t their_clock, uint64_t now)
{
    if (!delay->last) {
        delay->settled_at = now + 4 * (uint64_t)round_trip + SETTLING_TIME;
        delay->smoothed = MIN(delay->smoothed, round_trip); /* a probe may have been late */
    }
    note_least(delay, round_trip, now);
    delay->recent = delay->last ? MIN(delay->last, round_trip) : round_trip;
    delay->last = round_trip;
    delay->smoothed =
        delay->smoothed ? delay->smoothed - delay->smoothed / 4 + delay->recent / 4 : round_trip;
    /* A report from before the last drain's start may show a clock that has yet to pass it. */
    if (delay->drain_start == NEVER && now > delay->drain_end + 2 * (uint64_t)delay->smoothed) {
        judge_drain(delay);
        plan_drain(delay, their_clock, now);
    }
}

void delay_sample_probe(struct delay *delay, uint32_t round_trip, uint64_t sent_at, uint64_t now)
{
    if (sent_at / MICROSECOND == delay->probed_at / MICROSECOND) {
        /* Other traffic's queue comes and goes, and one probe may find it gone. */
        delay->base = MAX(round_trip, delay->base / 2 + round_trip / 2);
        delay->emptied = round_trip;
        delay->is_measured = true;
    }
    /* If all was lost there is no sample, and unpaced resends would overflow the queue again. */
    if (!delay->smoothed)
        delay->smoothed = delay->recent = round_trip;
    note_least(delay, round_trip, now);
}

uint32_t delay_target(const struct delay *delay)
{
    return delay_least(delay) + delay_least(delay) / 128 + DELAY_NOISE;
}

/* We add as much as other traffic has queued, and half of the path's own round trip, which gives us
 * from a third to a half of the link. */
uint32_t delay_shared_target(const struct delay *delay)
{
    return 2 * delay->base - delay_least(delay) / 2 + DELAY_NOISE;
}

bool delay_has_queue(const struct delay *delay)
{
    return MIN(delay->recent, delay->smoothed) > delay_target(delay);
}

bool delay_is_shared(const struct delay *delay)
{
    return delay->others_part > (delay->company == COMPANY_NONE ? 0.26F : 0.35F);
}

/* A queue that is all ours is empty after its own length.  Other traffic takes the room that we
 * leave, and then only a whole round trip removes all our packets. */
static uint64_t time_to_empty(const struct delay *delay)
{
    uint32_t round_trip = MAX(delay->recent, delay->smoothed);

    return (delay_is_shared(delay) ? round_trip : round_trip - delay_least(delay)) * UINT64_C(9) /
           8;
}

/* A sender that starts beside others may never have seen the path empty, and takes their queue for
 * a part of it.  So its first drain allows for that. */
static uint64_t unseen_queue(const struct delay *delay)
{
    return delay->drains ? 0 : MIN(delay_least(delay), LONGEST_UNSEEN_QUEUE);
}

/* Senders that work in rounds empty the queue between those, as a drain would.  Those that
 * start later meet the cushion of the first. */
static bool has_emptied_itself(const struct delay *delay, uint64_t now)
{
    return delay->resumed_at && now < delay->resumed_at + LEAST_DRAIN_PERIOD_US * MICROSECOND &&
           delay->lowest <= delay_target(delay) + delay->cushion;
}

/* The senders differ a little on the length, so each waits on after its probe. */
static void begin_drain(struct delay *delay, uint64_t now)
{
    uint64_t start = delay->drain_start, unseen = unseen_queue(delay);
    uint64_t empty = start + MIN(time_to_empty(delay), LONGEST_DRAIN) + unseen + DRAIN_MARGIN;

    delay->drain_start = NEVER;
    delay->drain_end = start;
    delay->drained = delay_queued(delay);
    if (delay->drained + unseen < 2 * DELAY_NOISE || has_emptied_itself(delay, start)) {
        delay->others_part /= 2;
        delay->base = delay_least(delay);
        return;
    }
    delay->drain_end = empty + DRAIN_MARGIN + MIN(delay->drained, LONGEST_DRAIN) / 8;
    delay->probe_due = now + DRAIN_MARGIN < empty ? empty : NEVER;
}

bool delay_is_draining(struct delay *delay, uint64_t now)
{
    if (likely(now < delay->drain_start))
        return now < delay->drain_end;
    if (delay->company != COMPANY_NONE && now < delay->settled_at)
        delay->drain_start = NEVER;
    else
        begin_drain(delay, now);
    return now < delay->drain_end;
}

bool delay_follows_drain(const struct delay *delay, unsigned round_trips, uint64_t now)
{
    return delay->drained >= 2 * DELAY_NOISE &&
           now < delay->drain_end + round_trips * (uint64_t)delay->smoothed;
}

/* Once the drain is over, a probe would measure the other senders' packets. */
bool delay_take_probe(struct delay *delay, uint64_t now)
{
    if (now < delay->probe_due)
        return false;
    delay->probe_due = NEVER;
    if (now > delay->drain_end)
        return false;
    delay->probed_at = now;
    return true;
}
