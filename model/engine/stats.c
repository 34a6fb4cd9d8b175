#include "stats.h"
#include "faults.h"

#include <inttypes.h>
#include <stdio.h>

struct stats stats;

static void print_fault(enum fault kind)
{
    char name[64];

    snprintf(name, sizeof(name), "%s", fault_name(kind));
    for (char *letter = name; *letter; letter++)
        if (*letter == '-')
            *letter = '_';
    fprintf(stderr, "fault_%s=%" PRIu64 "\n", name, stats.of_fault[kind]);
}

#define PRINT_COUNTER(name) fprintf(stderr, #name "=%" PRIu64 "\n", stats.name);

void stats_print(void)
{
    fputs("psm2-model: counters\n", stderr);
    COUNTERS(PRINT_COUNTER)
    for (enum fault kind = 0; kind < FAULT_KINDS; kind++)
        print_fault(kind);
}
