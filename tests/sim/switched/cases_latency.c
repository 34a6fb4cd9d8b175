/* The tail latency of short messages. */
#include "switched/cases.h"
#include "switched/mix.h"
#include "switched/rounds.h"
#include "switched/stream.h"

#include <math.h>

static void report_times(const struct point *point, const struct bed *bed, const char *variant,
                         struct samples *times, double bound, double bulk_mbit)
{
    double p99 = samples_percentile(times, 99), worst = samples_percentile(times, 100);

    report(point, bed, p99 < bound && isfinite(worst),
           "%s p99=%.2fms (<%.1f) median=%.2f worst=%.1f rounds=%zu bulk=%.1f", variant, p99, bound,
           samples_percentile(times, 50), worst, times->count, bulk_mbit);
    samples_free(times);
}

void case_request_reply_loss(const struct point *point)
{
    struct fabric_spec network = point->network;

    network.loss = 0.01;
    struct bed *bed = bed_open(&network);

    bed_add_hosts(bed, 2);
    bed_connect_root(bed);
    bed_start(bed);
    struct samples times = rounds_run(
        bed, &(struct rounds){ .kind = ROUND_GATHER, .nodes = 2, .length = KIB, .count = 3000 });

    report_times(point, bed, "1KiB", &times, 10, 0);
    bed_close(bed);
}

/* Nodes 0 and 1 play ping-pong while the last of @hosts streams to node 0.  The bound is @part of
 * the time that a full queue takes.  With @is_adapter_slow, the queue forms at the sender. */
static void ping_beside_bulk(const struct point *point, unsigned hosts, bool is_adapter_slow,
                             double part)
{
    const struct fabric_spec *network = &point->network;
    struct bed *bed = bed_open(network);

    if (is_adapter_slow)
        bed->adapter_mbit = network->mbit;
    bed_add_hosts(bed, hosts);
    bed_connect_root(bed);
    bed_start(bed);
    uint64_t start = bed->fabric.world.now;
    struct stream *stream = stream_open(bed->nodes[hosts - 1], bed->nodes[0]);
    struct samples times = rounds_run(
        bed,
        &(struct rounds){ .kind = ROUND_GATHER, .nodes = 2, .length = 8, .duration = MEASURED });

    report_times(point, bed, is_adapter_slow ? "at_sender" : "at_switch", &times,
                 part * (double)fabric_time_for(network, network->queue) / MILLISECOND,
                 mbit_of(stream_delivered(stream), bed->fabric.world.now - start));
    bed_close(bed);
    stream_free(stream);
}

void case_own_bulk_p99(const struct point *point)
{
    ping_beside_bulk(point, 2, false, 0.1);
    ping_beside_bulk(point, 2, true, 0.1);
}

void case_other_bulk_p99(const struct point *point)
{
    ping_beside_bulk(point, 3, false, 0.25);
}

/* An incast leaves a tiny window, which the lone packets after it neither keep to nor raise. */
void case_after_lone_packets(const struct point *point)
{
    struct bed *bed = bed_open(&point->network);
    const struct rounds phases[] = {
        { .kind = ROUND_GATHER, .nodes = 101, .length = 64 * KIB, .count = 4 },
        { .kind = ROUND_GATHER, .nodes = 2, .length = KIB, .duration = 2 * SECOND },
        { .kind = ROUND_GATHER, .nodes = 2, .length = 4 * KIB, .count = 1 },
    };
    struct samples times = { 0 };

    bed_add_hosts(bed, 101);
    bed_connect_root(bed);
    bed_start(bed);
    for (size_t i = 0; i < ARRAY_SIZE(phases); i++) {
        samples_free(&times);
        times = rounds_run(bed, &phases[i]);
    }
    report_times(point, bed, "4KiB", &times, 20, 0);
    bed_close(bed);
}

static uint64_t count_reports(const struct bed *bed)
{
    return ips_counters(bed->nodes[0]->ips)->acks_sent +
           ips_counters(bed->nodes[1]->ips)->acks_sent;
}

/* A report would go ahead of the next request, which acknowledges the reply anyway. */
void case_few_reports(const struct point *point)
{
    enum { ROUNDS = 2000 };

    for (uint32_t length = 2 * KIB; length <= 64 * KIB; length *= 2) {
        const struct rounds rounds = {
            .kind = ROUND_GATHER, .nodes = 2, .length = length, .count = ROUNDS
        };
        struct bed *bed = bed_open(&point->network);

        bed_add_hosts(bed, 2);
        bed_connect_root(bed);
        bed_start(bed);
        struct samples times = rounds_run(bed, &rounds);
        double reports = (double)count_reports(bed) / ROUNDS;

        report(point, bed, times.count == ROUNDS && reports < 0.05,
               "%uKiB reports_per_round=%.3f (<0.05) median=%.3fms", length / KIB, reports,
               samples_percentile(&times, 50));
        samples_free(&times);
        bed_close(bed);
    }
}

static void run_mix(const struct point *point, uint32_t mark_above)
{
    struct fabric_spec network = point->network;

    network.mark_above = mark_above;
    struct bed *bed = bed_open(&network);

    bed_add_hosts(bed, 16);
    bed_connect_all(bed);
    bed_start(bed);
    struct samples slowdowns = mix_run(bed, 0.8, (point->is_long ? 40 : 10) * MILLISECOND);
    double p99 = samples_percentile(&slowdowns, 99);

    /* Without marks, a queue shows only once it takes ten times this path's round trip. */
    double bound = mark_above ? 20 : 40;

    report(point, bed, p99 < bound, "%s slowdown p99=%.1f (<%g) median=%.1f short_messages=%zu",
           mark_above ? "ecn" : "no_ecn", p99, bound, samples_percentile(&slowdowns, 50),
           slowdowns.count);
    samples_free(&slowdowns);
    bed_close(bed);
}

void case_mix(const struct point *point)
{
    run_mix(point, 0);
    run_mix(point, 64 * KIB);
}
