/* Tagged and untagged messages. */
#include "rig.h"

#define TAG UINT64_C(0x8123456789abcdef)

enum { SEND = 1, RECEIVE };

static void post_send(uint64_t kind, size_t length)
{
    OK(kind == FI_TAGGED
           ? fi_tsend(sender->ep, sent, length, NULL, sender->peer, TAG, CONTEXT(SEND))
           : fi_send(sender->ep, sent, length, NULL, sender->peer, CONTEXT(SEND)));
}

static void post_receive(uint64_t kind, size_t room)
{
    OK(kind == FI_TAGGED
           ? fi_trecv(receiver->ep, landed, room, NULL, FI_ADDR_UNSPEC, TAG, 0, CONTEXT(RECEIVE))
           : fi_recv(receiver->ep, landed, room, NULL, FI_ADDR_UNSPEC, CONTEXT(RECEIVE)));
}

static void post_both(uint64_t kind, size_t length, size_t room, bool is_expected)
{
    if (is_expected)
        post_receive(kind, room);
    post_send(kind, length);
    if (!is_expected) {
        pair_flush();
        post_receive(kind, room);
    }
    EQUAL(expect_done(sender->tx, CONTEXT(SEND)).entry.flags, FI_SEND | kind);
}

static void transfer_each_length(uint64_t kind)
{
    pair_open((struct wishes){ 0 });
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        size_t length = lengths[i / 2];

        post_both(kind, length, LARGE, i % 2 == 0);
        struct event event = expect_done(receiver->rx, CONTEXT(RECEIVE));

        EQUAL(event.entry.flags, FI_RECV | kind);
        EQUAL(event.entry.len, length);
        EQUAL(event.entry.tag, kind == FI_TAGGED ? TAG : 0);
        EQUAL(event.source, receiver->peer);
        expect_bytes(landed, sent, length);
    }
}

TEST(tagged__of_each_length_arrives_expected_or_not)
{
    transfer_each_length(FI_TAGGED);
}

TEST(untagged__of_each_length_arrives_expected_or_not)
{
    transfer_each_length(FI_MSG);
}

TEST(truncation__fills_the_buffer_and_tells_the_rest)
{
    pair_connect();
    for (size_t i = 4; i < 4 * COUNT_OF(lengths); i++) {
        size_t length = lengths[i / 4], room = length / 2;
        uint64_t kind = i & 2 ? FI_TAGGED : FI_MSG;

        post_both(kind, length, room, i & 1);
        struct event event = expect_error(receiver->rx, CONTEXT(RECEIVE), FI_ETRUNC);

        EQUAL(event.entry.flags, FI_RECV | kind);
        EQUAL(event.entry.len, room);
        EQUAL(event.entry.olen, length - room);
        EQUAL(event.entry.tag, kind == FI_TAGGED ? TAG : 0);
        expect_bytes(landed, sent, room);
    }
}

TEST(tags__each_of_64_bits_selects_unless_ignored)
{
    pair_connect();
    for (unsigned bit = 0; bit < 64; bit++) {
        uint64_t mask = UINT64_C(1) << bit;

        OK(fi_trecv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG, ~mask, CONTEXT(1)));
        OK(fi_trecv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG, mask, CONTEXT(2)));
        POST(fi_tinject(sender->ep, NULL, 0, sender->peer, TAG ^ mask));
        EQUAL(expect_done(receiver->rx, CONTEXT(2)).entry.tag, TAG ^ mask);
        POST(fi_tinject(sender->ep, NULL, 0, sender->peer, TAG ^ ~mask));
        EQUAL(expect_done(receiver->rx, CONTEXT(1)).entry.tag, TAG ^ ~mask);
    }
}

TEST(kinds__never_match_each_other)
{
    pair_connect();
    OK(fi_trecv(receiver->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, CONTEXT(1)));
    OK(fi_inject(sender->ep, sent, 5, sender->peer));
    OK(fi_tinject(sender->ep, sent, 6, sender->peer, 0));
    OK(fi_tinject(sender->ep, sent, 7, sender->peer, 0));
    OK(fi_inject(sender->ep, sent, 8, sender->peer));
    EQUAL(expect_done(receiver->rx, CONTEXT(1)).entry.len, 6);
    for (size_t length = 5; length <= 8; length += 3) {
        post_receive(FI_MSG, SHORT);
        EQUAL(expect_done(receiver->rx, CONTEXT(RECEIVE)).entry.len, length);
    }
}

/* Each message has another way through the provider. */
static void send_in_turn(unsigned number, size_t length)
{
    static const uint64_t flags[] = { 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
                                      FI_MATCH_COMPLETE, FI_INJECT };
    struct iovec halves[] = { { sent + number, length / 2 },
                              { sent + number + length / 2, length - length / 2 } };

    if (number % 6 == 5)
        POST(fi_tsendv(sender->ep, halves, NULL, 2, sender->peer, number, NULL));
    else
        POST(send_with(sender, sent + number, length, number, NULL,
                       flags[number % 6] & ~(length > INJECT ? FI_INJECT : 0)));
}

TEST(order__holds_for_all_ways_of_sending_from_before_the_connect)
{
    enum { COUNT = 6 * COUNT_OF(lengths) };

    pair_open((struct wishes){ 0 });
    for (unsigned i = 0; i < COUNT; i++)
        send_in_turn(i, lengths[i / 6 * 5 % COUNT_OF(lengths)]);
    for (unsigned i = 0; i < COUNT; i++) {
        OK(fi_trecv(receiver->ep, landed, LARGE, NULL, receiver->peer, 0, UINT64_MAX, NULL));
        EQUAL(expect_done(receiver->rx, NULL).entry.tag, i);
        expect_bytes(landed, sent + i, lengths[i / 6 * 5 % COUNT_OF(lengths)]);
    }
    expect_many_done(sender->tx, COUNT);
}

static void send_data(uint64_t kind, size_t length, uint64_t data)
{
    struct fid_ep *ep = sender->ep;

    if (length == SHORT)
        OK(kind == FI_TAGGED ? fi_tinjectdata(ep, sent, length, data, sender->peer, TAG)
                             : fi_injectdata(ep, sent, length, data, sender->peer));
    else
        OK(kind == FI_TAGGED ? fi_tsenddata(ep, sent, length, NULL, data, sender->peer, TAG, NULL)
                             : fi_senddata(ep, sent, length, NULL, data, sender->peer, NULL));
}

static void transfer_data(uint64_t kind, size_t length, uint64_t data, bool is_expected)
{
    if (is_expected)
        post_receive(kind, LARGE);
    send_data(kind, length, data);
    if (!is_expected) {
        pair_flush();
        post_receive(kind, LARGE);
    }
    struct event event = expect_done(receiver->rx, CONTEXT(RECEIVE));

    EQUAL(event.entry.flags, FI_RECV | kind | FI_REMOTE_CQ_DATA);
    EQUAL(event.entry.data, data);
    expect_bytes(landed, sent, length);
    expect_many_done(sender->tx, length != SHORT);

    post_both(kind, length, LARGE, is_expected);
    EQUAL(expect_done(receiver->rx, CONTEXT(RECEIVE)).entry.flags, FI_RECV | kind);
    expect_bytes(landed, sent, length);
}

TEST(cq_data__of_any_value_is_told_from_none)
{
    static const uint64_t values[] = { NO_CQ_DATA, 0, 1, UINT32_MAX };
    static const size_t sizes[] = { SHORT, 8, MEDIUM, LARGE };

    pair_open((struct wishes){ 0 });
    for (unsigned i = 0; i < 64; i++)
        transfer_data(i & 1 ? FI_MSG : FI_TAGGED, sizes[i / 4 % 4], values[i / 16], !(i & 2));
}

TEST(inject__frees_its_buffer_at_once_and_makes_no_completion)
{
    static uint8_t buffer[INJECT];

    pair_open((struct wishes){ 0 });
    for (unsigned i = 0; i < 16; i++) {
        size_t length = lengths[(7 + i / 2) % 8];

        memcpy(buffer, sent + i, length);
        OK(i % 2 ? fi_inject(sender->ep, buffer, length, sender->peer)
                 : fi_tinject(sender->ep, buffer, length, sender->peer, TAG));
        memset(buffer, 0, length);
        post_receive(i % 2 ? FI_MSG : FI_TAGGED, LARGE);
        EQUAL(expect_done(receiver->rx, CONTEXT(RECEIVE)).entry.len, length);
        expect_bytes(landed, sent + i, length);
    }
    expect_nothing(sender->tx);
}

TEST(inject__as_a_flag_frees_its_buffer_and_still_completes)
{
    uint8_t buffer[SHORT];

    pair_open((struct wishes){ 0 });
    for (unsigned i = 0; i < 2; i++) {
        memcpy(buffer, sent, SHORT);
        OK(send_with(sender, buffer, SHORT, TAG, CONTEXT(SEND),
                     FI_INJECT | (i ? 0 : FI_MATCH_COMPLETE)));
        memset(buffer, 0, SHORT);
        post_receive(FI_TAGGED, SHORT);
        expect_done(receiver->rx, CONTEXT(RECEIVE));
        expect_done(sender->tx, CONTEXT(SEND));
        expect_bytes(landed, sent, SHORT);
    }
}

/* Eight parts go out, one of them empty, and three with gaps between them come in. */
static void transfer_vectors(uint64_t kind, size_t unit, size_t last_room)
{
    struct iovec from[8], into[] = { { landed, unit },
                                     { landed + 2 * unit, 3 * unit },
                                     { landed + 6 * unit, last_room } };
    size_t last = last_room < 3 * unit ? last_room : 3 * unit;

    for (unsigned i = 0; i < 8; i++)
        from[i] = (struct iovec){ sent + (i - (i > 3)) * unit, i == 3 ? 0 : unit };
    OK(kind == FI_TAGGED ? fi_trecvv(receiver->ep, into, NULL, 3, receiver->peer, TAG, 0, into)
                         : fi_recvv(receiver->ep, into, NULL, 3, receiver->peer, into));
    OK(kind == FI_TAGGED ? fi_tsendv(sender->ep, from, NULL, 8, sender->peer, TAG, from)
                         : fi_sendv(sender->ep, from, NULL, 8, sender->peer, from));
    struct event event = expect_error(receiver->rx, into, last < 3 * unit ? FI_ETRUNC : 0);

    EQUAL(event.entry.len, 4 * unit + last);
    EQUAL(event.entry.olen, 3 * unit - last);
    expect_bytes(landed, sent, unit);
    expect_bytes(landed + 2 * unit, sent + unit, 3 * unit);
    expect_bytes(landed + 6 * unit, sent + 4 * unit, last);
    expect_untouched(landed, ROOM);
    expect_done(sender->tx, from);
}

TEST(vectors__are_gathered_scattered_and_truncated)
{
    pair_open((struct wishes){ 0 });
    for (size_t unit = 3; unit < 100000; unit *= 30) {
        transfer_vectors(FI_TAGGED, unit, 4 * unit);
        transfer_vectors(FI_MSG, unit, 3 * unit);
        transfer_vectors(FI_TAGGED, unit, unit);
    }
}

TEST(vectors__of_no_parts_are_empty_messages)
{
    pair_open((struct wishes){ 0 });
    OK(fi_recvv(receiver->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, CONTEXT(RECEIVE)));
    OK(fi_sendv(sender->ep, NULL, NULL, 0, sender->peer, CONTEXT(SEND)));
    EQUAL(expect_done(receiver->rx, CONTEXT(RECEIVE)).entry.len, 0);
    expect_done(sender->tx, CONTEXT(SEND));
}

GROUP(messages, CASE(tagged__of_each_length_arrives_expected_or_not),
      CASE(untagged__of_each_length_arrives_expected_or_not),
      CASE(truncation__fills_the_buffer_and_tells_the_rest),
      CASE(tags__each_of_64_bits_selects_unless_ignored), CASE(kinds__never_match_each_other),
      CASE(order__holds_for_all_ways_of_sending_from_before_the_connect),
      CASE(cq_data__of_any_value_is_told_from_none),
      CASE(inject__frees_its_buffer_at_once_and_makes_no_completion),
      CASE(inject__as_a_flag_frees_its_buffer_and_still_completes),
      CASE(vectors__are_gathered_scattered_and_truncated),
      CASE(vectors__of_no_parts_are_empty_messages))
