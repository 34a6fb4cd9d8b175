#include "faults.h"
#include "file.h"
#include "pio.h"
#include "receive.h"
#include "stats.h"

#include <signal.h>

/* Every kind is first due within this many packets, so that short runs meet them all. */
enum { FIRST_WITHIN = 400 };
/* Each strike starts another recovery, of every context of the adapter, so they need a bound. */
enum { STRIKES_PER_FAULT = 2 };

static struct schedule {
    unsigned mean;
    uint64_t random;
    uint64_t due_packet;
    int64_t due_time;
} schedules[FAULT_KINDS];

static uint64_t packets, first_due_packet, details, recovery_random;
static unsigned strikes_left;

#define AS_NAME(id, name, help) name,

const char *fault_name(enum fault kind)
{
    static const char *const names[] = { PACKET_FAULTS(AS_NAME) TIMED_FAULTS(AS_NAME) };

    return names[kind];
}

unsigned fault_random(unsigned limit)
{
    return random_next(&details) % limit;
}

void faults_init(void)
{
    details = options.seed;
    recovery_random = ~details;
    for (enum fault kind = 0; kind < FAULT_KINDS; kind++) {
        struct schedule *schedule = &schedules[kind];
        unsigned mean = options.faults[kind];
        *schedule = (struct schedule){ mean, random_next(&details), UINT64_MAX, NEVER };

        unsigned within = kind < PACKET_FAULT_KINDS ? smaller(mean, FIRST_WITHIN) : FIRST_WITHIN;
        if (mean)
            schedule->due_packet = 1 + random_next(&schedule->random) % within;
    }
}

static void count(enum fault kind)
{
    stats.faults++;
    stats.of_fault[kind]++;
    if (kind >= PACKET_FAULT_KINDS)
        strikes_left = STRIKES_PER_FAULT;
}

static bool can_suffer(const struct packet *packet, enum fault kind)
{
    if (kind == FAULT_EAGER_FULL)
        return packet->length && packet_needs_eager(packet);
    if (kind == FAULT_FLOW_SEQUENCE)
        return packet_is_expected(packet) && !packet_get(packet, BTH_ACK);
    /* Before generation 0 comes the one on which flows are parked. */
    if (kind == FAULT_FLOW_GENERATION)
        return packet_is_expected(packet) && packet_get(packet, BTH_GENERATION) > 0;
    return true;
}

/* Of the kinds that are due, the one that has waited longest. */
static enum fault most_overdue(const struct packet *packet)
{
    enum fault chosen = NO_FAULT;

    first_due_packet = UINT64_MAX;
    for (enum fault kind = 0; kind < PACKET_FAULT_KINDS; kind++) {
        uint64_t due = schedules[kind].due_packet;
        first_due_packet = smaller(first_due_packet, due);
        if (due <= packets && can_suffer(packet, kind) &&
            (chosen == NO_FAULT || due < schedules[chosen].due_packet))
            chosen = kind;
    }
    return chosen;
}

enum fault fault_for_packet(const struct packet *packet)
{
    enum fault kind = ++packets < first_due_packet ? NO_FAULT : most_overdue(packet);

    if (kind == NO_FAULT)
        return kind;
    struct schedule *schedule = &schedules[kind];
    schedule->due_packet =
        schedule->mean ? packets + 1 + random_next(&schedule->random) % (2 * schedule->mean - 1)
                       : UINT64_MAX;
    count(kind);
    return kind;
}

void fault_request(enum fault kind)
{
    schedules[kind].due_packet = first_due_packet = 0;
}

bool fault_wants_bad_tid(const struct packet *packet)
{
    if (!options.bad_tid || packet_needs_eager(packet) || fault_random(options.bad_tid))
        return false;
    stats.forced_bad_tids++;
    return true;
}

void fault_halt(struct context *context)
{
    pio_halt(context);
    count(FAULT_HALT);
}

void fault_strike_unit(enum fault kind, struct unit *unit)
{
    if (kind == FAULT_FREEZE) {
        unit_freeze(unit);
    } else if (unit->shown >= LINK_INIT) {
        unit_drop_link(unit);
        unit_restore_link(unit, options.link_outage * MILLISECOND);
    } else {
        return;
    }
    count(kind);
}

enum strike fault_for_recovery_step(void)
{
    if (!options.strike_recovery || !strikes_left ||
        random_next(&recovery_random) % options.strike_recovery)
        return STRIKE_NONE;
    return random_next(&recovery_random) % 2 ? STRIKE_BEFORE : STRIKE_AFTER;
}

void faults_strike_recovery(struct context *context)
{
    enum fault kind = FAULT_HALT + random_next(&recovery_random) % (FAULT_KINDS - FAULT_HALT);
    unsigned left = strikes_left;

    if (kind == FAULT_LINK_DROP && context->unit->shown < LINK_INIT)
        kind = FAULT_FREEZE;
    if (options.chaos && !options.faults[kind])
        return;
    if (kind == FAULT_HALT)
        fault_halt(context);
    else
        fault_strike_unit(kind, context->unit);
    strikes_left = left ? left - 1 : 0;
}

static bool take_if_due(struct schedule *schedule)
{
    if (!schedule->mean)
        return false;
    int64_t now = clock_now(), mean = schedule->mean * MILLISECOND;
    if (packets < schedule->due_packet && now < schedule->due_time)
        return false;
    /* A fault that lay in wait through a silence would strike every probe of a slow sender. */
    bool lapsed = now - mean / 2 > schedule->due_time;
    schedule->due_packet = UINT64_MAX;
    schedule->due_time = now + mean / 2 + (int64_t)(random_next(&schedule->random) % mean);
    return !lapsed;
}

static void doom_last_sharer(const struct context *context)
{
    for (unsigned sub = context_sharers(context) - 1; sub > 0; sub--) {
        const struct file *file = context->files[sub];
        if (file && file->socket.fd >= 0 && file->page->mapped[MAPPING_PIO].end &&
            file->page->mapped[MAPPING_PIO_SOP].end) {
            stats.killed_sharers += kill(file->owner, SIGRTMAX) == 0;
            return;
        }
    }
}

void faults_strike_sender(struct context *context)
{
    if (options.kill_sharer && !stats.killed_sharers && context->pio.packets >= options.kill_sharer)
        doom_last_sharer(context);
    if (take_if_due(&schedules[FAULT_HALT]))
        fault_halt(context);
    else if (take_if_due(&schedules[FAULT_FREEZE]))
        fault_strike_unit(FAULT_FREEZE, context->unit);
    else if (take_if_due(&schedules[FAULT_LINK_DROP]))
        fault_strike_unit(FAULT_LINK_DROP, context->unit);
}
