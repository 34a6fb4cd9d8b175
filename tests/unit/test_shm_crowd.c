/* What keeps the shared memory transport small on a big node: narrow rings, and references. */
#include "support/shm_rig.h"

#include <stdlib.h>

enum { LENGTH = 24 * KIB };

static uint8_t buffer[LENGTH];

static struct shm_link *writer(void)
{
    return nodes[0].peer->link;
}

static struct request *send_from(const void *data, uint32_t length)
{
    return send_tagged(nodes[0].peer, (struct envelope){ .length = length }, data, false, NULL);
}

static struct request *post_receive(uint32_t capacity)
{
    memset(buffer, 0, sizeof(buffer));
    return receive_tagged(&nodes[1].mq, (struct pattern){ 0 }, buffer, capacity, NULL);
}

static void run_until_complete(const struct request *request)
{
    for (unsigned passes = 0; request->state != REQUEST_COMPLETE; passes++) {
        assert_true(passes < 1000);
        make_pass(&nodes[1]);
        make_pass(&nodes[0]);
    }
}

static void open_starved_pair(bool failures_allowed)
{
    need_pulling();
    open_pair(1, KASSIST_GET, failures_allowed);
    starve_node(&nodes[0], true);
}

static void expect_message(struct request *receive, uint32_t length, enum status status)
{
    run_until_complete(receive);
    expect_ended(&nodes[1], receive, status);
    assert_memory_equal(buffer, source, length);
    assert_true(length == sizeof(buffer) || !buffer[length]);
}

static unsigned small_blocks_touched(void)
{
    return writer()->shm->pool.tiers[BLOCK_SMALL].touched;
}

static void reference__takes_no_block_and_honours_the_receive_length(void **state)
{
    static const uint32_t capacities[] = { LENGTH, LENGTH - 1, 9, 8, 1 };

    (void)state;
    open_starved_pair(false);
    for (size_t i = 0; i < ARRAY_SIZE(capacities); i++) {
        struct request *receive = post_receive(capacities[i]), *send = send_from(source, LENGTH);

        make_pass(&nodes[0]);
        assert_int_equal(send->state, REQUEST_MOVING);
        expect_message(receive, capacities[i], i ? STATUS_TRUNCATED : STATUS_OK);
        expect_ended(&nodes[0], send, STATUS_OK);
    }
    assert_int_equal(small_blocks_touched(), 0);
    close_pair();
}

static void reference__completes_with_no_receive_posted(void **state)
{
    (void)state;
    open_starved_pair(false);
    uint8_t *data = memcpy(malloc(LENGTH), source, LENGTH);
    struct request *send = send_from(data, LENGTH);

    run_until_complete(send);
    expect_ended(&nodes[0], send, STATUS_OK);
    explicit_bzero(data, LENGTH);
    free(data);
    expect_message(post_receive(LENGTH), LENGTH, STATUS_OK);
    close_pair();
}

static void reference__is_read_before_its_reader_sleeps(void **state)
{
    struct pollfd wakeup;
    unsigned count = 0;

    (void)state;
    open_starved_pair(false);
    struct request *send = send_from(source, LENGTH);

    make_pass(&nodes[1]);
    make_pass(&nodes[0]);
    assert_int_equal(send->state, REQUEST_MOVING);
    shm_prepare_sleep(nodes[1].shm, &wakeup, &count);
    make_pass(&nodes[1]);
    make_pass(&nodes[0]);
    expect_ended(&nodes[0], send, STATUS_OK);
    expect_message(post_receive(LENGTH), LENGTH, STATUS_OK);
    close_pair();
}

static void reference__is_shown_to_a_probe_at_once(void **state)
{
    (void)state;
    open_starved_pair(false);
    struct request *send = send_from(source, LENGTH);
    const struct pattern anything = { 0 };

    nodes[1].mq.failed_probe = &anything;
    make_pass(&nodes[1]);
    nodes[1].mq.failed_probe = NULL;
    assert_non_null(mq_find_unexpected(&nodes[1].mq, &anything));
    run_until_complete(send);
    expect_ended(&nodes[0], send, STATUS_OK);
    expect_message(post_receive(LENGTH), LENGTH, STATUS_OK);
    close_pair();
}

static void reference__is_not_used_for_a_send_that_counts_as_complete(void **state)
{
    (void)state;
    open_starved_pair(false);
    assert_int_equal(
        mq_send_copy(nodes[0].peer, (struct envelope){ .length = LENGTH }, source, KIND_TAGGED),
        STATUS_OK);
    assert_int_equal(mq_unsent_copies(nodes[0].peer), 0);
    expect_message(post_receive(LENGTH), LENGTH, STATUS_OK);
    close_pair();
}

static void pool__holds_a_ringful_of_short_messages_sent_between_passes(void **state)
{
    enum { MESSAGES = 200 };

    (void)state;
    open_pair(4, KASSIST_GET, false);
    expect_ended(&nodes[1], send_tagged(nodes[1].peer, (struct envelope){ 0 }, NULL, false, NULL),
                 STATUS_OK);
    for (unsigned i = 0; i < MESSAGES; i++) {
        expect_ended(&nodes[0], send_from(source, KIB), STATUS_OK);
        make_pass(&nodes[0]);
    }
    assert_in_range(writer()->blocks.shares[BLOCK_LARGE].held.count, 1,
                    2 * MESSAGES * KIB / SHM_BLOCK_BYTES);
    close_pair();
}

static void reference__that_cannot_be_read_goes_through_small_blocks(void **state)
{
    (void)state;
    open_starved_pair(false);
    ((struct shm_link *)nodes[1].peer->link)->process.pid = 0;
    for (unsigned round = 0; round < 2; round++) {
        struct request *receive = post_receive(LENGTH), *send = send_from(source, LENGTH);

        assert_int_equal(writer()->has_reference, !round);
        expect_message(receive, LENGTH, STATUS_OK);
        expect_ended(&nodes[0], send, STATUS_OK);
    }
    assert_int_not_equal(small_blocks_touched(), 0);
    close_pair();
}

static void reference__fails_once_its_sender_has_the_buffer_back(void **state)
{
    (void)state;
    open_starved_pair(true);
    struct request *receive = post_receive(LENGTH), *send = send_from(source, LENGTH);

    nodes[0].peer->ops->reset(nodes[0].peer);
    expect_ended(&nodes[0], send, STATUS_UNREACHABLE);
    run_until_complete(receive);
    expect_ended(&nodes[1], receive, STATUS_UNREACHABLE);
    close_pair();
}

static void send_eight_bytes(void)
{
    expect_ended(&nodes[0], send_from(source, 8), STATUS_OK);
}

static void ring__stays_narrow_in_a_crowd_until_it_fills(void **state)
{
    (void)state;
    open_pair(2, KASSIST_GET, false);
    writer()->shm->wide_rings = SHM_MAX_LINKS;
    for (unsigned i = 0; i < SHM_SLOTS; i++) {
        send_eight_bytes();
        expect_message(post_receive(8), 8, STATUS_OK);
    }
    assert_false(slots_are_wide(writer()->out_slots));
    for (unsigned i = 0; i < SHM_SLOTS; i++)
        send_eight_bytes();
    assert_true(slots_are_wide(writer()->out_slots));
    for (unsigned i = 0; i < SHM_SLOTS; i++)
        expect_message(post_receive(8), 8, STATUS_OK);
    close_pair();
}

static void ring__counts_what_is_unread_on_both_sides_of_its_widening(void **state)
{
    enum { MESSAGES = 5 * SHM_NARROW_SLOTS };

    (void)state;
    open_pair(3, KASSIST_GET, true);
    for (unsigned i = 0; i < MESSAGES; i++)
        expect_ended(&nodes[0], send_from(source, i % 2 ? 8 : 100), STATUS_OK);
    nodes[1].peer->ops->reset(nodes[1].peer);
    assert_int_equal(mq_undelivered(nodes[0].peer).messages, MESSAGES);
    close_pair();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reference__takes_no_block_and_honours_the_receive_length),
        cmocka_unit_test(reference__completes_with_no_receive_posted),
        cmocka_unit_test(reference__is_read_before_its_reader_sleeps),
        cmocka_unit_test(reference__is_shown_to_a_probe_at_once),
        cmocka_unit_test(reference__is_not_used_for_a_send_that_counts_as_complete),
        cmocka_unit_test(pool__holds_a_ringful_of_short_messages_sent_between_passes),
        cmocka_unit_test(reference__that_cannot_be_read_goes_through_small_blocks),
        cmocka_unit_test(reference__fails_once_its_sender_has_the_buffer_back),
        cmocka_unit_test(ring__stays_narrow_in_a_crowd_until_it_fills),
        cmocka_unit_test(ring__counts_what_is_unread_on_both_sides_of_its_widening),
    };

    return cmocka_run_group_tests(tests, fill_source, NULL);
}
