/* The shared memory transport: order, wake-ups, levels of completion, and the end of a link. */
#include "support/shm_rig.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void shm__delivers_in_order_under_any_schedule(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 4; variant++) {
        open_pair(variant, variant & 1 ? KASSIST_GET : KASSIST_NONE, false);
        run_traffic(STEPS, variant & 2);
        settle();
        assert_true(nodes[0].delivered > IN_FLIGHT);
        assert_int_equal(nodes[0].delivered, nodes[1].sent);
        assert_int_equal(nodes[1].delivered, nodes[0].sent);
        close_pair();
    }
}

static void shm__a_reset_at_any_point_fails_requests_and_corrupts_none(void **state)
{
    unsigned delivered = 0, failed = 0;

    (void)state;
    open_pair(2, KASSIST_GET, true);
    for (unsigned round = 0; round < 80; round++) {
        struct peer *peer = nodes[round % 2].peer;

        run_traffic(below(200), round >= 40);
        peer->ops->reset(peer);
        reap(&nodes[round % 2]);
        while (nodes[!(round % 2)].peer->state == PEER_UP)
            assert_true(shm_progress(nodes[!(round % 2)].shm));
        settle();
        for (unsigned i = 0; i < 2; i++) {
            delivered += nodes[i].delivered;
            failed += nodes[i].failed;
            nodes[i].sent = nodes[i].posted = 1000 * round;
        }
        connect_nodes();
    }
    assert_true(delivered && failed);
    close_pair();
}

/* The receiver finds an offer and BREAK together, so its answer comes with the end of the link. */
static void shm__a_break_that_both_agree_on_drops_no_completed_send(void **state)
{
    enum { LENGTH = 2 * EAGER_LIMIT };

    (void)state;
    open_pair(3, KASSIST_NONE, true);
    for (unsigned round = 0; round < 200; round++) {
        void *buffer = calloc(LENGTH, 1);

        receive_tagged(&nodes[1].mq, (struct pattern){ .source = nodes[1].peer }, malloc(LENGTH),
                       LENGTH, NULL);
        send_tagged(nodes[0].peer, (struct envelope){ .length = LENGTH }, buffer, false, buffer);
        mq_begin_breaking(nodes[0].peer);
        mq_progress(&nodes[0].mq, false);
        while (nodes[0].peer->state == PEER_UP || nodes[1].peer->state == PEER_UP) {
            struct node *node = &nodes[below(2)];

            if (below(2))
                shm_progress(node->shm);
            else
                mq_progress(&node->mq, false);
        }
        assert_int_equal(nodes[0].mq.drops, 0);
        reap(&nodes[0]);
        struct request *receive = request_at(list_pop(&nodes[1].mq.completed));

        free(receive->msg.buffer);
        mq_free_request(receive);
        connect_nodes();
    }
    close_pair();
}

static bool is_readable(int fd)
{
    struct pollfd polled = { .fd = fd, .events = POLLIN };

    fd_wait(&polled, 1, 0);
    return polled.revents;
}

static int fall_asleep(struct node *node)
{
    struct pollfd wakeup;
    unsigned count = 0;

    while (shm_progress(node->shm))
        reap(node);
    shm_prepare_sleep(node->shm, &wakeup, &count);
    assert_int_equal(count, 1);
    assert_int_equal(shm_progress(node->shm), 0);
    assert_false(is_readable(wakeup.fd));
    return wakeup.fd;
}

static void send_empty(struct node *node)
{
    void *buffer = malloc(1);

    send_tagged(node->peer, (struct envelope){ 0 }, buffer, false, buffer);
    node->sending++;
}

static void shm__wakes_a_sleeper_for_messages_for_room_and_for_the_end(void **state)
{
    struct node *writer = &nodes[0], *reader = &nodes[1];

    (void)state;
    open_pair(3, KASSIST_GET, true);
    int wakeup_fd = fall_asleep(reader);

    do {
        send_empty(writer);
        reap(writer);
    } while (!writer->sending);
    assert_true(is_readable(wakeup_fd));

    wakeup_fd = fall_asleep(writer);
    shm_progress(reader->shm);
    assert_true(is_readable(wakeup_fd));

    wakeup_fd = fall_asleep(writer);
    reader->peer->ops->reset(reader->peer);
    assert_true(is_readable(wakeup_fd));
    reap(writer);
    close_pair();
}

static void shm__wakes_a_sleeper_though_wakeups_to_stopped_peers_fill_the_socket(void **state)
{
    enum { STOPPED = 8 };
    static struct node stopped[STOPPED];
    struct sockaddr_un address;
    int least = 1;

    (void)state;
    open_pair(4, KASSIST_GET, true);
    int writers_fd = shm_of(nodes[0].shm)->wakeup_fd, wakeup_fd = fall_asleep(&nodes[1]);
    bool is_full = false;

    assert_int_equal(setsockopt(writers_fd, SOL_SOCKET, SO_SNDBUF, &least, sizeof(least)), 0);
    for (unsigned i = 0; i < STOPPED; i++) {
        open_node(&stopped[i], KASSIST_GET);
        socklen_t length = shm_address(stopped[i].mq.host.epid, SHM_WAKEUP, &address);

        for (unsigned sent = 0; sent < 2; sent++)
            is_full = sendto(writers_fd, "", 1, 0, (struct sockaddr *)&address, length) < 0;
    }
    assert_true(is_full);
    send_empty(&nodes[0]);
    assert_true(is_readable(wakeup_fd));
    reap(&nodes[0]);
    for (unsigned i = 0; i < STOPPED; i++)
        close_node(&stopped[i]);
    close_pair();
}

/* Starts a transfer whose sender sends no chunks, and returns whether its receiver pulls it. */
static bool is_pulled(void)
{
    static uint8_t buffer[LONGEST];
    struct request *receive =
        receive_tagged(&nodes[1].mq, (struct pattern){ 0 }, buffer, LONGEST, NULL);
    struct request *send =
        send_tagged(nodes[0].peer, (struct envelope){ .length = LONGEST }, source, false, NULL);
    const struct shm_link *link = nodes[1].peer->link;

    while (receive->state != REQUEST_COMPLETE && link->process.pid)
        shm_progress(nodes[1].shm);
    bool was_pulled = receive->state == REQUEST_COMPLETE;

    assert_true(was_pulled || !request_moved(receive));
    while (receive->state != REQUEST_COMPLETE || send->state != REQUEST_COMPLETE) {
        make_pass(&nodes[0]);
        make_pass(&nodes[1]);
    }
    assert_memory_equal(buffer, source, LONGEST);
    for (unsigned i = 0; i < 2; i++)
        mq_free_request(request_at(list_pop(&nodes[i].mq.completed)));
    return was_pulled;
}

static void shm__a_send_to_be_delivered_waits_for_its_last_chunk_to_be_read(void **state)
{
    static uint8_t buffer[EAGER_LIMIT];

    (void)state;
    open_pair(8, KASSIST_NONE, false);
    for (enum completion_level level = LEVEL_MATCHED; level <= LEVEL_DELIVERED; level++) {
        struct request *receive =
            receive_tagged(&nodes[1].mq, (struct pattern){ 0 }, buffer, sizeof(buffer), NULL);
        struct request *send = mq_isend(&(struct outgoing){ nodes[0].peer, .level = level },
                                        (struct buffer){ source, sizeof(buffer), NULL });

        make_pass(&nodes[1]);
        for (unsigned passes = 0; passes < 10; passes++)
            make_pass(&nodes[0]);
        assert_int_equal(send->state, level == LEVEL_DELIVERED ? REQUEST_MOVING : REQUEST_COMPLETE);
        while (receive->state != REQUEST_COMPLETE)
            make_pass(&nodes[1]);
        make_pass(&nodes[0]);
        assert_int_equal(send->state, REQUEST_COMPLETE);
        assert_memory_equal(buffer, source, sizeof(buffer));
        for (unsigned i = 0; i < 2; i++)
            mq_free_request(request_at(list_pop(&nodes[i].mq.completed)));
    }
    close_pair();
}

static struct request *send_to_arrive(uint32_t length)
{
    return mq_isend(&(struct outgoing){ nodes[0].peer, .level = LEVEL_ARRIVED },
                    (struct buffer){ source, length, NULL });
}

/* The shortest come in a burst, so that some share a slot. */
static void shm__a_send_to_arrive_waits_to_be_read_but_not_to_be_matched(void **state)
{
    static const uint32_t lengths[] = { 0, 8, 16, 17, 48, 49, 9 * KIB, EAGER_LIMIT };
    static uint8_t buffer[EAGER_LIMIT];

    (void)state;
    open_pair(9, KASSIST_NONE, false);
    for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
        struct request *sends[SHM_SLOTS / 8];
        unsigned count = lengths[i] <= 16 ? ARRAY_SIZE(sends) - 1 : 1;

        for (unsigned n = 0; n < count; n++)
            sends[n] = send_to_arrive(lengths[i]);
        for (unsigned passes = 0; passes < 10; passes++)
            make_pass(&nodes[0]);
        assert_true(list_is_empty(&nodes[0].mq.completed));
        for (unsigned passes = 0; passes < 10; passes++)
            make_pass(&nodes[1]);
        make_pass(&nodes[0]);
        for (unsigned n = 0; n < count; n++) {
            expect_ended(&nodes[0], sends[n], STATUS_OK);
            expect_ended(
                &nodes[1],
                receive_tagged(&nodes[1].mq, (struct pattern){ 0 }, buffer, sizeof(buffer), NULL),
                STATUS_OK);
            assert_int_equal(memcmp(buffer, source, lengths[i]), 0);
        }
    }
    close_pair();
}

static void shm__a_send_to_arrive_wakes_its_sleeping_sender(void **state)
{
    (void)state;
    open_pair(10, KASSIST_NONE, false);
    struct request *send = send_to_arrive(8);
    int wakeup_fd = fall_asleep(&nodes[0]);

    make_pass(&nodes[1]);
    assert_true(is_readable(wakeup_fd));
    make_pass(&nodes[0]);
    expect_ended(&nodes[0], send, STATUS_OK);
    close_pair();
}

static void shm__a_send_to_arrive_fails_with_its_link_unless_it_was_read(void **state)
{
    (void)state;
    open_pair(11, KASSIST_NONE, true);
    struct request *read = send_to_arrive(8);

    make_pass(&nodes[1]);
    struct request *unread = send_to_arrive(8);

    nodes[0].peer->ops->reset(nodes[0].peer);
    expect_ended(&nodes[0], read, STATUS_OK);
    expect_ended(&nodes[0], unread, STATUS_UNREACHABLE);
    close_pair();
}

/* Its reader takes that one message and leaves, as in MPI_Finalize. */
static void shm__a_send_to_arrive_succeeds_once_read_whatever_came_before(void **state)
{
    (void)state;
    for (unsigned before = 0; before < 4; before++) {
        open_pair(12, KASSIST_NONE, true);
        for (unsigned i = 0; i < before; i++)
            send_empty(&nodes[0]);
        reap(&nodes[0]);
        make_pass(&nodes[1]);
        struct request *receive = receive_tagged(
            &nodes[1].mq, (struct pattern){ .low = 1, .low_mask = 1 }, NULL, 0, NULL);
        struct request *send = mq_isend(
            &(struct outgoing){ nodes[0].peer, 1, .level = LEVEL_ARRIVED }, (struct buffer){ 0 });

        while (receive->state != REQUEST_COMPLETE)
            assert_true(link_read_one(nodes[1].peer->link));
        expect_ended(&nodes[1], receive, STATUS_OK);
        nodes[1].peer->ops->reset(nodes[1].peer);
        while (nodes[0].peer->state == PEER_UP)
            shm_progress(nodes[0].shm);
        expect_ended(&nodes[0], send, STATUS_OK);
        close_pair();
    }
}

/* The child has the sender's addresses, and other data there. */
static void shm__pulls_from_no_process_but_the_peer(void **state)
{
    int ends[2];

    (void)state;
    need_pulling();
    open_pair(5, KASSIST_GET, false);
    close_pair();
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();

    if (!child) {
        close(ends[1]);
        _exit(read(ends[0], source, 1) != 0);
    }
    fill_source(NULL);
    open_pair(6, KASSIST_GET, false);
    assert_true(is_pulled());
    struct shm_link *link = nodes[1].peer->link;

    link->process.pid = child;
    link->process.is_verified = false;
    assert_false(is_pulled());
    close(ends[0]);
    close(ends[1]);
    assert_int_equal(waitpid(child, NULL, 0), child);
    close_pair();
}

struct invalid_slot {
    unsigned type;
    uint32_t bytes, pool_offset, id;
    uint64_t length, offset;
};

/* Node 1 is fetching its first transfer, and has a receive for anything. */
static void write_invalid_slot(struct invalid_slot invalid)
{
    static uint8_t buffer[LONGEST];

    open_pair(7, KASSIST_NONE, true);
    struct request *receives[] = {
        receive_tagged(&nodes[1].mq, (struct pattern){ 0 }, buffer, LONGEST, NULL),
        receive_tagged(&nodes[1].mq, (struct pattern){ .source = nodes[1].peer }, buffer, LONGEST,
                       NULL),
    };
    struct shm_link *link = nodes[0].peer->link;

    send_tagged(nodes[0].peer, (struct envelope){ .length = LONGEST }, source, false, NULL);
    struct shm_slot *slot = next_slot(link);

    slot->pool_offset = invalid.pool_offset;
    slot->length = invalid.length;
    slot->id = invalid.id;
    slot->offset = invalid.offset;
    publish_slot(link, slot, invalid.type, invalid.bytes);
    for (unsigned passes = 0; passes < 3; passes++)
        shm_progress(nodes[1].shm);
    assert_int_equal(nodes[1].peer->loss, LOSS_RULES);
    for (unsigned i = 0; i < 2; i++)
        assert_int_equal(receives[i]->msg.status, STATUS_UNREACHABLE);
    while (nodes[0].peer->state == PEER_UP)
        shm_progress(nodes[0].shm);
    for (unsigned i = 0; i < 2; i++) {
        while (!list_is_empty(&nodes[i].mq.completed))
            mq_free_request(request_at(list_pop(&nodes[i].mq.completed)));
    }
    close_pair();
}

static void shm__an_invalid_slot_ends_the_link(void **state)
{
    enum { POOL = SHM_MOST_BLOCKS * SHM_BLOCK_BYTES };
    static const struct invalid_slot slots[] = {
        { SLOT_INLINE, .bytes = SHM_INLINE_BYTES + 1 },
        { SLOT_INLINE | KIND_ACTIVE << SLOT_KIND_SHIFT, .bytes = UINT16_MAX },
        { SLOT_SHORT, .bytes = 100, .pool_offset = POOL - 99 },
        { SLOT_SHORT | KIND_ACTIVE << SLOT_KIND_SHIFT, .bytes = 100,
          .pool_offset = UINT32_MAX - 10 },
        { SLOT_EAGER, .bytes = 100, .pool_offset = POOL, .length = 100 },
        { SLOT_EAGER, .bytes = 100, .length = 99 },
        { SLOT_EAGER, .bytes = 100, .length = (UINT64_C(1) << 32) + 100 },
        { SLOT_MORE, .bytes = 100 },
        { SLOT_SPREAD, .bytes = SHM_SPREAD_BYTES + 1 },
        { SLOT_REFERENCE, .length = 8 },
        { SLOT_REFERENCE, .length = (UINT64_C(1) << 32) + 100 },
        { SLOT_GPU_OFFER, .pool_offset = POOL - 1 },
        { SLOT_ACCEPT, .id = 1 },
        { SLOT_CHUNK, .bytes = 100, .pool_offset = POOL },
        { SLOT_CHUNK, .bytes = 100, .offset = 1 },
        { SLOT_CHUNK, .bytes = 100, .offset = UINT32_MAX },
        { SLOT_CHUNK, .bytes = 100, .offset = UINT64_MAX - 10 },
        { SLOT_CHUNK, .bytes = 100, .id = 1 },
        { SLOT_TYPE_MASK, .bytes = 0 },
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(slots); i++)
        write_invalid_slot(slots[i]);
}

static void shm__a_peer_that_answers_our_close_has_not_broken_the_link(void **state)
{
    (void)state;
    open_pair(8, KASSIST_NONE, false);
    nodes[0].peer->pinned = true;
    nodes[0].shm->ops->thread_stopping(nodes[0].shm);
    shm_housekeep(nodes[1].shm, NEVER - SECOND);
    assert_int_equal(nodes[1].peer->loss, LOSS_CLOSED);
    nodes[0].shm->ops->close(nodes[0].shm);
    assert_int_equal(nodes[0].peer->loss, LOSS_LEAVING);
    mq_fini(&nodes[0].mq);
    close_node(&nodes[1]);
}

static void shm_is_local__stays_right_however_often_it_is_asked(void **state)
{
    enum { NEIGHBOURS = 64, QUESTIONS = 16 };
    static struct node neighbours[NEIGHBOURS];

    (void)state;
    open_node(&neighbours[0], KASSIST_GET);
    epid_t gone = neighbours[0].mq.host.epid;

    close_node(&neighbours[0]);
    for (unsigned i = 0; i < NEIGHBOURS; i++) {
        open_node(&neighbours[i], KASSIST_GET);
        for (unsigned question = 0; question < QUESTIONS; question++)
            assert_true(shm_is_local(NULL, neighbours[i].mq.host.epid));
    }
    assert_false(shm_is_local(NULL, gone));
    for (unsigned i = 0; i < NEIGHBOURS; i++)
        close_node(&neighbours[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shm__delivers_in_order_under_any_schedule),
        cmocka_unit_test(shm__a_reset_at_any_point_fails_requests_and_corrupts_none),
        cmocka_unit_test(shm__a_break_that_both_agree_on_drops_no_completed_send),
        cmocka_unit_test(shm__wakes_a_sleeper_for_messages_for_room_and_for_the_end),
        cmocka_unit_test(shm__wakes_a_sleeper_though_wakeups_to_stopped_peers_fill_the_socket),
        cmocka_unit_test(shm__pulls_from_no_process_but_the_peer),
        cmocka_unit_test(shm__an_invalid_slot_ends_the_link),
        cmocka_unit_test(shm__a_send_to_be_delivered_waits_for_its_last_chunk_to_be_read),
        cmocka_unit_test(shm__a_send_to_arrive_waits_to_be_read_but_not_to_be_matched),
        cmocka_unit_test(shm__a_send_to_arrive_wakes_its_sleeping_sender),
        cmocka_unit_test(shm__a_send_to_arrive_fails_with_its_link_unless_it_was_read),
        cmocka_unit_test(shm__a_send_to_arrive_succeeds_once_read_whatever_came_before),
        cmocka_unit_test(shm__a_peer_that_answers_our_close_has_not_broken_the_link),
        cmocka_unit_test(shm_is_local__stays_right_however_often_it_is_asked),
    };

    return cmocka_run_group_tests(tests, fill_source, NULL);
}
