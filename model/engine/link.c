#include "link.h"

#include <assert.h>

#define NO_EVENT INT64_MAX

enum signal_kind { POLL, CAPABILITIES, CAN_RECEIVE, MANAGEMENT, CREDIT_RETURN };
/* The manager sends these in turn, each once the last is answered. */
enum step { NOTHING = -1, SET_LID, SET_CREDITS, SET_ARMED, SET_ACTIVE, STEPS };
enum { MANAGEMENT_BYTES = 256, DATA_CREDITS = 2048, RETRY_ROUND_TRIPS = 50 };

static enum link_side far_side(enum link_side side)
{
    return side == ADAPTER_END ? SWITCH_END : ADAPTER_END;
}

static void transmit(struct link *link, enum link_side from, enum signal_kind kind, unsigned first,
                     unsigned second)
{
    assert(link->wire_tail - link->wire_head < LINK_WIRE_SIGNALS);
    link->wire[link->wire_tail++ % LINK_WIRE_SIGNALS] =
        (struct link_signal){ link->now + link->config.delay, far_side(from), kind, first, second };
}

static void send_management(struct link *link, enum link_side side)
{
    struct link_end *end = &link->ends[side];
    unsigned unit = 8U << end->credits.unit_code;
    unsigned cost = (MANAGEMENT_BYTES + unit - 1) / unit;

    if (end->outgoing == NOTHING || end->vl15_spent + cost > end->credits.vl15_limit)
        return;
    end->vl15_spent += cost;
    transmit(link, side, MANAGEMENT, end->outgoing, cost);
    end->outgoing = NOTHING;
    link->sent++;
    if (side == SWITCH_END)
        link->retry_at = link->now + link->config.delay * 2 * RETRY_ROUND_TRIPS;
}

static void queue_next_step(struct link *link)
{
    link->retry_at = NO_EVENT;
    if (link->config.managed && link->next_step < STEPS)
        link->ends[SWITCH_END].outgoing = link->next_step;
}

static void set_unit(struct link_end *end, unsigned code)
{
    end->credits.unit_code = code ? code : 1;
}

static void set_vl15_credits(struct link_end *end, unsigned credits)
{
    end->credits.total = end->credits.vl15_limit = credits;
    end->credits.shared_limit = 0;
}

static void see_link_up(struct link *link, enum link_side side)
{
    struct link_end *end = &link->ends[side];
    const struct link_end_config *far = &link->config.ends[far_side(side)];

    if (end->state != LINK_EXCHANGE || !end->can_receive || !end->far_can_receive)
        return;
    end->state = LINK_INIT;
    if (link->config.quick)
        set_unit(end, far->unit_code);
    set_vl15_credits(end, link->config.quick ? far->vl15_buffer : end->cached_vl15);
}

static void start_training(struct link *link, enum link_side side)
{
    link->ends[side].trained_at = link->now + link->config.ends[side].training;
    if (side == SWITCH_END)
        queue_next_step(link);
}

static void hear_poll(struct link *link, enum link_side side)
{
    const struct link_end_config *own = &link->config.ends[side];

    if (link->ends[side].state != LINK_POLLING)
        return;
    link->ends[side].state = LINK_EXCHANGE;
    /* The far end may have polled before this one listened. */
    transmit(link, side, POLL, 0, 0);
    if (link->config.quick)
        start_training(link, side);
    else
        transmit(link, side, CAPABILITIES, own->unit_code, own->vl15_buffer);
}

static void hear_capabilities(struct link *link, const struct link_signal *signal)
{
    struct link_end *end = &link->ends[signal->to];

    set_unit(end, signal->first);
    end->cached_vl15 = signal->second;
    if (link->config.early_credits)
        set_vl15_credits(end, end->cached_vl15);
    start_training(link, signal->to);
}

static void apply_step(struct link *link, enum link_side side, enum step step)
{
    struct link_end *end = &link->ends[side];

    if (step == SET_LID) {
        link->lid = link->config.lid;
    } else if (step == SET_CREDITS) {
        end->credits.data_limit = DATA_CREDITS;
        end->credits.total = end->credits.vl15_limit + DATA_CREDITS;
    } else {
        end->state = step == SET_ARMED ? LINK_ARMED : LINK_ACTIVE;
    }
}

static void hear_management(struct link *link, const struct link_signal *signal)
{
    enum step step = (enum step)signal->first;

    if (!link->ends[signal->to].can_receive) {
        link->lost++;
        /* As when the two ends next compare their credit counts. */
        link->ends[far_side(signal->to)].vl15_spent -= signal->second;
        return;
    }
    transmit(link, signal->to, CREDIT_RETURN, signal->second, 0);
    if (signal->to == ADAPTER_END) {
        apply_step(link, ADAPTER_END, step);
        link->ends[ADAPTER_END].outgoing = step;
    } else if (step == link->next_step) {
        apply_step(link, SWITCH_END, step);
        link->next_step++;
        queue_next_step(link);
    }
}

static void hear(struct link *link, struct link_signal signal)
{
    if (signal.kind == POLL) {
        hear_poll(link, signal.to);
    } else if (signal.kind == CAPABILITIES) {
        hear_capabilities(link, &signal);
    } else if (signal.kind == CAN_RECEIVE) {
        link->ends[signal.to].far_can_receive = true;
        see_link_up(link, signal.to);
    } else if (signal.kind == MANAGEMENT) {
        hear_management(link, &signal);
    } else {
        link->ends[signal.to].vl15_spent -= signal.first;
    }
}

static void run_timers(struct link *link, enum link_side side)
{
    struct link_end *end = &link->ends[side];

    if (end->enable_at <= link->now) {
        end->enable_at = NO_EVENT;
        end->state = LINK_POLLING;
        transmit(link, side, POLL, 0, 0);
    }
    if (end->trained_at <= link->now) {
        end->trained_at = NO_EVENT;
        end->can_receive = true;
        transmit(link, side, CAN_RECEIVE, 0, 0);
        see_link_up(link, side);
    }
}

static void run_due(struct link *link)
{
    run_timers(link, ADAPTER_END);
    run_timers(link, SWITCH_END);
    while (link->wire_head != link->wire_tail &&
           link->wire[link->wire_head % LINK_WIRE_SIGNALS].arrival <= link->now)
        hear(link, link->wire[link->wire_head++ % LINK_WIRE_SIGNALS]);
    if (link->retry_at <= link->now)
        queue_next_step(link);
    send_management(link, ADAPTER_END);
    send_management(link, SWITCH_END);
}

void link_init(struct link *link, const struct link_config *config)
{
    *link = (struct link){ .config = *config };
    link_drop(link);
}

void link_enable(struct link *link, enum link_side side, int64_t after)
{
    if (link->ends[side].state == LINK_DOWN)
        link->ends[side].enable_at = link->now + after;
}

void link_drop(struct link *link)
{
    link->ends[ADAPTER_END] = link->ends[SWITCH_END] =
        (struct link_end){ .enable_at = NO_EVENT, .trained_at = NO_EVENT, .outgoing = NOTHING };
    link->wire_head = link->wire_tail;
    link->next_step = SET_LID;
    link->retry_at = NO_EVENT;
}

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

int64_t link_next_event(const struct link *link)
{
    int64_t next = link->retry_at;

    for (int side = 0; side < 2; side++)
        next = earlier(next, earlier(link->ends[side].enable_at, link->ends[side].trained_at));
    if (link->wire_head != link->wire_tail)
        next = earlier(next, link->wire[link->wire_head % LINK_WIRE_SIGNALS].arrival);
    return next == NO_EVENT ? NO_EVENT : next - link->now;
}

void link_advance(struct link *link, int64_t elapsed)
{
    for (int64_t wait; (wait = link_next_event(link)) <= elapsed; elapsed -= wait) {
        link->now += wait;
        run_due(link);
    }
    link->now += elapsed;
}

/* The switch is the last to turn Active, but it takes data once it is Armed. */
bool link_carries_data(const struct link *link)
{
    const struct link_end *adapter = &link->ends[ADAPTER_END], *far = &link->ends[SWITCH_END];

    return adapter->state == LINK_ACTIVE && adapter->credits.data_limit &&
           far->state >= LINK_ARMED && far->credits.data_limit;
}
