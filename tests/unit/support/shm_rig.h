/* Endpoints of the shared memory transport in one thread, so that the test owns the schedule. */
#pragma once

#include "support/unit.h"

#include "../../support/tagged.h"
#include "base/system.h"
#include "ptl_shm/write.h"

enum { EAGER_LIMIT = 80 * KIB, LONGEST = 700 * KIB, IN_FLIGHT = 400, STEPS = 4000, TAG_HIGH = 3 };

struct node {
    struct mq mq;
    struct transport *shm;
    struct peer *peer;
    uint32_t sent, posted; /* each message is tagged with its number */
    unsigned sending, receiving;
    unsigned delivered, failed;
};

extern uint8_t source[2 * LONGEST];
extern struct node nodes[2];

uint32_t below(uint32_t bound);
int fill_source(void **state);

void open_node(struct node *node, uint32_t kassist);
void close_node(struct node *node);
void connect_nodes(void);

/* Opens and connects `nodes`. */
void open_pair(uint64_t seed, uint32_t kassist, bool failures_allowed);
void close_pair(void);

/* Whether @node gets no more large blocks, as when many slow readers hold them. */
void starve_node(struct node *node, bool is_starved);

void make_pass(struct node *node);

/* Checks and frees the completed requests of run_traffic(). */
void reap(struct node *node);

/* Random sends, receives and passes.  With @starving, large blocks come and go. */
void run_traffic(unsigned steps, bool starving);

/* Matches and completes all that run_traffic() has begun. */
void settle(void);

/* @request must be the oldest completion, and is freed. */
void expect_ended(struct node *node, struct request *request, enum status status);

/* Skips the test where one process cannot read another's memory. */
void need_pulling(void);
