/* Bounces checked messages between two processes, and prints latency and bandwidth by size.
 *
 * The leader (the parent, or the side that listens) picks the job key, announces each batch of
 * round trips and times it. The follower does as it is told.
 */
#include "meet.h"

#include <err.h>
#include <getopt.h>
#include <psm2.h>
#include <psm2_mq.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "Usage: pingpong [OPTION]...\n"
    "Measure PSM2 between this process and a forked peer, or a peer on another host.\n"
    "\n"
    "  --listen [ADDRESS:]PORT  wait for the peer, then lead the run and print the table\n"
    "  --connect HOST:PORT      join a peer that listens; its options apply\n"
    "  --max-size BYTES         the largest message (4194304)\n"
    "  --iterations N           at most N timed round trips for each size (100000)\n"
    "  --time MS                stop timing a size after about MS milliseconds (50)\n"
    "  --check-all              check every byte of timed messages too, not one in each page\n"
    "  --help                   print this text\n";

enum { TAG_BATCH = 1, TAG_DATA = 2, EVERY_BYTE = 1, EVERY_PAGE = 4096 };
#define SECOND_NS 1000000000LL

struct options {
    const char *listen, *connect;
    uint32_t max_size, iterations, time_ms, stride;
};

/* @trips round trips of @size bytes, each checked every @stride bytes. No trips ends the run. */
struct batch {
    uint32_t size, trips, stride;
};

struct session {
    bool leader;
    int socket;
    pthread_t watcher;
    atomic_bool peer_finished;
    psm2_ep_t ep;
    psm2_mq_t mq;
    psm2_epaddr_t peer;
    uint8_t *outgoing, *incoming;
    uint32_t trip; /* counts all round trips, so that no message looks like the one before */
};

static void check(psm2_error_t error, const char *call)
{
    if (error != PSM2_OK)
        errx(1, "%s: %s", call, psm2_error_get_string(error));
}

/* A receive from a peer that has failed may never end, but its socket closes. */
static void *watch_peer(void *argument)
{
    struct session *session = argument;
    char last_byte;

    if (recv(session->socket, &last_byte, 1, 0) != 1) {
        warnx("the peer left before the run was over");
        _exit(1);
    }
    session->peer_finished = true;
    return NULL;
}

static void session_open(struct session *session)
{
    int major = PSM2_VERNO_MAJOR, minor = PSM2_VERNO_MINOR;
    struct psm2_ep_open_opts options;
    psm2_uuid_t my_key, peer_key;
    psm2_epid_t my_epid, peer_epid;
    psm2_error_t peer_error;

    check(psm2_init(&major, &minor), "psm2_init");
    psm2_uuid_generate(my_key);
    meet_swap(session->socket, my_key, peer_key, sizeof(my_key));

    check(psm2_ep_open_opts_get_defaults(&options), "psm2_ep_open_opts_get_defaults");
    options.affinity = PSM2_EP_OPEN_AFFINITY_SKIP;
    check(psm2_ep_open(session->leader ? my_key : peer_key, &options, &session->ep, &my_epid),
          "psm2_ep_open");
    check(psm2_mq_init(session->ep, PSM2_MQ_ORDERMASK_ALL, NULL, 0, &session->mq), "psm2_mq_init");

    meet_swap(session->socket, &my_epid, &peer_epid, sizeof(my_epid));
    if (pthread_create(&session->watcher, NULL, watch_peer, session))
        errx(1, "cannot start a thread");
    check(psm2_ep_connect(session->ep, 1, &peer_epid, NULL, &peer_error, &session->peer,
                          30 * SECOND_NS),
          "psm2_ep_connect");
}

static void session_close(struct session *session)
{
    if (send(session->socket, "", 1, MSG_NOSIGNAL) != 1)
        err(1, "cannot take leave of the peer");
    while (!session->peer_finished) {
        psm2_poll(session->ep);
        usleep(100);
    }
    pthread_join(session->watcher, NULL);
    check(psm2_mq_finalize(session->mq), "psm2_mq_finalize");
    check(psm2_ep_close(session->ep, PSM2_EP_CLOSE_GRACEFUL, SECOND_NS), "psm2_ep_close");
    check(psm2_finalize(), "psm2_finalize");
    close(session->socket);
    free(session->outgoing);
    free(session->incoming);
}

static void send_message(struct session *session, uint64_t tag, const void *data, uint32_t size)
{
    check(psm2_mq_send(session->mq, session->peer, 0, tag, data, size), "psm2_mq_send");
}

static psm2_mq_req_t post_receive(struct session *session, uint64_t tag, void *data, uint32_t size)
{
    psm2_mq_req_t request;

    check(psm2_mq_irecv(session->mq, tag, ~0ULL, 0, data, size, NULL, &request), "psm2_mq_irecv");
    return request;
}

static void finish_receive(psm2_mq_req_t request, uint32_t size)
{
    psm2_mq_status_t status;

    check(psm2_mq_wait(&request, &status), "psm2_mq_wait");
    check(status.error_code, "receive");
    if (status.nbytes != size)
        errx(1, "received %u bytes instead of %u", status.nbytes, size);
}

static uint8_t pattern(uint32_t trip, uint64_t offset)
{
    return (uint8_t)(trip + ((uint32_t)offset * 2654435761U >> 24));
}

static void send_data(struct session *session, const struct batch *batch)
{
    for (uint64_t at = 0; at < batch->size; at += batch->stride)
        session->outgoing[at] = pattern(session->trip, at);
    send_message(session, TAG_DATA, session->outgoing, batch->size);
}

static void verify_data(const struct session *session, const struct batch *batch)
{
    for (uint64_t at = 0; at < batch->size; at += batch->stride)
        if (session->incoming[at] != pattern(session->trip, at))
            errx(1, "wrong data at byte %u of %u", (uint32_t)at, batch->size);
}

static void play(struct session *session, const struct batch *batch)
{
    for (uint32_t i = 0; i < batch->trips; i++, session->trip++) {
        psm2_mq_req_t request = post_receive(session, TAG_DATA, session->incoming, batch->size);

        if (session->leader)
            send_data(session, batch);
        finish_receive(request, batch->size);
        verify_data(session, batch);
        if (!session->leader)
            send_data(session, batch);
    }
}

static void allocate_buffers(struct session *session, uint32_t size)
{
    session->outgoing = calloc((size_t)size + 1, 1);
    session->incoming = calloc((size_t)size + 1, 1);
    if (!session->outgoing || !session->incoming)
        err(1, "cannot allocate two buffers of %u bytes", size);
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / SECOND_NS;
}

/* Returns the seconds that the batch took. */
static double lead_batch(struct session *session, struct batch batch)
{
    send_message(session, TAG_BATCH, &batch, sizeof(batch));
    double start = now();
    play(session, &batch);
    return now() - start;
}

/* Batches double until the time is up, so a slow link gets few round trips. */
static void lead_size(struct session *session, const struct options *options, uint32_t size)
{
    uint32_t trips = 0;
    double seconds = 0;

    lead_batch(session, (struct batch){ size, 1, EVERY_BYTE });
    do {
        uint32_t left = options->iterations - trips;
        uint32_t more = trips < left ? trips + 1 : left;

        seconds += lead_batch(session, (struct batch){ size, more, options->stride });
        trips += more;
    } while (trips < options->iterations && seconds * 1e3 < options->time_ms);
    lead_batch(session, (struct batch){ size, 1, EVERY_BYTE });

    double one_way_us = seconds * 1e6 / trips / 2;
    printf("%10u %12u %14.3f %17.1f\n", size, trips, one_way_us, size / one_way_us);
    fflush(stdout);
}

static void lead(struct session *session, const struct options *options)
{
    send_message(session, TAG_BATCH, &options->max_size, sizeof(options->max_size));
    allocate_buffers(session, options->max_size);
    printf("%10s %12s %14s %17s\n", "bytes", "round trips", "latency (us)", "bandwidth (MB/s)");
    for (uint64_t size = 0; size < options->max_size; size = size ? size * 2 : 1)
        lead_size(session, options, size);
    lead_size(session, options, options->max_size);
    lead_batch(session, (struct batch){ .trips = 0 });
}

static void follow(struct session *session)
{
    uint32_t max_size;
    struct batch batch;

    finish_receive(post_receive(session, TAG_BATCH, &max_size, sizeof(max_size)), sizeof(max_size));
    allocate_buffers(session, max_size);
    do {
        finish_receive(post_receive(session, TAG_BATCH, &batch, sizeof(batch)), sizeof(batch));
        if (batch.trips && (batch.size > max_size || !batch.stride))
            errx(1, "the peer announced an impossible batch");
        play(session, &batch);
    } while (batch.trips);
}

static uint32_t parse_number(const char *option, const char *text, uint32_t least)
{
    char *end;
    long long value = strtoll(text, &end, 10);

    if (end == text || *end || value < least || value > UINT32_MAX)
        errx(2, "%s takes a number from %u to %u, not '%s'", option, least, UINT32_MAX, text);
    return value;
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        { "listen", required_argument, NULL, 'l' },
        { "connect", required_argument, NULL, 'c' },
        { "max-size", required_argument, NULL, 's' },
        { "iterations", required_argument, NULL, 'i' },
        { "time", required_argument, NULL, 't' },
        { "check-all", no_argument, NULL, 'a' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };
    struct options options = {
        .max_size = 4 << 20, .iterations = 100000, .time_ms = 50, .stride = EVERY_PAGE
    };

    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'l':
            options.listen = optarg;
            break;
        case 'c':
            options.connect = optarg;
            break;
        case 's':
            options.max_size = parse_number("--max-size", optarg, 0);
            break;
        case 'i':
            options.iterations = parse_number("--iterations", optarg, 1);
            break;
        case 't':
            options.time_ms = parse_number("--time", optarg, 1);
            break;
        case 'a':
            options.stride = EVERY_BYTE;
            break;
        case 'h':
            fputs(usage, stdout);
            exit(0);
        default:
            errx(2, "try --help");
        }
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'; try --help", argv[optind]);
    if (options.listen && options.connect)
        errx(2, "give --listen or --connect, not both");
    return options;
}

int main(int argc, char **argv)
{
    const struct options options = parse_options(argc, argv);
    static struct session session;
    pid_t child = 0;
    int child_status = 0;

    /* An endpoint belongs to one process, so the fork comes before any call to the library. */
    if (options.listen)
        session.socket = meet_listen(options.listen);
    else if (options.connect)
        session.socket = meet_connect(options.connect);
    else
        session.socket = meet_fork(&child);
    session.leader = options.listen || child;

    session_open(&session);
    if (session.leader)
        lead(&session, &options);
    else
        follow(&session);
    session_close(&session);

    if (child && (waitpid(child, &child_status, 0) != child || child_status))
        errx(1, "the peer failed");
    if (session.leader)
        puts("All data verified.");
    return 0;
}
