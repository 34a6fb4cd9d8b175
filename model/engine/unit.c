#include "unit.h"
#include "context.h"
#include "receive.h"
#include "stats.h"
#include "sysfs.h"

/* SL 0 is neither SC 0 nor VL 0, so a client that skips a table is found out. */
unsigned port_sl_to_sc(unsigned sl)
{
    return (sl + 17) % 32;
}

unsigned port_other_sl_to_sc(unsigned sl)
{
    return (sl + 2) % 32;
}

unsigned port_sc_to_vl(unsigned sc)
{
    return sc == MANAGEMENT_LANE ? MANAGEMENT_LANE : sc % DATA_LANES;
}

unsigned port_vl_mtu(unsigned vl)
{
    if (vl == MANAGEMENT_LANE)
        return 2048;
    return vl < DATA_LANES ? options.mtu : 0;
}

unsigned port_pkey(unsigned index)
{
    const unsigned table[PKEYS] = { 0x8001, 0x7fff, 0xffff, options.pkey };

    return table[index];
}

bool port_has_pkey(unsigned pkey)
{
    for (unsigned i = 0; pkey && i < PKEYS; i++)
        if (port_pkey(i) == pkey)
            return true;
    return false;
}

unsigned port_other_lid(unsigned lid)
{
    enum { FIRST_MULTICAST_LID = 0xc000 };

    return FIRST_MULTICAST_LID - (lid >> options.lmc << options.lmc);
}

static void show_state(struct unit *unit)
{
    unit->shown = unit->link.ends[ADAPTER_END].state;
    sysfs_show_port(unit);
    for (unsigned i = 0; i < options.contexts; i++)
        if (unit->contexts[i])
            context_show_status(unit->contexts[i]);
}

static void advance_link(struct unit *unit, int64_t elapsed)
{
    link_advance(&unit->link, elapsed);
    stats.management_packets += unit->link.sent;
    stats.lost_management_packets += unit->link.lost;
    unit->link.sent = unit->link.lost = 0;
}

/* The driver disables receive some time after it has raised the event, at the latest now. */
static void thaw(struct unit *unit)
{
    unit->thaw_at = 0;
    for (unsigned i = 0; i < options.contexts; i++)
        if (unit->contexts[i])
            receiver_stop(unit->contexts[i]);
}

void unit_recover(struct unit *unit)
{
    if (unit->thaw_at)
        thaw(unit);
    for (int64_t wait; (wait = link_next_event(&unit->link)) != NEVER;)
        advance_link(unit, wait);
    show_state(unit);
}

void unit_init(struct unit *unit, unsigned node, unsigned number, unsigned lid)
{
    int64_t delay = options.link_delay * MICROSECOND;
    struct link_config config = {
        .ends = { [ADAPTER_END] = { .training = 10 * delay, .unit_code = 3, .vl15_buffer = 34 },
                  [SWITCH_END] = { .training = 2 * delay, .unit_code = 0, .vl15_buffer = 136 } },
        .delay = delay,
        .lid = lid,
        .managed = !(options.init_units >> number & 1),
        .quick = options.quick_linkup,
        .early_credits = options.early_vl15,
    };

    *unit = (struct unit){ .node = node, .number = number, .lid = lid };
    unit->left_flows = allocate(options.contexts * sizeof(*unit->left_flows));
    link_init(&unit->link, &config);
    sysfs_add_unit(unit);
    if (!(options.down_units >> number & 1))
        unit_restore_link(unit, 0);
    unit_recover(unit);
}

void unit_step(struct unit *unit, int64_t now)
{
    if (unit->thaw_at && now >= unit->thaw_at)
        thaw(unit);
    if (link_next_event(&unit->link) == NEVER || now < unit->link_time)
        return;
    advance_link(unit, now - unit->link_time);
    unit->link_time = now;
    if (unit->shown != unit->link.ends[ADAPTER_END].state)
        show_state(unit);
}

bool unit_is_recovering(const struct unit *unit)
{
    return unit->thaw_at || link_next_event(&unit->link) != NEVER;
}

bool unit_is_running(const struct unit *unit)
{
    return !unit->thaw_at && !unit->dead && unit->link.ends[ADAPTER_END].state == LINK_ACTIVE;
}

bool unit_owns_lid(const struct unit *unit, unsigned lid)
{
    return lid >> options.lmc == unit->lid >> options.lmc;
}

unsigned unit_free_contexts(const struct unit *unit)
{
    unsigned count = 0;

    for (unsigned i = 0; i < options.contexts; i++)
        count += !unit->contexts[i];
    return options.full_units >> unit->number & 1 ? 0 : count;
}

void unit_raise_event(struct unit *unit, uint64_t event)
{
    for (unsigned i = 0; i < options.contexts; i++)
        if (unit->contexts[i])
            context_raise_event(unit->contexts[i], event);
}

void unit_change_levels(struct unit *unit)
{
    unit->has_other_levels = !unit->has_other_levels;
    sysfs_show_levels(unit);
}

void unit_change_lid(struct unit *unit)
{
    unit->lid = unit->link.config.lid = port_other_lid(unit->lid);
    if (unit->link.lid)
        unit->link.lid = unit->lid;
    show_state(unit);
    unit_raise_event(unit, HFI1_EVENT_LID_CHANGE);
}

void unit_freeze(struct unit *unit)
{
    unit->thaw_at = clock_now() + options.freeze_time * MILLISECOND;
    for (unsigned i = 0; i < options.contexts; i++)
        if (unit->contexts[i])
            context_freeze(unit->contexts[i]);
}

void unit_drop_link(struct unit *unit)
{
    link_drop(&unit->link);
    show_state(unit);
    unit_freeze(unit);
    unit_raise_event(unit, HFI1_EVENT_LINKDOWN);
}

void unit_restore_link(struct unit *unit, int64_t after)
{
    unit->link_time = clock_now();
    link_enable(&unit->link, ADAPTER_END, 0);
    link_enable(&unit->link, SWITCH_END, after);
}

void unit_fail(struct unit *unit)
{
    unit->dead = true;
    show_state(unit);
    unit_freeze(unit);
}
