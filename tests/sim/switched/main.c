/* Runs cases over their grids of rates, queues and round trips. */
#include "switched/cases.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RATE, QUEUE, ROUND_TRIP, AXES, MOST_VALUES = 4 };

/* In Mbit/s, KiB or milliseconds.  A value of 0 ends it. */
struct axis {
    double values[MOST_VALUES];
    double long_value; /* that --long adds */
};

struct test_case {
    const char *name;
    void (*run)(const struct point *point);
    const struct axis *axes[AXES];
};

struct options {
    bool is_long;
    double only[AXES]; /* where not 0, in place of the case's values */
    uint64_t seed;
};

static const struct axis rates = { { 50, 200 }, 100 }, fast = { { 100000 }, 0 };
static const struct axis queues = { { 32, 256, 1024 }, 64 }, shallow = { { 64 }, 0 },
                         middling = { { 128 }, 0 }, deep = { { 1024 }, 0 }, vast = { { 4096 }, 0 };
static const struct axis trips = { { 0.2, 2, 20 }, 5 }, near = { { 0.2, 1 }, 0 },
                         nearest = { { 0.01 }, 0 }, far = { { 20 }, 0 };

static const struct axis low_rates = { { 50, 75, 100 }, 0 }, below_cushion = { { 180, 220 }, 0 };
static const struct axis odd_rates = { { 64, 190 }, 130 }, short_queues = { { 40, 61 }, 43 },
                         odd_trips = { { 0.73, 3 }, 6 };
static const struct axis high_rates = { { 150, 200 }, 100 }, tiny_queues = { { 32 }, 40 };
static const struct axis gigabit = { { 1000 }, 0 }, next_door = { { 0.05 }, 0 };

static const struct test_case cases[] = {
    { "beside_tcp", case_beside_tcp, { &rates, &queues, &trips } },
    { "own_flows", case_own_flows, { &rates, &queues, &trips } },
    { "separate_jobs", case_separate_jobs, { &odd_rates, &short_queues, &odd_trips } },
    { "stalling_port", case_stalling_port, { &high_rates, &tiny_queues, &far } },
    { "busy_hosts", case_busy_hosts, { &rates, &queues, &trips } },
    { "light_company", case_light_company, { &rates, &queues, &trips } },
    { "alone", case_alone, { &rates, &queues, &trips } },
    { "random_loss", case_random_loss, { &rates, &queues, &trips } },
    { "request_reply_loss", case_request_reply_loss, { &rates, &shallow, &near } },
    { "reordering", case_reordering, { &rates, &queues, &trips } },
    { "stock_buffers", case_stock_buffers, { &rates, &queues, &trips } },
    { "receiver_pauses", case_receiver_pauses, { &rates, &deep, &trips } },
    { "incast_drops", case_incast_drops, { &rates, &queues, &trips } },
    { "incast_worst", case_incast_worst, { &rates, &queues, &trips } },
    { "crowded_incast", case_crowded_incast, { &rates, &deep, &trips } },
    { "late_sender", case_late_sender, { &rates, &middling, &far } },
    { "lost_tail", case_lost_tail, { &low_rates, &below_cushion, &near } },
    { "all_to_all", case_all_to_all, { &rates, &shallow, &trips } },
    { "all_to_all_beside_tcp", case_all_to_all_beside_tcp, { &rates, &queues, &trips } },
    { "own_bulk_p99", case_own_bulk_p99, { &rates, &deep, &near } },
    { "other_bulk_p99", case_other_bulk_p99, { &rates, &deep, &near } },
    { "many_ranks", case_many_ranks, { &fast, &vast, &nearest } },
    { "ecn", case_ecn, { &rates, &deep, &trips } },
    { "outage", case_outage, { &rates, &queues, &trips } },
    { "two_way", case_two_way, { &rates, &queues, &trips } },
    { "after_lone_packets", case_after_lone_packets, { &gigabit, &deep, &next_door } },
    { "few_reports", case_few_reports, { &fast, &vast, &nearest } },
    { "fast_alone", case_fast_alone, { &fast, &vast, &nearest } },
    { "incast_1000", case_incast_1000, { &fast, &vast, &nearest } },
    { "mix", case_mix, { &fast, &vast, &nearest } },
};

static struct point running;

void world_fail(const char *format, ...)
{
    va_list args;

    printf("FAIL %s %uM %uK %gms: ", running.name, running.network.mbit,
           running.network.queue / KIB, (double)running.network.round_trip / MILLISECOND);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    exit(1);
}

static _Noreturn void exit_with_usage(void)
{
    fputs("usage: switched [--long] [--rate MBIT] [--queue KIB] [--rtt MS] [--seed N] [CASE...]\n"
          "       switched --list\n"
          "Rates of flows are in Mbit/s of payload.  queue= gives the mean and the greatest.\n",
          stderr);
    exit(2);
}

static unsigned list_values(const struct test_case *test, const struct options *options,
                            unsigned which, double values[MOST_VALUES + 1])
{
    const struct axis *axis = test->axes[which];
    unsigned count = 0;

    if (options->only[which] > 0) {
        values[0] = options->only[which];
        return 1;
    }
    for (; count < MOST_VALUES && axis->values[count] > 0; count++)
        values[count] = axis->values[count];
    if (options->is_long && axis->long_value > 0)
        values[count++] = axis->long_value;
    return count;
}

static void run_case(const struct test_case *test, const struct options *options)
{
    double values[AXES][MOST_VALUES + 1];
    unsigned counts[AXES];

    for (unsigned which = 0; which < AXES; which++)
        counts[which] = list_values(test, options, which, values[which]);
    for (unsigned r = 0; r < counts[RATE]; r++) {
        for (unsigned q = 0; q < counts[QUEUE]; q++) {
            for (unsigned t = 0; t < counts[ROUND_TRIP]; t++) {
                running = (struct point){
                    .name = test->name,
                    .network = { .mbit = (uint32_t)values[RATE][r],
                                 .queue = (uint32_t)(values[QUEUE][q] * KIB),
                                 .round_trip = (uint64_t)(values[ROUND_TRIP][t] * MILLISECOND),
                                 .seed = options->seed },
                    .is_long = options->is_long,
                };
                test->run(&running);
            }
        }
    }
}

static double parse_number(const char *text, double least)
{
    char *end;

    if (!text)
        exit_with_usage();
    double number = strtod(text, &end);

    if (end == text || *end || !(number >= least && number <= 1e6))
        exit_with_usage();
    return number;
}

static size_t find_case(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (!strcmp(name, cases[i].name))
            return i;
    }
    exit_with_usage();
}

int main(int argc, char **argv)
{
    struct options options = { .seed = 1 };
    uint64_t chosen = 0;

    for (int i = 1; i < argc; i++) {
        if (!strcmp(argv[i], "--list")) {
            for (size_t j = 0; j < ARRAY_SIZE(cases); j++)
                puts(cases[j].name);
            return 0;
        }
        if (!strcmp(argv[i], "--long"))
            options.is_long = true;
        else if (!strcmp(argv[i], "--rate"))
            options.only[RATE] = parse_number(argv[++i], 1);
        else if (!strcmp(argv[i], "--queue"))
            options.only[QUEUE] = parse_number(argv[++i], 2);
        else if (!strcmp(argv[i], "--rtt"))
            options.only[ROUND_TRIP] = parse_number(argv[++i], 0.001);
        else if (!strcmp(argv[i], "--seed"))
            options.seed = (uint64_t)parse_number(argv[++i], 0);
        else
            chosen |= UINT64_C(1) << find_case(argv[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (!chosen || chosen >> i & 1)
            run_case(&cases[i], &options);
    }
    return report_failures() != 0;
}
