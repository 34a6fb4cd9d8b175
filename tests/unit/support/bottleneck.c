#include "support/bottleneck.h"

#include "support/unit.h"

#define STEP (10 * MICROSECOND)

void bottleneck_init(struct bottleneck *link, uint32_t packet_time, uint32_t round_trip)
{
    *link = (struct bottleneck){ .now = SECOND,
                                 .packet_time = packet_time,
                                 .round_trip = round_trip,
                                 .probe_answered_at = NEVER };
    congestion_init(&link->congestion, PACKET, FIRST_WINDOW);
}

static uint32_t in_flight(const struct bottleneck *link)
{
    return (link->sent - link->reported) * PACKET;
}

static uint64_t queued(const struct bottleneck *link)
{
    return MAX(link->busy_until, link->now) - link->now;
}

static void take_reports(struct bottleneck *link)
{
    for (; in_flight(link); link->reported++) {
        struct bottleneck_packet *packet = &link->packets[link->reported % MOST_IN_FLIGHT];

        if (packet->reported_at > link->now)
            return;
        packet->sample.waited = link->now - packet->reported_at;
        packet->sample.their_clock = link->now / MICROSECOND;
        congestion_delivered(&link->congestion, PACKET, in_flight(link));
        if (packet->is_timed)
            congestion_sample(&link->congestion, &packet->sample, link->now);
    }
}

static void send_packet(struct bottleneck *link)
{
    uint32_t round_trip = queued(link) + link->packet_time + link->round_trip;
    struct bottleneck_packet *packet = &link->packets[link->sent++ % MOST_IN_FLIGHT];

    assert_true(link->sent - link->reported <= MOST_IN_FLIGHT);
    link->busy_until = link->now + queued(link) + link->packet_time;
    packet->reported_at = link->now + round_trip;
    packet->sample = (struct congestion_sample){ .round_trip = round_trip,
                                                 .window = (uint32_t)link->congestion.window,
                                                 .in_flight = in_flight(link) };
    congestion_sent(&link->congestion, PACKET, link->now);
    packet->is_timed = !congestion_is_in_train(&link->congestion);
}

/* A probe waits in the queue, but adds nothing to it. */
static void exchange_probes(struct bottleneck *link)
{
    struct delay *delay = &link->congestion.delay;

    if (link->now >= link->probe_answered_at) {
        delay_sample_probe(delay, link->probe_answered_at - link->probe_sent_at,
                           link->probe_sent_at, link->now);
        link->probe_answered_at = NEVER;
    }
    if (delay_take_probe(delay, link->now)) {
        link->probe_sent_at = link->now;
        link->probe_answered_at = link->now + queued(link) + link->packet_time + link->round_trip;
    }
}

struct bottleneck_use bottleneck_run(struct bottleneck *link, uint64_t duration)
{
    uint64_t longest = 0, busy = 0;

    for (uint64_t end = link->now + duration; link->now < end; link->now += STEP) {
        take_reports(link);
        uint32_t paced = congestion_room(&link->congestion, in_flight(link), link->now).paced;

        for (; paced; paced -= PACKET)
            send_packet(link);
        exchange_probes(link);
        longest = MAX(longest, queued(link));
        busy += MIN(queued(link), STEP);
    }
    return (struct bottleneck_use){ 100 * busy / duration, longest / link->packet_time };
}
