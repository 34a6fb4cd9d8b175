/* What a flood from a costs b, and when b's budget gives way. */
#include "rig.h"

#include "mq/parts.h"

enum {
    SMALL_GRANT = 16 * KIB,
    BUDGET = 64 * KIB,
    BOUND = BUDGET + 3 * SMALL_GRANT,
    LENGTH = 768, /* which costs a KiB */
    FLOOD = 1000,
};

static struct mq *mq_at(struct rig *rig, enum side side)
{
    return &rig->nodes[side].mq;
}

static void connect_with_small_budgets(struct rig *rig)
{
    rig_open(rig);
    for (enum side side = A; side < SIDES; side++) {
        mq_at(rig, side)->host.quota_grant = SMALL_GRANT;
        mq_at(rig, side)->unexpected_budget = BUDGET;
    }
    rig_connect(rig);
}

/* Returns the last send. */
static struct rig_request *flood(struct rig *rig, enum side side, uint32_t length)
{
    struct rig_request *send = NULL;

    for (unsigned i = 0; i < FLOOD; i++)
        send = rig_send(rig, side, length);
    return send;
}

static struct rig_request *start_held_flood(struct rig *rig, uint32_t length)
{
    connect_with_small_budgets(rig);
    struct rig_request *last = flood(rig, A, length);

    rig_run_unlogged(rig, SECOND);
    assert_non_null(last->handle);
    assert_in_range(mq_at(rig, B)->unexpected_bytes, BUDGET, BOUND);
    assert_int_equal(rig_peer(rig, A)->copies, 0);
    return last;
}

static struct rig_request *receive_key(struct rig *rig, uint32_t key)
{
    return rig_receive_matching(rig, B, LENGTH,
                                (struct pattern){ .low = key, .low_mask = UINT64_MAX });
}

static void await(struct rig *rig, const struct rig_request *request)
{
    for (uint64_t deadline = rig->world.now + SECOND; request->handle;)
        assert_true(world_step(&rig->world, deadline));
    rig_log(rig);
}

static void take_key(struct rig *rig, uint32_t key)
{
    struct rig_request *receive = receive_key(rig, key);

    await(rig, receive);
    assert_int_equal(receive->error, STATUS_OK);
    assert_int_equal(receive->key, key);
    assert_int_equal(receive->received, LENGTH);
}

static void take_all_in_order(struct rig *rig, enum side side, uint32_t length)
{
    for (unsigned i = 0; i < FLOOD; i++)
        await(rig, rig_receive(rig, side, length));
    rig_run_unlogged(rig, SECOND);
}

static void assert_buffered(struct rig *rig, const struct rig_request *last)
{
    rig_run_unlogged(rig, SECOND);
    assert_null(last->handle);
    assert_int_equal(last->error, STATUS_OK);
    assert_true(rig_peer(rig, A)->copies > FLOOD - BOUND / KIB);
    assert_true(mq_at(rig, B)->unexpected_bytes < BOUND + FLOOD * throttle_cost(0));
}

static void start_buffered_flood(struct rig *rig)
{
    struct rig_request *last = start_held_flood(rig, LENGTH);

    take_key(rig, last->key);
    assert_null(last->handle);
}

static void flood__is_held_without_copies(void **state)
{
    struct rig *rig = *state;

    start_held_flood(rig, LENGTH);
    for (unsigned i = 0; i < FLOOD; i++) {
        await(rig, rig_receive(rig, B, LENGTH));
        rig_run_unlogged(rig, MILLISECOND);
        assert_true(mq_at(rig, B)->unexpected_bytes <= BOUND);
        assert_int_equal(rig_peer(rig, A)->copies, 0);
    }
    rig_assert_delivered(rig);
    assert_null(rig_peer(rig, A)->throttle);
    assert_null(rig_peer(rig, B)->throttle);
}

static void flood__of_empty_messages_is_held(void **state)
{
    start_held_flood(*state, 0);
    take_all_in_order(*state, B, 0);
    rig_assert_delivered(*state);
}

static void flood__of_offers_is_held(void **state)
{
    struct rig *rig = *state;

    rig->specs[A].config.network_eager_limit = 0;
    start_held_flood(rig, 1);
    take_all_in_order(rig, B, 1);
    rig_assert_delivered(rig);
}

static void budget__gives_way_to_a_receive_only_if_the_sender_could_satisfy_it(void **state)
{
    struct rig *rig = *state;
    struct rig_request *last = start_held_flood(rig, LENGTH);
    struct peer *stranger = peer_get(&mq_at(rig, B)->host, 1);

    stranger->unwatched = false;
    struct rig_request *other =
        rig_receive_matching(rig, B, 1, (struct pattern){ .source = stranger });

    rig_run_unlogged(rig, SECOND);
    assert_non_null(last->handle);
    struct rig_request *named = rig_receive_matching(
        rig, B, 1, (struct pattern){ rig_peer(rig, B), .low = FLOOD, .low_mask = UINT64_MAX });

    assert_buffered(rig, last);
    mq_withdraw(other->handle, STATUS_OK);
    mq_withdraw(named->handle, STATUS_OK);
}

static void budget__gives_way_to_a_failing_probe(void **state)
{
    struct rig *rig = *state;
    struct rig_request *last = start_held_flood(rig, LENGTH);
    struct pattern probe = { .source = peer_get(&mq_at(rig, B)->host, 1) };

    mq_at(rig, B)->failed_probe = &probe;
    rig_run_unlogged(rig, SECOND);
    assert_non_null(last->handle);
    probe.source = NULL;
    assert_buffered(rig, last);
    mq_at(rig, B)->failed_probe = NULL;
}

static void budget__gives_way_to_a_caller_who_is_stuck_in_a_send(void **state)
{
    struct rig *rig = *state;
    struct rig_request *last = start_held_flood(rig, LENGTH);

    rig->nodes[B].caller_is_away = true;
    rig_send_synchronously(rig, B, 1);
    rig_run_unlogged(rig, SECOND);
    assert_non_null(last->handle);
    rig->nodes[B].caller_is_away = false;
    assert_buffered(rig, last);
}

static void budget__gives_way_to_a_stuck_send_while_others_complete(void **state)
{
    struct rig *rig = *state;
    struct rig_request *last = start_held_flood(rig, LENGTH);

    rig_send_synchronously(rig, B, 1);
    for (unsigned i = 0; i < 20; i++) {
        rig_receive_matching(rig, A, 1,
                             (struct pattern){ .low = rig->next_key, .low_mask = UINT64_MAX });
        await(rig, rig_send_synchronously(rig, B, 1));
        rig_run_unlogged(rig, 4 * MILLISECOND);
    }
    assert_null(last->handle);
}

static void budget__lets_both_send_first(void **state)
{
    struct rig *rig = *state;

    connect_with_small_budgets(rig);
    struct rig_request *lasts[] = { flood(rig, A, LENGTH), flood(rig, B, LENGTH) };

    await(rig, lasts[A]);
    take_all_in_order(rig, A, LENGTH);
    take_all_in_order(rig, B, LENGTH);
    rig_assert_delivered(rig);
}

static unsigned long_holds;

static void count_long_hold(struct peer *receiver)
{
    (void)receiver;
    long_holds++;
}

static void budget__grows_by_itself_after_each_ten_seconds(void **state)
{
    struct rig *rig = *state;

    start_held_flood(rig, LENGTH);
    uint64_t held = mq_at(rig, B)->unexpected_bytes;

    long_holds = 0;
    mq_at(rig, A)->reports.held_for_long = count_long_hold;
    for (unsigned round = 1; round <= 2; round++) {
        rig_run_unlogged(rig, 8 * SECOND);
        assert_int_equal(mq_at(rig, B)->unexpected_bytes, held);
        rig_run_unlogged(rig, 2 * SECOND);
        held += BUDGET;
        assert_int_equal(mq_at(rig, B)->unexpected_bytes, held);
        assert_int_equal(long_holds, round);
    }
}

static void budget__does_not_grow_for_a_sender_that_is_not_held(void **state)
{
    struct rig *rig = *state;

    connect_with_small_budgets(rig);
    while (!rig_peer(rig, B)->throttle) {
        await(rig, rig_send(rig, A, LENGTH));
        rig_run_unlogged(rig, MILLISECOND);
    }
    uint64_t packets = rig_counters(rig, B)->packets_sent;

    rig_run_unlogged(rig, 30 * SECOND);
    assert_int_equal(rig_counters(rig, B)->packets_sent, packets);
}

/* A round trip for each message would be ten times as long. */
static void drain_buffered_flood(struct rig *rig, uint32_t (*key_at)(uint32_t turn))
{
    rig->world.latency = 100 * MICROSECOND;
    start_buffered_flood(rig);
    uint64_t start = rig->world.now;

    for (uint32_t turn = 0; turn < FLOOD - 1; turn++)
        take_key(rig, key_at(turn));
    assert_true(rig->world.now - start < FLOOD * 2 * rig->world.latency / 10);
    rig_run_unlogged(rig, SECOND);
    assert_int_equal(rig_peer(rig, A)->copies, 0);
    assert_int_equal(mq_at(rig, B)->unexpected_bytes, 0);
}

static uint32_t forwards(uint32_t turn)
{
    return turn;
}

static uint32_t backwards(uint32_t turn)
{
    return FLOOD - 2 - turn;
}

static uint32_t evens_first(uint32_t turn)
{
    return 2 * turn % (FLOOD - 1);
}

static void buffered__drain_in_batches_forwards(void **state)
{
    drain_buffered_flood(*state, forwards);
}

static void buffered__drain_in_batches_backwards(void **state)
{
    drain_buffered_flood(*state, backwards);
}

static void buffered__drain_in_batches_by_turns(void **state)
{
    drain_buffered_flood(*state, evens_first);
}

static void buffered__short_ones_come_without_the_long_ones_between(void **state)
{
    enum { LONG = 8 * KIB };
    struct rig *rig = *state;

    connect_with_small_budgets(rig);
    for (unsigned i = 0; i < FLOOD / 2; i++)
        rig_send(rig, A, i % 2 ? LENGTH : LONG);
    for (uint32_t key = 1; key < FLOOD / 2; key += 2)
        take_key(rig, key);
    assert_true(mq_at(rig, B)->unexpected_bytes < FLOOD / 4 * LONG / 4);
}

static void buffered__all_go_when_their_sender_leaves(void **state)
{
    struct rig *rig = *state;

    start_buffered_flood(rig);
    assert_true(mq_undelivered(rig_peer(rig, A)).messages > FLOOD / 2);
    mq_begin_leaving(rig_peer(rig, A));
    node_reschedule(&rig->nodes[A]);
    rig_run_unlogged(rig, 200 * MILLISECOND);
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 0);
    rig_disconnect(rig, A);
    for (uint32_t key = 0; key < FLOOD - 1; key++)
        take_key(rig, key);
}

/* Each message that is taken would be a reason to wait, if it were counted as one. */
static void buffered__do_not_wait_for_a_slow_receiver_when_their_sender_leaves(void **state)
{
    struct rig *rig = *state;

    start_buffered_flood(rig);
    mq_begin_leaving(rig_peer(rig, A));
    node_reschedule(&rig->nodes[A]);
    for (uint32_t key = 0; key < 20; key++) {
        take_key(rig, key);
        rig_run_unlogged(rig, 10 * MILLISECOND);
    }
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 0);
}

static void buffered__fail_their_receives_if_their_sender_is_lost(void **state)
{
    struct rig *rig = *state;

    start_buffered_flood(rig);
    rig->nodes[A].away_until = NEVER - 1;
    struct rig_request *waiting = receive_key(rig, FLOOD / 2);

    rig_run_unlogged(rig, MILLISECOND);
    rig_restart(rig, A, 7);
    await(rig, waiting);
    assert_int_equal(waiting->error, STATUS_UNREACHABLE);
    assert_int_equal(receive_key(rig, FLOOD / 3)->error, STATUS_UNREACHABLE);
    take_key(rig, 0);
}

static void held__sends_fail_if_their_receiver_dies(void **state)
{
    struct rig *rig = *state;
    struct rig_request *last = start_held_flood(rig, LENGTH);

    rig_restart(rig, B, 7);
    rig_run_unlogged(rig, 3 * SECOND);
    assert_null(last->handle);
    assert_int_equal(last->error, STATUS_UNREACHABLE);
}

static void breaking__first_delivers_what_the_other_end_has_completed(void **state)
{
    struct rig *rig = *state;

    start_buffered_flood(rig);
    struct rig_request *unmatched = rig_send_synchronously(rig, B, 1);

    mq_begin_breaking(rig_peer(rig, B));
    node_reschedule(&rig->nodes[B]);
    await(rig, unmatched);
    assert_int_equal(unmatched->error, STATUS_UNREACHABLE);
    for (uint32_t key = 0; key < FLOOD - 1; key++)
        take_key(rig, key);
}

static void undelivered__counts_the_users_messages_in_a_run(void **state)
{
    struct rig *rig = *state;

    rig_connect(rig);
    rig_script(rig, "a", FATE_LOST, RIG_ALWAYS);
    assert_true(send_control(rig_peer(rig, A), CONTROL_FETCH, 0));
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 0);
    rig_send(rig, A, 0);
    assert_true(send_control(rig_peer(rig, A), CONTROL_FETCH, 0));
    rig_send(rig, A, 5);
    rig_send(rig, A, 3000);
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 3);
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).bytes, 3005);
    rig_end_script(rig);
    rig_run_unlogged(rig, SECOND);
    assert_int_equal(mq_undelivered(rig_peer(rig, A)).messages, 0);
}

RIG_GROUP("flow control", RIG_TEST(flood__is_held_without_copies),
          RIG_TEST(flood__of_empty_messages_is_held), RIG_TEST(flood__of_offers_is_held),
          RIG_TEST(budget__gives_way_to_a_receive_only_if_the_sender_could_satisfy_it),
          RIG_TEST(budget__gives_way_to_a_failing_probe),
          RIG_TEST(budget__gives_way_to_a_caller_who_is_stuck_in_a_send),
          RIG_TEST(budget__gives_way_to_a_stuck_send_while_others_complete),
          RIG_TEST(buffered__short_ones_come_without_the_long_ones_between),
          RIG_TEST(budget__lets_both_send_first),
          RIG_TEST(budget__grows_by_itself_after_each_ten_seconds),
          RIG_TEST(budget__does_not_grow_for_a_sender_that_is_not_held),
          RIG_TEST(buffered__drain_in_batches_forwards),
          RIG_TEST(buffered__drain_in_batches_backwards),
          RIG_TEST(buffered__drain_in_batches_by_turns),
          RIG_TEST(buffered__all_go_when_their_sender_leaves),
          RIG_TEST(buffered__do_not_wait_for_a_slow_receiver_when_their_sender_leaves),
          RIG_TEST(buffered__fail_their_receives_if_their_sender_is_lost),
          RIG_TEST(held__sends_fail_if_their_receiver_dies),
          RIG_TEST(breaking__first_delivers_what_the_other_end_has_completed),
          RIG_TEST(undelivered__counts_the_users_messages_in_a_run))
