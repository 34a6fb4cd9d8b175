/* Which receive gets which message. */
#include "transfer.h"

enum { TAG_BITS = 96 };

static psm2_mq_tag_t flip_bit(psm2_mq_tag_t tag, int bit)
{
    tag.tag[bit / 32] ^= 1U << bit % 32;
    return tag;
}

static struct message near_miss(int bit)
{
    return tagged(flip_bit(TAG(0x12345678, 0x9abcdef0, 0x0f1e2d3c), bit), bit, 8);
}

/* The odd bits find their receives posted, and the even ones wait. Both go in reverse. */
CASE(match_every_tag_bit_counts, 2, 0)
{
    struct transfer *receives[TAG_BITS] = { NULL };

    for (int bit = TAG_BITS - 1; rank->index == 1 && bit >= 0; bit -= 2)
        receives[bit] = post_for(rank, ANY_RANK, near_miss(bit));
    barrier(rank);
    if (rank->index == 0) {
        for (int bit = 0; bit < TAG_BITS; bit++)
            send_blocking(rank, 1, near_miss(bit));
        return;
    }
    for (int bit = TAG_BITS - 1; bit >= 0; bit -= 2) {
        finish_receive(rank, receives[bit], 0, near_miss(bit));
        receive_blocking(rank, 0, near_miss(bit - 1));
    }
}

/* Each receive has a selector of its own, which ignores the one bit where its message differs. */
static void match_by_one_wildcard(struct rank *rank, bool posted_first)
{
    const psm2_mq_tag_t wanted = flip_bit(near_miss(0).tag, 0);
    struct transfer *receives[TAG_BITS] = { NULL };

    if (rank->index == 0) {
        barrier(rank);
        for (int bit = 0; bit < TAG_BITS; bit++)
            send_blocking(rank, 1, near_miss(bit));
        return;
    }
    if (!posted_first) {
        barrier(rank);
        await_message(rank, 0, near_miss(TAG_BITS - 1));
    }
    for (int bit = TAG_BITS - 1; bit >= 0; bit--)
        receives[bit] = post_receive(rank, ANY_RANK, wanted, flip_bit(ALL_BITS, bit), 8);
    if (posted_first)
        barrier(rank);
    for (int bit = 0; bit < TAG_BITS; bit++)
        finish_receive(rank, receives[bit], 0, near_miss(bit));
}

CASE(match_every_selector_bit_counts, 2, 0)
{
    match_by_one_wildcard(rank, true);
    match_by_one_wildcard(rank, false);
}

CASE(match_ignores_the_fourth_word, 2, 0)
{
    struct message message = numbered(1, SMALL);
    psm2_mq_tag_t selector = ALL_BITS;

    message.tag.tag[3] = 0x1111 << rank->index;
    selector.tag[3] = UINT32_MAX;
    if (rank->index == 0)
        send_blocking(rank, 1, message);
    else
        finish_receive(rank, post_receive(rank, 0, message.tag, selector, SMALL), 0, message);
}

static void check_status_64(struct transfer *transfer, struct message message)
{
    psm2_mq_status_t status;

    OK(psm2_mq_wait(&transfer->req, &status));
    EQUAL(transfer->req, PSM2_MQ_REQINVALID);
    OK(status.error_code);
    EQUAL(status.context, transfer);
    EQUAL(status.msg_tag, low_64_bits(message.tag));
    EQUAL(status.msg_length, message.length);
    buffer_check(&transfer->buffer, message.seed, message.length);
    free_transfer(transfer);
}

CASE(match_64_bit_send_has_zero_in_word_2, 2, 0)
{
    for (uint32_t i = 0; i < 2 * KINDS; i++) {
        struct message message = tagged(TAG(0xfedcba98, 0x80000000 + i, 0), i, kind_lengths[i / 2]);

        if (rank->index == 1) {
            receive_blocking(rank, 0, message);
            continue;
        }
        struct transfer *send = new_send(rank->peers[1], message);

        if (i % 2) {
            OK(psm2_mq_send(rank->mq, send->destination, 0, low_64_bits(message.tag),
                            send->buffer.data, message.length));
            free_transfer(send);
        } else {
            OK(psm2_mq_isend(rank->mq, send->destination, 0, low_64_bits(message.tag),
                             send->buffer.data, message.length, send, &send->req));
            check_status_64(send, message);
        }
    }
}

CASE(match_64_bit_receive_ignores_word_2, 2, 0)
{
    const struct message messages[] = {
        tagged(TAG(1, 0xa0000000, 7), 0, 10),
        tagged(TAG(2, 0xa0000000, 8), 1, 20),
        tagged(TAG(1, 0xb0000000, 9), 2, 30),
    };
    const struct {
        uint64_t tag, selector;
        int gets;
    } receives[] = {
        { 0xb0000000ffffffff, 0xffffffff00000000, 2 },
        { 0xffffffff00000002, 0x00000000ffffffff, 1 },
        { 0xa000000000000001, UINT64_MAX, 0 },
    };

    for (int i = 0; i < COUNT(messages); i++) {
        if (rank->index == 0) {
            send_blocking(rank, 1, messages[i]);
            continue;
        }
        struct transfer *receive = new_receive(SMALL);

        OK(psm2_mq_irecv(rank->mq, receives[i].tag, receives[i].selector, 0, receive->buffer.data,
                         SMALL, receive, &receive->req));
        check_status_64(receive, messages[receives[i].gets]);
    }
}

/* Enough receives, of enough kinds, that a matcher must use whatever index it has. */
static void match_in_order(struct rank *rank, bool posted_first)
{
    enum { MESSAGES = 600 };
    const psm2_mq_tag_t tag = TAG(7, 8, 9), all = ALL_BITS;
    const psm2_mq_tag_t selectors[] = {
        all,
        NO_BITS,
        TAG(all.tag0, all.tag1, 0),
        TAG(0x80000000, all.tag1, all.tag2),
        TAG(all.tag0, 0, all.tag2),
        all,
        TAG(0xff, 0xff00, 0xe0000000),
    };
    struct transfer *receives[MESSAGES];

    if (rank->index == 0) {
        barrier(rank);
        for (int i = 0; i < MESSAGES; i++)
            send_blocking(rank, 1, tagged(tag, i, 16));
        send_blocking(rank, 1, numbered(0, 0));
        return;
    }
    if (!posted_first) {
        barrier(rank);
        await_message(rank, 0, numbered(0, 0));
    }
    for (int i = 0; i < MESSAGES; i++)
        receives[i] = post_receive(rank, i % 3 ? ANY_RANK : 0, tag, selectors[i % 7], 16);
    if (posted_first)
        barrier(rank);
    for (int i = 0; i < MESSAGES; i++)
        finish_receive(rank, receives[i], 0, tagged(tag, i, 16));
    receive_blocking(rank, 0, numbered(0, 0));
}

CASE(match_earliest_receive_wins, 2, 0)
{
    match_in_order(rank, true);
}

CASE(match_earliest_message_wins, 2, 0)
{
    match_in_order(rank, false);
}

/* Every length follows every other, all with one tag. */
static struct message in_sequence(int i)
{
    const int pair = i / 2, kind = i % 2 ? pair % KINDS : pair / KINDS;
    struct message message =
        tagged(TAG(1, 2, 3), i, kind_lengths[kind] / (kind == KINDS - 1 ? 4 : 1));

    return i % 7 ? message : synchronous(message);
}

static void keep_order_across_sizes(struct rank *rank, bool posted_first)
{
    enum { MESSAGES = 2 * KINDS * KINDS };
    struct transfer *transfers[MESSAGES];

    if (rank->index == (int)!posted_first)
        barrier(rank);
    for (int i = 0; i < MESSAGES; i++)
        transfers[i] =
            rank->index ? post_for(rank, 0, in_sequence(i)) : start_send(rank, 1, in_sequence(i));
    if (rank->index == (int)posted_first)
        barrier(rank);
    for (int i = 0; i < MESSAGES; i++) {
        note("message %d", i);
        if (rank->index)
            finish_receive(rank, transfers[i], 0, in_sequence(i));
        else
            finish_send(transfers[i]);
    }
}

CASE(match_order_across_sizes_expected, 2, DATA)
{
    keep_order_across_sizes(rank, true);
}

CASE(match_order_across_sizes_unexpected, 2, DATA)
{
    keep_order_across_sizes(rank, false);
}

CASE(match_small_message_passes_unwanted_large_one, 2, 0)
{
    if (rank->index == 0) {
        struct transfer *large = start_send(rank, 1, numbered(1, LARGE));

        send_blocking(rank, 1, numbered(2, SMALL));
        finish_send(large);
    } else {
        receive_blocking(rank, 0, numbered(2, SMALL));
        receive_blocking(rank, 0, numbered(1, LARGE));
    }
}

CASE(match_directed_receive_ignores_other_peers, 3, APART)
{
    const psm2_mq_tag_t tag = TAG(1, 2, 3);

    if (rank->index != 0) {
        barrier(rank);
        if (rank->index == 2)
            barrier(rank);
        for (int i = 0; i < 2; i++)
            send_blocking(rank, 0, tagged(tag, 10 * rank->index + i, SMALL));
        if (rank->index == 1)
            barrier(rank);
        return;
    }
    struct transfer *from_2 = post_receive(rank, 2, tag, NO_BITS, SMALL);
    struct transfer *from_any = post_receive(rank, ANY_RANK, tag, ALL_BITS, SMALL);

    barrier(rank);
    finish_receive(rank, from_any, 1, tagged(tag, 10, SMALL));
    await_message(rank, 1, tagged(tag, 11, SMALL));
    EQUAL(psm2_mq_iprobe2(rank->mq, rank->peers[2], &NO_BITS, &NO_BITS, NULL),
          PSM2_MQ_NO_COMPLETIONS);
    check_pending(rank, from_2);
    barrier(rank);
    finish_receive(rank, from_2, 2, tagged(tag, 20, SMALL));
    await_message(rank, 2, tagged(tag, 21, SMALL));
    receive_blocking(rank, 2, tagged(tag, 21, SMALL));
    receive_blocking(rank, 1, tagged(tag, 11, SMALL));
}

CASE(cancel_unmatched_receive, 1, 0)
{
    struct transfer *receive = post_for(rank, ANY_RANK, numbered(1, SMALL));
    psm2_mq_req_t peeked;
    psm2_mq_status2_t status;

    OK(psm2_mq_cancel(&receive->req));
    OK(psm2_mq_ipeek2(rank->mq, &peeked, NULL));
    EQUAL(peeked, receive->req);
    OK(psm2_mq_wait2(&receive->req, &status));
    OK(status.error_code);
    EQUAL(status.context, receive);
    EQUAL(status.nbytes, 0);
    free_transfer(receive);
}

CASE(cancel_leaves_the_other_receives_in_order, 2, 0)
{
    enum { RECEIVES = 300 };
    const psm2_mq_tag_t tag = TAG(4, 5, 6);
    struct transfer *receives[RECEIVES] = { NULL };

    if (rank->index == 1) {
        for (int i = 0; i < RECEIVES; i++)
            receives[i] =
                post_receive(rank, i % 5 ? 0 : ANY_RANK, tag, i % 2 ? ALL_BITS : NO_BITS, 9);
        for (int i = 0; i < RECEIVES; i++) {
            if (i % 3 != 1)
                withdraw(receives[i]);
        }
    }
    barrier(rank);
    for (int i = 1; i < RECEIVES; i += 3) {
        if (rank->index == 0)
            send_blocking(rank, 1, tagged(tag, i, 9));
        else
            finish_receive(rank, receives[i], 0, tagged(tag, i, 9));
    }
}

CASE(cancel_after_a_match_is_too_late, 2, 0)
{
    for (int kind = 0; kind < KINDS; kind++) {
        struct message message = numbered(kind, kind_lengths[kind]);

        if (rank->index == 0) {
            send_blocking(rank, 1, message);
            continue;
        }
        await_message(rank, 0, message);
        struct transfer *receive = post_for(rank, 0, message);

        EQUAL(psm2_mq_cancel(&receive->req), PSM2_MQ_NO_COMPLETIONS);
        finish_receive(rank, receive, 0, message);
    }
}

/* Whichever wins, the message is delivered once. */
CASE(cancel_races_with_the_message, 2, 0)
{
    for (uint32_t i = 0; i < 100; i++) {
        struct message message = numbered(i, kind_lengths[i % (KINDS - 1)]);

        barrier(rank);
        if (rank->index == 0) {
            send_blocking(rank, 1, message);
            continue;
        }
        struct transfer *receive = post_for(rank, 0, message);

        for (uint32_t pass = 0; pass < i % 5; pass++)
            progress(rank);
        if (psm2_mq_cancel(&receive->req) == PSM2_OK) {
            OK(psm2_mq_test(&receive->req, NULL));
            buffer_check(&receive->buffer, 0, 0);
            free_transfer(receive);
            receive = post_for(rank, 0, message);
        }
        finish_receive(rank, receive, 0, message);
    }
    barrier(rank);
    check_nothing_waits(rank);
}

CASE(cancel_refuses_a_send, 1, 0)
{
    struct message message = synchronous(numbered(1, SMALL));
    struct transfer *send = start_send(rank, 0, message);
    psm2_mq_req_t none = PSM2_MQ_REQINVALID;

    EQUAL(psm2_mq_cancel(&none), PSM2_MQ_NO_COMPLETIONS);
    REPORTS(psm2_mq_cancel(&send->req), PSM2_PARAM_ERR);
    receive_blocking(rank, 0, message);
    finish_send(send);
}
