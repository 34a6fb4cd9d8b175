#include "patterns.h"

#include "backend.h"
#include "meeting.h"

#include <err.h>
#include <stdbool.h>
#include <string.h>

enum {
    WORD = sizeof(uint64_t),
    LINE = 64,
    PAGE = 4096,
    LARGE = 64 << 10,
    RING_NEIGHBOURS = 2,
    SMALL_WINDOW = 64,
    LARGE_WINDOW = 8,
    POOL_SIZE = 64 << 20,
    TAG_SIGNAL = MAX_PENDING,
};

#define COMPUTING_SECONDS 0.1

struct traffic {
    bool sender;
    size_t size;
    size_t room;   /* from one buffer to the next */
    size_t stride; /* from one checked word of a message to the next */
};

static _Alignas(PAGE) char outgoing[POOL_SIZE], incoming[POOL_SIZE];

/* Both sides count the messages, so that each knows what the other's stamps must be. */
static uint64_t sent, received;

/* What a pattern has spent on other things than it measures. */
static double untimed_seconds;

static char *buffer(char *pool, const struct traffic *traffic, int index)
{
    return pool + traffic->room * index;
}

static uint64_t stamp_at(uint64_t message, size_t offset)
{
    return message + ((uint64_t)offset << 32) + offset;
}

/* Writes whole words; a buffer has room for them, since it ends on a cache line. */
static inline const char *stamped(const struct traffic *traffic, int index)
{
    char *data = buffer(outgoing, traffic, index);
    uint64_t message = ++sent;

    for (size_t at = 0, end = traffic->size, step = traffic->stride; at < end; at += step)
        memcpy(data + at, &(uint64_t){ stamp_at(message, at) }, WORD);
    return data;
}

static inline void check(const struct traffic *traffic, int index)
{
    const char *data = buffer(incoming, traffic, index);

    received++;
    for (size_t at = 0; at < traffic->size; at += traffic->stride) {
        uint64_t stamp = stamp_at(received, at);
        size_t left = traffic->size - at;

        if (left >= WORD ? memcmp(data + at, &stamp, WORD) != 0
                         : memcmp(data + at, &stamp, left) != 0)
            errx(1, "wrong data at byte %zu of %zu", at, traffic->size);
    }
}

static void signal_sender(const struct traffic *traffic)
{
    if (traffic->sender) {
        backend_post_receive(TAG_SIGNAL, incoming, 0);
        backend_wait();
    } else {
        backend_send(TAG_SIGNAL, outgoing, 0);
    }
}

/* Each pattern returns the number of messages that its time is shared among. */
static int latency(const struct traffic *traffic)
{
    backend_post_receive(0, incoming, traffic->size);
    if (traffic->sender)
        backend_send(0, stamped(traffic, 0), traffic->size);
    backend_wait();
    check(traffic, 0);
    if (!traffic->sender)
        backend_send(0, stamped(traffic, 0), traffic->size);
    return 2;
}

/* HPC Challenge's ring, of two: each side sends to its left and right neighbours at once. */
static int ring(const struct traffic *traffic)
{
    for (int i = 0; i < RING_NEIGHBOURS; i++)
        backend_post_receive(i, buffer(incoming, traffic, i), traffic->size);
    for (int i = 0; i < RING_NEIGHBOURS; i++)
        backend_post_send(i, stamped(traffic, i), traffic->size);
    backend_wait();
    for (int i = 0; i < RING_NEIGHBOURS; i++)
        check(traffic, i);
    return RING_NEIGHBOURS;
}

static int window_for(size_t size)
{
    return size < LARGE ? SMALL_WINDOW : LARGE_WINDOW;
}

static int stream(const struct traffic *traffic)
{
    int window = window_for(traffic->size);

    for (int i = 0; i < window && traffic->sender; i++)
        backend_post_send(0, stamped(traffic, i), traffic->size);
    for (int i = 0; i < window && !traffic->sender; i++)
        backend_post_receive(0, buffer(incoming, traffic, i), traffic->size);
    backend_wait();
    for (int i = 0; i < window && !traffic->sender; i++)
        check(traffic, i);
    signal_sender(traffic);
    return window;
}

/* Each message matches the last of the receives that remain. */
static int match(const struct traffic *traffic)
{
    for (int i = 0; i < MAX_PENDING && !traffic->sender; i++)
        backend_post_receive(i, buffer(incoming, traffic, i), traffic->size);
    signal_sender(traffic);
    for (int i = MAX_PENDING - 1; i >= 0 && traffic->sender; i--)
        backend_post_send(i, stamped(traffic, i), traffic->size);
    backend_wait();
    for (int i = MAX_PENDING - 1; i >= 0 && !traffic->sender; i--)
        check(traffic, i);
    signal_sender(traffic);
    return MAX_PENDING;
}

/* Both sides post one message and compute, without a call.  Only the wait after that is timed. */
static int overlap(const struct traffic *traffic)
{
    double start = seconds_now();

    signal_sender(traffic);
    if (traffic->sender)
        backend_post_send(0, stamped(traffic, 0), traffic->size);
    else
        backend_post_receive(0, incoming, traffic->size);
    while (seconds_now() < start + COMPUTING_SECONDS)
        continue;
    untimed_seconds += seconds_now() - start;
    backend_wait();
    if (!traffic->sender)
        check(traffic, 0);
    return 1;
}

static const struct pattern {
    const char *name;
    int (*play)(const struct traffic *traffic);
    int buffers; /* 0 for a window of them */
} patterns[] = { { "latency", latency, 1 },
                 { "ring", ring, RING_NEIGHBOURS },
                 { "stream", stream, 0 },
                 { "match", match, MAX_PENDING },
                 { "overlap", overlap, 1 } };

static const struct pattern *find_pattern(const char *name)
{
    for (size_t i = 0; i < sizeof(patterns) / sizeof(patterns[0]); i++) {
        if (!strcmp(patterns[i].name, name))
            return &patterns[i];
    }
    errx(1, "no such pattern: %s", name);
}

double pattern_measure(const char *name, int side, size_t size, long repeats, double *elapsed)
{
    const struct pattern *pattern = find_pattern(name);
    size_t room = (size + LINE - 1) / LINE * LINE;
    size_t buffers = pattern->buffers ? pattern->buffers : window_for(size);
    struct traffic traffic = { .sender = side == 0, .size = size, .room = room, .stride = WORD };

    if (repeats < 1 || size > POOL_SIZE / buffers || room > POOL_SIZE / buffers)
        errx(1, "cannot run %s %ld times at %zu bytes", name, repeats, size);
    int messages = pattern->play(&traffic);
    traffic.stride = size < LARGE ? LARGE : PAGE;
    meeting_barrier(backend_progress);

    untimed_seconds = 0;
    double start = seconds_now();
    for (long i = 0; i < repeats; i++)
        pattern->play(&traffic);
    *elapsed = seconds_now() - start;
    meeting_barrier(backend_progress);
    return (*elapsed - untimed_seconds) / (double)repeats / messages;
}
