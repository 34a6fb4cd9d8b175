/* What must arrive. Ranks show the model every status, and it fails the rank if one is wrong. */
#pragma once

#include <psm2_mq.h>
#include <stdatomic.h>

#include "buffer.h"
#include "program.h"

enum { NO_ITEM = -1 };

/* What has happened so far, in memory that all the processes share. It starts as zeros. */
struct ledger {
    psm2_uuid_t key;
    _Atomic psm2_epid_t epids[MAX_ENDPOINTS];
    atomic_int steps_done[MAX_RANKS];
    atomic_int items[MAX_RANKS]; /* the message or receive that each rank is at */
    atomic_bool is_asked_for[MAX_GROUPS];
    atomic_bool is_sent[MAX_MESSAGES]; /* its sender saw it complete with PSM2_OK */
    int takers[MAX_MESSAGES];          /* 1 + the receive that matched it */
};
extern struct ledger *ledger;

psm2_mq_tag_t message_tag(int message);
psm2_mq_tag_t receive_tag(const struct receive *receive);
psm2_mq_tag_t receive_selector(const struct receive *receive);

void model_sent(int message);
void model_check_send(int message, const psm2_mq_status2_t *status);

/* Returns the message that a probe for @receive has found. */
int model_check_match(int receive, const psm2_mq_status2_t *status);
void model_check_receive(int receive, const psm2_mq_status2_t *status, const struct buffer *buffer);

/* For messages that their receiver has neither taken nor given a reason to go on. */
void model_check_held(struct range messages);

/* For when all ranks have ended. It prints the first message that overtook another. */
bool model_is_in_order(void);
