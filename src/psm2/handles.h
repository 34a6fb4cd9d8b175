/* The ABI's handles and codes as the core's.  Nothing is converted: abi.c checks that they agree.
 */
#pragma once

#include "core/endpoint.h"

#include <psm2.h>
#include <psm2_am.h>
#include <psm2_mq.h>

struct psm2_ep {
    struct endpoint core;
    _Atomic(psm2_ep_errhandler_t) error_handler;
    _Atomic bool mq_was_initialised;
};

/* Each maps NULL to NULL. */

static ALWAYS_INLINE struct mq *from_mq(psm2_mq_t mq)
{
    return (struct mq *)(void *)mq;
}

static ALWAYS_INLINE struct peer *from_epaddr(psm2_epaddr_t epaddr)
{
    return (struct peer *)(void *)epaddr;
}

static ALWAYS_INLINE struct request *from_req(psm2_mq_req_t req)
{
    return (struct request *)(void *)req;
}

static ALWAYS_INLINE psm2_ep_t to_ep(struct endpoint *ep)
{
    return (psm2_ep_t)(void *)ep;
}

static ALWAYS_INLINE psm2_mq_t to_mq(struct mq *mq)
{
    return (psm2_mq_t)(void *)mq;
}

static ALWAYS_INLINE psm2_epaddr_t to_epaddr(struct peer *peer)
{
    return (psm2_epaddr_t)(void *)peer;
}

static ALWAYS_INLINE psm2_mq_req_t to_req(struct request *request)
{
    return (psm2_mq_req_t)(void *)request;
}

static inline psm2_ep_t owner_of_mq(psm2_mq_t mq)
{
    return mq ? to_ep(ep_of_mq(from_mq(mq))) : NULL;
}

static ALWAYS_INLINE psm2_error_t to_error(enum status status)
{
    return (psm2_error_t)status;
}
