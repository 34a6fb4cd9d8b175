/* The rig's nodes, link and log. */
#include "rig.h"

#include "world/memory.h"

#include <stdio.h>
#include <stdlib.h>

enum { DESCRIPTION_BYTES = 256, MOST_EVENTS = 10 * 1000 * 1000 };

static const char *const fate_names[] = {
    [FATE_NONE] = "",
    [FATE_LOST] = " lost",
    [FATE_DOUBLED] = " doubled",
    [FATE_LATE] = " late",
    [FATE_DAMAGED] = " damaged",
    [FATE_BAD_HEADER] = " refused",
    [FATE_PAYLOAD_LOST] = " emptied",
    [FATE_BAD_TID] = " misplaced",
    [FATE_CONGESTED] = " congested",
    [FATE_REJECTED] = " rejected",
};

static const uint8_t fate_statuses[ARRAY_SIZE(fate_names)] = {
    [FATE_DAMAGED] = HAL_DAMAGED,
    [FATE_BAD_HEADER] = HAL_BAD_HEADER,
    [FATE_PAYLOAD_LOST] = HAL_PAYLOAD_LOST,
    [FATE_BAD_TID] = HAL_BAD_TID,
};

void world_fail(const char *format, ...)
{
    char reason[DESCRIPTION_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof(reason), format, args);
    va_end(args);
    fail_msg("%s", reason);
    abort();
}

static bool fits(const struct packet *packet, const char *pattern)
{
    char description[DESCRIPTION_BYTES];
    size_t length = strlen(pattern);

    describe_packet(&(struct text){ description, description + sizeof(description) }, packet);
    return strncmp(description, pattern, length) == 0 && strchr(" !/.", description[length]);
}

static enum fate apply_script(struct rig *rig, struct packet *packet)
{
    for (struct rule *rule = rig->rules; rule < rig->rules + rig->rule_count; rule++) {
        if (!rule->times || !fits(packet, rule->pattern))
            continue;
        rule->times--;
        rule->was_used = true;
        if (rule->edit)
            rule->edit(packet);
        return rule->fate;
    }
    return FATE_NONE;
}

static void scripted_link(struct world *world, struct packet *packet, uint64_t delay)
{
    struct rig *rig = container_of(world, struct rig, world);
    struct packet *record = packet_copy(packet);
    enum fate fate = apply_script(rig, packet);

    record->arrival.timer.due = world->now;
    list_append(&rig->history, &record->link);
    if (rig->log.end != rig->log_text)
        text_add(&rig->log, "; ");
    describe_packet(&rig->log, packet);
    text_add(&rig->log, "%s",
             packet_width(packet) > world->path_mtu ? " too long" : fate_names[fate]);
    packet->status = fate_statuses[fate];
    packet->congested = fate == FATE_CONGESTED;
    if (fate == FATE_DOUBLED)
        world_carry(world, packet_copy(packet), delay + 1);
    if (fate == FATE_LOST)
        free(packet);
    else if (fate == FATE_REJECTED)
        world_bounce(world, packet);
    else
        world_carry(world, packet, delay + (fate == FATE_LATE ? RIG_LATENESS : 0));
}

int rig_setup(void **state)
{
    static struct rig rig;

    memset(&rig, 0, offsetof(struct rig, log_text));
    rig.blocks_before = memory_blocks_in_use();
    world_init(&rig.world);
    rig.world.link = scripted_link;
    list_init(&rig.history);
    list_init(&rig.requests);
    rig.log = (struct text){ rig.log_text, rig.log_text + sizeof(rig.log_text) };
    for (unsigned side = 0; side < SIDES; side++)
        rig.specs[side] = node_spec_default(side, personality_udp());
    *state = &rig;
    return 0;
}

int rig_teardown(void **state)
{
    struct rig *rig = *state;

    memory_set_judge(NULL, NULL);
    for (unsigned side = 0; side < SIDES; side++) {
        if (rig->nodes[side].ips)
            node_close(&rig->nodes[side]);
    }
    rig_free_requests(rig);
    packets_free(&rig->history);
    world_fini(&rig->world);
    rig_end_script(rig);
    assert_int_equal(memory_blocks_in_use(), rig->blocks_before);
    return 0;
}

void rig_use(struct rig *rig, struct personality personality)
{
    rig->specs[A].personality = rig->specs[B].personality = personality;
}

void rig_open(struct rig *rig)
{
    for (unsigned side = 0; side < SIDES; side++) {
        if (rig->nodes[side].ips)
            continue;
        node_open(&rig->nodes[side], &rig->world, &rig->specs[side]);
        rig->nodes[side].after_pass = rig_reap;
    }
}

struct peer *rig_peer(struct rig *rig, enum side side)
{
    return node_peer(&rig->nodes[side], node_epid(&rig->nodes[!side]));
}

const struct ips_counters *rig_counters(struct rig *rig, enum side side)
{
    return ips_counters(rig->nodes[side].ips);
}

void rig_call(struct rig *rig, enum side side)
{
    assert_int_equal(node_connect(&rig->nodes[side], rig_peer(rig, side)), STATUS_OK);
}

void rig_connect(struct rig *rig)
{
    rig_open(rig);
    rig_call(rig, A);
    rig_run_until_idle(rig);
    assert_int_equal(rig_peer(rig, A)->state, PEER_UP);
    assert_int_equal(rig_peer(rig, B)->state, PEER_UP);
    rig_log(rig);
}

void rig_disconnect(struct rig *rig, enum side side)
{
    struct peer *peer = rig_peer(rig, side);

    node_poll(&rig->nodes[side]);
    assert_int_equal(peer->state, PEER_UP);
    peer->ops->reset(peer);
    rig_reap(&rig->nodes[side]);
    node_reschedule(&rig->nodes[side]);
}

void rig_restart(struct rig *rig, enum side side, uint64_t seed)
{
    node_close(&rig->nodes[side]);
    rig->specs[side].seed = seed;
    rig_open(rig);
}

struct rule *rig_script(struct rig *rig, const char *pattern, enum fate fate, unsigned times)
{
    assert_in_range(rig->rule_count, 0, RIG_MAX_RULES - 1);
    rig->rules[rig->rule_count] = (struct rule){ .pattern = pattern, .fate = fate, .times = times };
    return &rig->rules[rig->rule_count++];
}

void rig_lose_once(struct rig *rig, const char *pattern)
{
    rig_script(rig, pattern, FATE_LOST, 1);
}

void rig_edit_once(struct rig *rig, const char *pattern, void (*edit)(struct packet *packet))
{
    rig_script(rig, pattern, FATE_NONE, 1)->edit = edit;
}

void rig_end_script(struct rig *rig)
{
    for (; rig->rule_count; rig->rule_count--) {
        const struct rule *rule = &rig->rules[rig->rule_count - 1];

        if (!rule->was_used)
            fail_msg("no packet was \"%s\"", rule->pattern);
    }
}

void rig_run(struct rig *rig, uint64_t duration)
{
    world_run(&rig->world, duration);
}

void rig_run_unlogged(struct rig *rig, uint64_t duration)
{
    rig_run(rig, duration);
    rig_log(rig);
}

void rig_run_until_idle(struct rig *rig)
{
    uint64_t deadline = rig->world.now + 60 * SECOND;

    for (unsigned events = 0; world_step(&rig->world, rig->world.now + SECOND / 2); events++) {
        if (events == MOST_EVENTS || rig->world.now > deadline)
            fail_msg("never idle: %.2000s", rig_log(rig));
    }
}

const char *rig_log(struct rig *rig)
{
    *rig->log.end = '\0';
    rig->log.end = rig->log_text;
    return rig->log_text;
}

unsigned rig_count(struct rig *rig, const char *pattern)
{
    unsigned count = 0;

    list_for_each(at, &rig->history)
        count += fits(packet_at(at), pattern);
    return count;
}

struct packet *rig_packet(struct rig *rig, const char *pattern, unsigned index)
{
    unsigned count = 0;

    list_for_each(at, &rig->history) {
        if (fits(packet_at(at), pattern) && count++ == index)
            return packet_at(at);
    }
    world_fail("only %u packets were \"%s\"", count, pattern);
}

uint64_t rig_time_of(struct rig *rig, const char *pattern, unsigned index)
{
    return rig_packet(rig, pattern, index)->arrival.timer.due;
}

void rig_replay(struct rig *rig, const struct packet *packet)
{
    world_carry(&rig->world, packet_copy(packet), 0);
}
