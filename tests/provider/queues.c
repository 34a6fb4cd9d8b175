/* Completion queues: formats, waiting, and selective completion. */
#include "rig.h"

#include <poll.h>
#include <pthread.h>
#include <unistd.h>

enum { TAG = 9 };

static void check_format(enum fi_cq_format format, size_t size)
{
    struct fi_cq_tagged_entry entries[3];

    pair_open((struct wishes){ .format = format });
    memset(entries, UNTOUCHED, sizeof(entries));
    for (unsigned i = 0; i < 2; i++) {
        OK(receive_with(receiver, landed, KIB, TAG, CONTEXT(i + 1), 0));
        OK(fi_tinjectdata(sender->ep, sent, SHORT + i, 5 + i, sender->peer, TAG));
    }
    for (size_t count = 0; count < 2;) {
        ssize_t read = fi_cq_sread(receiver->rx, (uint8_t *)entries + count * size, 2 - count, NULL,
                                   DEADLINE_MS);

        assert_in_range(read, 1, 2 - count);
        count += read;
    }
    for (unsigned i = 0; i < 2; i++) {
        struct fi_cq_tagged_entry expected = {
            CONTEXT(i + 1), FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, SHORT + i, landed, 5 + i, TAG
        };

        assert_memory_equal((uint8_t *)entries + i * size, &expected, size);
    }
    expect_untouched((uint8_t *)entries + 2 * size, sizeof(entries) - 2 * size);
}

TEST(cq__fills_each_format_and_no_more)
{
    check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
    check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
    check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
    check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

TEST(cq__keeps_an_error_in_its_place_and_explains_it)
{
    struct fi_cq_tagged_entry entries[4];
    struct fi_cq_err_entry error = { 0 };
    char text[80];

    pair_connect();
    for (unsigned i = 0; i < 3; i++)
        OK(fi_tinject(sender->ep, sent, SHORT, sender->peer, TAG));
    pair_flush();
    for (unsigned i = 0; i < 3; i++)
        OK(receive_with(receiver, landed, i == 1 ? 1 : SHORT, TAG, CONTEXT(i), 0));
    EQUAL(fi_cq_read(receiver->rx, entries, 4), 1);
    EQUAL(fi_cq_read(receiver->rx, entries, 4), -FI_EAVAIL);
    EQUAL(fi_cq_sread(receiver->rx, entries, 4, NULL, DEADLINE_MS), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(receiver->rx, &error, 0), 1);
    assert_ptr_equal(error.op_context, CONTEXT(1));
    assert_ptr_equal(fi_cq_strerror(receiver->rx, error.prov_errno, NULL, text, sizeof(text)),
                     text);
    assert_true(strlen(text) > 5);
    EQUAL(fi_cq_readerr(receiver->rx, &error, 0), -FI_EAGAIN);
    EQUAL(fi_cq_read(receiver->rx, entries, 4), 1);
    assert_ptr_equal(entries[0].op_context, CONTEXT(2));
}

TEST(cq__serves_both_sides_of_two_endpoints)
{
    struct fid_ep *second;
    unsigned seen = 0;

    sender = node_open((struct wishes){ 0 });
    OK(fi_endpoint(sender->domain, sender->info, &second, NULL));
    rig_adopt(&second->fid);
    OK(fi_ep_bind(second, &sender->av->fid, 0));
    OK(fi_ep_bind(second, &sender->rx->fid, FI_TRANSMIT | FI_RECV));
    OK(fi_enable(second));
    fi_addr_t first = node_insert(sender, name_of(sender->ep));
    fi_addr_t itself = node_insert(sender, name_of(second));

    OK(fi_recv(sender->ep, landed, LARGE, NULL, FI_ADDR_UNSPEC, CONTEXT(1)));
    OK(fi_recv(second, landed + LARGE + 1, SHORT, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    OK(fi_send(second, sent, LARGE, NULL, first, CONTEXT(4)));
    OK(fi_send(second, sent, SHORT, NULL, itself, CONTEXT(8)));
    for (unsigned i = 0; i < 4; i++)
        seen += (uintptr_t)next_event(sender->rx).entry.op_context;
    EQUAL(seen, 15);
    expect_bytes(landed, sent, LARGE);
    expect_bytes(landed + LARGE + 1, sent, SHORT);
}

TEST(sread__waits_for_its_timeout)
{
    struct fi_cq_tagged_entry entry;

    pair_open((struct wishes){ 0 });
    EQUAL(fi_cq_sread(receiver->rx, &entry, 1, NULL, 0), -FI_EAGAIN);
    uint64_t start = now_ms();

    EQUAL(fi_cq_sread(receiver->rx, &entry, 1, NULL, 30), -FI_EAGAIN);
    assert_true(now_ms() - start >= 30);
}

/* The pauses make it likely that the reader is asleep.  It must wake either way. */
static void *send_later(void *length)
{
    usleep(10000);
    return (void *)fi_tsend(sender->ep, sent, (uintptr_t)length, NULL, sender->peer, TAG, NULL);
}

static void *signal_later(void *cq)
{
    usleep(10000);
    return (void *)(intptr_t)fi_cq_signal(cq);
}

static void join(pthread_t thread)
{
    void *result;

    OK(pthread_join(thread, &result));
    assert_null(result);
}

TEST(sread__wakes_for_a_message_and_for_a_send)
{
    pair_open((struct wishes){ 0 });
    for (size_t length = SHORT; length <= LARGE; length += LARGE - SHORT) {
        struct fi_cq_tagged_entry entry;
        fi_addr_t source;
        pthread_t thread;

        OK(receive_with(receiver, landed, LARGE, TAG, NULL, 0));
        OK(pthread_create(&thread, NULL, send_later, CONTEXT(length)));
        EQUAL(fi_cq_sreadfrom(receiver->rx, &entry, 1, &source, NULL, -1), 1);
        EQUAL(source, receiver->peer);
        expect_bytes(landed, sent, length);
        EQUAL(fi_cq_sread(sender->tx, &entry, 1, NULL, -1), 1);
        join(thread);
    }
}

TEST(sread__ends_once_for_each_signal)
{
    struct fi_cq_tagged_entry entry;
    pthread_t thread;

    pair_open((struct wishes){ 0 });
    OK(pthread_create(&thread, NULL, signal_later, receiver->rx));
    EQUAL(fi_cq_sread(receiver->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
    join(thread);
    uint64_t start = now_ms();

    EQUAL(fi_cq_sread(receiver->rx, &entry, 1, NULL, 20), -FI_EAGAIN);
    assert_true(now_ms() - start >= 20);
}

static bool becomes_readable(struct fid_cq *cq, int timeout)
{
    struct pollfd watched = { .events = POLLIN };

    OK(fi_control(&cq->fid, FI_GETWAIT, &watched.fd));
    return poll(&watched, 1, timeout) == 1;
}

static int try_wait(struct node *node, struct fid_cq *cq)
{
    return fi_trywait(node->fabric, &(struct fid *){ &cq->fid }, 1);
}

TEST(descriptor__is_readable_only_while_there_is_news)
{
    pair_open((struct wishes){ .wait = FI_WAIT_FD });
    for (size_t i = 0; i < COUNT_OF(lengths); i += 4) {
        OK(receive_with(receiver, landed, LARGE, TAG, NULL, 0));
        OK(try_wait(receiver, receiver->rx));
        OK(try_wait(sender, sender->tx));
        assert_false(becomes_readable(receiver->rx, 0));
        OK(send_with(sender, sent, lengths[i], TAG, NULL, FI_DELIVERY_COMPLETE));
        assert_true(becomes_readable(receiver->rx, DEADLINE_MS));
        assert_true(becomes_readable(sender->tx, DEADLINE_MS));
        EQUAL(try_wait(receiver, receiver->rx), -FI_EAGAIN);
        expect_done(receiver->rx, NULL);
        expect_done(sender->tx, NULL);
        expect_bytes(landed, sent, lengths[i]);
    }
    OK(fi_cq_signal(receiver->rx));
    assert_true(becomes_readable(receiver->rx, 0));
    EQUAL(try_wait(receiver, receiver->rx), -FI_EAGAIN);
    OK(try_wait(receiver, receiver->rx));
    assert_false(becomes_readable(receiver->rx, 0));
}

TEST(selective__reports_what_asks_for_it_and_errors)
{
    pair_open((struct wishes){ .is_selective = true });
    uint64_t key = fi_mr_key(node_register(receiver, landed + KIB, KIB, REMOTE_ACCESS));

    OK(fi_trecv(receiver->ep, landed, SHORT, NULL, receiver->peer, TAG, 0, CONTEXT(1)));
    OK(receive_with(receiver, NULL, 0, TAG, CONTEXT(2), 0));
    OK(receive_with(receiver, NULL, 0, TAG, CONTEXT(3), FI_COMPLETION));
    OK(fi_tsend(sender->ep, sent, SHORT, NULL, sender->peer, TAG, CONTEXT(1)));
    OK(send_with(sender, sent, 1, TAG, CONTEXT(2), 0));
    OK(send_with(sender, NULL, 0, TAG, CONTEXT(3), FI_COMPLETION));
    expect_error(receiver->rx, CONTEXT(2), FI_ETRUNC);
    expect_done(receiver->rx, CONTEXT(3));
    expect_done(sender->tx, CONTEXT(3));
    OK(write_with(sender, sent, SHORT, 0, key, CONTEXT(4), 0));
    OK(write_with(sender, sent, SHORT, 0, key + 1, CONTEXT(5), 0));
    OK(write_with(sender, sent, 1, 0, key, CONTEXT(6), FI_COMPLETION));
    expect_error(sender->tx, CONTEXT(5), FI_EKEYREJECTED);
    expect_done(sender->tx, CONTEXT(6));
    expect_nothing(sender->tx);
    expect_bytes(landed, sent, SHORT);
    expect_bytes(landed + KIB, sent, SHORT);
}

TEST(selective__follows_the_endpoints_flags)
{
    uint64_t flags = FI_TRANSMIT;

    pair_open((struct wishes){ .is_selective = true, .transmit_flags = FI_COMPLETION });
    OK(fi_tsend(sender->ep, sent, SHORT, NULL, sender->peer, TAG, CONTEXT(1)));
    expect_done(sender->tx, CONTEXT(1));
    OK(fi_control(&sender->ep->fid, FI_GETOPSFLAG, &flags));
    assert_true(flags & FI_COMPLETION);
    OK(fi_control(&sender->ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT }));
    OK(fi_tsend(sender->ep, sent, SHORT, NULL, sender->peer, TAG, CONTEXT(2)));
    pair_flush();
    expect_nothing(sender->tx);
}

GROUP(queues, CASE(cq__fills_each_format_and_no_more),
      CASE(cq__keeps_an_error_in_its_place_and_explains_it),
      CASE(cq__serves_both_sides_of_two_endpoints), CASE(sread__waits_for_its_timeout),
      CASE(sread__wakes_for_a_message_and_for_a_send), CASE(sread__ends_once_for_each_signal),
      CASE(descriptor__is_readable_only_while_there_is_news),
      CASE(selective__reports_what_asks_for_it_and_errors),
      CASE(selective__follows_the_endpoints_flags))
