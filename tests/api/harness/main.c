/* Selects cases from the command line, and runs each as a CMocka test. */
#include <fnmatch.h>
#include <getopt.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "job.h"

enum { MAX_CASES = 256, MAX_PATTERNS = MAX_CASES, EXIT_USAGE = 2 };

static const char usage[] =
    "Usage: api-suite [OPTION]... [PATTERN]...\n"
    "Tests the PSM2 API over the transport that PSM2_DEVICES selects.\n"
    "Patterns, such as 'am_*', choose cases by name.\n\n"
    "  --self              make the ranks threads that share one endpoint\n"
    "  --data              run only the cases about the contents of MQ buffers\n"
    "  --long              run only the slow cases, which are otherwise left out\n"
    "  --skip PATTERN      leave out these cases\n"
    "  --shard I/N         run only every Nth of the chosen cases, from the Ith\n"
    "  --seed N            seed the random traffic (default 1)\n"
    "  --deadline SECONDS  the time that each case may take (default 120)\n"
    "  --list              name the cases, and run none\n";

struct patterns {
    const char *globs[MAX_PATTERNS];
    int count;
};

struct selection {
    struct patterns wanted, unwanted;
    bool only_data, only_long, list;
    int shard, shards; /* the first shard is 0 */
};

struct settings settings = { .transport = OVER_SHM, .deadline_s = 120, .seed = 1 };

static struct api_case *cases[MAX_CASES];
static int case_count, skipped_count;

/* CMocka catches these while a test runs. A rank must die of them, or reach its sanitizer. */
static const int fatal_signals[] = { SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS };
static struct sigaction first_actions[COUNT(fatal_signals)];

void suite_add(struct api_case *added)
{
    CHECK(case_count < MAX_CASES);
    cases[case_count++] = added;
}

static _Noreturn void refuse(const char *problem, const char *argument)
{
    fprintf(stderr, "api-suite: %s '%s'\n", problem, argument);
    exit(EXIT_USAGE);
}

static bool matches(const struct patterns *patterns, const char *name)
{
    for (int i = 0; i < patterns->count; i++) {
        if (!fnmatch(patterns->globs[i], name, 0))
            return true;
    }
    return false;
}

static void add_pattern(struct patterns *patterns, const char *glob)
{
    bool used = false;

    for (int i = 0; i < case_count; i++)
        used |= !fnmatch(glob, cases[i]->name, 0);
    if (!used)
        refuse("no case is named", glob);
    if (patterns->count == MAX_PATTERNS)
        refuse("too many patterns at", glob);
    patterns->globs[patterns->count++] = glob;
}

static uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 0);

    if (end == text || *end)
        refuse("expected a number, not", text);
    return number;
}

static void parse_shard(const char *text, struct selection *selection)
{
    char *end;
    const long shard = strtol(text, &end, 10);
    const long shards = *end == '/' ? strtol(end + 1, &end, 10) : 0;

    if (*end || shard < 1 || shard > shards || shards > MAX_CASES)
        refuse("expected a shard such as 2/3, not", text);
    selection->shard = (int)shard - 1;
    selection->shards = (int)shards;
}

static void parse_arguments(int argc, char **argv, struct selection *selection)
{
    static const struct option options[] = {
        { "self", no_argument, NULL, 's' },           { "data", no_argument, NULL, 'd' },
        { "long", no_argument, NULL, 'l' },           { "skip", required_argument, NULL, 'x' },
        { "shard", required_argument, NULL, 'p' },    { "seed", required_argument, NULL, 'r' },
        { "deadline", required_argument, NULL, 't' }, { "list", no_argument, NULL, 'n' },
        { "help", no_argument, NULL, 'h' },           { 0 },
    };

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 's')
            settings.transport = OVER_SELF;
        else if (option == 'd')
            selection->only_data = true;
        else if (option == 'l')
            selection->only_long = true;
        else if (option == 'x')
            add_pattern(&selection->unwanted, optarg);
        else if (option == 'p')
            parse_shard(optarg, selection);
        else if (option == 'r')
            settings.seed = parse_number(optarg);
        else if (option == 't')
            settings.deadline_s = parse_number(optarg);
        else if (option == 'n')
            selection->list = true;
        else {
            fputs(usage, option == 'h' ? stdout : stderr);
            exit(option == 'h' ? 0 : EXIT_USAGE);
        }
    }
    while (optind < argc)
        add_pattern(&selection->wanted, argv[optind++]);
}

static bool is_selected(const struct selection *selection, const struct api_case *test)
{
    if (settings.transport == OVER_SELF && (test->flags & APART))
        return false;
    if (selection->only_long != !!(test->flags & LONG))
        return false;
    if (selection->only_data && !(test->flags & DATA))
        return false;
    if (selection->wanted.count && !matches(&selection->wanted, test->name))
        return false;
    return !matches(&selection->unwanted, test->name);
}

static void run_case(void **state)
{
    for (int i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &first_actions[i], NULL);

    int status = job_run(*state);

    if (WIFSIGNALED(status))
        fail_msg("a rank died: %s", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == EXIT_SKIPPED) {
        skipped_count++;
        skip();
    }
    if (status)
        fail_msg("a rank exited with status %d", WEXITSTATUS(status));
}

int main(int argc, char **argv)
{
    static struct CMUnitTest tests[MAX_CASES];
    const char *devices = getenv("PSM2_DEVICES");
    struct selection selection = { .shards = 1 };
    int chosen = 0, count = 0;

    if (devices && !strcasestr(devices, "shm"))
        settings.transport = OVER_NETWORK;
    parse_arguments(argc, argv, &selection);
    for (int i = 0; i < case_count; i++) {
        if (is_selected(&selection, cases[i]) && chosen++ % selection.shards == selection.shard)
            tests[count++] = (struct CMUnitTest){ .name = cases[i]->name,
                                                  .test_func = run_case,
                                                  .initial_state = cases[i] };
    }
    if (!count) {
        fputs("api-suite: the options leave no case to run\n", stderr);
        return EXIT_USAGE;
    }
    if (selection.list) {
        for (int i = 0; i < count; i++)
            puts(tests[i].name);
        return EXIT_SUCCESS;
    }

    for (int i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], NULL, &first_actions[i]);
    if (_cmocka_run_group_tests("api", tests, count, NULL, NULL))
        return EXIT_FAILURE;
    return skipped_count == count ? EXIT_SKIPPED : EXIT_SUCCESS;
}
