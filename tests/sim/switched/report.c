/* A line of figures. */
#include "switched/cases.h"

#include <stdarg.h>
#include <stdio.h>

static unsigned failures;

unsigned report_failures(void)
{
    return failures;
}

uint64_t count_drops(const struct bed *bed)
{
    uint64_t drops = 0;

    for (unsigned host = 0; host < FABRIC_HOSTS; host++)
        drops += bed->fabric.counts[host].drops;
    return drops;
}

static void print_counts(const struct bed *bed)
{
    const struct port_counts *root = &bed->fabric.counts[ROOT_HOST];
    uint64_t marks = 0, overflows = 0;

    for (unsigned host = 0; host < FABRIC_HOSTS; host++)
        marks += bed->fabric.counts[host].marks;
    for (unsigned i = 0; i < bed->count; i++)
        overflows += bed->nodes[i]->devices[0]->overflows;
    printf(" | drops=%lu resent=%lu/%lu queue=%lu/%luK", count_drops(bed), bed_resent(bed),
           bed_sent(bed), root->queue_sum / MAX(root->frames, 1) / KIB, root->greatest_queue / KIB);
    if (marks)
        printf(" marks=%lu", marks);
    if (overflows)
        printf(" overflows=%lu", overflows);
}

void report(const struct point *point, const struct bed *bed, bool is_ok, const char *format, ...)
{
    const struct fabric_spec *network = &point->network;
    va_list args;

    failures += !is_ok;
    printf("%-4s %s %3uM %4uK %4gms ", is_ok ? "ok" : "FAIL", point->name, network->mbit,
           network->queue / KIB, (double)network->round_trip / MILLISECOND);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    print_counts(bed);
    putchar('\n');
    fflush(stdout);
}
