/* What the core offers beyond PSM2's calls, between two endpoints of this process.  PSM2_DEVICES
 * picks the transport.  With an argument, only the messages beyond 4 GiB are sent. */
#include "support/unit.h"

#include "../support/long_buffer.h"
#include "core/close.h"
#include "core/completion.h"
#include "core/connect.h"
#include "core/disconnect.h"
#include "core/open.h"
#include "core/post.h"
#include "core/runtime.h"
#include "core/wait.h"

#include <sys/mman.h>
#include <unistd.h>

enum { SHORT = 100, LARGE = 300 * KIB };

#define DEADLINE (200 * SECOND)

static const uuid_t job_key = { 1 };
static struct endpoint *sender, *receiver;
static uint8_t sent[LARGE], received[2 * (LEVEL_DELIVERED + 1)][LARGE];

static struct endpoint *open_endpoint(const uuid_t key)
{
    struct failure why;
    struct endpoint *ep = ep_allocate(sizeof(*ep), &why);

    assert_non_null(ep);
    assert_int_equal(config_read(&ep->config, &why), STATUS_OK);
    assert_int_equal(ep_open(ep, key, -1, &why), STATUS_OK);
    return ep;
}

static void close_endpoint(struct endpoint *ep)
{
    struct closing closing = closing_by_force();

    assert_int_equal(ep_close(ep, &closing), STATUS_OK);
}

static int open_pair(void **state)
{
    uint64_t random = 1;

    (void)state;
    for (size_t i = 0; i < sizeof(sent); i++)
        sent[i] = (uint8_t)random_next(&random) | 1;
    memset(received, 0, sizeof(received));
    sender = open_endpoint(job_key);
    receiver = open_endpoint(job_key);
    return 0;
}

static int close_pair(void **state)
{
    (void)state;
    close_endpoint(sender);
    close_endpoint(receiver);
    return 0;
}

static struct peer *start_connect(struct endpoint *from, const struct endpoint *to)
{
    struct peer *peer = ep_start_connect(from, to->mq.host.epid, NULL, NEVER);

    assert_non_null(peer);
    return peer;
}

static struct request *post_send(struct outgoing outgoing, const void *data, uint64_t length)
{
    struct request *send;

    assert_true(ep_isend(&outgoing, data, length, (void *)&send));
    return send;
}

static struct request *post_receive(struct endpoint *ep, struct pattern pattern, void *buffer,
                                    uint64_t length)
{
    struct request *receive;

    assert_true(ep_irecv(ep, pattern, buffer, length, NULL, (void *)&receive));
    return receive;
}

struct result {
    enum status status;
    uint64_t tag, length, bytes;
};

/* Polls both endpoints until @request is complete, and frees it. */
static struct result finish(struct request *request)
{
    struct endpoint *ep = ep_of_mq(request->mq);
    uint64_t deadline = clock_now() + DEADLINE;

    for (lock_acquire(&ep->lock); request->state != REQUEST_COMPLETE; lock_acquire(&ep->lock)) {
        lock_release(&ep->lock);
        assert_true(clock_now() < deadline);
        ep_poll(sender);
        ep_poll(receiver);
    }
    struct result result = { request->msg.status, request->msg.tag.low, request_length(request),
                             MIN(request_length(request), request_capacity(request)) };

    ep_release_request(request);
    ep_unlock(ep);
    return result;
}

static void expect_message(struct request *receive, const uint8_t *buffer, uint64_t tag,
                           uint64_t length)
{
    struct result result = finish(receive);

    assert_int_equal(result.status, STATUS_OK);
    assert_int_equal(result.tag, tag);
    assert_int_equal(result.length, length);
    assert_memory_equal(buffer, sent, length);
}

/* Holding the receiver's lock keeps the handshake from being answered. */
static void connect__what_is_posted_meanwhile_arrives_in_order(void **state)
{
    struct request *sends[ARRAY_SIZE(received)];

    (void)state;
    lock_acquire(&receiver->lock);
    struct peer *peer = start_connect(sender, receiver);
    struct request *reply = post_receive(sender, (struct pattern){ .source = peer }, NULL, 0);

    for (unsigned i = 0; i < ARRAY_SIZE(sends); i++)
        sends[i] =
            post_send((struct outgoing){ peer, i, .level = i / 2 }, sent, i % 2 ? LARGE : SHORT);
    lock_acquire(&sender->lock);
    assert_true(peer_is_connecting(peer));
    assert_true(list_is_empty(&sender->mq.completed));
    lock_release(&sender->lock);
    lock_release(&receiver->lock);
    for (unsigned i = 0; i < ARRAY_SIZE(sends); i++) {
        expect_message(post_receive(receiver, (struct pattern){ 0 }, received[i], LARGE),
                       received[i], i, i % 2 ? LARGE : SHORT);
        assert_int_equal(finish(sends[i]).status, STATUS_OK);
    }
    assert_int_equal(
        finish(post_send((struct outgoing){ .peer = start_connect(receiver, sender) }, NULL, 0))
            .status,
        STATUS_OK);
    assert_int_equal(finish(reply).status, STATUS_OK);
}

static void connect__that_fails_fails_what_has_waited(void **state)
{
    (void)state;
    close_endpoint(receiver);
    receiver = open_endpoint((const uuid_t){ 2 });
    lock_acquire(&receiver->lock);
    struct peer *peer = start_connect(sender, receiver);
    struct request *requests[] = {
        post_send((struct outgoing){ .peer = peer }, sent, SHORT),
        post_send((struct outgoing){ .peer = peer }, sent, LARGE),
        post_receive(sender, (struct pattern){ .source = peer }, received[0], SHORT),
    };

    lock_release(&receiver->lock);
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
        assert_int_equal(finish(requests[i]).status, STATUS_UNREACHABLE);
    assert_int_equal(peer->error, STATUS_OTHER_KEY);
}

static void connect__times_out_though_a_disconnect_is_waiting(void **state)
{
    (void)state;
    lock_acquire(&receiver->lock);
    struct peer *peer =
        ep_start_connect(sender, receiver->mq.host.epid, NULL, clock_now() + 200 * MILLISECOND);
    struct request *send = post_send((struct outgoing){ .peer = peer }, sent, SHORT);

    lock_acquire(&sender->lock);
    disconnect_begin(peer);
    assert_int_equal(
        disconnect_await(&(struct disconnect){ .moved_at = clock_now(), .timeout = 60 * SECOND },
                         peer),
        STATUS_OK);
    mq_pin_named_peers(&sender->mq);
    disconnect_end(peer);
    ep_unlock(sender);
    lock_release(&receiver->lock);
    assert_int_equal(finish(send).status, STATUS_UNREACHABLE);
}

static void kinds__tagged_and_untagged_never_match_each_other(void **state)
{
    struct peer *peer = start_connect(sender, receiver);

    (void)state;
    for (uint64_t length = SHORT; length <= LARGE; length += LARGE - SHORT) {
        struct request *tagged = post_receive(receiver, (struct pattern){ 0 }, received[0], LARGE);
        struct request *sends[] = {
            post_send((struct outgoing){ peer, 1, .kind = KIND_UNTAGGED }, sent, length),
            post_send((struct outgoing){ peer, 2, .kind = KIND_TAGGED }, sent, length),
            post_send((struct outgoing){ peer, 3, .kind = KIND_TAGGED }, sent, length),
            post_send((struct outgoing){ peer, 4, .kind = KIND_UNTAGGED }, sent, length),
        };
        struct pattern untagged = { .kind = KIND_UNTAGGED };

        expect_message(tagged, received[0], 2, length);
        expect_message(post_receive(receiver, untagged, received[1], LARGE), received[1], 1,
                       length);
        expect_message(post_receive(receiver, untagged, received[2], LARGE), received[2], 4,
                       length);
        expect_message(post_receive(receiver, (struct pattern){ 0 }, received[3], LARGE),
                       received[3], 3, length);
        for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
            assert_int_equal(finish(sends[i]).status, STATUS_OK);
    }
}

/* Far more than the budget goes first, so that its envelopes travel ahead of its payloads. */
static void kinds__survive_flow_control(void **state)
{
    enum { COUNT = 1000, LENGTH = 8 * KIB };
    static struct request *sends[COUNT];
    struct peer *peer = start_connect(sender, receiver);

    (void)state;
    lock_acquire(&receiver->lock);
    receiver->mq.unexpected_budget = 0;
    lock_release(&receiver->lock);
    struct request *last = post_receive(receiver, (struct pattern){ 0 }, received[0], LARGE);

    for (unsigned i = 0; i < COUNT; i++)
        sends[i] = post_send(
            (struct outgoing){ peer, i, .kind = i < COUNT - 1 ? KIND_UNTAGGED : KIND_TAGGED }, sent,
            LENGTH);
    expect_message(last, received[0], COUNT - 1, LENGTH);
    for (unsigned i = 0; i < COUNT - 1; i++) {
        memset(received[1], 0, LENGTH);
        expect_message(
            post_receive(receiver, (struct pattern){ .kind = KIND_UNTAGGED }, received[1], LARGE),
            received[1], i, LENGTH);
    }
    for (unsigned i = 0; i < COUNT; i++)
        assert_int_equal(finish(sends[i]).status, STATUS_OK);
}

static void acknowledged__sends_keep_within_the_receivers_budget(void **state)
{
    enum { COUNT = 2000, LENGTH = 8 * KIB };
    static struct request *sends[COUNT];
    struct peer *peer = start_connect(sender, receiver);

    (void)state;
    lock_acquire(&receiver->lock);
    receiver->mq.unexpected_budget = 0;
    lock_release(&receiver->lock);
    struct request *last = post_receive(
        receiver, (struct pattern){ .low = COUNT - 1, .low_mask = UINT64_MAX }, received[0], LARGE);

    for (unsigned i = 0; i < COUNT; i++)
        sends[i] =
            post_send((struct outgoing){ peer, i, .level = LEVEL_ACKNOWLEDGED }, sent, LENGTH);
    expect_message(last, received[0], COUNT - 1, LENGTH);
    lock_acquire(&receiver->lock);
    assert_in_range(receiver->mq.unexpected_bytes, 1, 4 * MIB);
    lock_release(&receiver->lock);
    for (unsigned i = 0; i < COUNT - 1; i++)
        expect_message(post_receive(receiver, (struct pattern){ 0 }, received[1], LARGE),
                       received[1], i, LENGTH);
    for (unsigned i = 0; i < COUNT; i++)
        assert_int_equal(finish(sends[i]).status, STATUS_OK);
}

static void kinds__rma_is_dropped_by_an_endpoint_without_a_front_end(void **state)
{
    struct peer *peer = start_connect(sender, receiver);
    struct request *receive = post_receive(receiver, (struct pattern){ 0 }, received[0], LARGE);

    (void)state;
    assert_int_equal(
        finish(post_send((struct outgoing){ peer, .kind = KIND_UNTAGGED }, NULL, 0)).status,
        STATUS_OK);
    lock_acquire(&sender->lock);
    for (uint32_t length = 0; length <= 8 * KIB; length += 4 * KIB)
        assert_int_equal(mq_send_one_sided(peer, (struct envelope){ 1, 0, length }, sent),
                         STATUS_OK);
    ep_unlock(sender);
    assert_int_equal(finish(post_send((struct outgoing){ peer, .tag_low = 2 }, sent, SHORT)).status,
                     STATUS_OK);
    expect_message(receive, received[0], 2, SHORT);
    lock_acquire(&receiver->lock);
    bool has_kept_any = !list_is_empty(&receiver->mq.one_sided) || receiver->mq.active_bytes;

    lock_release(&receiver->lock);
    assert_false(has_kept_any);
}

static void send_long(struct endpoint *to, uint64_t capacity, bool is_expected)
{
    const uint64_t length = FOUR_GIB + LARGE, bytes = MIN(length, capacity);
    uint8_t *from = map_long_buffer(), *into = map_long_buffer();
    struct request *receive =
        is_expected ? post_receive(to, (struct pattern){ 0 }, into, capacity) : NULL;

    memset(from, 1, PIECE);
    memset(from + PIECE, 2, PIECE);
    memcpy(from + FOUR_GIB, sent, LARGE);
    struct request *send =
        post_send((struct outgoing){ .peer = start_connect(sender, to) }, from, length);

    while (!receive && !ep_probe(to, &(struct pattern){ 0 }))
        ep_poll(sender);
    if (!receive) {
        ep_unlock(to);
        receive = post_receive(to, (struct pattern){ 0 }, into, capacity);
    }
    struct result result = finish(receive);

    assert_int_equal(result.status, bytes < length ? STATUS_TRUNCATED : STATUS_OK);
    assert_int_equal(result.length, length);
    assert_int_equal(result.bytes, bytes);
    assert_int_equal(finish(send).status, STATUS_OK);
    assert_int_equal(memcmp(into, from, MIN(bytes, 2 * (uint64_t)PIECE)), 0);
    assert_int_equal(memcmp(into + FOUR_GIB, sent, bytes - MIN(bytes, FOUR_GIB)), 0);
    assert_int_equal(into[bytes], 0);
    munmap(from, FOUR_GIB + PIECE);
    munmap(into, FOUR_GIB + PIECE);
}

static void length__beyond_4_gib_is_known_to_a_short_receive(void **state)
{
    (void)state;
    send_long(receiver, SHORT, true);
    send_long(receiver, LARGE, false);
}

static void length__beyond_4_gib_arrives_whole_or_is_cut_to_fit(void **state)
{
    (void)state;
    send_long(receiver, FOUR_GIB + LARGE + 1, true);
    send_long(receiver, FOUR_GIB + SHORT, false);
    send_long(sender, FOUR_GIB + LARGE, false);
}

#define pair_test(name) cmocka_unit_test_setup_teardown(name, open_pair, close_pair)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        pair_test(connect__what_is_posted_meanwhile_arrives_in_order),
        pair_test(connect__that_fails_fails_what_has_waited),
        pair_test(connect__times_out_though_a_disconnect_is_waiting),
        pair_test(kinds__tagged_and_untagged_never_match_each_other),
        pair_test(kinds__survive_flow_control),
        pair_test(acknowledged__sends_keep_within_the_receivers_budget),
        pair_test(kinds__rma_is_dropped_by_an_endpoint_without_a_front_end),
        pair_test(length__beyond_4_gib_is_known_to_a_short_receive),
    };
    const struct CMUnitTest long_tests[] = { pair_test(
        length__beyond_4_gib_arrives_whole_or_is_cut_to_fit) };

    (void)argv;
    runtime_start();
    return argc > 1 ? cmocka_run_group_tests(long_tests, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
