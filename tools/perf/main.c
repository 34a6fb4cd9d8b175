/* psm2-perf: measures and verifies the link between two processes. */
#include "backend.h"
#include "meet.h"
#include "patterns.h"
#include "perf.h"

#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LARGEST = 4 << 20, MOST_SIZES = 16, STATS_GAPS = 0, STATS_RESENT = 1 };

static const char usage[] =
    "Usage: psm2-perf [OPTION]...\n"
    "Measure latency, bandwidth and message rate between two processes, checking the data. With\n"
    "neither --listen nor --connect, the other process is a child on this host.\n"
    "\n"
    "  -l, --listen [ADDRESS:]PORT  wait for the other side at this TCP port\n"
    "  -c, --connect HOST:PORT      meet the other side there, and lead the run\n"
    "  -s, --max-size BYTES         the largest message (4194304, which is also the limit)\n"
    "  -t, --time MS                the time for each figure (100)\n"
    "  -j, --json                   print JSON in place of the table\n"
    "  -h, --help                   print this text\n"
    "  -V, --version                print the version\n"
    "\n"
    "The leader's size and time hold for both sides. PSM2_DEVICES=self,hfi measures the network\n"
    "within one host. The exit status is 0 if all data was right, 1 if not, and 2 for bad usage.\n";

/* Both sides run the leader's. */
struct plan {
    long max_size, time_ms;
};

struct options {
    struct plan plan;
    const char *listen, *connect;
    bool json;
};

struct row {
    long size;
    double latency, interval; /* seconds for a message: alone, and in a stream */
};

struct losses {
    uint64_t gaps, resent;
};

struct link {
    const char *transport;
    struct losses losses; /* of both sides */
};

static long parse_number(const char *option, const char *text, long least, long most)
{
    char *end;
    long number = strtol(text, &end, 10);

    if (end == text || *end || number < least || number > most)
        errx(2, "%s must be a number from %ld to %ld", option, least, most);
    return number;
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        { "listen", required_argument, NULL, 'l' },   { "connect", required_argument, NULL, 'c' },
        { "max-size", required_argument, NULL, 's' }, { "time", required_argument, NULL, 't' },
        { "json", no_argument, NULL, 'j' },           { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },        { 0 },
    };
    struct options options = { .plan = { LARGEST, 100 } };

    for (int letter; (letter = getopt_long(argc, argv, "l:c:s:t:jhV", known, NULL)) != -1;) {
        if (letter == 'l')
            options.listen = optarg;
        else if (letter == 'c')
            options.connect = optarg;
        else if (letter == 's')
            options.plan.max_size = parse_number("--max-size", optarg, 0, LARGEST);
        else if (letter == 't')
            options.plan.time_ms = parse_number("--time", optarg, 1, 600000);
        else if (letter == 'j')
            options.json = true;
        else if (letter == 'h' || letter == 'V')
            exit(fputs(letter == 'h' ? usage : "psm2-perf (anypsm) " VERSION "\n", stdout) < 0);
        else
            errx(2, "try --help");
    }
    if (optind < argc || (options.listen && options.connect))
        errx(2, "give at most one of --listen and --connect, and no operand; try --help");
    return options;
}

/* Grows the run until it fills the time, by the leader's clock. */
static double measure(const char *pattern, int side, long size, double seconds)
{
    for (long repeats = 1;;) {
        double elapsed, each = pattern_measure(pattern, side, size, repeats, &elapsed),
                        both[2] = { elapsed, elapsed };

        meeting_swap(&elapsed, sizeof(elapsed), &both[!side], sizeof(elapsed));
        if (both[0] >= seconds / 2)
            return each;
        repeats = (long)((double)repeats * (both[0] > seconds / 100 ? seconds / both[0] : 100));
    }
}

static int measure_sizes(struct plan plan, int side, bool show_progress,
                         struct row rows[MOST_SIZES])
{
    double seconds = (double)plan.time_ms / 1e3;
    int count = 0;

    for (long size = 0;; size = size ? 4 * size : 8) {
        size = size < plan.max_size ? size : plan.max_size;
        if (show_progress)
            fprintf(stderr, "\rmeasuring %ld of %ld bytes", size, plan.max_size);
        rows[count].size = size;
        rows[count].latency = measure("latency", side, size, seconds);
        rows[count++].interval = measure("stream", side, size, seconds);
        if (size == plan.max_size)
            break;
    }
    if (show_progress)
        fputs("\r\033[K", stderr);
    return count;
}

static struct link describe_link(void)
{
    psm2_mq_stats_t stats;
    psm2_epinfo_t info;
    psm2_mq_t mq;

    if (psm2_ep_query(&(int){ 1 }, &info) || psm2_mq_init(info.ep, 0, NULL, 0, &mq))
        errx(1, "the endpoint is gone");
    psm2_mq_get_stats(mq, &stats);
    struct losses mine = { stats._reserved[STATS_GAPS], stats._reserved[STATS_RESENT] }, theirs;

    meeting_swap(&mine, sizeof(mine), &theirs, sizeof(theirs));
    return (struct link){ stats.tx_shm_num ? "shm" : "network",
                          { mine.gaps + theirs.gaps, mine.resent + theirs.resent } };
}

static void print_table(const struct row *rows, int count, struct link link)
{
    printf("%10s %14s %17s %13s\n", "bytes", "latency (us)", "bandwidth (MB/s)", "messages/s");
    for (const struct row *row = rows; row < rows + count; row++)
        printf("%10ld %14.3f %17.1f %13.0f\n", row->size, row->latency * 1e6,
               (double)row->size / row->interval / 1e6, 1 / row->interval);
    printf("Data verified over %s. Losses reported: %" PRIu64 ". Packets resent: %" PRIu64 ".\n",
           link.transport, link.losses.gaps, link.losses.resent);
}

static void print_json(const struct row *rows, int count, struct link link)
{
    printf("{\"verified\": true, \"transport\": \"%s\", \"losses\": %" PRIu64
           ", \"resends\": %" PRIu64 ", \"sizes\": [",
           link.transport, link.losses.gaps, link.losses.resent);
    for (const struct row *row = rows; row < rows + count; row++)
        printf("%s\n  {\"bytes\": %ld, \"latency_us\": %.3f, \"bandwidth_mb_s\": %.1f, "
               "\"messages_per_s\": %.0f}",
               row == rows ? "" : ",", row->size, row->latency * 1e6,
               (double)row->size / row->interval / 1e6, 1 / row->interval);
    puts("]}");
}

int main(int argc, char **argv)
{
    struct options options = parse_options(argc, argv);
    struct plan plans[2] = { options.plan, options.plan };
    struct row rows[MOST_SIZES];
    pid_t child = -1;
    int status = 0;

    meeting_use_socket(options.listen    ? meet_listen(options.listen)
                       : options.connect ? meet_connect(options.connect)
                                         : meet_fork(&child));
    int side = backend_start(options.listen || child == 0);

    meeting_swap(&options.plan, sizeof(options.plan), &plans[!side], sizeof(options.plan));
    if (plans[0].max_size < 0 || plans[0].max_size > LARGEST || plans[0].time_ms < 1)
        errx(1, "the other side is not psm2-perf");
    backend_connect();
    int count = measure_sizes(plans[0], side, child != 0 && isatty(STDERR_FILENO), rows);
    struct link link = describe_link();

    meeting_leave();
    backend_close();
    if (child > 0 && (waitpid(child, &status, 0) < 0 || status))
        errx(1, "the other side failed");
    if (child != 0)
        (options.json ? print_json : print_table)(rows, count, link);
    if (fclose(stdout))
        err(1, "cannot write the results");
    return 0;
}
