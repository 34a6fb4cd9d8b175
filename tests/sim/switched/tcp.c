/* Every transmission has a new number.  None is needless, so each that arrives counts as data. */
#include "switched/tcp.h"

#include "base/random.h"
#include "switched/cubic.h"
#include "world/memory.h"

#include <stdlib.h>

enum { PAYLOAD = 1448, FRAME = 1514, ACK_FRAME = FRAME - PAYLOAD, MOST_IN_FLIGHT = 1 << 15 };

#define TIMEOUT (200 * MILLISECOND)
#define ACK_DELAY (40 * MILLISECOND)
/* Without noise in its timing, a flow can lock into a phase that always wins a full queue. */
#define JITTER (50 * MICROSECOND)

struct tcp {
    struct fabric *fabric;
    uint32_t from, to, adapter_mbit;
    struct list segments;

    /* The sender.  Numbers from `settled` up to `next` are in flight. */
    struct cubic cubic;
    uint64_t settled, next, recovery_end, round_end;
    uint64_t adapter_free_at, random;
    struct event timeout;
    bool is_lost[MOST_IN_FLIGHT];

    /* The receiver. */
    uint64_t arrivals, expected, echo;
    unsigned unacknowledged;
    struct event delayed_ack;
};

struct segment {
    struct event event;
    struct list link;
    struct tcp *tcp;
    uint64_t number; /* in an acknowledgement, one more than the highest that has come */
    uint64_t stamp;
};

static void send_window(struct tcp *tcp);

static uint64_t now_of(const struct tcp *tcp)
{
    return tcp->fabric->world.now;
}

static void schedule(struct segment model, void (*fire)(struct event *event), uint64_t delay)
{
    struct segment *segment = memory_take(sizeof(*segment));

    *segment = model;
    list_append(&model.tcp->segments, &segment->link);
    event_init(&segment->event, fire);
    event_set(&model.tcp->fabric->world, &segment->event, now_of(model.tcp) + delay);
}

static struct segment take_segment(struct event *event)
{
    struct segment *segment = container_of(event, struct segment, event), copy = *segment;

    list_remove(&segment->link);
    free(segment);
    return copy;
}

static void take_ack(struct event *event)
{
    struct segment ack = take_segment(event);
    struct tcp *tcp = ack.tcp;
    bool begins_round = ack.number > tcp->round_end;
    unsigned acknowledged = 0;

    if (ack.number <= tcp->settled)
        return;
    if (begins_round)
        tcp->round_end = tcp->next;
    cubic_sample(&tcp->cubic, now_of(tcp) - ack.stamp, begins_round);
    for (; tcp->settled < ack.number; tcp->settled++) {
        if (tcp->settled < tcp->recovery_end)
            continue;
        if (tcp->is_lost[tcp->settled % MOST_IN_FLIGHT]) {
            cubic_reduce(&tcp->cubic);
            tcp->recovery_end = tcp->next;
        } else {
            acknowledged++;
        }
    }
    if (tcp->settled > tcp->recovery_end)
        cubic_grow(&tcp->cubic, acknowledged, now_of(tcp));
    send_window(tcp);
}

static void send_ack(struct event *event)
{
    struct tcp *tcp = container_of(event, struct tcp, delayed_ack);
    uint64_t delay = fabric_forward(tcp->fabric, tcp->from, ACK_FRAME, NULL);

    tcp->unacknowledged = 0;
    event_set(&tcp->fabric->world, event, NEVER);
    if (delay != NEVER)
        schedule((struct segment){ .tcp = tcp, .number = tcp->expected, .stamp = tcp->echo },
                 take_ack, delay);
}

static void take_data(struct event *event)
{
    struct segment data = take_segment(event);
    struct tcp *tcp = data.tcp;
    bool is_in_order = data.number == tcp->expected;

    tcp->arrivals++;
    tcp->expected = MAX(tcp->expected, data.number + 1);
    tcp->echo = data.stamp;
    if (++tcp->unacknowledged == 2 || !is_in_order)
        send_ack(&tcp->delayed_ack);
    else
        event_set(&tcp->fabric->world, &tcp->delayed_ack, now_of(tcp) + ACK_DELAY);
}

static void reach_switch(struct event *event)
{
    struct segment data = take_segment(event);
    uint64_t delay = fabric_forward(data.tcp->fabric, data.tcp->to, FRAME, NULL);

    data.tcp->is_lost[data.number % MOST_IN_FLIGHT] = delay == NEVER;
    if (delay != NEVER)
        schedule(data, take_data, delay);
}

static void send_window(struct tcp *tcp)
{
    uint64_t now = now_of(tcp), start = now + random_next(&tcp->random) % JITTER;
    uint64_t window = MIN((uint64_t)tcp->cubic.window, MOST_IN_FLIGHT);

    while (tcp->next - tcp->settled < window) {
        tcp->adapter_free_at =
            MAX(tcp->adapter_free_at, start) + FRAME * 8 * MICROSECOND / tcp->adapter_mbit;
        schedule((struct segment){ .tcp = tcp, .number = tcp->next++, .stamp = now }, reach_switch,
                 tcp->adapter_free_at - now);
    }
    event_set(&tcp->fabric->world, &tcp->timeout, now + tcp->cubic.smoothed_rtt + TIMEOUT);
}

static void time_out(struct event *event)
{
    struct tcp *tcp = container_of(event, struct tcp, timeout);

    cubic_time_out(&tcp->cubic);
    tcp->settled = tcp->recovery_end = tcp->next;
    send_window(tcp);
}

struct tcp *tcp_open(struct fabric *fabric, uint32_t from, uint32_t to, uint32_t adapter_mbit)
{
    struct tcp *tcp = memory_take(sizeof(*tcp));

    *tcp = (struct tcp){ .fabric = fabric,
                         .from = from,
                         .to = to,
                         .adapter_mbit = adapter_mbit,
                         .random = random_next(&fabric->random) };
    list_init(&tcp->segments);
    cubic_init(&tcp->cubic);
    event_init(&tcp->timeout, time_out);
    event_init(&tcp->delayed_ack, send_ack);
    send_window(tcp);
    return tcp;
}

void tcp_close(struct tcp *tcp)
{
    struct world *world = &tcp->fabric->world;

    list_for_each_safe(at, &tcp->segments) {
        struct segment *segment = container_of(at, struct segment, link);

        event_set(world, &segment->event, NEVER);
        free(segment);
    }
    event_set(world, &tcp->timeout, NEVER);
    event_set(world, &tcp->delayed_ack, NEVER);
    free(tcp);
}

uint64_t tcp_delivered(const struct tcp *tcp)
{
    return tcp->arrivals * PAYLOAD;
}
