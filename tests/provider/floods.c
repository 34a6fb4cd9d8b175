/* More injects than a receiver holds. */
#include "child.h"

enum { LENGTH = 4 * KIB, COUNT = 3000, MARKER = COUNT };

static void open_small_pair(void)
{
    rig_set_variable("FI_ANYPSM_UNEXPECTED_MB", "1");
    pair_connect();
}

/* Every other one has the CQ data that needs a kind of its own on the wire. */
static ssize_t inject(unsigned number)
{
    return fi_tinjectdata(sender->ep, sent + number, LENGTH, NO_CQ_DATA + number % 2, sender->peer,
                          number);
}

static void receive_next(unsigned number)
{
    OK(fi_trecv(receiver->ep, landed, LENGTH, NULL, receiver->peer, 0, UINT64_MAX, NULL));
    struct event event = expect_done(receiver->rx, NULL);

    EQUAL(event.entry.tag, number);
    EQUAL(event.entry.data, NO_CQ_DATA + number % 2);
    expect_bytes(landed, sent + number, LENGTH);
}

TEST(injects__are_refused_for_a_while_and_never_lost)
{
    unsigned injected = 0, received = 0, refusals = 0;

    open_small_pair();
    while (injected < COUNT) {
        ssize_t result = inject(injected);

        if (result == -FI_EAGAIN) {
            refusals++;
            receive_next(received++);
        } else {
            OK(result);
            injected++;
        }
    }
    assert_true(refusals > 0);
    while (received < COUNT)
        receive_next(received++);
}

static void flood_before_a_marker(uint64_t flags)
{
    open_small_pair();
    OK(receive_with(receiver, NULL, 0, MARKER, NULL, 0));
    for (unsigned i = 0; i < COUNT; i++)
        POST(inject(i));
    POST(send_with(sender, NULL, 0, MARKER, NULL, flags));
    expect_done(receiver->rx, NULL);
    expect_done(sender->tx, NULL);
    for (unsigned i = 0; i < COUNT; i++)
        receive_next(i);
}

TEST(injects__do_not_keep_back_a_message_that_is_needed_first)
{
    flood_before_a_marker(FI_INJECT);
}

TEST(injects__that_wait_for_their_receives_do_not_hold_a_fence)
{
    flood_before_a_marker(FI_FENCE);
}

TEST(one_sided__passes_sends_that_are_held)
{
    static uint8_t exposed[LARGE + 1];

    open_small_pair();
    uint64_t key = fi_mr_key(node_register(receiver, exposed, LARGE, REMOTE_ACCESS));

    for (unsigned i = 0; i < COUNT; i++)
        OK(fi_tsenddata(sender->ep, sent + i, LENGTH, NULL, NO_CQ_DATA + i % 2, sender->peer, i,
                        NULL));
    POST(write_with(sender, sent, LARGE, 0, key, exposed, 0));
    unsigned completed = 0;

    while (next_event(sender->tx).entry.op_context != exposed)
        completed++;
    expect_bytes(exposed, sent, LARGE);
    for (unsigned i = 0; i < COUNT; i++)
        receive_next(i);
    expect_many_done(sender->tx, COUNT - completed);
}

enum { LONG_BURST = 64, FEW = 3 };

static void inject_a_burst_then_a_few_and_end(struct node *node)
{
    for (size_t i = 0; i < LONG_BURST + FEW; i++) {
        if (i == LONG_BURST) {
            OK(receive_with(node, landed, SHORT, 0, NULL, 0));
            expect_done(node->rx, NULL);
        }
        POST(fi_tinject(node->ep, sent, SHORT, node->peer, i));
    }
    _Exit(0);
}

TEST(injects__leave_at_once_after_a_single_long_burst)
{
    struct node *node = child_start(inject_a_burst_then_a_few_and_end);

    for (size_t i = 0; i < LONG_BURST + FEW; i++) {
        if (i == LONG_BURST) {
            POST(fi_tinject(node->ep, sent, SHORT, node->peer, 0));
            child_expect_exit();
        }
        OK(receive_with(node, landed, SHORT, i, NULL, 0));
        expect_done(node->rx, NULL);
    }
}

GROUP(floods, CASE(injects__leave_at_once_after_a_single_long_burst),
      CASE(injects__are_refused_for_a_while_and_never_lost),
      CASE(injects__do_not_keep_back_a_message_that_is_needed_first),
      CASE(injects__that_wait_for_their_receives_do_not_hold_a_fence),
      CASE(one_sided__passes_sends_that_are_held))
