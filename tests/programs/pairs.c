/* The scenes between one sender and one receiver. */
#include "plan.h"

/* The receiver gives no reason to go on, so the sender is held until its messages are taken. */
void add_stream(void)
{
    const int sender = below(program.rank_count), receiver = other_rank(sender);
    const int group = new_group(), volume = between(7 * MIB, 12 * MIB);
    const enum order order = one_in(2) ? IN_ORDER : below(ORDERS);
    const struct range batch = new_batch(sender, receiver, group, volume,
                                         WITH_RENDEZVOUS | (order == IN_ORDER ? ALL_MAY_BLOCK : 0));

    ensure_connected(sender, receiver);
    if (one_in(2))
        ensure_connected(receiver, sender);
    add_barrier();
    add_range_step(sender, SEND, batch);
    add_range_step(sender, REAP_EAGER, batch);
    add_range_step(sender, REAP_SENDS, batch);

    add_step(receiver, (struct step){ PICK(COMPUTE, POLL), .amount = 30 });
    add_range_step(receiver, EXPECT_HELD, batch);
    if (one_in(4))
        add_disconnect(receiver, endpoint_of(sender), PICK(DISCONNECT, FORCE_DISCONNECT));
    add_drain(receiver, group, order, true);
}

/* The marker shows that everything before it has arrived, or has been matched. */
static void add_batch_and_marker(int sender, int receiver, struct range batch)
{
    const struct range marker = new_marker(sender, receiver);

    add_range_step(sender, SEND, batch);
    add_range_step(sender, REAP_SENDS, batch);
    add_range_step(sender, SEND, marker);
    add_receives_for(receiver, marker);
}

/* Returns a send that @from has yet to reap, though @to has received it. */
static struct range add_unreaped_send(int from, int to)
{
    const struct range send = new_marker(from, to);

    program.messages[send.first].is_blocking = false;
    add_range_step(from, SEND, send);
    add_receives_for(to, send);
    return send;
}

/* The sender closes and the receiver disconnects, in either order. Then new endpoints connect. */
static void add_parting(int sender, int receiver)
{
    const int gone = endpoint_of(sender);
    const bool disconnects_first = one_in(3);

    if (disconnects_first)
        add_disconnect(receiver, gone, PICK(DISCONNECT, FORCE_DISCONNECT));
    add_await(sender, RANK_BIT(receiver));
    add_restart(sender, between(CLOSE, EXIT));
    add_await(receiver, RANK_BIT(sender));
    add_step(receiver, (struct step){ POLL, .amount = 3 });
    add_disconnect(receiver, gone, PICK(DISCONNECT, FORCE_DISCONNECT));
    add_barrier();
    for (int rank = 0; rank < program.rank_count; rank++) {
        if (rank != receiver && one_in(2))
            ensure_connected(rank, receiver);
        else if (rank != receiver)
            ensure_connected(receiver, rank);
    }
    add_barrier();
}

/* Requests and messages outlive the address of the peer that they name. */
void add_late_reaping(void)
{
    const int sender = below(program.rank_count), receiver = other_rank(sender);
    const int group = new_group();
    const struct range batch = new_batch(sender, receiver, group, 1 + below(2 << below(17)), 0);
    struct range receives = { 0 }, doomed = { 0 }, send = { 0 };

    ensure_connected(sender, receiver);
    ensure_connected(receiver, sender);
    add_barrier();
    if (one_in(3))
        send = add_unreaped_send(receiver, sender);
    if (one_in(3))
        doomed = new_vain_receive(endpoint_of(sender), IS_UNREACHABLE);
    add_range_step(receiver, START_RECEIVES, doomed);
    if (!one_in(4))
        receives = new_drain(group, below(ORDERS), true);
    add_range_step(receiver, START_RECEIVES, receives);
    add_batch_and_marker(sender, receiver, batch);

    add_parting(sender, receiver);
    add_range_step(receiver, REAP_RECEIVES, receives);
    if (!receives.end)
        add_drain(receiver, group, below(ORDERS), false);
    add_range_step(receiver, REAP_RECEIVES, doomed);
    add_range_step(receiver, REAP_SENDS, send);
}
