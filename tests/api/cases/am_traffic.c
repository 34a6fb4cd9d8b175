/* Streams of active messages. The contents of each follow from its place in its stream, so a
 * handler that counts its calls checks the order and the data at once.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "am_rig.h"

enum { ON_REQUEST, ON_REPLY };

struct stream {
    bool replies;
    bool callbacks;
    int flags;
    int count;
    uint32_t (*length)(int place);
};

static struct {
    struct rank *rank;
    struct stream stream;
    uint32_t max_length;
    atomic_int requests[MAX_RANKS], replies[MAX_RANKS]; /* handled here, by sender */
    atomic_int request_callbacks, reply_callbacks;
} state;

/* Counted across ranks, for a callback to see that the far handler has run. */
#define REQUESTS_HANDLED (board->counters[0])
#define REPLIES_HANDLED (board->counters[1])

static uint32_t mixed_length(int place)
{
    const uint32_t edges[] = { 1024, 1400, 2048, 4096, state.max_length - 3 };
    const int past_short = place - 80;

    if (past_short < 0)
        return place;
    if (past_short < 7 * COUNT(edges))
        return edges[past_short / 7] + past_short % 7 - 3;
    return place * 2654435761U % (place % 4 ? 200 : state.max_length + 1);
}

static uint32_t short_length(int place)
{
    return place % 24;
}

static uint32_t longest(int place)
{
    (void)place;
    return state.max_length;
}

static uint64_t seed_for(int handler, int place)
{
    return 2 * place + handler;
}

static int args_for(int place)
{
    return (place + MAX_ARGS) % (MAX_ARGS + 1);
}

/* A message's payload, which its callback frees if it has one. */
struct outgoing {
    int handler, place;
    uint32_t length;
    uint8_t bytes[];
};

static void on_completion(void *context)
{
    struct outgoing *outgoing = context;

    if (outgoing->handler == ON_REQUEST) {
        CHECK(REQUESTS_HANDLED > outgoing->place);
        state.request_callbacks++;
    } else {
        CHECK(REPLIES_HANDLED > outgoing->place);
        state.reply_callbacks++;
    }
    memset(outgoing->bytes, 0, outgoing->length + 1);
    free(outgoing);
}

/* Sends a request to @peer, or a reply if there is a @token. The payload is at an odd address. */
static void emit(psm2_epaddr_t peer, psm2_am_token_t token, int place)
{
    const struct stream *stream = &state.stream;
    const int handler = token ? ON_REPLY : ON_REQUEST, nargs = args_for(place);
    const uint32_t length = stream->length(place);
    struct outgoing *outgoing = malloc(sizeof(*outgoing) + length + 1);
    psm2_am_completion_fn_t callback = stream->callbacks ? on_completion : NULL;
    psm2_amarg_t args[MAX_ARGS];

    CHECK(outgoing);
    *outgoing = (struct outgoing){ handler, place, length };
    uint8_t *payload = outgoing->bytes + 1;

    pattern_fill(args, sizeof(args), ~seed_for(handler, place));
    pattern_fill(payload, length, seed_for(handler, place));
    if (token)
        OK(psm2_am_reply_short(token, handler, args, nargs, payload, length, stream->flags,
                               callback, outgoing));
    else
        OK(psm2_am_request_short(peer, handler, args, nargs, payload, length, stream->flags,
                                 callback, outgoing));
    explicit_bzero(args, sizeof(args));
    if (!callback) {
        explicit_bzero(payload, length);
        free(outgoing);
    }
}

static int sender_of(psm2_am_token_t token)
{
    psm2_epaddr_t source;
    int from = 0;

    EQUAL((uintptr_t)token & 1, 0);
    OK(psm2_am_get_source(token, &source));
    while (from < state.rank->count && state.rank->peers[from] != source)
        from++;
    CHECK(from < state.rank->count);
    return from;
}

static void check_contents(int handler, int place, const psm2_amarg_t *args, int nargs,
                           const void *payload, uint32_t length)
{
    note("%s %d", handler == ON_REQUEST ? "request" : "reply", place);
    EQUAL(nargs, args_for(place));
    EQUAL(length, state.stream.length(place));
    CHECK(!length || (uintptr_t)payload % 8 == 0);
    pattern_check(args, nargs * sizeof(*args), ~seed_for(handler, place));
    pattern_check(payload, length, seed_for(handler, place));
}

HANDLER(on_request)
{
    atomic_int *handled = &state.requests[sender_of(token)];
    const int place = *handled;

    check_contents(ON_REQUEST, place, args, nargs, payload, length);
    if (state.stream.replies) {
        emit(NULL, token, place);
        /* Replying ran no other handler, and left this message in place. */
        EQUAL(*handled, place);
        check_contents(ON_REQUEST, place, args, nargs, payload, length);
    }
    REQUESTS_HANDLED++;
    ++*handled;
    return -place;
}

HANDLER(on_reply)
{
    atomic_int *handled = &state.replies[sender_of(token)];

    check_contents(ON_REPLY, *handled, args, nargs, payload, length);
    REPLIES_HANDLED++;
    ++*handled;
    return 0;
}

static void start_stream(struct rank *rank, struct stream stream)
{
    static const psm2_am_handler_fn_t handlers[] = { on_request, on_reply };

    if (rank->owns_endpoint) {
        state.rank = rank;
        state.stream = stream;
        state.max_length = am_limits(rank).max_request_short;
    }
    am_register(rank, handlers, COUNT(handlers));
}

/* Waits for all of the streams from rank 0 to rank 1, or between all ranks, and for no more. */
static void finish_streams(struct rank *rank, int streams)
{
    const int total = streams * state.stream.count;
    const int own = state.stream.count * (streams == 1 ? 1 : rank->count);

    await_count(rank, &REQUESTS_HANDLED, total);
    if (state.stream.replies)
        await_count(rank, &REPLIES_HANDLED, total);
    barrier(rank);
    linger(rank);
    if (state.stream.callbacks && (streams > 1 || rank->index == 0))
        await_count(rank, &state.request_callbacks, own);
    if (state.stream.callbacks && state.stream.replies && (streams > 1 || rank->index == 1))
        await_count(rank, &state.reply_callbacks, own);
    EQUAL(REQUESTS_HANDLED, total);
    EQUAL(REPLIES_HANDLED, state.stream.replies ? total : 0);
}

static void run_one_way(struct rank *rank, struct stream stream)
{
    start_stream(rank, stream);
    for (int place = 0; rank->index == 0 && place < stream.count; place++)
        emit(rank->peers[1], NULL, place);
    finish_streams(rank, 1);
}

static void run_all_to_all(struct rank *rank, struct stream stream)
{
    start_stream(rank, stream);
    for (int place = 0; place < stream.count; place++) {
        for (int peer = 0; peer < rank->count; peer++)
            emit(rank->peers[peer], NULL, place);
    }
    finish_streams(rank, rank->count * rank->count);
}

CASE(am_requests_of_every_size, 2, 0)
{
    run_one_way(rank, (struct stream){ .count = 300, .length = mixed_length });
}

CASE(am_replies_of_every_size, 2, 0)
{
    run_one_way(rank, (struct stream){ .replies = true, .count = 300, .length = mixed_length });
}

CASE(am_callbacks_follow_the_handlers, 2, 0)
{
    run_one_way(rank,
                (struct stream){
                    .replies = true, .callbacks = true, .count = 300, .length = mixed_length });
}

CASE(am_callbacks_without_replies, 2, 0)
{
    run_one_way(rank, (struct stream){ .callbacks = true,
                                       .flags = PSM2_AM_FLAG_NOREPLY,
                                       .count = 300,
                                       .length = mixed_length });
}

CASE(am_async_payloads, 2, 0)
{
    run_one_way(rank, (struct stream){ .replies = true,
                                       .callbacks = true,
                                       .flags = PSM2_AM_FLAG_ASYNC,
                                       .count = 300,
                                       .length = mixed_length });
}

CASE(am_flood_of_short_requests, 2, 0)
{
    run_one_way(rank, (struct stream){
                          .flags = PSM2_AM_FLAG_NOREPLY, .count = 10000, .length = short_length });
}

CASE(am_floods_of_longest_replies_cross, 2, APART)
{
    run_all_to_all(rank, (struct stream){ .replies = true, .count = 500, .length = longest });
}

CASE(am_all_to_all, 4, APART)
{
    run_all_to_all(rank,
                   (struct stream){
                       .replies = true, .callbacks = true, .count = 200, .length = mixed_length });
}

CASE(am_beside_tagged_messages, 2, 0)
{
    enum { EACH = 20 };

    start_stream(rank,
                 (struct stream){ .replies = true, .count = EACH * KINDS, .length = mixed_length });
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);

        if (rank->index == 1) {
            receive_blocking(rank, 0, message);
            continue;
        }
        struct transfer *send = start_send(rank, 1, message);

        for (int i = 0; i < EACH; i++)
            emit(rank->peers[1], NULL, kind * EACH + i);
        finish_send(send);
    }
    finish_streams(rank, 1);
}

CASE(am_runs_while_the_target_is_away, 2, APART)
{
    start_stream(rank, (struct stream){ .replies = true, .count = 20, .length = mixed_length });
    barrier_away(rank);
    if (rank->index == 0) {
        for (int place = 0; place < state.stream.count; place++)
            emit(rank->peers[1], NULL, place);
        await_count(rank, &state.replies[1], state.stream.count);
    }
    barrier_away(rank);
}

static atomic_int deep_calls;

HANDLER(use_much_stack)
{
    volatile char frame[512 * KIB];

    for (size_t at = sizeof(frame); at > 0; at -= KIB)
        frame[at - 1] = 1;
    deep_calls += frame[KIB - 1];
    return 0;
}

/* musl gives threads 128 KiB unless they ask for more. */
CASE(am_handlers_have_a_large_stack_in_the_background, 2, BARE | APART)
{
    pthread_attr_t small;

    EQUAL(pthread_attr_init(&small), 0);
    EQUAL(pthread_attr_setstacksize(&small, (size_t)128 * KIB), 0);
    EQUAL(pthread_setattr_default_np(&small), 0);
    EQUAL(pthread_attr_destroy(&small), 0);
    start_library();
    open_endpoint(rank);
    connect_rank(rank, !rank->index);
    am_register(rank, (const psm2_am_handler_fn_t[]){ use_much_stack }, 1);
    barrier_away(rank);
    if (rank->index == 0)
        am_send_empty(rank, 1, 0, PSM2_AM_FLAG_NONE);
    while (rank->index == 1 && !deep_calls)
        usleep(1000);
    barrier(rank);
    EQUAL(deep_calls, rank->index);
    close_endpoint(rank);
    OK(psm2_finalize());
}

CASE(am_waits_for_the_target_without_rcvthread, 2, BARE | APART)
{
    EQUAL(setenv("PSM2_RCVTHREAD", "0", 1), 0);
    start_library();
    open_endpoint(rank);
    connect_rank(rank, !rank->index);
    start_stream(
        rank,
        (struct stream){ .replies = true, .callbacks = true, .count = 3, .length = short_length });
    barrier_away(rank);
    if (rank->index == 0) {
        for (int place = 0; place < state.stream.count; place++)
            emit(rank->peers[1], NULL, place);
        for (int i = 0; i < 30; i++)
            linger(rank);
        EQUAL(REQUESTS_HANDLED, 0);
        EQUAL(state.request_callbacks, 0);
    }
    barrier_away(rank);
    finish_streams(rank, 1);
    barrier(rank);
    close_endpoint(rank);
    OK(psm2_finalize());
}
