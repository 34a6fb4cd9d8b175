/* The receiver's budget: its queue, shared among those that are sending to it.
 *
 * Every report says how many they are.  While they are few, each keeps within an equal share, and
 * needs no leave.  Past that, a sender asks by a probe, and is granted packets out of the one
 * budget: the least backlog first, and now and then the oldest. */
#pragma once

#include "base/compiler.h"

enum {
    BUDGET_SLOTS = 16,
    BUDGET_MOST_WAITING = 2048, /* which bounds the time to search them */

    BUDGET_SENDERS_MASK = 0xffff,
    BUDGET_GRANT_SHIFT = 16,
    BUDGET_RATE_BITS = 11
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

    /* Senders are counted in epochs, and those of the last epoch count too. */
    uint8_t epoch;
    uint32_t senders[2];
    uint64_t epoch_end;
    uint64_t bytes;     /* of payload, received in this epoch */
    uint64_t last_rate; /* in the last, in bytes a second */

    struct budget_claim grants[BUDGET_SLOTS];
    unsigned grant_count, grants_made;
    struct budget_claim *waiting; /* oldest first */
    uint32_t waiting_count, waiting_room;
};

/* The bytes that each of @senders may have waiting in such a queue unasked; or 0. */
uint32_t budget_share(uint32_t queue_kib, uint32_t senders, uint32_t fragment);

void budget_fini(struct budget *budget);

/* Counts a sender once in each epoch.  @last_epoch is the sender's, and starts at 0. */
void budget_count_sender(struct budget *budget, uint8_t *last_epoch, uint64_t now);

/* Whether the sender with @last_epoch is one of those that count now. */
bool budget_has_counted(const struct budget *budget, uint8_t last_epoch, uint64_t now);

static inline uint32_t budget_senders(const struct budget *budget)
{
    return MIN(MAX(budget->senders[0], budget->senders[1]), BUDGET_SENDERS_MASK);
}

/* What a sender delivers in a second on average, in BUDGET_RATE_BITS bits: a mantissa of five,
 * below an exponent.  0 if it is not known. */
uint32_t budget_rate_code(const struct budget *budget);
float budget_rate_of(uint32_t code);

/* Records an ask, in place of any earlier one.  Without room it is dropped, and will come again. */
void budget_ask(struct budget *budget, struct budget_claim ask);

/* The packets that a flow is granted from @seen on.  A grant that is used up returns to the budget.
 */
uint32_t budget_granted(struct budget *budget, uint32_t conn, unsigned flow, uint32_t seen);

/* Makes the next grant, and returns it; or NULL if none can be made now. */
const struct budget_claim *budget_next_grant(struct budget *budget, uint64_t now);

/* When a grant that is not being used will return to the budget, if an ask waits for that. */
uint64_t budget_deadline(const struct budget *budget);
