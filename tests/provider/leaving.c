/* What was injected arrives, however soon its sender leaves. */
#include "child.h"

#include <sys/mman.h>
#include <unistd.h>

enum { COUNT = 900, LENGTH = KIB };

/* All of this is likely to be posted before the connect has ended. */
static void inject_all(struct node *node)
{
    uint64_t key = hear();

    for (size_t i = 0; i < COUNT; i++) {
        if (i % 3 == 2)
            POST(fi_inject_write(node->ep, sent + i * LENGTH, LENGTH, node->peer, i * LENGTH, key));
        else
            POST(fi_tinject(node->ep, sent + i, LENGTH, node->peer, i));
    }
    POST(fi_inject_writedata(node->ep, NULL, 0, COUNT, node->peer, 0, key));
}

static void inject_and_close(struct node *node)
{
    inject_all(node);
    node_close_endpoint(node);
    _Exit(0);
}

static void expect_all_after_exit(void (*role)(struct node *node))
{
    struct node *node = child_start(role);
    uint8_t buffer[LENGTH + 1] = { 0 };

    tell(fi_mr_key(node_register(node, landed, ROOM, FI_REMOTE_WRITE)));
    child_expect_exit();
    EQUAL(expect_done(node->rx, NULL).entry.data, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        if (i % 3 == 2) {
            expect_bytes(landed + i * LENGTH, sent + i * LENGTH, LENGTH);
            continue;
        }
        OK(fi_trecv(node->ep, buffer, LENGTH, NULL, node->peer, 0, UINT64_MAX, NULL));
        EQUAL(expect_done(node->rx, NULL).entry.tag, i);
        expect_bytes(buffer, sent + i, LENGTH);
    }
}

TEST(injects__survive_an_exit)
{
    expect_all_after_exit(inject_all);
}

TEST(injects__survive_a_close)
{
    expect_all_after_exit(inject_and_close);
}

static void inject_behind_a_fence(struct node *node)
{
    uint64_t key = hear();

    OK(fi_read(node->ep, landed, LARGE, NULL, node->peer, 0, key, NULL));
    OK(send_with(node, NULL, 0, 0, NULL, FI_FENCE));
    OK(fi_tinject(node->ep, sent, SHORT, node->peer, 1));
}

TEST(injects__behind_a_fence_survive_an_exit)
{
    struct node *node = child_start(inject_behind_a_fence);

    tell(fi_mr_key(node_register(node, sent, LARGE, FI_REMOTE_READ)));
    OK(receive_with(node, landed, SHORT, 1, NULL, 0));
    expect_done(node->rx, NULL);
    expect_bytes(landed, sent, SHORT);
    child_expect_exit();
}

static void close_once_written(struct node *node)
{
    tell(fi_mr_key(node_register(node, landed, ROOM, FI_REMOTE_WRITE)));
    expect_done(node->rx, NULL);
    node_close_endpoint(node);
}

TEST(write__succeeds_though_its_target_closes_at_once)
{
    struct node *node = child_start(close_once_written);

    OK(fi_writedata(node->ep, sent, LARGE, NULL, 1, node->peer, 0, hear(), NULL));
    expect_done(node->tx, NULL);
    child_expect_exit();
}

TEST(close__with_all_kinds_under_way_reports_none_of_them)
{
    struct iovec parts[] = { { landed, LARGE }, { landed + LARGE, 1 } };

    pair_connect();
    OK(fi_trecvv(sender->ep, parts, NULL, 2, sender->peer, 1, 0, NULL));
    OK(fi_recvmsg(sender->ep, &(struct fi_msg){ parts, NULL, 1, FI_ADDR_UNSPEC, NULL, 0 },
                  FI_MULTI_RECV));
    OK(fi_tsendv(sender->ep, parts, NULL, 2, sender->peer, 1, NULL));
    OK(write_with(sender, sent, LARGE, 0, 1, NULL, FI_FENCE));
    OK(receive_with(receiver, landed, SHORT, 2, NULL, 0));
    node_close_endpoint(sender);
    expect_nothing(sender->tx);
    expect_nothing(sender->rx);
    expect_error(receiver->rx, NULL, FI_EHOSTUNREACH);
}

/* The wait lets the sender's housekeeping look at its connect. */
TEST(close__right_after_the_connect_is_no_failure_to_connect)
{
    int log = memfd_create("stderr", MFD_CLOEXEC), saved = dup(STDERR_FILENO);
    struct fi_cq_tagged_entry entry;
    char text[4 * KIB] = "";

    pair_connect();
    dup2(log, STDERR_FILENO);
    int closed = fi_close(&receiver->ep->fid);
    ssize_t waited = fi_cq_sread(sender->tx, &entry, 1, NULL, 50);

    receiver->ep = NULL;
    dup2(saved, STDERR_FILENO);
    assert_true(pread(log, text, sizeof(text) - 1, 0) >= 0);
    close(log);
    close(saved);
    OK(closed);
    EQUAL(waited, -FI_EAGAIN);
    assert_null(strstr(text, "cannot connect"));
}

GROUP(leaving, CASE(close__right_after_the_connect_is_no_failure_to_connect),
      CASE(injects__survive_an_exit), CASE(injects__survive_a_close),
      CASE(injects__behind_a_fence_survive_an_exit),
      CASE(write__succeeds_though_its_target_closes_at_once),
      CASE(close__with_all_kinds_under_way_reports_none_of_them))
