/* Calls that are wrong, or come at the wrong time. */
#include "rig.h"

TEST(endpoint__needs_its_bindings_and_then_takes_no_more)
{
    struct node *node = node_open((struct wishes){ 0 }), *other = node_open((struct wishes){ 0 });
    fi_addr_t address = node_insert(node, name_of(node->ep));
    struct fid_ep *ep;

    OK(fi_endpoint(node->domain, node->info, &ep, NULL));
    rig_adopt(&ep->fid);
    EQUAL(fi_tsend(ep, sent, 1, NULL, address, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_trecv(ep, landed, 1, NULL, FI_ADDR_UNSPEC, 0, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_write(ep, sent, 1, NULL, address, 0, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_enable(ep), -FI_ENOAV);
    EQUAL(fi_ep_bind(ep, &other->av->fid, 0), -FI_EDOMAIN);
    OK(fi_ep_bind(ep, &node->av->fid, 0));
    EQUAL(fi_ep_bind(ep, &node->av->fid, 0), -FI_EINVAL);
    EQUAL(fi_enable(ep), -FI_ENOCQ);
    EQUAL(fi_ep_bind(ep, &node->tx->fid, 0), -FI_EBADFLAGS);
    EQUAL(fi_ep_bind(ep, &other->tx->fid, FI_RECV), -FI_EDOMAIN);
    EQUAL(fi_ep_bind(ep, &node->domain->fid, 0), -FI_EINVAL);
    OK(fi_ep_bind(ep, &node->tx->fid, FI_TRANSMIT | FI_RECV));
    EQUAL(fi_ep_bind(ep, &node->rx->fid, FI_RECV), -FI_EINVAL);
    OK(fi_enable(ep));
    EQUAL(fi_ep_bind(ep, &node->rx->fid, FI_RECV), -FI_EOPBADSTATE);
}

TEST(close__is_refused_while_the_object_is_in_use)
{
    struct node *node = node_open((struct wishes){ .has_counters = true });

    EQUAL(fi_close(&node->av->fid), -FI_EBUSY);
    EQUAL(fi_close(&node->tx->fid), -FI_EBUSY);
    EQUAL(fi_close(&node->counters[SENDS]->fid), -FI_EBUSY);
    EQUAL(fi_close(&node->domain->fid), -FI_EBUSY);
    EQUAL(fi_close(&node->fabric->fid), -FI_EBUSY);
}

TEST(posts__with_bad_arguments_do_nothing)
{
    struct iovec parts[9] = { { sent, 1 } };

    pair_connect();
    struct fid_ep *ep = sender->ep;
    fi_addr_t peer = sender->peer;

    EQUAL(fi_tsend(ep, sent, 1, NULL, peer + 1, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(ep, sent, 1, NULL, FI_ADDR_UNSPEC, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(ep, NULL, 1, NULL, peer, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsend(ep, sent, SIZE_MAX, NULL, peer, 0, NULL), -FI_EMSGSIZE);
    EQUAL(fi_trecv(ep, landed, 1, NULL, peer + 1, 0, 0, NULL), -FI_EINVAL);
    EQUAL(fi_trecv(ep, NULL, 1, NULL, peer, 0, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tinject(ep, sent, INJECT + 1, peer, 0), -FI_EMSGSIZE);
    EQUAL(fi_inject(ep, sent, INJECT + 1, peer), -FI_EMSGSIZE);
    EQUAL(fi_inject_write(ep, sent, INJECT + 1, peer, 0, 0), -FI_EMSGSIZE);
    EQUAL(fi_sendv(ep, parts, NULL, 9, peer, NULL), -FI_EINVAL);
    EQUAL(fi_recvv(ep, parts, NULL, 9, peer, NULL), -FI_EINVAL);
    EQUAL(fi_readv(ep, parts, NULL, 9, peer, 0, 0, NULL), -FI_EINVAL);
    EQUAL(fi_tsendmsg(ep, NULL, 0), -FI_EINVAL);
    EQUAL(fi_atomic(ep, sent, 1, NULL, peer, 0, 0, 256 + FI_INT8, FI_SUM, NULL), -FI_EOPNOTSUPP);
    EQUAL(fi_fetch_atomic(ep, sent, 1, NULL, NULL, NULL, peer, 0, 0, FI_INT8, FI_SUM, NULL),
          -FI_EINVAL);
    EQUAL(fi_cq_read(sender->tx, NULL, 1), -FI_EINVAL);
    expect_nothing(sender->tx);
    expect_nothing(sender->rx);
}

TEST(posts__with_bad_flags_do_nothing)
{
    struct fi_context unclaimed = { 0 };

    pair_connect();
    EQUAL(send_with(sender, sent, 1, 0, NULL, FI_PEEK), -FI_EBADFLAGS);
    EQUAL(send_with(sender, sent, 1, 0, NULL, UINT64_C(1) << 63), -FI_EBADFLAGS);
    EQUAL(write_with(sender, sent, 1, 0, 0, NULL, FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
    EQUAL(receive_with(sender, landed, 1, 0, NULL, FI_MULTI_RECV), -FI_EBADFLAGS);
    EQUAL(receive_with(sender, landed, 1, 0, NULL, FI_DISCARD), -FI_EBADFLAGS);
    EQUAL(receive_with(sender, landed, 1, 0, NULL, FI_PEEK | FI_CLAIM), -FI_EINVAL);
    EQUAL(receive_with(sender, landed, 1, 0, &unclaimed, FI_CLAIM), -FI_EINVAL);
    expect_nothing(sender->tx);
    expect_nothing(sender->rx);
}

TEST(posts__need_their_capability)
{
    pair_open((struct wishes){ .caps = FI_MSG | FI_SEND });
    EQUAL(fi_tinject(sender->ep, sent, 1, sender->peer, 0), -FI_EOPNOTSUPP);
    EQUAL(fi_recv(sender->ep, landed, 1, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPNOTSUPP);
    EQUAL(write_with(sender, sent, 1, 0, 0, NULL, 0), -FI_EOPNOTSUPP);
}

TEST(regions__need_a_key_of_their_own)
{
    struct node *node = node_open((struct wishes){ 0 });
    uint64_t key = fi_mr_key(node_register(node, landed, KIB, REMOTE_ACCESS));
    struct fid_mr *region;

    EQUAL(fi_mr_reg(node->domain, sent, 1, FI_REMOTE_READ, 0, key, 0, &region, NULL), -FI_ENOKEY);
    EQUAL(fi_mr_reg(node->domain, sent, 1, FI_REMOTE_READ, 0, FI_KEY_NOTAVAIL, 0, &region, NULL),
          -FI_EKEYREJECTED);
    EQUAL(fi_mr_reg(node->domain, sent, SIZE_MAX, FI_REMOTE_READ, 0, 1, 0, &region, NULL),
          -FI_EINVAL);
    EQUAL(fi_mr_reg(node->domain, sent, 1, FI_REMOTE_READ, 0, 1, FI_RMA_PMEM, &region, NULL),
          -FI_EBADFLAGS);
}

TEST(objects__that_are_not_offered_say_so)
{
    struct node *node = node_open((struct wishes){ 0 });
    struct fid_pep *passive;
    struct fid_ep *scalable;
    struct fid_cq *cq;
    struct fid_av *av;
    int value;

    EQUAL(fi_passive_ep(node->fabric, node->info, &passive, NULL), -FI_ENOSYS);
    EQUAL(fi_scalable_ep(node->domain, node->info, &scalable, NULL), -FI_ENOSYS);
    EQUAL(fi_connect(node->ep, sent, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_cq_open(node->domain, &(struct fi_cq_attr){ .format = 99 }, &cq, NULL), -FI_EINVAL);
    EQUAL(fi_cq_open(node->domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_SET }, &cq, NULL),
          -FI_ENOSYS);
    EQUAL(fi_av_open(node->domain, &(struct fi_av_attr){ .name = "shared" }, &av, NULL),
          -FI_ENOSYS);
    EQUAL(fi_getopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value,
                    &(size_t){ sizeof(value) }),
          -FI_ENOPROTOOPT);
}

TEST(event_queue__holds_what_the_user_writes)
{
    struct node *node = node_open((struct wishes){ 0 });
    struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_UNSPEC };
    struct fid_eq *eq;
    uint32_t type;

    OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
    rig_adopt(&eq->fid);
    EQUAL(fi_eq_sread(eq, &type, landed, KIB, 1, 0), -FI_EAGAIN);
    EQUAL(fi_eq_write(eq, FI_NOTIFY, sent, SHORT, 0), SHORT);
    EQUAL(fi_eq_read(eq, &type, landed, 1, 0), -FI_ETOOSMALL);
    EQUAL(fi_eq_read(eq, &type, landed, KIB, 0), SHORT);
    EQUAL(type, FI_NOTIFY);
    expect_bytes(landed, sent, SHORT);
}

GROUP(arguments, CASE(endpoint__needs_its_bindings_and_then_takes_no_more),
      CASE(close__is_refused_while_the_object_is_in_use),
      CASE(posts__with_bad_arguments_do_nothing), CASE(posts__with_bad_flags_do_nothing),
      CASE(posts__need_their_capability), CASE(regions__need_a_key_of_their_own),
      CASE(objects__that_are_not_offered_say_so), CASE(event_queue__holds_what_the_user_writes))
