/* What the active message cases share. Handlers may run on any thread, so they keep to atomics. */
#ifndef API_AM_RIG_H
#define API_AM_RIG_H

#include "transfer.h"

enum { MAX_HANDLERS = 256, MAX_ARGS = 10, MAX_PAYLOAD = 32 * KIB };

#define HANDLER(name)                                                                              \
    static int name(psm2_am_token_t token __attribute__((unused)),                                 \
                    psm2_amarg_t *args __attribute__((unused)), int nargs __attribute__((unused)), \
                    void *payload __attribute__((unused)),                                         \
                    uint32_t length __attribute__((unused)))

static inline struct psm2_am_parameters am_limits(struct rank *rank)
{
    struct psm2_am_parameters limits;
    size_t size;

    OK(psm2_am_get_parameters(rank->ep, &limits, sizeof(limits), &size));
    CHECK(limits.max_request_short <= MAX_PAYLOAD);
    return limits;
}

/* Gives the handlers the indices from 0 in every rank, and waits until all have them. */
static inline void am_register(struct rank *rank, const psm2_am_handler_fn_t *handlers, int count)
{
    int indices[MAX_HANDLERS];

    if (rank->owns_endpoint) {
        OK(psm2_am_register_handlers(rank->ep, handlers, count, indices));
        for (int i = 0; i < count; i++)
            EQUAL(indices[i], i);
    }
    barrier(rank);
}

static inline void am_send_empty(struct rank *rank, int to, psm2_handler_t handler, int flags)
{
    OK(psm2_am_request_short(rank->peers[to], handler, NULL, 0, NULL, 0, flags, NULL, NULL));
}

static inline void await_count(struct rank *rank, const atomic_int *counter, int count)
{
    while (*counter < count)
        progress(rank);
    EQUAL(*counter, count);
}

#endif
