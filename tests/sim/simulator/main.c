/* The seeds run in a child, so that one that crashes or spins can be named and replayed too. */
#include "simulator/run.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CPU_SECONDS_PER_SEED = 20, SEEDS_FOR_EVERY_FAULT = 1000, SEEDS_FOR_EVERY_TRICK = 100 };

static const char usage[] =
    "Usage: simulator [--sealed] [--trace | --quiet] FIRST-SEED [COUNT]\n"
    "Runs the queue and the protocol engine under seeded faults, in virtual time.\n"
    "  --sealed give the members a key, and add a party that meddles with their packets\n"
    "  --trace  print every packet, operation and fault\n"
    "  --quiet  name every seed that fails, in place of replaying the first\n";

struct progress {
    uint64_t seed;
    struct totals totals;
};

static struct progress *progress; /* shared with the child */
static int is_sealed;

void world_fail(const char *format, ...)
{
    va_list args;

    printf("seed %lu: ", progress->seed);
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

/* Runs from progress->seed up to @end.  On failure, that is the seed that failed. */
static bool run_in_child(uint64_t end, bool traces)
{
    pid_t child = fork();
    int status;

    if (!child) {
        for (; progress->seed < end; progress->seed++) {
            setitimer(ITIMER_VIRTUAL,
                      &(struct itimerval){ .it_value.tv_sec = CPU_SECONDS_PER_SEED }, NULL);
            run_seed(progress->seed, traces, is_sealed, &progress->totals);
        }
        exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("simulator");
        exit(EXIT_FAILURE);
    }
    if (WIFSIGNALED(status))
        printf("seed %lu: %s\n", progress->seed, strsignal(WTERMSIG(status)));
    return status == 0;
}

static void print_totals(const struct totals *totals)
{
    printf("%lu messages, %lu delivered, %lu MiB; %lu packets, %lu of them expected and %lu "
           "pieces\nfaults:",
           totals->messages, totals->delivered, totals->bytes / MIB, totals->packets,
           totals->expected_packets, totals->pieces);
    for (enum fault fault = 0; fault < FAULTS; fault++)
        printf(" %s %lu", fault_names[fault], totals->faults[fault]);
    for (enum trick trick = 0; is_sealed && trick < TRICKS; trick++)
        printf("%s %s %lu", trick ? "" : "\nthe meddler:", trick_names[trick],
               totals->tricks[trick]);
    printf("\nengines:");
#define X(name) printf(" " #name " %lu", totals->counters.name);
    IPS_COUNTERS(X)
#undef X
    putchar('\n');
}

static bool every_fault_struck(const struct totals *totals)
{
    for (enum fault fault = 0; fault < FAULTS; fault++) {
        if (!totals->faults[fault]) {
            printf("the fault %s never struck\n", fault_names[fault]);
            return false;
        }
    }
    if (totals->counters.failovers && totals->counters.paths_narrowed && totals->pieces)
        return true;
    puts("no path failed, none narrowed, or no packet went in pieces");
    return false;
}

static bool every_trick_was_played(const struct totals *totals)
{
    for (enum trick trick = 0; trick < TRICKS; trick++) {
        if (!totals->tricks[trick]) {
            printf("the trick %s was never played\n", trick_names[trick]);
            return false;
        }
    }
    return true;
}

static bool run_seeds(uint64_t first, uint64_t count, bool traces, bool is_quiet)
{
    uint64_t failures = 0;

    for (progress->seed = first; !run_in_child(first + count, traces); progress->seed++) {
        uint64_t seed = progress->seed;

        failures++;
        if (is_quiet)
            continue;
        if (!traces)
            run_in_child(seed + 1, true);
        printf("to replay it: simulator%s --trace %lu\n", is_sealed ? " --sealed" : "", seed);
        return false;
    }
    if (traces)
        return true;
    print_totals(&progress->totals);
    printf("seeds %lu to %lu: %lu failed\n", first, first + count - 1, failures);
    if (is_sealed)
        return !failures &&
               (count < SEEDS_FOR_EVERY_TRICK || every_trick_was_played(&progress->totals));
    return !failures && (count < SEEDS_FOR_EVERY_FAULT || every_fault_struck(&progress->totals));
}

static bool parse_number(const char *text, uint64_t *number)
{
    char *end;

    *number = strtoull(text, &end, 10);
    return end != text && !*end && *number < INT64_MAX;
}

int main(int argc, char **argv)
{
    int traces = false, is_quiet = false, option;
    const struct option options[] = { { "trace", no_argument, &traces, true },
                                      { "quiet", no_argument, &is_quiet, true },
                                      { "sealed", no_argument, &is_sealed, true },
                                      { 0 } };
    uint64_t first, count = 1;

    while (!(option = getopt_long(argc, argv, "", options, NULL)))
        continue;
    if (option != -1 || optind == argc || argc - optind > 2 ||
        !parse_number(argv[optind], &first) ||
        (argv[optind + 1] && !parse_number(argv[optind + 1], &count)) || !count) {
        fputs(usage, stderr);
        return 2;
    }
    progress =
        mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED) {
        perror("simulator");
        return EXIT_FAILURE;
    }
    setlinebuf(stdout);
    return run_seeds(first, count, traces, is_quiet) ? EXIT_SUCCESS : EXIT_FAILURE;
}
