/* What the files of cases share. */
#pragma once

#include <stdlib.h>

#include "memory_cuda.h"
#include "standin/control.h"
#include "transfer.h"

static inline void need_standin(void)
{
    if (!standin_fail)
        skip_case("it needs the stand-in driver");
}

static inline void need_transport(enum transport transport)
{
    if (settings.transport != transport)
        skip_case("it is about another transport");
}

static inline void finish_with(struct transfer *transfer, psm2_error_t error)
{
    psm2_mq_status2_t status;

    OK(psm2_mq_wait2(&transfer->req, &status));
    EQUAL(status.error_code, error);
    EQUAL(status.nbytes, 0);
    free_transfer(transfer);
}

static inline void start_with(struct rank *rank, const char *name, const char *value)
{
    EQUAL(setenv(name, value, 1), 0);
    start_library();
    open_endpoint(rank);
    for (int peer = 0; peer < rank->count; peer++)
        connect_rank(rank, peer);
}

static inline void stop(struct rank *rank)
{
    barrier(rank);
    close_endpoint(rank);
    OK(psm2_finalize());
}
