/* The slow paths of the calls that move data.  Each checks its arguments, takes the endpoint's
 * lock, and returns 0 or a negative error. */
#pragma once

#include "fabric/harvest.h"

/* A flag of ours, for fi_inject() and its kin: no completion is wanted, even if it is not
 * selective. */
#define UNREPORTED (UINT64_C(1) << 63)

/* An untagged message has no tag, and ignores nothing. */
ssize_t post_send(struct fabric_ep *ep, const struct fi_msg_tagged *message, uint64_t flags,
                  enum message_kind kind);
ssize_t post_receive(struct fabric_ep *ep, const struct fi_msg_tagged *message, uint64_t flags,
                     enum message_kind kind);

struct one_sided {
    struct rma_header header; /* but for `id` and `has_cq_data` */
    fi_addr_t address;
    struct rma_target target; /* whose length the vectors must have */
    struct io_vector source, compare, result;
    void *context;
    uint64_t cq_data;
};

ssize_t post_one_sided(struct fabric_ep *ep, const struct one_sided *call, uint64_t flags);

/* Fails the posted receive that has @context. */
ssize_t post_cancel(struct fabric_ep *ep, const void *context);

/* The flags of the completion for an operation of @side, without those that tell its type. */
static ALWAYS_INLINE uint64_t completion_flags(const struct side *side, uint64_t flags)
{
    return flags & UNREPORTED ? 0 : (flags | side->forced) & FI_COMPLETION;
}
