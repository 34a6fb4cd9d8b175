/* Peers that are killed. */
#include "child.h"

static void expose_and_wait(struct node *node)
{
    tell(fi_mr_key(node_register(node, landed, ROOM, REMOTE_ACCESS)));
    hear();
}

/* Returns how many it has posted to the transmit queue.  Each has one bit as its context. */
static unsigned post_each_kind(struct node *node, uint64_t key)
{
    static uint64_t value;
    struct fid_ep *ep = node->ep;

    OK(receive_with(node, landed, SHORT, 0, landed, 0));
    OK(fi_send(ep, sent, LARGE, NULL, node->peer, CONTEXT(1)));
    OK(send_with(node, sent, SHORT, 0, CONTEXT(2), FI_DELIVERY_COMPLETE));
    OK(write_with(node, sent, SHORT, 0, key, CONTEXT(4), 0));
    OK(write_with(node, sent, LARGE, 0, key, CONTEXT(8), 0));
    OK(fi_read(ep, landed, SHORT, NULL, node->peer, 0, key, CONTEXT(16)));
    OK(fi_read(ep, landed, LARGE, NULL, node->peer, 0, key, CONTEXT(32)));
    OK(fi_fetch_atomic(ep, sent, 1, NULL, &value, NULL, node->peer, 0, key, FI_UINT64, FI_SUM,
                       CONTEXT(64)));
    OK(send_with(node, sent, SHORT, 0, CONTEXT(128), FI_FENCE));
    return 8;
}

/* It sleeps, so that the background thread must notice the death. */
static void expect_all_to_fail(struct node *node, unsigned count)
{
    struct fi_cq_tagged_entry entry;
    unsigned seen = 0;

    EQUAL(fi_cq_sread(node->tx, &entry, 1, NULL, DEADLINE_MS), -FI_EAVAIL);
    for (unsigned i = 0; i < count; i++) {
        struct event event = next_event(node->tx);

        EQUAL(event.entry.err, FI_EHOSTUNREACH);
        seen |= (uintptr_t)event.entry.op_context;
    }
    EQUAL(seen, (1U << count) - 1);
    expect_error(node->rx, landed, FI_EHOSTUNREACH);
    expect_nothing(node->tx);
    expect_untouched(landed, ROOM);
}

static void expect_to_stay_dead(struct node *node, uint64_t key)
{
    expect_all_to_fail(node, post_each_kind(node, key));
    OK(fi_tinject(node->ep, sent, SHORT, node->peer, 0));
    expect_error(node->tx, NULL, FI_EHOSTUNREACH);
    OK(fi_av_remove(node->av, &node->peer, 1, 0));
}

TEST(death__fails_what_names_the_peer_and_nothing_else)
{
    struct node *node = child_start(expose_and_wait);
    uint64_t key = hear();

    OK(fi_recv(node->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, node));
    OK(write_with(node, sent, SHORT, 0, key, NULL, 0));
    expect_done(node->tx, NULL);
    child_stop();
    unsigned count = post_each_kind(node, key);

    child_kill();
    expect_all_to_fail(node, count);
    expect_to_stay_dead(node, key);
    OK(fi_inject(node->ep, sent, SHORT, node_insert(node, name_of(node->ep))));
    expect_done(node->rx, node);
}

TEST(death__before_the_connect_fails_all)
{
    struct node *node = child_start(expose_and_wait);
    uint64_t key = hear();
    struct name name;

    OK(fi_av_lookup(node->av, node->peer, &name, &(size_t){ sizeof(name) }));
    child_kill();
    OK(fi_tinject(node->ep, sent, SHORT, node->peer, 0));
    expect_error(node->tx, NULL, FI_EHOSTUNREACH);
    expect_to_stay_dead(node, key);
    node->peer = node_insert(node, name);
    expect_all_to_fail(node, post_each_kind(node, key));
}

TEST(death__fails_a_lone_write)
{
    struct node *node = child_start(expose_and_wait);
    uint64_t key = hear();

    OK(write_with(node, sent, SHORT, 0, key, NULL, 0));
    expect_done(node->tx, NULL);
    child_kill();
    OK(write_with(node, sent, SHORT, 0, key, NULL, 0));
    expect_error(node->tx, NULL, FI_EHOSTUNREACH);
}

static void start_writing(struct node *node)
{
    uint64_t key = hear();

    OK(send_with(node, sent, SHORT, 1, NULL, FI_DELIVERY_COMPLETE));
    expect_done(node->tx, NULL);
    for (unsigned i = 0; i < 100; i++)
        OK(write_with(node, sent, ROOM, 0, key, NULL, 0));
    tell(0);
    hear();
}

TEST(death__of_a_writer_frees_the_region_and_leaves_its_messages)
{
    struct node *node = child_start(start_writing);
    struct fid_mr *region;

    OK(fi_mr_reg(node->domain, landed, ROOM, FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
    tell(1);
    hear();
    child_kill();
    AWAIT(fi_close(&region->fid) != -FI_EBUSY);
    memset(landed, UNTOUCHED, ROOM);
    OK(receive_with(node, landed, SHORT, 1, NULL, 0));
    expect_done(node->rx, NULL);
    expect_bytes(landed, sent, SHORT);
}

GROUP(deaths, CASE(death__fails_what_names_the_peer_and_nothing_else),
      CASE(death__before_the_connect_fails_all), CASE(death__fails_a_lone_write),
      CASE(death__of_a_writer_frees_the_region_and_leaves_its_messages))
