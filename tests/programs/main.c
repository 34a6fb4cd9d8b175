#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "job.h"
#include "program.h"

/* It outlasts the 10 s after which a held sender moves on and says so. */
enum { DEFAULT_DEADLINE_S = 20 };

static const char usage[] =
    "Usage: programs [OPTION]... FIRST-SEED [COUNT]\n"
    "Runs seeded random programs on the public API, and checks what arrives.\n"
    "  --udp         use UDP on loopback, in place of shared memory\n"
    "  --print       print each program, in place of running it\n"
    "  --keep-going  go on after a seed has failed\n"
    "  --deadline S  fail when no rank has advanced for S seconds (20)\n";

struct options {
    struct job_options job;
    bool prints, keeps_going;
    uint64_t first, count;
};

static bool parse_number(const char *text, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return end != text && !*end && *number < INT64_MAX;
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = { { "udp", no_argument, NULL, 'u' },
                                           { "print", no_argument, NULL, 'p' },
                                           { "keep-going", no_argument, NULL, 'k' },
                                           { "deadline", required_argument, NULL, 'd' },
                                           { 0 } };
    uint64_t seconds;

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (option == 'u')
            options->job.is_over_udp = true;
        else if (option == 'p')
            options->prints = true;
        else if (option == 'k')
            options->keeps_going = true;
        else if (option == 'd' && parse_number(optarg, &seconds) && seconds && seconds < INT32_MAX)
            options->job.deadline_s = (int)seconds;
        else
            return false;
    }
    return optind < argc && argc - optind <= 2 && parse_number(argv[optind], &options->first) &&
           (!argv[optind + 1] || parse_number(argv[optind + 1], &options->count)) && options->count;
}

static bool run_seeds(const struct options *options)
{
    uint64_t seed = options->first, failures = 0, messages = 0;

    for (; seed < options->first + options->count && (!failures || options->keeps_going); seed++) {
        program_generate(seed);
        CHECK(program.message_count > 0); /* an empty program would pass */
        messages += program.message_count;
        if (job_run(&options->job))
            continue;
        failures++;
        printf("to see its program: programs --print %lu\n\n", seed);
    }
    printf("seeds %lu to %lu, with %lu messages: %lu failed\n", options->first, seed - 1, messages,
           failures);
    return !failures;
}

int main(int argc, char **argv)
{
    struct options options = { .job.deadline_s = DEFAULT_DEADLINE_S, .count = 1 };

    if (!parse_options(argc, argv, &options)) {
        fputs(usage, stderr);
        return 2;
    }
    if (!options.prints)
        return run_seeds(&options) ? EXIT_SUCCESS : EXIT_FAILURE;
    for (uint64_t seed = options.first; seed < options.first + options.count; seed++) {
        program_generate(seed);
        program_print();
    }
    return EXIT_SUCCESS;
}
