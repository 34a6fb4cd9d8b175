/* Whether losses come of a full queue, and how long the queue is then.
 *
 * A paced flow escapes most of the drops that TCP's bursts meet.  So once a loss has shown the
 * length at which the queue overflows, each return to that length counts as a loss of ours. */
#pragma once

#include "base/compiler.h"

/* Queues are measured by their delay, in nanoseconds. */
struct overflow {
    float peak;          /* of the last round trip or two */
    float full;          /* 0 if it is not known */
    bool has_receded;    /* since the queue was last full */
    uint8_t unconfirmed; /* the times that it has been full since the last loss */
    float loss_rate;     /* of the last few hundred packets */
    float light_rate;    /* of the last thousand, without heavy losses */
};

enum loss_cause {
    LOSS_AT_RANDOM,
    LOSS_BY_OTHERS, /* who have filled the queue */
    LOSS_HEAVY,     /* we send more than the path carries */
};

void overflow_delivered(struct overflow *overflow, float packets);

/* Takes a sample that stands for a part of a round trip.  True if the queue has just become full.
 */
bool overflow_sample(struct overflow *overflow, uint32_t queued, float round_trips,
                     bool is_drained);

/* @count packets in a row are lost.  We alone would have kept the queue below @own_queue. */
enum loss_cause overflow_lost(struct overflow *overflow, uint32_t count, bool has_queue,
                              float own_queue);

/* Brings `full` down towards the peak, since a host that stalled may have added to it.  It goes by
 * small steps, since the loss may be a random one. */
void overflow_lost_beside_others(struct overflow *overflow, float own_queue);

/* A loss is taken for an overflow, so a far longer `full` came of a host that stalled. */
void overflow_forget_stall(struct overflow *overflow, float own_queue);

/* Where light losses are common, some bunch up so that they seem heavy. */
bool overflow_may_be_chance(const struct overflow *overflow, uint32_t count);

/* The window has been cut for the losses so far. */
void overflow_answered(struct overflow *overflow);

/* TCP then cannot fill the path, so there is no TCP to give way to. */
bool overflow_loses_at_random(const struct overflow *overflow);
