/* The receiver's budget: its queue, shared among those that are sending to it.
 *
 * Every report says how many they are (census.h).  While they are few, each keeps within an equal
 * share, and needs no leave.  Past that, a sender asks by a probe, and is granted packets out of
 * the one budget: the least backlog first, and now and then the oldest. */
#pragma once

#include "base/compiler.h"

enum {
    BUDGET_SLOTS = 16,
    BUDGET_MOST_WAITING = 2048, /* which bounds the time to search them */

    BUDGET_SENDERS_MASK = 0xffff,
    BUDGET_GRANT_SHIFT = 16,
};

/* A flow is named by its connection's id, so that one that ends leaves nothing dangling. */
struct budget_claim {
    uint32_t conn;
    uint8_t flow;
    uint16_t packets; /* asked for, or granted */
    uint16_t fragment;
    uint32_t from; /* the PSN at which those start */
    uint64_t since;
};

struct budget {
    uint16_t queue_kib;
    struct budget_claim grants[BUDGET_SLOTS];
    unsigned grant_count, grants_made;
    struct budget_claim *waiting; /* oldest first */
    uint32_t waiting_count, waiting_room;
};

/* The bytes that each of @senders may have waiting in such a queue unasked; or 0. */
uint32_t budget_share(uint32_t queue_kib, uint32_t senders, uint32_t fragment);

void budget_fini(struct budget *budget);

/* Records an ask, in place of any earlier one.  Without room it is dropped, and will come again. */
void budget_ask(struct budget *budget, struct budget_claim ask);

/* The packets that a flow is granted from @seen on.  A grant that is used up returns to the budget.
 */
uint32_t budget_granted(struct budget *budget, uint32_t conn, unsigned flow, uint32_t seen);

/* The connection has ended, and its grants return to the budget. */
void budget_forget(struct budget *budget, uint32_t conn);

/* Makes the next grant, and returns it; or NULL if none can be made now. */
const struct budget_claim *budget_next_grant(struct budget *budget, uint64_t now);

/* When a grant that is not being used will return to the budget, if an ask waits for that. */
uint64_t budget_deadline(const struct budget *budget);
