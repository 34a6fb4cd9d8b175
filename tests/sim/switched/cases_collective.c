/* Many senders at once. */
#include "switched/cases.h"
#include "switched/rounds.h"
#include "switched/tcp.h"

#include <math.h>

struct outcome {
    double median, worst, ideal; /* rounds, in milliseconds */
};

/* The ideal is a round trip for the grant and one for the data, and the time that a port takes for
 * one node's messages. */
static struct outcome time_rounds(struct bed *bed, enum round_kind kind, uint32_t length,
                                  unsigned count)
{
    const struct fabric_spec *network = &bed->fabric.spec;
    uint64_t ideal = 2 * network->round_trip +
                     fabric_time_for(network, (bed->count - 1) * message_wire_bytes(length));
    struct samples times = rounds_run(
        bed,
        &(struct rounds){ .kind = kind, .nodes = bed->count, .length = length, .count = count });
    struct outcome outcome = { samples_percentile(&times, 50), samples_percentile(&times, 100),
                               (double)ideal / MILLISECOND };

    samples_free(&times);
    return outcome;
}

static void start_for(struct bed *bed, enum round_kind kind)
{
    if (kind == ROUND_GATHER)
        bed_connect_root(bed);
    else
        bed_connect_all(bed);
    bed_start(bed);
}

static struct outcome run_rounds(struct bed *bed, enum round_kind kind, uint32_t length,
                                 unsigned count)
{
    start_for(bed, kind);
    return time_rounds(bed, kind, length, count);
}

static void report_figure(const struct point *point, const struct bed *bed, struct outcome outcome,
                          const char *name, double figure, double bound)
{
    report(point, bed, figure < bound && isfinite(outcome.worst),
           "%s=%.2f (<%g) median=%.1fms worst=%.1f ideal=%.1f", name, figure, bound, outcome.median,
           outcome.worst, outcome.ideal);
}

void case_incast_drops(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    const struct port_counts *root = &bed->fabric.counts[ROOT_HOST];

    bed_add_hosts(bed, 9);
    struct outcome outcome = run_rounds(bed, ROUND_GATHER, MIB, 6);

    report_figure(point, bed, outcome, "dropped%",
                  100.0 * (double)root->drops / (double)root->frames, 0.4);
    bed_close(bed);
}

/* With @is_greeted, rounds of short messages go first, as a barrier would. */
static void gather_worst(const struct point *point, bool is_greeted, double bound)
{
    struct bed *bed = bed_open(&point->network);

    bed_add_hosts(bed, 9);
    start_for(bed, ROUND_GATHER);
    if (is_greeted)
        time_rounds(bed, ROUND_GATHER, 8, 3);
    struct outcome outcome = time_rounds(bed, ROUND_GATHER, 64 * KIB, 50);

    report_figure(point, bed, outcome, is_greeted ? "greeted_worst_of_ideal" : "worst_of_ideal",
                  outcome.worst / outcome.ideal, bound);
    bed_close(bed);
}

/* A shallow queue loses most of the first windows, or fewer if a known round trip paces them. */
void case_incast_worst(const struct point *point)
{
    bool is_deep = point->network.queue >= 256 * KIB;

    gather_worst(point, false, is_deep ? 1.5 : 2.5);
    gather_worst(point, true, is_deep ? 1.5 : 1.75);
}

/* The cushions overflow the queue late in a round, and a sender loses all that it has in flight. */
void case_lost_tail(const struct point *point)
{
    gather_worst(point, true, 1.4);
}

/* Each node takes up to 3 ms to get a CPU, and how long changes from round to round. */
static struct outcome gather_on_crowded_hosts(struct bed *bed)
{
    struct outcome outcome = { 0 };
    struct samples times = { 0 };
    uint64_t random = bed->fabric.spec.seed;

    bed_add_hosts(bed, 9);
    start_for(bed, ROUND_GATHER);
    for (unsigned round = 0; round < 50 && isfinite(outcome.worst); round++) {
        for (unsigned i = 0; i < bed->count; i++)
            bed->nodes[i]->spec.wake_delay = (uint64_t)(random_fraction(&random) * 3 * MILLISECOND);
        outcome = time_rounds(bed, ROUND_GATHER, 64 * KIB, 1);
        samples_add(&times, outcome.worst);
    }
    outcome.median = samples_percentile(&times, 50);
    outcome.worst = samples_percentile(&times, 100);
    samples_free(&times);
    return outcome;
}

void case_crowded_incast(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    struct outcome outcome = gather_on_crowded_hosts(bed);

    report_figure(point, bed, outcome, "of_ideal", outcome.median / outcome.ideal, 1.15);
    report_figure(point, bed, outcome, "worst_of_ideal", outcome.worst / outcome.ideal, 1.5);
    bed_close(bed);
}

/* The first senders fill the queue, so the last loses nearly all of its first window. */
void case_late_sender(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    struct outcome outcome = gather_on_crowded_hosts(bed);

    report_figure(point, bed, outcome, "worst_of_ideal", outcome.worst / outcome.ideal, 3.5);
    bed_close(bed);
}

/* With @is_adapter_slow, a sender's flows share a queue of its own too. */
static void exchange(const struct point *point, bool is_adapter_slow)
{
    struct bed *bed = bed_open(&point->network);

    if (is_adapter_slow)
        bed->adapter_mbit = point->network.mbit;
    bed_add_hosts(bed, 8);
    struct outcome outcome = run_rounds(bed, ROUND_ALL_TO_ALL, 256 * KIB, 9);

    report_figure(point, bed, outcome, is_adapter_slow ? "slow_adapters_of_ideal" : "of_ideal",
                  outcome.median / outcome.ideal, 1.1);
    bed_close(bed);
}

void case_all_to_all(const struct point *point)
{
    exchange(point, false);
    exchange(point, true);
}

/* With a sixth of the port that it shares, a round would take six times the ideal. */
void case_all_to_all_beside_tcp(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);

    bed_add_hosts(bed, 8);
    struct tcp *tcp = tcp_open(&bed->fabric, TCP_HOST, ROOT_HOST, bed->adapter_mbit);
    struct outcome outcome = run_rounds(bed, ROUND_ALL_TO_ALL, 256 * KIB, 15);

    report_figure(point, bed, outcome, "of_ideal", outcome.median / outcome.ideal, 6);
    tcp_close(tcp);
    bed_close(bed);
}

/* The receivers are the bottleneck, and no two wake alike. */
void case_many_ranks(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);

    bed->socket = STOCK_SOCKET;
    for (unsigned i = 0; i < 96; i++) {
        struct node_spec spec = bed_node_spec(bed);

        spec.packet_cost = (2 + i % 4) * MICROSECOND;
        spec.wake_delay = (10 + 5 * i) * MICROSECOND;
        bed_add(bed, &spec);
    }
    struct outcome outcome = run_rounds(bed, ROUND_ALL_TO_ALL, 32 * KIB, 3);

    report_figure(point, bed, outcome, "resent%",
                  100.0 * (double)bed_resent(bed) / (double)bed_sent(bed), 2);
    bed_close(bed);
}

void case_incast_1000(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);

    bed_add_hosts(bed, 1001);
    struct outcome outcome = run_rounds(bed, ROUND_GATHER, 256 * KIB, 2);

    report_figure(point, bed, outcome, "worst_of_ideal", outcome.worst / outcome.ideal, 1.25);
    bed_close(bed);
}
