/* Lengths above 4 GiB. */
#include "rig.h"

#include "../support/long_buffer.h"

#define LENGTH (FOUR_GIB + LARGE)

static uint8_t *from, *into;

static void map_long_buffers(void)
{
    from = map_long_buffer();
    into = map_long_buffer();
    memset(from, 1, PIECE);
    memset(from + PIECE, 2, PIECE);
    memcpy(from + FOUR_GIB, sent, LARGE);
}

static void expect_arrival(uint64_t length)
{
    OK(memcmp(into, from, 2 * (size_t)PIECE));
    expect_bytes(into + FOUR_GIB, sent, length - FOUR_GIB);
    munmap(from, FOUR_GIB + PIECE);
    munmap(into, FOUR_GIB + PIECE);
}

/* The rig's own waits would pause between passes. */
static struct event await_long(struct fid_cq *cq)
{
    struct event event;

    while (!poll_event(cq, &event))
        rig_wait(&(struct patience){ now_ms() });
    return event;
}

TEST(huge__message_arrives_whole)
{
    pair_connect();
    map_long_buffers();
    OK(fi_trecv(receiver->ep, into, LENGTH + 1, NULL, receiver->peer, 0, 0, NULL));
    OK(fi_tsend(sender->ep, from, LENGTH, NULL, sender->peer, 0, NULL));
    struct event event = await_long(receiver->rx);

    EQUAL(event.entry.err, 0);
    EQUAL(event.entry.len, LENGTH);
    expect_done(sender->tx, NULL);
    expect_arrival(LENGTH);
}

TEST(huge__message_is_peeked_at_and_cut_to_fit)
{
    pair_connect();
    map_long_buffers();
    OK(send_with(sender, from, LENGTH, 0, NULL, 0));
    pair_flush();
    OK(receive_with(receiver, NULL, 0, 0, NULL, FI_PEEK));
    EQUAL(expect_done(receiver->rx, NULL).entry.len, LENGTH);
    OK(receive_with(receiver, into, FOUR_GIB + SHORT, 0, NULL, 0));
    struct event event = await_long(receiver->rx);

    EQUAL(event.entry.err, FI_ETRUNC);
    EQUAL(event.entry.len, FOUR_GIB + SHORT);
    EQUAL(event.entry.olen, LARGE - SHORT);
    expect_done(sender->tx, NULL);
    expect_arrival(FOUR_GIB + SHORT);
}

TEST(huge__write_and_read_arrive_whole)
{
    pair_connect();
    for (unsigned reads = 0; reads < 2; reads++) {
        map_long_buffers();
        uint64_t key =
            fi_mr_key(node_register(receiver, reads ? from : into, LENGTH, REMOTE_ACCESS));

        OK(reads ? fi_read(sender->ep, into, LENGTH, NULL, sender->peer, 0, key, NULL)
                 : fi_write(sender->ep, from, LENGTH, NULL, sender->peer, 0, key, NULL));
        EQUAL(await_long(sender->tx).entry.err, 0);
        expect_arrival(LENGTH);
    }
}

GROUP(huge, CASE(huge__message_arrives_whole), CASE(huge__message_is_peeked_at_and_cut_to_fit),
      CASE(huge__write_and_read_arrive_whole))
