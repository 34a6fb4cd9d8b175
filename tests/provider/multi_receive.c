/* Receives that take many messages. */
#include "rig.h"

static void post_buffer(uint8_t *buffer, size_t room)
{
    struct iovec part = { buffer, room };

    OK(fi_recvmsg(receiver->ep, &(struct fi_msg){ &part, NULL, 1, FI_ADDR_UNSPEC, buffer, 0 },
                  FI_MULTI_RECV));
}

static void set_least_room(size_t least)
{
    size_t read_back = 0;

    OK(fi_setopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least,
                 sizeof(least)));
    OK(fi_getopt(&receiver->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &read_back,
                 &(size_t){ sizeof(read_back) }));
    EQUAL(read_back, least);
}

static void expect_part(const uint8_t *buffer, size_t offset, size_t length, uint64_t released)
{
    struct event event = expect_done(receiver->rx, buffer);

    EQUAL(event.entry.flags, FI_RECV | FI_MSG | released);
    assert_ptr_equal(event.entry.buf, buffer + offset);
    EQUAL(event.entry.len, length);
    EQUAL(event.source, receiver->peer);
}

/* Long messages may end after later ones, and whichever is last gives the buffer back. */
static void fill_one_buffer(unsigned waiting)
{
    size_t offsets[COUNT_OF(lengths) + 1] = { 0 }, count = COUNT_OF(lengths);
    unsigned seen = 0;

    for (size_t i = 0; i < count; i++)
        offsets[i + 1] = offsets[i] + lengths[i * 5 % count];
    for (size_t i = 0; i <= count; i++) {
        if (i == waiting) {
            pair_flush();
            post_buffer(landed, offsets[count] + 10);
        }
        if (i < count)
            OK(fi_senddata(sender->ep, sent + offsets[i], offsets[i + 1] - offsets[i], NULL, i,
                           sender->peer, NULL));
    }
    for (size_t left = count; left--;) {
        struct fi_cq_err_entry entry = expect_done(receiver->rx, landed).entry;

        assert_true(entry.data < count);
        EQUAL(entry.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA | (left ? 0 : FI_MULTI_RECV));
        assert_ptr_equal(entry.buf, landed + offsets[entry.data]);
        EQUAL(entry.len, offsets[entry.data + 1] - offsets[entry.data]);
        seen |= 1U << entry.data;
    }
    EQUAL(seen, (1U << count) - 1);
    expect_bytes(landed, sent, offsets[count]);
    expect_many_done(sender->tx, count);
}

TEST(multi_receive__packs_messages_that_wait_and_that_come)
{
    pair_open((struct wishes){ 0 });
    fill_one_buffer(0);
    fill_one_buffer(6);
    fill_one_buffer(COUNT_OF(lengths));
}

TEST(multi_receive__ends_below_the_least_room_and_not_at_it)
{
    pair_connect();
    set_least_room(SHORT);
    post_buffer(landed, 3 * SHORT);
    post_buffer(landed + KIB, 3 * SHORT);
    for (unsigned i = 0; i < 4; i++)
        OK(fi_inject(sender->ep, sent + i * SHORT, i == 2 ? 1 : SHORT, sender->peer));
    expect_part(landed, 0, SHORT, 0);
    expect_part(landed, SHORT, SHORT, 0);
    expect_part(landed, 2 * SHORT, 1, FI_MULTI_RECV);
    expect_part(landed + KIB, 0, SHORT, 0);
    expect_bytes(landed, sent, 2 * SHORT + 1);
    expect_bytes(landed + KIB, sent + 3 * SHORT, SHORT);
}

TEST(multi_receive__leaves_a_message_that_does_not_fit_to_the_next_buffer)
{
    pair_connect();
    post_buffer(landed, 3 * SHORT);
    OK(fi_inject(sender->ep, sent, SHORT, sender->peer));
    expect_part(landed, 0, SHORT, 0);
    OK(fi_inject(sender->ep, sent, 3 * SHORT, sender->peer));
    EQUAL(expect_done(receiver->rx, landed).entry.flags, FI_MULTI_RECV);
    post_buffer(landed + KIB, 3 * SHORT);
    expect_part(landed + KIB, 0, 3 * SHORT, FI_MULTI_RECV);
    expect_bytes(landed, sent, SHORT);
    expect_bytes(landed + KIB, sent, 3 * SHORT);
}

TEST(multi_receive__truncates_what_is_longer_than_the_whole_buffer)
{
    pair_connect();
    post_buffer(landed, SHORT);
    OK(fi_inject(sender->ep, sent, KIB, sender->peer));
    struct event event = expect_error(receiver->rx, landed, FI_ETRUNC);

    EQUAL(event.entry.flags, FI_RECV | FI_MSG | FI_MULTI_RECV);
    EQUAL(event.entry.olen, KIB - SHORT);
    expect_bytes(landed, sent, SHORT);
}

TEST(multi_receive__by_the_endpoints_flags_can_be_cancelled)
{
    pair_open((struct wishes){ .receive_flags = FI_MULTI_RECV });
    OK(fi_recv(receiver->ep, landed, KIB, NULL, receiver->peer, landed));
    OK(fi_inject(sender->ep, sent, SHORT, sender->peer));
    expect_part(landed, 0, SHORT, 0);
    OK(fi_cancel(&receiver->ep->fid, landed));
    assert_true(expect_error(receiver->rx, landed, FI_ECANCELED).entry.flags & FI_MULTI_RECV);
    OK(fi_inject(sender->ep, sent, SHORT, sender->peer));
    pair_flush();
    expect_bytes(landed, sent, SHORT);
}

TEST(multi_receive__takes_no_bytes_of_one_sided_operations)
{
    static uint8_t buffer[2 * LARGE];

    pair_connect();
    uint64_t key = fi_mr_key(node_register(receiver, landed, ROOM, REMOTE_ACCESS));

    post_buffer(buffer, sizeof(buffer));
    for (size_t length = MEDIUM; length <= LARGE; length += LARGE - MEDIUM) {
        OK(write_with(sender, sent, length, 0, key, NULL, 0));
        expect_done(sender->tx, NULL);
        expect_bytes(landed, sent, length);
    }
    expect_nothing(receiver->rx);
    expect_untouched(buffer, sizeof(buffer));
}

GROUP(multi_receive, CASE(multi_receive__packs_messages_that_wait_and_that_come),
      CASE(multi_receive__ends_below_the_least_room_and_not_at_it),
      CASE(multi_receive__leaves_a_message_that_does_not_fit_to_the_next_buffer),
      CASE(multi_receive__truncates_what_is_longer_than_the_whole_buffer),
      CASE(multi_receive__by_the_endpoints_flags_can_be_cancelled),
      CASE(multi_receive__takes_no_bytes_of_one_sided_operations))
