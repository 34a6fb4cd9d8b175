/* The life of requests, on a transport that the test drives. */
#include "support/rig.h"

#include "ptl_self/self.h"

#include <limits.h>

enum { ROOM = 8192, LARGE = RIG_EAGER_LIMIT + 1 };

static struct rig rig;
static struct mq *const mq = &rig.mq;
static struct peer *peer; /* the first of the rig's */
static struct rig_link *const peer_link = &rig.links[0];
static uint8_t buffer[ROOM];

static int open_rig(void **state)
{
    (void)state;
    rig_open(&rig);
    peer = rig.peers[0];
    return 0;
}

static int close_rig(void **state)
{
    (void)state;
    rig_close(&rig);
    return 0;
}

static struct envelope tagged(uint64_t tag, uint32_t length)
{
    return (struct envelope){ tag, 5, length };
}

static bool offer(struct envelope envelope, enum message_kind kind)
{
    return ptl_up_offer(peer, &(struct offer){ envelope.low, envelope.high, kind, envelope.length,
                                               .id = 77, .address = 88 });
}

/* Leaves the request for the caller to free. */
static struct request *start_blocking_send(uint64_t tag, uint32_t length)
{
    return mq_isend(&(struct outgoing){ peer, tag, 5, .mode = COMPLETION_AWAITED },
                    (struct buffer){ rig_data, length, NULL });
}

static struct pattern exactly(struct peer *source, uint64_t tag)
{
    return (struct pattern){ .source = source, .low = tag, .low_mask = UINT64_MAX };
}

static struct request *post(struct peer *source, uint64_t tag, uint32_t room)
{
    memset(buffer, 0, sizeof(buffer));
    return receive_tagged(mq, exactly(source, tag), room ? buffer : NULL, room, buffer);
}

static struct request *claim(uint64_t tag)
{
    struct pattern pattern = exactly(NULL, tag);
    struct request *message = mq_find_unexpected(mq, &pattern);

    assert_non_null(message);
    mq_claim(message);
    return message;
}

static void expect_received(struct request *receive, uint32_t length, uint32_t room)
{
    struct ptl_msg msg = rig_reap(&rig, receive);
    uint32_t stored = MIN(length, room);

    assert_int_equal(msg.status, stored < length ? STATUS_TRUNCATED : STATUS_OK);
    assert_int_equal(msg.length, length);
    assert_int_equal(msg.wanted, stored);
    assert_int_equal(msg.tag.high, 5);
    assert_ptr_equal(msg.peer, peer);
    assert_ptr_equal(msg.context, buffer);
    assert_memory_equal(buffer, rig_data, stored);
    assert_int_equal(buffer[stored], 0);
}

static void expect_failed(struct request *request, enum status error)
{
    struct ptl_msg msg = rig_reap(&rig, request);

    assert_int_equal(msg.status, error);
    assert_int_equal(msg.wanted, 0);
}

static void finish_send(enum status error)
{
    assert_false(list_is_empty(&peer_link->sending));
    ptl_finish(ptl_msg_of(peer_link->sending.next), error);
}

static const uint32_t sizes[] = { 0, 1, 31, 32, 33, 1000 }; /* a request holds up to 32 itself */

static void for_all_sizes(void (*check)(uint32_t length, uint32_t room))
{
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        for (size_t j = 0; j < ARRAY_SIZE(sizes); j++)
            check(sizes[i], sizes[j]);
    }
}

static void check_whole(uint32_t length, uint32_t room)
{
    struct request *receive = post(peer, 1, room);

    assert_true(ptl_up_message(peer, tagged(1, length), rig_data, KIND_TAGGED));
    expect_received(receive, length, room);
    assert_true(ptl_up_message(peer, tagged(1, length), rig_data, KIND_TAGGED));
    expect_received(post(NULL, 1, room), length, room);
}

static void receive__whole_messages_are_cut_to_fit(void **state)
{
    (void)state;
    for_all_sizes(check_whole);
}

static void check_offered(uint32_t length, uint32_t room)
{
    for (unsigned posted_first = 0; posted_first < 2; posted_first++) {
        struct request *receive = posted_first ? post(NULL, 1, room) : NULL;

        assert_true(offer(tagged(1, length), KIND_TAGGED));
        assert_int_equal(list_is_empty(&peer_link->accepted), !posted_first);
        receive = receive ? receive : post(NULL, 1, room);
        assert_int_equal(receive->msg.transfer->remote_id, 77);
        assert_int_equal(receive->msg.transfer->remote_address, 88);
        assert_int_equal(receive->state, REQUEST_MOVING);
        rig_fetch(&rig, 0, rig_data);
        expect_received(receive, length, room);
    }
}

static void receive__offers_are_fetched_once_matched(void **state)
{
    (void)state;
    for_all_sizes(check_offered);
}

/* The receive comes before the message, or between any two of its three parts, or after it. */
static void check_in_parts(uint32_t length, uint32_t room)
{
    for (unsigned moment = 0; length >= 3 && moment < 5; moment++) {
        struct request *receive = moment ? NULL : post(NULL, 1, room);
        struct ptl_msg *arriving = ptl_up_begin(peer, tagged(1, length), KIND_TAGGED);

        for (unsigned part = 0; part < 3; part++) {
            uint32_t from = length * part / 3, to = length * (part + 1) / 3;

            if (moment == part + 1) {
                receive = post(NULL, 1, room);
                memset(receive->msg.scratch, 0xff, sizeof(receive->msg.scratch));
            }
            assert_true(list_is_empty(&mq->completed));
            ptl_append(&arriving, rig_data + from, to - from);
        }
        assert_null(arriving);
        expect_received(receive ? receive : post(NULL, 1, room), length, room);
    }
}

static void receive__may_come_at_any_point_of_an_arrival(void **state)
{
    (void)state;
    for_all_sizes(check_in_parts);
}

static void receive__a_claimed_message_goes_on_arriving(void **state)
{
    struct ptl_msg *arriving = ptl_up_begin(peer, tagged(1, 300), KIND_TAGGED);
    struct request *message = claim(1), *other = post(NULL, 1, 300);

    (void)state;
    ptl_append(&arriving, rig_data, 300);
    assert_true(list_is_empty(&mq->completed));
    mq_receive_probed(message, (struct buffer){ buffer, 300, NULL }, buffer);
    expect_received(message, 300, 300);
    assert_int_equal(other->state, REQUEST_POSTED);
}

static void send__is_eager_up_to_the_limit_unless_synchronous(void **state)
{
    (void)state;
    peer_link->has_room = true;
    rig_reap(&rig, send_tagged(peer, tagged(1, RIG_EAGER_LIMIT), rig_data, false, NULL));
    for (unsigned synchronous = 0; synchronous < 2; synchronous++) {
        uint32_t length = synchronous ? 0 : LARGE;
        struct request *send = send_tagged(peer, tagged(1, length), rig_data, synchronous, &rig);

        assert_non_null(send->msg.transfer);
        assert_true(list_is_empty(&mq->completed));
        send->msg.wanted = 0; /* the receiver wanted none of it */
        finish_send(STATUS_OK);
        struct ptl_msg msg = rig_reap(&rig, send);

        assert_int_equal(msg.status, STATUS_OK);
        assert_int_equal(msg.wanted, length);
        assert_ptr_equal(msg.context, &rig);
    }
    assert_int_equal(peer_link->sent_at_once, 1);
}

static void send__blocking_never_shows_a_completion(void **state)
{
    (void)state;
    peer_link->has_room = true;
    assert_true(mq_try_send(peer, tagged(1, 8), rig_data));
    peer_link->has_room = false;
    uint32_t quota = peer->quota;

    assert_false(mq_try_send(peer, tagged(1, 8), rig_data));
    assert_int_equal(peer->quota, quota);
    struct request *pending = start_blocking_send(1, 8);

    finish_send(STATUS_OK);
    assert_int_equal(pending->state, REQUEST_DEQUEUED);
    assert_true(list_is_empty(&mq->completed));
    mq_free_request(pending);
}

static void active__bypass_matching_and_are_refused_past_a_budget(void **state)
{
    struct request *receive = post(NULL, 1, 100);
    unsigned held = 0;

    (void)state;
    while (ptl_up_message(peer, tagged(1, 8192), rig_data, KIND_ACTIVE))
        assert_true(++held < 100000);
    assert_int_equal(receive->state, REQUEST_POSTED);
    assert_int_equal(mq->unexpected_bytes, 0);
    assert_memory_equal(request_at(mq->active.next)->msg.buffer, rig_data, 8192);
    mq_discard(request_at(list_pop(&mq->active)));
    assert_true(ptl_up_message(peer, tagged(1, 8192), rig_data, KIND_ACTIVE));
}

static void lost_peer__fails_what_depends_on_it_and_nothing_else(void **state)
{
    struct request *named = post(peer, 1, 8), *any = post(NULL, 1, 8);
    struct request *other = post(rig.peers[1], 1, 8), *fetching = post(peer, 2, 8);
    struct request *send = send_tagged(peer, tagged(1, LARGE), rig_data, false, NULL);

    (void)state;
    assert_int_equal(peer_link->watches, 1);
    assert_true(offer(tagged(2, 8), KIND_TAGGED));
    assert_int_equal(mq_send_active(peer, tagged(1, 100), rig_data), STATUS_OK);
    rig_lose(&rig, 0);
    expect_failed(send, STATUS_UNREACHABLE);
    expect_failed(fetching, STATUS_UNREACHABLE);
    expect_failed(named, STATUS_UNREACHABLE);
    assert_int_equal(any->state, REQUEST_POSTED);
    assert_int_equal(other->state, REQUEST_POSTED);

    expect_failed(post(peer, 3, 8), STATUS_UNREACHABLE);
    expect_failed(send_tagged(peer, tagged(1, 8), rig_data, false, NULL), STATUS_UNREACHABLE);
    assert_int_equal(mq_send_active(peer, tagged(1, 8), rig_data), STATUS_UNREACHABLE);
}

static void lost_peer__leaves_its_whole_messages_only(void **state)
{
    (void)state;
    assert_true(ptl_up_message(peer, tagged(1, 100), rig_data, KIND_TAGGED));
    assert_true(offer(tagged(2, 100), KIND_TAGGED));
    assert_true(offer(tagged(3, 100), KIND_TAGGED));
    for (unsigned active = 0; active < 2; active++) {
        struct ptl_msg *arriving =
            ptl_up_begin(peer, tagged(4, 100), active ? KIND_ACTIVE : KIND_TAGGED);

        ptl_append(&arriving, rig_data, 50);
        ptl_up_done(arriving, STATUS_UNREACHABLE);
    }
    rig_lose(&rig, 0);
    expect_received(post(peer, 1, 100), 100, 100);
    expect_failed(post(NULL, 2, 100), STATUS_UNREACHABLE);
    expect_failed(post(NULL, 4, 100), STATUS_UNREACHABLE);
    assert_true(list_is_empty(&mq->active));

    rig_connect(&rig, 0); /* a new link knows nothing of the old one's offers */
    expect_failed(post(NULL, 3, 100), STATUS_UNREACHABLE);
}

static void peer_collect__waits_until_nothing_names_the_peer(void **state)
{
    struct peer *guest = peer_get(&mq->host, 99);

    (void)state;
    peer_set_up(guest, PTL_SHM, peer->ops, peer->link);
    assert_true(ptl_up_message(guest, tagged(1, 8), rig_data, KIND_TAGGED));
    peer_set_down(guest, STATUS_UNREACHABLE);
    guest->released = true;
    peer_collect(guest);
    assert_ptr_equal(peer_find(&mq->host, 99), guest);
    rig_reap(&rig, post(NULL, 1, 8));
    guest->released = false;
    peer_collect(guest);
    assert_ptr_equal(peer_find(&mq->host, 99), guest);
    guest->released = true;
    peer_collect(guest);
    assert_ptr_equal(peer_find(&mq->host, 99), guest); /* the status has named it */
    guest->pinned = false;
    peer_collect(guest);
    assert_null(peer_find(&mq->host, 99));
    assert_int_equal(pool_count_used(&mq->host.peer_pool), RIG_PEERS);
}

static void closing__ends_receives_and_declines_offers(void **state)
{
    struct request *receive = post(peer, 9, 8);
    struct ptl_msg *arriving = ptl_up_begin(peer, tagged(1, 100), KIND_TAGGED);
    unsigned declined = 0;

    (void)state;
    assert_true(ptl_up_message(peer, tagged(2, 100), rig_data, KIND_TAGGED));
    assert_true(offer(tagged(3, 100), KIND_TAGGED));
    assert_true(offer(tagged(4, 100), KIND_TAGGED));
    claim(4);
    mq_begin_closing(mq);
    expect_failed(receive, STATUS_CLOSED);

    ptl_append(&arriving, rig_data, 100);
    assert_true(ptl_up_message(peer, tagged(5, 100), rig_data, KIND_TAGGED));
    assert_true(offer(tagged(6, 100), KIND_TAGGED));
    list_for_each_safe(at, &peer_link->accepted) {
        declined += transfer_at(at)->is_declined && !transfer_at(at)->wanted;
        transfer_finish(transfer_at(at), STATUS_OK);
    }
    assert_int_equal(declined, 3);
    assert_int_equal(pool_count_used(&mq->requests), 0);
}

static void self__a_synchronous_send_waits_for_its_match_or_the_close(void **state)
{
    (void)state;
    mq->host.epid = peer->epid;
    self_transport.ops->connect(&self_transport, peer, NULL, NULL);
    struct request *send = send_tagged(peer, tagged(1, 100), rig_data, true, NULL);

    assert_int_equal(send->state, REQUEST_MOVING);
    struct request *receive = post(peer, 1, 60);

    assert_int_equal(rig_reap(&rig, send).status, STATUS_OK);
    expect_received(receive, 100, 60);
    send = send_tagged(peer, tagged(1, 100), rig_data, true, NULL);
    mq_begin_closing(mq);
    expect_failed(send, STATUS_UNREACHABLE);
}

static void stats__count_each_message_once(void **state)
{
    (void)state;
    send_tagged(peer, tagged(1, 1000), rig_data, false, NULL);
    send_tagged(peer, tagged(1, LARGE), rig_data, false, NULL);
    post(NULL, 1, 100);
    ptl_up_message(peer, tagged(1, 10), rig_data, KIND_TAGGED);
    ptl_up_message(peer, tagged(1, 20), rig_data, KIND_TAGGED);
    post(NULL, 1, 100);
    assert_int_equal(mq->sent[PTL_SHM].messages, 2);
    assert_int_equal(mq->sent[PTL_SHM].bytes, 1000 + LARGE);
    assert_int_equal(mq->sent_by_rendezvous.messages, 1);
    assert_int_equal(mq->sent_by_rendezvous.bytes, LARGE);
    assert_int_equal(mq->received[PTL_SHM].messages, 2);
    assert_int_equal(mq->received[PTL_SHM].bytes, 30);
    assert_int_equal(mq->arrived_early.messages, 1);
    assert_int_equal(mq->arrived_early.bytes, 20);
}

/* Each call that allocates, which returns false if it was refused. */
static bool attempt(unsigned call, uint64_t tag)
{
    struct request *pending = NULL;
    struct ptl_msg *arriving;

    switch (call) {
    case 0:
        return ptl_up_message(peer, tagged(tag, 100), rig_data, KIND_TAGGED);
    case 1:
        arriving = ptl_up_begin(peer, tagged(tag, 100), KIND_TAGGED);
        if (!arriving)
            return false;
        ptl_append(&arriving, rig_data, 100);
        return true;
    case 2:
        return offer(tagged(tag, 100), KIND_TAGGED);
    case 3:
        return ptl_up_message(peer, tagged(tag, 100), rig_data, KIND_ACTIVE);
    case 4:
        return post(peer, ~tag, 8);
    case 5:
        return send_tagged(peer, tagged(tag, 100), rig_data, false, NULL);
    case 6:
        return mq_send_active(peer, tagged(tag, 100), rig_data) == STATUS_OK;
    default:
        pending = start_blocking_send(tag, 100);
        if (!pending)
            return false;
        ptl_finish(&pending->msg, STATUS_OK);
        mq_free_request(pending);
        return true;
    }
}

/* With one allocation refused, at most one call fails; repeating it then loses nothing. */
static unsigned run_with_refusal(unsigned allowed)
{
    enum { CALLS = 8, ARRIVALS = 3, ROUNDS = 40 };
    unsigned repeated = 0;

    memory_refuse(allowed, 1);
    for (unsigned step = 0; step < ROUNDS * CALLS; step++) {
        while (!attempt(step % CALLS, step))
            assert_int_equal(++repeated, 1);
    }
    unsigned refusals = memory_restore();

    for (unsigned step = ROUNDS * CALLS; step--;) {
        struct request *receive = step % CALLS < ARRIVALS ? post(peer, step, 100) : NULL;

        if (!list_is_empty(&peer_link->accepted))
            rig_fetch(&rig, 0, rig_data);
        if (receive)
            expect_received(receive, 100, 100);
    }
    assert_true(arrival_queue_is_empty(&mq->unexpected[KIND_TAGGED]));
    assert_int_equal(peer->awaited, ROUNDS);
    assert_int_equal(peer->sends, ROUNDS);
    assert_int_equal(peer->active_backlog, ROUNDS);
    assert_int_equal(peer->unexpected, ROUNDS);
    return refusals;
}

static void mq__survives_each_allocation_failing_in_turn(void **state)
{
    unsigned allowed = 0;

    for (; run_with_refusal(allowed); allowed++) {
        close_rig(state);
        open_rig(state);
    }
    assert_true(allowed > 100);
}

#define mq_test(name) cmocka_unit_test_setup_teardown(name, open_rig, close_rig)

int main(void)
{
    const struct CMUnitTest tests[] = {
        mq_test(receive__whole_messages_are_cut_to_fit),
        mq_test(receive__offers_are_fetched_once_matched),
        mq_test(receive__may_come_at_any_point_of_an_arrival),
        mq_test(receive__a_claimed_message_goes_on_arriving),
        mq_test(send__is_eager_up_to_the_limit_unless_synchronous),
        mq_test(send__blocking_never_shows_a_completion),
        mq_test(active__bypass_matching_and_are_refused_past_a_budget),
        mq_test(lost_peer__fails_what_depends_on_it_and_nothing_else),
        mq_test(lost_peer__leaves_its_whole_messages_only),
        mq_test(peer_collect__waits_until_nothing_names_the_peer),
        mq_test(closing__ends_receives_and_declines_offers),
        mq_test(self__a_synchronous_send_waits_for_its_match_or_the_close),
        mq_test(stats__count_each_message_once),
        mq_test(mq__survives_each_allocation_failing_in_turn),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
