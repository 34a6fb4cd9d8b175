/* The faults of one link among a member's several. */
#include "ptl_ips/wire.h"
#include "simulator/run.h"

enum fault cables_choose_fault(struct run *run)
{
    return PICK(run, FAULT_link_down, FAULT_link_down, FAULT_link_down, FAULT_link_narrow,
                FAULT_link_narrow, FAULT_link_slow, FAULT_rail_death);
}

/* Around the time that it takes to give a path up. */
uint64_t cables_choose_duration(struct run *run)
{
    return pick_scaled(run, 100 * MILLISECOND, 3 * SECOND);
}

/* The first rail always comes back, since a new connection needs it. */
void cables_strike(struct episode *episode, struct member *member)
{
    struct run *run = episode->run;
    unsigned rail = pick_below(run, member->spec.rails), ways = PICK(run, 1, 2, 3, 3);
    struct cable *cable = &member->cables[rail];
    bool is_for_good = one_in(run, 4);
    uint64_t end = run->world.now + episode->duration;

    trace(run, "on rail %u%s", rail, is_for_good ? ", perhaps for good" : "");
    if (episode->fault == FAULT_link_down) {
        end = is_for_good && rail ? NEVER : end;
        cable->mute_until = ways & 1 ? end : 0;
        cable->deaf_until = ways & 2 ? end : 0;
    } else if (episode->fault == FAULT_link_narrow && member->spec.personality.is_udp) {
        cable->narrow_until = is_for_good ? NEVER : end;
        cable->narrow_mtu =
            PICK(run, 300, 600, 1184, 1400, 4000) + (run->is_sealed ? WIRE_SEAL_BYTES : 0);
    } else if (episode->fault == FAULT_link_slow) {
        cable->slow_until = end;
        cable->slow_delay = pick_scaled(run, MILLISECOND, 600 * MILLISECOND);
    } else if (episode->fault == FAULT_rail_death && rail) {
        device_raise(member->node.devices[rail], HAL_EVENT_DEAD);
    }
}

static const struct cable *cable_at(struct run *run, uint64_t locator)
{
    static const struct cable none;
    const struct member *member = member_at(run, locator);

    return member ? &member->cables[rail_of_locator(locator)] : &none;
}

static bool is_too_narrow(const struct cable *cable, const struct packet *packet, uint64_t now)
{
    return now < cable->narrow_until && packet_width(packet) > cable->narrow_mtu;
}

enum fault cables_fault(struct run *run, const struct packet *packet)
{
    const struct cable *from = cable_at(run, packet->from), *to = cable_at(run, packet->to);
    uint64_t now = run->world.now;

    if (now < from->mute_until || now < to->deaf_until)
        return FAULT_link_down;
    return is_too_narrow(from, packet, now) || is_too_narrow(to, packet, now) ? FAULT_link_narrow
                                                                              : FAULTS;
}

static uint64_t delay_of(const struct cable *cable, uint64_t now)
{
    return cable->delay + (now < cable->slow_until ? cable->slow_delay : 0);
}

uint64_t cables_delay(struct run *run, const struct packet *packet)
{
    return MAX(delay_of(cable_at(run, packet->from), run->world.now),
               delay_of(cable_at(run, packet->to), run->world.now));
}
