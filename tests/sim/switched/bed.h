/* Nodes on a switch, and messages between them. */
#pragma once

#include "switched/fabric.h"
#include "world/node.h"

enum {
    LARGE_SOCKET = 4 * MIB,
    STOCK_SOCKET = 212992,
    ROOT_HOST = 1, /* that of node 0, whose port most cases load */
    TCP_HOST = FABRIC_HOSTS - 1,
    LONGEST_MESSAGE = MIB,
};

struct bed {
    struct fabric fabric;
    uint32_t adapter_mbit, socket; /* for the nodes yet to be added; `socket` is as asked for */
    struct node *nodes[FABRIC_HOSTS];
    unsigned count;
    uint64_t next_tag;
    uint64_t sent_before, resent_before; /* the start */
};

/* A message on its way, which must stay in place until it arrives or the bed stops running. */
struct message {
    void (*arrived)(struct message *message);
    struct node *from, *to;
    uint32_t length;
    uint8_t *buffer; /* if NULL, it lands in one that all share */
    uint64_t tag, sent_at;
};

struct bed *bed_open(const struct fabric_spec *spec);
void bed_close(struct bed *bed);

/* For the next node, on a host of its own. */
struct node_spec bed_node_spec(const struct bed *bed);
struct node *bed_add(struct bed *bed, const struct node_spec *spec);
void bed_add_hosts(struct bed *bed, unsigned count);

void bed_connect(struct node *a, struct node *b);
void bed_connect_root(struct bed *bed); /* node 0 to all others */
void bed_connect_all(struct bed *bed);

/* Lets the handshakes finish on a switch that loses nothing at random, and clears the counts. */
void bed_start(struct bed *bed);

/* Runs until @pending is 0, and returns true; or for @limit at most. */
bool bed_await(struct bed *bed, const unsigned *pending, uint64_t limit);

/* Packets of all nodes since the start. */
uint64_t bed_sent(const struct bed *bed);
uint64_t bed_resent(const struct bed *bed);

/* Posts its receive, and sends the first bytes of message_data(). */
void message_send(struct message *message);
const uint8_t *message_data(void);

/* What a message of @length takes of a port, in full packets with their headers. */
uint64_t message_wire_bytes(uint32_t length);

static inline uint64_t message_age(const struct message *message)
{
    return message->to->world->now - message->sent_at;
}
