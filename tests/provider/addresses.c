/* Address vectors, directed receives and source addresses. */
#include "rig.h"

static size_t name_size(struct fid_ep *ep)
{
    size_t size = 0;

    EQUAL(fi_getname(&ep->fid, NULL, &size), -FI_ETOOSMALL);
    assert_in_range(size, 1, FI_NAME_MAX);
    return size;
}

static void expect_to_reach(fi_addr_t address, struct node *node)
{
    OK(fi_recv(node->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, node));
    OK(fi_inject(sender->ep, sent, SHORT, address));
    expect_done(node->rx, node);
    expect_bytes(landed, sent, SHORT);
}

static void remove_and_reuse(enum fi_av_type type)
{
    struct name found = { 0 };

    pair_open((struct wishes){ .av_type = type });
    struct node *other = node_open((struct wishes){ 0 });
    struct name name = name_of(other->ep);
    fi_addr_t address = sender->peer;

    expect_to_reach(address, receiver);
    OK(fi_av_remove(sender->av, &address, 1, 0));
    EQUAL(fi_inject(sender->ep, sent, 1, address), -FI_EINVAL);
    EQUAL(fi_tinject(sender->ep, sent, 1, address, 0), -FI_EINVAL);
    EQUAL(fi_av_lookup(sender->av, address, &found, &(size_t){ sizeof(found) }), -FI_EINVAL);
    EQUAL(fi_av_remove(sender->av, &address, 1, 0), -FI_EINVAL);
    EQUAL(node_insert(sender, name), address);
    OK(fi_av_lookup(sender->av, address, &found, &(size_t){ sizeof(found) }));
    assert_memory_equal(&found, &name, sizeof(name));
    expect_to_reach(address, other);
    expect_to_reach(node_insert(sender, name_of(receiver->ep)), receiver);
}

TEST(table__gives_a_removed_address_to_another_peer)
{
    remove_and_reuse(FI_AV_TABLE);
}

TEST(map__gives_a_removed_address_to_another_peer)
{
    remove_and_reuse(FI_AV_MAP);
}

TEST(table__numbers_an_array_in_order_and_tells_of_a_bad_name)
{
    uint8_t names[3 * FI_NAME_MAX] = { 0 };
    fi_addr_t addresses[3];
    int errors[3];
    char text[100];

    sender = node_open((struct wishes){ .av_type = FI_AV_TABLE });
    receiver = node_open((struct wishes){ 0 });
    size_t size = name_size(sender->ep);
    struct name first = name_of(sender->ep), last = name_of(receiver->ep);

    memcpy(names, &first, size);
    memcpy(names + 2 * size, &last, size);
    EQUAL(fi_av_insert(sender->av, names, 3, addresses, FI_SYNC_ERR, errors), 2);
    assert_memory_equal(addresses, ((fi_addr_t[]){ 0, FI_ADDR_NOTAVAIL, 1 }), sizeof(addresses));
    assert_memory_equal(errors, ((int[]){ 0, FI_EINVAL, 0 }), sizeof(errors));
    expect_to_reach(0, sender);
    expect_to_reach(1, receiver);
    fi_av_straddr(sender->av, names, text, &(size_t){ sizeof(text) });
    OK(strncmp(text, "anypsm://", 9));
}

TEST(remove__undoes_one_insertion)
{
    pair_connect();
    EQUAL(node_insert(sender, name_of(receiver->ep)), sender->peer);
    OK(fi_av_remove(sender->av, &sender->peer, 1, 0));
    expect_to_reach(sender->peer, receiver);
}

TEST(remove__lets_what_is_under_way_finish)
{
    pair_open((struct wishes){ 0 });
    uint64_t key = fi_mr_key(node_register(receiver, landed, LARGE, FI_REMOTE_WRITE));

    OK(send_with(sender, sent, LARGE, 0, NULL, 0));
    OK(write_with(sender, sent, LARGE, 0, key, NULL, FI_FENCE));
    OK(fi_av_remove(sender->av, &sender->peer, 1, 0));
    OK(receive_with(receiver, landed + LARGE + 1, LARGE, 0, NULL, 0));
    expect_done(receiver->rx, NULL);
    expect_many_done(sender->tx, 2);
    expect_bytes(landed, sent, LARGE);
    expect_bytes(landed + LARGE + 1, sent, LARGE);
}

static fi_addr_t source_of_next_message(void)
{
    OK(fi_recv(receiver->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_inject(sender->ep, NULL, 0, sender->peer));
    return expect_done(receiver->rx, NULL).source;
}

TEST(source__is_known_only_while_it_is_in_the_vector)
{
    pair_connect();
    EQUAL(source_of_next_message(), receiver->peer);
    OK(fi_av_remove(receiver->av, &receiver->peer, 1, 0));
    EQUAL(source_of_next_message(), FI_ADDR_NOTAVAIL);
    node_insert(receiver, name_of(receiver->ep));
    fi_addr_t again = node_insert(receiver, name_of(sender->ep));

    assert_int_not_equal(again, receiver->peer);
    EQUAL(source_of_next_message(), again);
}

TEST(directed_receive__takes_only_its_sources_message)
{
    pair_connect();
    struct node *other = node_open((struct wishes){ 0 });
    fi_addr_t from_other = node_insert(receiver, name_of(other->ep));

    other->peer = node_insert(other, name_of(receiver->ep));
    OK(fi_trecv(receiver->ep, landed, SHORT, NULL, from_other, 1, 0, CONTEXT(1)));
    OK(fi_recv(receiver->ep, landed, SHORT, NULL, from_other, CONTEXT(2)));
    OK(fi_tinject(sender->ep, sent, 5, sender->peer, 1));
    OK(fi_inject(sender->ep, sent, 5, sender->peer));
    pair_flush();
    OK(fi_tinject(other->ep, sent, 7, other->peer, 1));
    OK(fi_inject(other->ep, sent, 7, other->peer));
    for (unsigned i = 1; i <= 2; i++) {
        struct event event = expect_done(receiver->rx, CONTEXT(i));

        EQUAL(event.entry.len, 7);
        EQUAL(event.source, from_other);
    }
    OK(receive_with(receiver, landed, SHORT, 1, NULL, 0));
    EQUAL(expect_done(receiver->rx, NULL).entry.len, 5);
}

TEST(directed_receive__is_from_anybody_without_the_capability)
{
    pair_open((struct wishes){ .caps = FI_TAGGED });
    OK(fi_trecv(receiver->ep, landed, SHORT, NULL, 12345, 1, 0, NULL));
    OK(fi_tinject(sender->ep, sent, SHORT, sender->peer, 1));
    expect_done(receiver->rx, NULL);
    expect_bytes(landed, sent, SHORT);
}

GROUP(addresses, CASE(table__gives_a_removed_address_to_another_peer),
      CASE(map__gives_a_removed_address_to_another_peer),
      CASE(table__numbers_an_array_in_order_and_tells_of_a_bad_name),
      CASE(remove__undoes_one_insertion), CASE(remove__lets_what_is_under_way_finish),
      CASE(source__is_known_only_while_it_is_in_the_vector),
      CASE(directed_receive__takes_only_its_sources_message),
      CASE(directed_receive__is_from_anybody_without_the_capability))
