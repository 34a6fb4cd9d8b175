/* The levels of completion, and fences. */
#include "child.h"

enum { GREETING, COPIED, TRANSMITTED, DELIVERED, MATCHED };

static bool is_within_a_host(void)
{
    const char *devices = getenv("PSM2_DEVICES");

    return !devices || strstr(devices, "shm");
}

static void receive_when_told(struct node *node)
{
    tell(fi_mr_key(node_register(node, landed + KIB, LARGE, REMOTE_ACCESS)));
    hear();
    for (unsigned tag = GREETING; tag <= MATCHED; tag++) {
        OK(receive_with(node, landed, SHORT, tag, NULL, 0));
        expect_done(node->rx, NULL);
        expect_bytes(landed, sent, SHORT);
    }
    hear();
}

static struct node *start_stopped_receiver(uint64_t *key)
{
    struct node *node = child_start(receive_when_told);

    *key = hear();
    OK(send_with(node, sent, SHORT, GREETING, NULL, FI_DELIVERY_COMPLETE));
    expect_done(node->tx, NULL);
    child_stop();
    return node;
}

TEST(levels__each_waits_for_what_it_promises)
{
    uint64_t key;
    struct node *node = start_stopped_receiver(&key);

    OK(send_with(node, sent, SHORT, COPIED, CONTEXT(COPIED), FI_INJECT_COMPLETE));
    OK(send_with(node, sent, SHORT, TRANSMITTED, CONTEXT(TRANSMITTED), FI_TRANSMIT_COMPLETE));
    OK(send_with(node, sent, SHORT, DELIVERED, CONTEXT(DELIVERED), FI_DELIVERY_COMPLETE));
    OK(send_with(node, sent, SHORT, MATCHED, CONTEXT(MATCHED), FI_MATCH_COMPLETE));
    expect_done(node->tx, CONTEXT(COPIED));
    if (is_within_a_host())
        expect_done(node->tx, CONTEXT(TRANSMITTED));
    expect_nothing(node->tx);
    child_resume();
    if (!is_within_a_host())
        expect_done(node->tx, CONTEXT(TRANSMITTED));
    expect_done(node->tx, CONTEXT(DELIVERED));
    expect_nothing(node->tx);
    tell(0);
    expect_done(node->tx, CONTEXT(MATCHED));
    tell(0);
    child_expect_exit();
}

TEST(levels__a_write_waits_for_its_target)
{
    uint64_t key;
    struct node *node = start_stopped_receiver(&key);

    OK(write_with(node, sent, SHORT, 0, key, NULL, FI_DELIVERY_COMPLETE));
    OK(write_with(node, sent, MEDIUM, 0, key, NULL, FI_DELIVERY_COMPLETE));
    expect_nothing(node->tx);
    child_resume();
    expect_many_done(node->tx, 2);
}

TEST(levels__delivery_as_the_endpoints_flag_has_filled_a_posted_receive)
{
    pair_open((struct wishes){ .transmit_flags = FI_DELIVERY_COMPLETE });
    receiver->is_away = true;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        OK(receive_with(receiver, landed, LARGE, 0, NULL, 0));
        OK(fi_tsend(sender->ep, sent, lengths[i], NULL, sender->peer, 0, NULL));
        expect_done(sender->tx, NULL);
        expect_bytes(landed, sent, lengths[i]);
        expect_done(receiver->rx, NULL);
    }
}

TEST(fence__orders_reads_and_writes_of_any_length)
{
    static uint8_t fetched[LARGE + 1];

    pair_open((struct wishes){ 0 });
    uint64_t key = fi_mr_key(node_register(receiver, landed, LARGE, REMOTE_ACCESS));
    struct iovec part = { fetched, LARGE };
    struct fi_rma_iov all = { 0, LARGE, key };

    OK(write_with(sender, sent, LARGE, 0, key, CONTEXT(1), 0));
    OK(fi_readmsg(sender->ep,
                  &(struct fi_msg_rma){ &part, NULL, 1, sender->peer, &all, 1, CONTEXT(2), 0 },
                  FI_FENCE));
    OK(write_with(sender, sent + 1, SHORT, LARGE - SHORT, key, CONTEXT(3), FI_FENCE));
    for (unsigned i = 1; i <= 3; i++)
        expect_done(sender->tx, CONTEXT(i));
    expect_bytes(fetched, sent, LARGE);
    expect_bytes(landed + LARGE - SHORT, sent + 1, SHORT);
    expect_bytes(landed, sent, LARGE - SHORT);
}

TEST(fence__makes_a_message_follow_a_write)
{
    pair_connect();
    uint64_t key = fi_mr_key(node_register(receiver, landed, ROOM, REMOTE_ACCESS));

    OK(receive_with(receiver, NULL, 0, 0, NULL, 0));
    OK(write_with(sender, sent, ROOM - 1, 0, key, NULL, 0));
    OK(send_with(sender, NULL, 0, 0, NULL, FI_FENCE));
    expect_done(receiver->rx, NULL);
    expect_bytes(landed, sent, ROOM - 1);
    expect_many_done(sender->tx, 2);
}

TEST(fence__holds_all_that_follows_until_a_send_completes)
{
    pair_connect();
    OK(send_with(sender, sent, SHORT, 0, NULL, FI_MATCH_COMPLETE));
    OK(send_with(sender, sent, SHORT, 1, NULL, FI_FENCE));
    OK(fi_tinject(sender->ep, sent, SHORT, sender->peer, 2));
    OK(fi_tsend(sender->ep, sent, SHORT, NULL, sender->peer, 3, NULL));
    for (unsigned tag = 3; tag; tag--)
        OK(receive_with(receiver, landed, SHORT, tag, CONTEXT(tag), 0));
    expect_nothing(receiver->rx);
    expect_nothing(sender->tx);
    OK(receive_with(receiver, landed, SHORT, 0, CONTEXT(0), 0));
    for (unsigned tag = 0; tag <= 3; tag++)
        expect_done(receiver->rx, CONTEXT(tag));
    expect_many_done(sender->tx, 3);
}

GROUP(levels, CASE(levels__each_waits_for_what_it_promises),
      CASE(levels__a_write_waits_for_its_target),
      CASE(levels__delivery_as_the_endpoints_flag_has_filled_a_posted_receive),
      CASE(fence__orders_reads_and_writes_of_any_length),
      CASE(fence__makes_a_message_follow_a_write),
      CASE(fence__holds_all_that_follows_until_a_send_completes))
