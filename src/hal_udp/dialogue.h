/* A connected socket for the one peer with which the device trades messages in turn.  The kernel
 * then looks up no route.  There is only one, because polling a second would cost as much as it
 * saves.
 *
 * It shares the port of the device's main socket, but reports no bounces or overruns.  So any other
 * traffic ends it, and so do an error and a sleep.  If all datagrams are short, it also does
 * without the kernel's notes: arrival times, ECN marks and GRO. */
#pragma once

#include "base/compiler.h"

struct msghdr;
struct udp;

enum {
    DIALOGUE_SHORT_BYTES = 256,     /* in a datagram: less than a full packet at any MTU */
    DIALOGUE_MOST_IN_A_ROW = 4,     /* of which one may be longer than that */
    DIALOGUE_MOST_BYTES = 20 * KIB, /* beside more, a route lookup costs nothing */
    DIALOGUE_LEAST_TURNS = 64,
    DIALOGUE_TURNS_TO_REPAY = 128,
};

/* The datagrams that have gone one way since the last that went the other. */
struct turn {
    uint8_t datagrams;
    bool has_long;
};

struct dialogue {
    int fd;            /* or -1 */
    bool is_connected; /* if not, `fd` is closed as soon as it is empty */
    bool has_notes;    /* `fd` does */
    struct turn sent, received;
    uint32_t turns;            /* so far */
    uint32_t needs_notes_for;  /* so many more turns, since there has been a long datagram */
    uint32_t turns_to_connect; /* grows while dialogues end too soon to repay their socket */
    uint64_t route, source;    /* of the last packet each way */
    uint64_t main_polled_at;   /* by clock_rough() */
};

void dialogue_init(struct dialogue *dialogue);
void dialogue_end(struct udp *udp);

/* One of these is called for each datagram.  The first returns whether it is to go by `fd`. */
bool dialogue_note_sending(struct udp *udp, uint64_t route, size_t size);
void dialogue_note_received(struct udp *udp, uint64_t source, size_t size);

/* False if the datagram must go by the main socket after all.  A @message has no address. */
bool dialogue_send(struct udp *udp, const void *datagram, size_t size);
bool dialogue_send_message(struct udp *udp, const struct msghdr *message);

/* While there is an `fd`: reads a datagram into the device's first buffer, if one is waiting. */
bool dialogue_read(struct udp *udp);

/* Whether the main socket is to be polled now. */
bool dialogue_yields(struct dialogue *dialogue);
