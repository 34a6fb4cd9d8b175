/* One process of a program, which takes its rank's steps on the public API. */
#pragma once

#include "model.h"

struct rank {
    int index;
    bool has_library;
    psm2_ep_t ep;
    psm2_mq_t mq;
    psm2_epaddr_t addresses[MAX_ENDPOINTS];
};

static inline psm2_epaddr_t source_address(const struct rank *rank, int source)
{
    return source == ANY_SOURCE ? PSM2_MQ_ANY_ADDR : rank->addresses[source];
}

/* Goes on from the steps that the ledger shows as done, to the last or to an EXIT. */
_Noreturn void rank_run(int index);

/* ---- requests.c ---- */

void start_send(struct rank *rank, int message);

/* These pass over a request that was never started, or has been reaped. */
void reap_send(struct rank *rank, int message);
void test_send(struct rank *rank, int message);

void start_receive(struct rank *rank, int receive);
void reap_receive(struct rank *rank, int receive);

/* Frees the buffers of the sends that went with their endpoint. */
void forget_sends(void);
