/* One stream with a port to itself, measured from its start. */
#include "switched/cases.h"
#include "switched/stream.h"
#include "switched/tcp.h"

#define PAUSE (30 * MILLISECOND)

struct solo {
    struct bed *bed;
    struct stream *stream;
    double mbit;
};

static struct solo run_solo(const struct fabric_spec *network, uint32_t socket, uint64_t duration)
{
    struct bed *bed = bed_open(network);

    bed->socket = socket;
    bed_add_hosts(bed, 2);
    bed_connect_root(bed);
    bed_start(bed);
    struct stream *stream = stream_open(bed->nodes[1], bed->nodes[0]);

    world_run(&bed->fabric.world, duration);
    return (struct solo){ bed, stream, mbit_of(stream_delivered(stream), duration) };
}

static void end_solo(const struct solo *solo)
{
    bed_close(solo->bed);
    stream_free(solo->stream);
}

static double tcp_alone(const struct fabric_spec *network)
{
    struct bed *bed = bed_open(network);
    struct tcp *tcp = tcp_open(&bed->fabric, TCP_HOST, ROOT_HOST, bed->adapter_mbit);

    world_run(&bed->fabric.world, MEASURED);
    double mbit = mbit_of(tcp_delivered(tcp), MEASURED);

    tcp_close(tcp);
    bed_close(bed);
    return mbit;
}

static void compare_with_tcp(const struct point *point, const struct fabric_spec *network,
                             uint32_t socket, double least)
{
    double theirs = tcp_alone(network);
    struct solo solo = run_solo(network, socket, MEASURED);

    report(point, solo.bed, solo.mbit >= least * theirs, "of_tcp=%.2f (>=%g) ours=%.1f tcp=%.1f",
           solo.mbit / theirs, least, solo.mbit, theirs);
    end_solo(&solo);
}

void case_alone(const struct point *point)
{
    compare_with_tcp(point, &point->network, LARGE_SOCKET, 0.95);
}

void case_reordering(const struct point *point)
{
    struct fabric_spec network = point->network;

    network.reordering = 0.01;
    compare_with_tcp(point, &network, LARGE_SOCKET, 0.9);
}

void case_stock_buffers(const struct point *point)
{
    compare_with_tcp(point, &point->network, STOCK_SOCKET, 0.9);
}

/* On a long path its socket overflows, which must not be taken for the network's capacity. */
void case_receiver_pauses(const struct point *point)
{
    double theirs = tcp_alone(&point->network);

    for (unsigned trips = 4; trips <= 32; trips *= 2) {
        uint64_t start = trips * point->network.round_trip;
        struct solo solo = run_solo(&point->network, STOCK_SOCKET, start);
        struct world *world = &solo.bed->fabric.world;

        solo.bed->nodes[0]->away_until = world->now + PAUSE;
        world_run(world, MEASURED - start);
        double part = mbit_of(stream_delivered(solo.stream), MEASURED) / theirs;

        report(point, solo.bed, part >= 0.9, "after_%u_trips of_tcp=%.2f (>=0.9)", trips, part);
        end_solo(&solo);
    }
}

void case_random_loss(const struct point *point)
{
    struct fabric_spec network = point->network;

    network.loss = 0.01;
    struct solo solo = run_solo(&network, LARGE_SOCKET, MEASURED);
    double part = solo.mbit / network.mbit;

    report(point, solo.bed, part >= 0.8, "of_link=%.2f (>=0.8) ours=%.1f tcp=%.1f", part, solo.mbit,
           tcp_alone(&network));
    end_solo(&solo);
}

void case_ecn(const struct point *point)
{
    struct fabric_spec network = point->network;

    /* The usual rule for a switch: a seventh of what the path holds. */
    network.mark_above = MAX(16 * KIB, network.mbit * (network.round_trip / MICROSECOND) / 8 / 7);
    struct solo solo = run_solo(&network, LARGE_SOCKET, MEASURED);
    double part = solo.mbit / network.mbit;

    report(point, solo.bed, part >= 0.8 && !count_drops(solo.bed),
           "of_link=%.2f (>=0.8, no drops) ours=%.1f", part, solo.mbit);
    end_solo(&solo);
}

void case_fast_alone(const struct point *point)
{
    struct solo solo = run_solo(&point->network, LARGE_SOCKET, 20 * MILLISECOND);
    double part = solo.mbit / point->network.mbit;

    report(point, solo.bed, part >= 0.9, "of_link=%.3f (>=0.9) ours=%.0f", part, solo.mbit);
    end_solo(&solo);
}

/* All is lost for 300 ms.  The next probe may be 250 ms away, so the time is judged from 500 ms on.
 */
void case_outage(const struct point *point)
{
    struct solo solo = run_solo(&point->network, LARGE_SOCKET, 1100 * MILLISECOND);
    struct fabric *fabric = &solo.bed->fabric;

    fabric->spec.loss = 1;
    world_run(&fabric->world, 300 * MILLISECOND);
    fabric->spec.loss = 0;
    world_run(&fabric->world, 500 * MILLISECOND);
    uint64_t before = stream_delivered(solo.stream);

    world_run(&fabric->world, SECOND);
    double part = mbit_of(stream_delivered(solo.stream) - before, SECOND) / point->network.mbit;

    report(point, solo.bed, part >= 0.8, "of_link=%.2f (>=0.8)", part);
    end_solo(&solo);
}

void case_two_way(const struct point *point)
{
    struct solo solo = run_solo(&point->network, LARGE_SOCKET, 0);
    struct stream *back = stream_open(solo.bed->nodes[0], solo.bed->nodes[1]);

    world_run(&solo.bed->fabric.world, MEASURED);
    uint64_t least = MIN(stream_delivered(solo.stream), stream_delivered(back));
    double part = mbit_of(least, MEASURED) / point->network.mbit;

    report(point, solo.bed, part >= 0.8, "of_link=%.2f (>=0.8)", part);
    end_solo(&solo);
    stream_free(back);
}
