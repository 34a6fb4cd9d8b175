/* A matched queue whose peers are on a transport that does nothing until the test says so. */
#pragma once

#include "support/unit.h"

#include "../../support/tagged.h"

enum { RIG_PEERS = 4, RIG_EAGER_LIMIT = 4096, RIG_BUDGET = MIB, RIG_DATA_BYTES = 2 * MIB };

struct rig_link {
    bool has_room; /* for try_send() */
    unsigned sent_at_once, watches;
    struct list sending, accepted;
};

struct rig {
    struct mq mq;
    struct peer *peers[RIG_PEERS];
    struct rig_link links[RIG_PEERS];
};

/* What messages carry: no byte is 0. */
extern uint8_t rig_data[RIG_DATA_BYTES];

void rig_open(struct rig *rig);

/* Loses every peer, and checks that nothing is left over. */
void rig_close(struct rig *rig);

/* Brings up a peer's link, or ends it, as a transport would. */
void rig_connect(struct rig *rig, unsigned peer);
void rig_lose(struct rig *rig, unsigned peer);

/* Gives the oldest accepted offer of @peer its @data. */
void rig_fetch(struct rig *rig, unsigned peer, const void *data);

/* Checks that @request is the oldest completion, frees it, and returns what a user would see. */
struct ptl_msg rig_reap(struct rig *rig, struct request *request);
