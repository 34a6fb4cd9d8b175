/* Everything that goes wrong. */
#include "ptl_ips/wire.h"
#include "simulator/run.h"
#include "world/describe.h"
#include "world/memory.h"

#include <stdlib.h>

const char *const fault_names[FAULTS] = {
#define X(name) #name,
    RANDOM_FAULTS(X) EPISODES(X)
#undef X
};

static bool strikes(struct run *run, enum fault fault)
{
    bool struck = run->rates[fault] && run->world.now < run->calm &&
                  pick_below(run, 1024) < run->rates[fault];

    run->totals->faults[fault] += struck;
    return struck;
}

static bool refuses_memory(void *context)
{
    struct run *run = context;
    bool refuses = !run->spares_memory &&
                   (run->world.now < run->famine_until || strikes(run, FAULT_no_memory));

    if (refuses)
        trace(run, "an allocation fails");
    return refuses;
}

struct member *member_at(struct run *run, uint64_t locator)
{
    const struct device *device = device_find(&run->world, locator);

    return device ? &run->members[device->name - 'a'] : NULL;
}

/* The fault that befalls @packet, or FAULTS. */
static enum fault choose_fault(struct run *run, const struct packet *packet)
{
    const struct member *receiver = member_at(run, packet->to);
    uint64_t now = run->world.now;
    enum fault of_cables = cables_fault(run, packet);

    if (now >= run->calm || of_cables != FAULTS)
        return of_cables;
    if (now < run->members[packet->sender - 'a'].mute_until ||
        (receiver && now < receiver->deaf_until))
        return FAULT_partition;
    if (receiver && now < receiver->rejects_until && packet->bounces)
        return FAULT_rejection;
    if (run->burst_left) {
        run->burst_left--;
        return FAULT_lost;
    }
    for (enum fault fault = 0; fault < FAULT_no_memory; fault++) {
        if ((fault != FAULT_bad_tid || packet->is_expected) && strikes(run, fault))
            return fault;
    }
    return FAULTS;
}

static void trace_packet(struct run *run, const struct packet *packet, enum fault fault)
{
    const struct member *receiver = member_at(run, packet->to);
    char words[200];

    describe_packet(&(struct text){ words, words + sizeof(words) }, packet);
    trace(run, "%s > %c%u, %u bytes%s%s", words, receiver ? receiver->spec.name : '?',
          rail_of_locator(packet->to), packet->length, fault == FAULTS ? "" : ": ",
          fault == FAULTS ? "" : fault_names[fault]);
}

/* A damaged double is what can spoil bytes that have already arrived. */
static void carry_double(struct run *run, const struct packet *packet, uint64_t delay)
{
    struct packet *copy = packet_copy(packet);

    if (one_in(run, 3))
        copy->status = HAL_DAMAGED;
    world_carry(&run->world, copy, delay + pick_scaled(run, 100, 50 * MILLISECOND));
}

static void faulty_link(struct world *world, struct packet *packet, uint64_t delay)
{
    struct run *run = container_of(world, struct run, world);
    enum fault fault = choose_fault(run, packet);

    run->totals->packets++;
    run->totals->expected_packets += packet->is_expected;
    run->totals->pieces += packet->header.opcode == OP_PIECE;
    delay += cables_delay(run, packet);
    if (run->traces)
        trace_packet(run, packet, fault);
    if (run->is_sealed)
        meddler_see(run, packet, delay);
    if (fault == FAULT_burst)
        run->burst_left = pick_scaled(run, 2, 100);
    if (fault == FAULT_lost || fault == FAULT_burst || fault == FAULT_partition ||
        fault == FAULT_link_down || fault == FAULT_link_narrow) {
        free(packet);
        return;
    }
    if (fault == FAULT_rejection) {
        world_bounce(world, packet);
        return;
    }
    if (fault == FAULT_doubled)
        carry_double(run, packet, delay);
    if (fault == FAULT_reordered)
        delay += pick_scaled(run, 500, 30 * MICROSECOND);
    if (fault == FAULT_delayed)
        delay += pick_scaled(run, 30 * MICROSECOND, 50 * MILLISECOND);
    packet->status = fault == FAULT_damaged   ? HAL_DAMAGED
                     : fault == FAULT_refused ? HAL_BAD_HEADER
                     : fault == FAULT_emptied ? HAL_PAYLOAD_LOST
                     : fault == FAULT_bad_tid ? HAL_BAD_TID
                                              : HAL_RECEIVED;
    if (fault == FAULT_damaged && run->members[0].spec.config.checksum) {
        packet->status = HAL_RECEIVED; /* the device does not notice */
        packet->payload[pick_below(run, packet->length)] ^= 1 << pick_below(run, 8);
    }
    run->bad_tids[packet->sender - 'a'] += fault == FAULT_bad_tid;
    packet->congested = fault == FAULT_congested;
    world_carry(world, packet, delay);
}

static void note_break(struct run *run, unsigned one, unsigned other)
{
    run->breaks[one][other]++;
    run->breaks[other][one]++;
}

static void disconnect(struct member *member)
{
    struct run *run = member->run;
    unsigned other =
        (member->index + 1 + pick_below(run, run->member_count - 1)) % run->member_count;
    struct peer *peer = peer_find(&member->node.mq.host, node_epid(&run->members[other].node));

    if (peer && peer->state == PEER_UP) {
        note_break(run, member->index, other);
        peer->ops->reset(peer);
    }
}

/* Now and then the new life has the epid of the old. */
static void come_back(struct event *event)
{
    struct episode *episode = container_of(event, struct episode, event);
    struct run *run = episode->run;
    struct member *member = &run->members[episode->member];

    trace(run, "%c restarts", member->spec.name);
    if (member->node.ips)
        member_close(member);
    member->life++;
    member->spec.seed += one_in(run, 4) ? 1 << EPID_INCARNATION_BITS : 1;
    member_open(member);
}

static void leave(struct episode *episode, struct member *member)
{
    struct run *run = episode->run;
    struct node *node = &member->node;

    for (unsigned other = 0; other < run->member_count; other++)
        note_break(run, member->index, other);
    member->is_leaving = true;
    if (episode->fault == FAULT_crash) {
        member_close(member);
    } else if (episode->fault == FAULT_device_death) {
        device_raise(node->devices[pick_below(run, member->spec.rails)], HAL_EVENT_DEAD);
    } else {
        mq_begin_closing(&node->mq);
        ips_flush(node->ips, run->world.now);
        if (one_in(run, 2))
            ips_begin_closing(node->ips, run->world.now);
    }
    event_init(&episode->event, come_back);
    event_set(&run->world, &episode->event, run->world.now + episode->duration);
}

static void allow_regions(struct event *event)
{
    struct episode *episode = container_of(event, struct episode, event);
    struct node *node = &episode->run->members[episode->member].node;

    for (unsigned rail = 0; node->ips && rail < node->spec.rails; rail++)
        node->devices[rail]->refuses_regions = false;
}

static void strike_member(struct episode *episode, struct member *member)
{
    struct run *run = episode->run;
    struct device *device = member->node.devices[pick_below(run, member->spec.rails)];
    uint64_t end = run->world.now + episode->duration;

    switch (episode->fault) {
    case FAULT_partition:
        member->mute_until = member->deaf_until = end;
        break;
    case FAULT_deafness:
        member->deaf_until = end;
        break;
    case FAULT_rejection: /* after a silence with any other cause, one would look like a death */
        member->rejects_until = MIN(end, run->start + SECOND);
        break;
    case FAULT_stall:
        member->node.away_until = end;
        break;
    case FAULT_famine:
        run->famine_until = end;
        break;
    case FAULT_full_device:
        device->full_until = end;
        break;
    case FAULT_no_regions:
        device->refuses_regions = true;
        event_init(&episode->event, allow_regions);
        event_set(&run->world, &episode->event, end);
        break;
    case FAULT_device_reset:
        device_raise(device, HAL_EVENT_RESET);
        break;
    case FAULT_new_routes:
        device_raise(device, HAL_EVENT_ROUTES);
        break;
    case FAULT_link_down:
    case FAULT_link_narrow:
    case FAULT_link_slow:
    case FAULT_rail_death:
        cables_strike(episode, member);
        break;
    case FAULT_disconnect:
        disconnect(member);
        break;
    default:
        leave(episode, member);
    }
}

static void begin_episode(struct event *event)
{
    struct episode *episode = container_of(event, struct episode, event);
    struct run *run = episode->run;
    struct member *member = &run->members[episode->member];

    if (member->is_leaving)
        return;
    trace(run, "%c: %s for %lu us", member->spec.name, fault_names[episode->fault],
          episode->duration / MICROSECOND);
    run->totals->faults[episode->fault]++;
    strike_member(episode, member);
    if (member->node.ips) {
        workload_after_pass(&member->node);
        node_reschedule(&member->node);
    }
}

/* Returns when it ends. */
static uint64_t plan_episode(struct run *run, struct episode *episode, bool may_break)
{
    enum fault fault =
        FIRST_EPISODE + pick_below(run, (may_break ? FAULTS : FIRST_BREAK) - FIRST_EPISODE);
    bool may_be_long = fault != FAULT_famine && fault != FAULT_full_device && one_in(run, 10);
    uint64_t start = run->start + pick_below(run, run->span + run->span / 2);

    episode->run = run;
    episode->fault = fault;
    episode->member = pick_below(run, run->member_count);
    episode->duration = pick_scaled(run, 20 * MICROSECOND, may_be_long ? 8 * SECOND : run->span);
    if (run->favours_links && !one_in(run, 3)) {
        episode->fault = cables_choose_fault(run);
        episode->duration = cables_choose_duration(run);
    }
    event_init(&episode->event, begin_episode);
    event_set(&run->world, &episode->event, start);
    return start + episode->duration;
}

void faults_start(struct run *run)
{
    bool is_udp = run->members[0].spec.personality.is_udp;
    bool may_break = one_in(run, 3);

    run->calm = run->start + run->span + pick_scaled(run, MIN(run->span, SECOND), SECOND);
    for (enum fault fault = 0; fault < FIRST_EPISODE; fault++)
        run->rates[fault] = one_in(run, 2) ? pick_scaled(run, 2, 200) : 0;
    run->rates[FAULT_burst] /= 16;
    run->rates[FAULT_bad_tid] /= 4;
    run->rates[FAULT_no_memory] *= 3;
    if (is_udp)
        run->rates[FAULT_refused] = run->rates[FAULT_emptied] = run->rates[FAULT_congested] = 0;
    for (unsigned i = 0, count = pick_below(run, MAX_EPISODES + 1); i < count; i++) {
        uint64_t end = plan_episode(run, &run->episodes[i], may_break);

        run->calm = MAX(run->calm, end + 1);
    }
    run->world.link = faulty_link;
    memory_set_judge(refuses_memory, run);
}
