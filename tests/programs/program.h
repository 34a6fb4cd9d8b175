/* A program: what each rank does, step by step, and the messages and receives that its steps name.
 * It depends on its seed alone, and is made before any rank starts.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    KIB = 1024,
    MIB = 1024 * KIB,
    EAGER_LIMIT = 64 * KIB,
    ENVELOPE_COST = 256, /* what flow control counts for a message, besides its length */

    MAX_RANKS = 4,
    MAX_ENDPOINTS = 32, /* that all ranks open, one after another */
    MAX_GROUPS = 64,
    MAX_STEPS = 512, /* for each rank */
    MAX_MESSAGES = 256 * 1024,
    COLOURS = 3,

    ANY_SOURCE = -1,
    UNUSED_GROUP = 0, /* no message has it */
};

struct range {
    int first, end;
};

/* Its tag is its group, its colour and its own index. A group has one receiver, and each endpoint
 * sends its messages of a group in the order of their indices.
 */
struct message {
    int from, to; /* endpoints */
    int group, colour;
    uint32_t length;
    bool is_blocking, is_synchronous;
    bool is_abandoned; /* one side leaves before a receive is posted, so the send may fail */
};

/* The number of tag words that a receive selects on. */
enum selection { BY_GROUP = 1, BY_COLOUR, BY_INDEX };

enum ending {
    GETS_MESSAGE,
    GETS_IF_SENT, /* an abandoned message, which is owed only if its send completed */
    IS_CANCELLED,
    IS_UNREACHABLE,
};

/* Each rank starts its receives of a group in the order of their indices. */
struct receive {
    int source; /* an endpoint, or ANY_SOURCE */
    int group, colour, index;
    enum selection selection;
    uint32_t room;
    bool is_probed; /* by psm2_mq_improbe2(), and not posted */
    enum ending ending;
};

enum action {
    OPEN,             /* `endpoint` */
    CONNECT,          /* to `endpoint` */
    DISCONNECT,       /* from `endpoint` */
    FORCE_DISCONNECT, /* likewise */
    CLOSE,
    FORCE_CLOSE,
    FINALIZE,
    EXIT, /* a new process takes the rank's remaining steps */

    AWAIT_OUTSIDE, /* until each rank has finished `until` steps */
    AWAIT_POLLING,
    AWAIT_PROBING, /* in vain, for a message from `endpoint` */
    COMPUTE,       /* for `amount` milliseconds */
    POLL,          /* likewise */

    SEND,        /* the messages of `range` */
    REAP_EAGER,  /* waits for those that need no receive */
    REAP_SENDS,  /* waits for all */
    TEST_SENDS,  /* reaps those that happen to be complete */
    EXPECT_HELD, /* checks that flow control has held their sender */

    START_RECEIVES, /* those of `range` */
    REAP_RECEIVES,
    RECEIVE,      /* starts and reaps them, `amount` at a time */
    EXPECT_EMPTY, /* checks that no message of group `amount` is left */
};

struct step {
    enum action action;
    const char *scene;
    int endpoint, amount;
    struct range range;
    int until[MAX_RANKS];
};

struct program {
    uint64_t seed;
    int unexpected_mb;
    int loss;        /* over UDP, one packet in so many; 0 for none */
    bool reads_peer; /* whether a receiver may read its sender's memory */

    int rank_count, endpoint_count, group_count, message_count, receive_count;
    int step_counts[MAX_RANKS];
    int owners[MAX_ENDPOINTS]; /* ranks */
    struct step steps[MAX_RANKS][MAX_STEPS];
    struct message messages[MAX_MESSAGES];
    struct receive receives[MAX_MESSAGES];
};

extern struct program program;

static inline bool needs_receive(const struct message *message)
{
    return message->is_synchronous || message->length > EAGER_LIMIT;
}

/* What flow control counts for it while it waits at its receiver. */
static inline uint32_t message_cost(const struct message *message)
{
    return ENVELOPE_COST + (needs_receive(message) ? 0 : message->length);
}

void program_generate(uint64_t seed);

void program_print(void);
void program_print_step(int rank, int index);
