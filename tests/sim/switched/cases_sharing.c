/* Flows that share a port. */
#include "switched/cases.h"
#include "switched/stream.h"
#include "switched/tcp.h"
#include "world/describe.h"

#include <math.h>

enum { MOST_FLOWS = 8 };
enum first { FIRST_NEITHER, FIRST_OURS, FIRST_TCP };

#define SETTLING (1500 * MILLISECOND)
#define HEAD_START (2 * SECOND)
#define STAGGER (100 * MILLISECOND)
#define STALL (800 * MICROSECOND)
#define STALL_INTERVAL (750 * MILLISECOND)

static uint64_t delivered_by_all(struct stream *const *streams, unsigned count)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < count; i++)
        bytes += stream_delivered(streams[i]);
    return bytes;
}

/* Four senders and TCP are five flows.  The four cannot tell its overflows from their own, and do
 * not yield to it in a queue that is tiny for its path. */
static double least_share(const struct fabric_spec *network, unsigned senders)
{
    if (senders == 1)
        return 0.25;
    return 8 * fabric_time_for(network, network->queue) < network->round_trip ? 0.05 : 0.2;
}

/* Our @senders count as one side. */
static void compete(const struct point *point, unsigned senders, enum first first,
                    uint64_t duration)
{
    static const char *const names[] = { "together", "tcp_late", "ours_late" };
    struct bed *bed = bed_open(&point->network);
    struct world *world = &bed->fabric.world;
    struct stream *streams[MOST_FLOWS];
    struct tcp *tcp = NULL;

    bed_add_hosts(bed, 1 + senders);
    bed_connect_root(bed);
    bed_start(bed);
    if (first == FIRST_TCP) {
        tcp = tcp_open(&bed->fabric, TCP_HOST, ROOT_HOST, bed->adapter_mbit);
        world_run(world, HEAD_START);
    }
    for (unsigned i = 0; i < senders; i++) {
        node_poll(bed->nodes[1 + i]);
        streams[i] = stream_open(bed->nodes[1 + i], bed->nodes[0]);
    }
    if (first == FIRST_OURS)
        world_run(world, HEAD_START);
    if (!tcp)
        tcp = tcp_open(&bed->fabric, TCP_HOST, ROOT_HOST, bed->adapter_mbit);
    world_run(world, SETTLING);
    uint64_t ours_before = delivered_by_all(streams, senders), theirs_before = tcp_delivered(tcp);

    world_run(world, duration);
    double ours = mbit_of(delivered_by_all(streams, senders) - ours_before, duration);
    double theirs = mbit_of(tcp_delivered(tcp) - theirs_before, duration);
    double share = fmin(ours, theirs) / (ours + theirs);
    double bound = least_share(&point->network, senders);

    report(point, bed, share >= bound, "%u_%s share=%.2f (>=%g) ours=%.1f tcp=%.1f", senders,
           names[first], share, bound, ours, theirs);
    tcp_close(tcp);
    bed_close(bed);
    for (unsigned i = 0; i < senders; i++)
        stream_free(streams[i]);
}

void case_beside_tcp(const struct point *point)
{
    compete(point, 1, FIRST_NEITHER, MEASURED);
    compete(point, 1, FIRST_TCP, MEASURED);
    compete(point, 4, FIRST_NEITHER, MEASURED);
    if (point->is_long) {
        compete(point, 1, FIRST_OURS, 20 * SECOND);
        compete(point, 1, FIRST_TCP, 20 * SECOND);
    }
}

static struct node *add_receiver(struct bed *bed)
{
    struct node_spec spec = bed_node_spec(bed);

    spec.host = ROOT_HOST;
    spec.port = 1 + bed->count;
    return bed_add(bed, &spec);
}

static void report_shares(const struct point *point, const struct bed *bed, bool are_pairs,
                          const uint64_t *bytes, unsigned flows, uint64_t duration)
{
    char each[16 * MOST_FLOWS];
    struct text text = { each, each + sizeof(each) };
    double least = INFINITY, greatest = 0, total = 0, least_total = 0.7 * point->network.mbit;

    for (unsigned i = 0; i < flows; i++) {
        double mbit = mbit_of(bytes[i], duration);

        least = fmin(least, mbit);
        greatest = fmax(greatest, mbit);
        total += mbit;
        text_add(&text, "%s%.1f", i ? "," : "", mbit);
    }
    report(point, bed, least / greatest >= 0.7 && total >= least_total,
           "%u_%s least/greatest=%.2f (>=0.7) total=%.1f (>=%g) each=%s", flows,
           are_pairs ? "pairs" : "to_one", least / greatest, total, least_total, each);
}

static void run_steadily(struct bed *bed, uint64_t duration)
{
    world_run(&bed->fabric.world, duration);
}

/* The queue then overflows, as it would by a burst of TCP's. */
static void run_with_stalling_port(struct bed *bed, uint64_t duration)
{
    for (uint64_t run = 0; run < duration; run += STALL_INTERVAL) {
        fabric_stall(&bed->fabric, ROOT_HOST, STALL);
        run_steadily(bed, MIN(STALL_INTERVAL, duration - run));
    }
}

/* With @are_pairs each flow has its own receiver, so no node sees them all. */
static void share_port(const struct point *point, unsigned flows, bool are_pairs, uint64_t duration,
                       void (*run)(struct bed *bed, uint64_t duration))
{
    struct bed *bed = bed_open(&point->network);
    struct world *world = &bed->fabric.world;
    unsigned receivers = are_pairs ? flows : 1;
    struct stream *streams[MOST_FLOWS];
    uint64_t bytes[MOST_FLOWS];

    for (unsigned i = 0; i < receivers; i++)
        add_receiver(bed);
    bed_add_hosts(bed, flows);
    for (unsigned i = 0; i < flows; i++)
        bed_connect(bed->nodes[receivers + i], bed->nodes[i % receivers]);
    bed_start(bed);
    for (unsigned i = 0; i < flows; i++) {
        if (i && are_pairs)
            world_run(world, STAGGER);
        node_poll(bed->nodes[receivers + i]);
        streams[i] = stream_open(bed->nodes[receivers + i], bed->nodes[i % receivers]);
    }
    run(bed, SETTLING);
    for (unsigned i = 0; i < flows; i++)
        bytes[i] = stream_delivered(streams[i]);
    run(bed, duration);
    for (unsigned i = 0; i < flows; i++)
        bytes[i] = stream_delivered(streams[i]) - bytes[i];
    report_shares(point, bed, are_pairs, bytes, flows, duration);
    bed_close(bed);
    for (unsigned i = 0; i < flows; i++)
        stream_free(streams[i]);
}

void case_own_flows(const struct point *point)
{
    share_port(point, 2, false, MEASURED, run_steadily);
    share_port(point, MOST_FLOWS, false, MEASURED, run_steadily);
    share_port(point, 2, true, MEASURED, run_steadily);
    share_port(point, MOST_FLOWS, true, MEASURED, run_steadily);
    if (point->is_long)
        share_port(point, MOST_FLOWS, true, 10 * SECOND, run_steadily);
}

/* Flows with no receiver in common cannot count each other, and together they nearly fill these
 * queues, or overflow them. */
void case_separate_jobs(const struct point *point)
{
    share_port(point, 4, true, MEASURED, run_steadily);
    share_port(point, MOST_FLOWS, true, MEASURED, run_steadily);
}

void case_stalling_port(const struct point *point)
{
    share_port(point, 2, true, MEASURED, run_with_stalling_port);
    share_port(point, 4, true, MEASURED, run_with_stalling_port);
}
