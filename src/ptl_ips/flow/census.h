/* A receiver's count of those that send it bulk data, and their mean rate.  Every report has both.
 *
 * Senders are counted in epochs, and those of the last epoch count too. */
#pragma once

#include "ptl_ips/flow/budget.h"

enum { CENSUS_GROUPS = 64, CENSUS_RATE_BITS = 11 };

/* The connections whose ids end alike, in this epoch.  So none needs a count of its own. */
struct census_group {
    uint64_t bytes; /* of payload */
    uint32_t senders;
};

struct census {
    uint8_t epoch;
    uint32_t senders[2];
    uint64_t epoch_end;
    uint64_t mean_rate; /* in the last epoch, in bytes a second */
    struct census_group groups[CENSUS_GROUPS];
};

/* Counts the sender @conn once in each epoch.  @last_epoch is the sender's, and starts at 0. */
void census_count_sender(struct census *census, uint32_t conn, uint8_t *last_epoch, uint64_t now);

static inline void census_count_bytes(struct census *census, uint32_t conn, uint32_t bytes)
{
    census->groups[conn % CENSUS_GROUPS].bytes += bytes;
}

/* Whether the sender with @last_epoch is one of those that count now. */
bool census_has_counted(const struct census *census, uint8_t last_epoch, uint64_t now);

/* As many as a report can say. */
static inline uint32_t census_senders(const struct census *census)
{
    return MIN(MAX(census->senders[0], census->senders[1]), BUDGET_SENDERS_MASK);
}

/* The mean rate in CENSUS_RATE_BITS bits: a mantissa of five, below an exponent.  0 if it is not
 * known. */
uint32_t census_rate_code(const struct census *census);
float census_rate_of(uint32_t code);
