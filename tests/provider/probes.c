/* Peeking, claiming, discarding and cancelling. */
#include "rig.h"

enum { TAG = 7 };

static const size_t sizes[] = { 0, 8, MEDIUM, LARGE };
static struct fi_context claim;

static struct event peek(uint64_t flags, int error)
{
    OK(receive_with(receiver, NULL, 0, TAG, &claim, FI_PEEK | flags));
    return expect_error(receiver->rx, &claim, error);
}

/* The second is one byte long. */
static void send_two(size_t length)
{
    OK(fi_tsenddata(sender->ep, sent, length, NULL, 42, sender->peer, TAG, NULL));
    OK(fi_tsend(sender->ep, sent + 1, 1, NULL, sender->peer, TAG, NULL));
    pair_flush();
}

static void expect_first(struct event event, size_t length)
{
    EQUAL(event.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
    EQUAL(event.entry.len, length);
    EQUAL(event.entry.tag, TAG);
    EQUAL(event.entry.data, 42);
    EQUAL(event.source, receiver->peer);
}

static void receive_second(void)
{
    OK(receive_with(receiver, landed, LARGE, TAG, NULL, 0));
    EQUAL(expect_done(receiver->rx, NULL).entry.len, 1);
    expect_bytes(landed, sent + 1, 1);
    peek(0, FI_ENOMSG);
}

TEST(peek__tells_of_a_message_and_leaves_it)
{
    pair_open((struct wishes){ 0 });
    peek(0, FI_ENOMSG);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        send_two(sizes[i]);
        expect_first(peek(0, 0), sizes[i]);
        expect_first(peek(0, 0), sizes[i]);
        OK(receive_with(receiver, landed, LARGE, TAG, NULL, 0));
        expect_first(expect_done(receiver->rx, NULL), sizes[i]);
        expect_bytes(landed, sent, sizes[i]);
        receive_second();
        expect_many_done(sender->tx, 2);
    }
}

TEST(claim__keeps_a_message_from_other_receives)
{
    pair_open((struct wishes){ 0 });
    peek(FI_CLAIM, FI_ENOMSG);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct fi_context kept;

        send_two(sizes[i]);
        OK(receive_with(receiver, NULL, 0, TAG, &kept, FI_PEEK | FI_CLAIM));
        expect_first(expect_done(receiver->rx, &kept), sizes[i]);
        receive_second();
        OK(receive_with(receiver, landed, LARGE, TAG, &kept, FI_CLAIM));
        expect_first(expect_done(receiver->rx, &kept), sizes[i]);
        expect_bytes(landed, sent, sizes[i]);
        EQUAL(receive_with(receiver, landed, LARGE, TAG, &kept, FI_CLAIM), -FI_EINVAL);
        expect_many_done(sender->tx, 2);
    }
}

TEST(claim__may_be_scattered_and_truncated)
{
    struct iovec parts[] = { { landed, SHORT }, { landed + KIB, SHORT } };

    pair_open((struct wishes){ 0 });
    send_two(LARGE);
    peek(FI_CLAIM, 0);
    OK(fi_trecvmsg(receiver->ep,
                   &(struct fi_msg_tagged){ parts, NULL, 2, receiver->peer, TAG, 0, &claim, 0 },
                   FI_CLAIM));
    EQUAL(expect_error(receiver->rx, &claim, FI_ETRUNC).entry.olen, LARGE - 2 * SHORT);
    expect_bytes(landed, sent, SHORT);
    expect_bytes(landed + KIB, sent + SHORT, SHORT);
    expect_many_done(sender->tx, 2);
}

TEST(discard__drops_one_message_and_completes_its_send)
{
    pair_open((struct wishes){ 0 });
    peek(FI_DISCARD, FI_ENOMSG);
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        send_two(sizes[i / 2]);
        expect_first(peek(i % 2 ? FI_CLAIM : FI_DISCARD, 0), sizes[i / 2]);
        if (i % 2) {
            OK(receive_with(receiver, landed, LARGE, TAG, &claim, FI_CLAIM | FI_DISCARD));
            expect_done(receiver->rx, &claim);
        }
        expect_untouched(landed, LARGE);
        receive_second();
        expect_many_done(sender->tx, 2);
    }
}

TEST(claim__that_is_never_received_does_not_outlive_the_endpoint)
{
    pair_open((struct wishes){ 0 });
    send_two(MEDIUM);
    expect_first(peek(FI_CLAIM, 0), MEDIUM);
    node_close_endpoint(receiver);
    expect_nothing(receiver->rx);
}

TEST(cancel__fails_only_the_receive_named)
{
    struct iovec parts[] = { { landed, 1 }, { landed + 1, 1 } };
    struct fid_ep *ep;

    pair_connect();
    ep = receiver->ep;
    OK(fi_trecv(ep, landed, SHORT, NULL, receiver->peer, TAG, 0, CONTEXT(1)));
    OK(fi_recv(ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, CONTEXT(2)));
    OK(fi_trecvv(ep, parts, NULL, 2, FI_ADDR_UNSPEC, TAG, 0, CONTEXT(3)));
    OK(fi_trecv(ep, landed + KIB, SHORT, NULL, FI_ADDR_UNSPEC, TAG, 0, CONTEXT(4)));
    for (unsigned i = 1; i <= 3; i++) {
        OK(fi_cancel(&ep->fid, CONTEXT(i)));
        EQUAL(expect_error(receiver->rx, CONTEXT(i), FI_ECANCELED).entry.flags,
              FI_RECV | (i == 2 ? FI_MSG : FI_TAGGED));
    }
    OK(fi_tinject(sender->ep, sent, SHORT, sender->peer, TAG));
    expect_done(receiver->rx, CONTEXT(4));
    expect_bytes(landed + KIB, sent, SHORT);
    expect_untouched(landed, ROOM);
    EQUAL(fi_cancel(&ep->fid, CONTEXT(4)), -FI_ENOENT);
    expect_nothing(receiver->rx);
}

TEST(cancel__finds_a_receive_in_a_deep_queue)
{
    enum { COUNT = 100 };

    pair_connect();
    for (unsigned i = 1; i <= COUNT; i++)
        OK(fi_trecv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, i, 0, CONTEXT(i)));
    pair_flush();
    for (unsigned i = COUNT; i; i--) {
        OK(fi_cancel(&receiver->ep->fid, CONTEXT(i)));
        expect_error(receiver->rx, CONTEXT(i), FI_ECANCELED);
    }
}

GROUP(probes, CASE(peek__tells_of_a_message_and_leaves_it),
      CASE(claim__keeps_a_message_from_other_receives), CASE(claim__may_be_scattered_and_truncated),
      CASE(discard__drops_one_message_and_completes_its_send),
      CASE(claim__that_is_never_received_does_not_outlive_the_endpoint),
      CASE(cancel__fails_only_the_receive_named), CASE(cancel__finds_a_receive_in_a_deep_queue))
