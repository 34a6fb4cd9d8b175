/* Counters. */
#include "rig.h"

#include <poll.h>

static void expect_count(struct node *node, enum counted what, uint64_t count)
{
    OK(fi_cntr_wait(node->counters[what], count, DEADLINE_MS));
    EQUAL(fi_cntr_read(node->counters[what]), count);
    EQUAL(fi_cntr_readerr(node->counters[what]), 0);
}

TEST(counters__count_messages_that_make_no_completion)
{
    pair_open((struct wishes){ .has_counters = true, .is_selective = true });
    for (unsigned round = 1; round <= 2; round++) {
        OK(fi_trecv(receiver->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
        OK(fi_trecv(receiver->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
        OK(fi_recv(receiver->ep, landed + KIB, LARGE, NULL, FI_ADDR_UNSPEC, NULL));
        OK(fi_tinject(sender->ep, sent, SHORT, sender->peer, 0));
        OK(fi_tsend(sender->ep, sent, SHORT, NULL, sender->peer, 0, NULL));
        OK(fi_send(sender->ep, sent, LARGE, NULL, sender->peer, NULL));
        expect_count(receiver, RECEIVES, 3 * round);
        expect_bytes(landed + KIB, sent, LARGE);
        expect_count(sender, SENDS, 3 * round);
    }
    expect_count(sender, WRITES, 0);
    expect_nothing(sender->tx);
    expect_nothing(receiver->rx);
}

TEST(counters__count_one_sided_operations_at_both_ends)
{
    static uint8_t fetched[MEDIUM];
    uint64_t one = 1, old;
    struct fid_cntr *of_region;

    pair_open((struct wishes){ .has_counters = true, .is_selective = true });
    OK(fi_cntr_open(receiver->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
                    &of_region, NULL));
    rig_adopt(&of_region->fid);
    struct fid_mr *region = node_register(receiver, landed, ROOM, REMOTE_ACCESS);
    uint64_t key = fi_mr_key(region), at = ROOM - 8;

    OK(fi_mr_bind(region, &of_region->fid, FI_REMOTE_WRITE));
    OK(fi_write(sender->ep, sent, LARGE, NULL, sender->peer, 0, key, NULL));
    OK(fi_inject_write(sender->ep, &one, 8, sender->peer, at, key));
    OK(fi_inject_atomic(sender->ep, &one, 1, sender->peer, at, key, FI_UINT64, FI_SUM));
    OK(fi_cntr_wait(of_region, 3, DEADLINE_MS));
    expect_count(receiver, REMOTE_WRITES, 3);
    OK(memcmp(landed, sent, LARGE));
    expect_count(sender, WRITES, 3);
    OK(fi_read(sender->ep, fetched, MEDIUM, NULL, sender->peer, 0, key, NULL));
    OK(fi_fetch_atomic(sender->ep, NULL, 1, NULL, &old, NULL, sender->peer, at, key, FI_UINT64,
                       FI_ATOMIC_READ, NULL));
    expect_count(sender, READS, 2);
    OK(memcmp(fetched, sent, MEDIUM));
    EQUAL(old, 2);
    expect_count(receiver, REMOTE_READS, 2);
    EQUAL(fi_cntr_read(of_region), 3);
    EQUAL(fi_close(&of_region->fid), -FI_EBUSY);
}

TEST(counter__ends_a_wait_for_an_error_only_once)
{
    pair_open((struct wishes){ .has_counters = true });
    struct fid_cntr *counter = sender->counters[WRITES];

    OK(write_with(sender, sent, SHORT, 0, 1, NULL, 0));
    EQUAL(fi_cntr_wait(counter, 1, DEADLINE_MS), -FI_EAVAIL);
    EQUAL(fi_cntr_readerr(counter), 1);
    EQUAL(fi_cntr_read(counter), 0);
    expect_error(sender->tx, NULL, FI_EKEYREJECTED);
    EQUAL(fi_cntr_wait(counter, 1, 5), -FI_ETIMEDOUT);
    OK(fi_cntr_seterr(counter, 0));
    EQUAL(fi_cntr_wait(counter, 1, 5), -FI_ETIMEDOUT);
    OK(fi_cntr_adderr(counter, 4));
    EQUAL(fi_cntr_wait(counter, 1, 5), -FI_ETIMEDOUT);
    EQUAL(fi_cntr_readerr(counter), 4);
    OK(fi_cntr_set(counter, 10));
    OK(fi_cntr_add(counter, 5));
    OK(fi_cntr_wait(counter, 15, 0));
    EQUAL(fi_cntr_read(counter), 15);
}

TEST(counter__has_a_descriptor_to_wait_on)
{
    struct pollfd watched = { .events = POLLIN };

    pair_open((struct wishes){ .has_counters = true, .wait = FI_WAIT_FD });
    struct fid *counter = &receiver->counters[RECEIVES]->fid;

    OK(fi_control(counter, FI_GETWAIT, &watched.fd));
    for (unsigned round = 1; round <= 2; round++) {
        OK(fi_recv(receiver->ep, landed, SHORT, NULL, FI_ADDR_UNSPEC, NULL));
        OK(fi_trywait(receiver->fabric, &counter, 1));
        EQUAL(poll(&watched, 1, 0), 0);
        OK(fi_inject(sender->ep, sent, SHORT, sender->peer));
        EQUAL(poll(&watched, 1, DEADLINE_MS), 1);
        EQUAL(fi_trywait(receiver->fabric, &counter, 1), -FI_EAGAIN);
        expect_count(receiver, RECEIVES, round);
    }
}

GROUP(counters, CASE(counters__count_messages_that_make_no_completion),
      CASE(counters__count_one_sided_operations_at_both_ends),
      CASE(counter__ends_a_wait_for_an_error_only_once), CASE(counter__has_a_descriptor_to_wait_on))
