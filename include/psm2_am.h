/* SPDX-License-Identifier: BSD-3-Clause */

/* Active messages: a request runs a handler in the peer, and that handler may send one reply, which
 * runs a handler in the requester. Each carries a few 64-bit arguments and a short payload.
 *
 * The requests from one peer run in the order in which they were sent, and so do its replies. A
 * message for a handler that is not registered is dropped.
 *
 * Handlers and completion callbacks run inside calls that make progress. While the application is
 * outside the library they also run on its background thread, unless PSM2_RCVTHREAD=0. A handler
 * must not block or poll. It may call psm2_am_get_source(), psm2_am_reply_short(),
 * psm2_epaddr_getctxt() and psm2_mq_fp_msg().
 */
#ifndef PSM2_AM_H
#define PSM2_AM_H

#include <stddef.h>
#include <stdint.h>

#include <psm2.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The index of a handler in an endpoint's table. */
typedef uint32_t psm2_handler_t;

/** Stands for one message while its handler runs. */
typedef void *psm2_am_token_t;

#define PSM2_AM_FLAG_NONE 0    /**< The payload is free again when the call returns. */
#define PSM2_AM_FLAG_ASYNC 1   /**< The payload stays valid until the callback or the reply. */
#define PSM2_AM_FLAG_NOREPLY 2 /**< The handler will not reply. */

/** One argument: 64 bits, whole or in parts. */
typedef struct psm2_amarg {
    union {
        struct {
            uint16_t u16w3;
            uint16_t u16w2;
            uint16_t u16w1;
            uint16_t u16w0;
        };
        struct {
            uint32_t u32w1;
            uint32_t u32w0;
        };
        uint64_t u64w0;
        uint64_t u64;
    };
} psm2_amarg_t;

/** A handler. The token, the arguments and the payload at src, which is aligned to 8 bytes, are
 * valid until it returns. Its result is ignored.
 */
typedef int (*psm2_am_handler_fn_t)(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *src,
                                    uint32_t len);

/** A handler that also gets the pointer that was registered with it. */
typedef int (*psm2_am_handler_2_fn_t)(psm2_am_token_t token, psm2_amarg_t *args, int nargs,
                                      void *src, uint32_t len, void *hctx);

/** A completion callback. It runs in the sender, exactly once, after the peer's handler has run. */
typedef void (*psm2_am_completion_fn_t)(void *context);

/** The limits of active messages, which are the same on every transport. */
struct psm2_am_parameters {
    uint32_t max_handlers;      /**< Handlers on one endpoint: 256. */
    uint32_t max_nargs;         /**< Arguments in one message: 10. */
    uint32_t max_request_short; /**< Bytes in a request's payload. */
    uint32_t max_reply_short;   /**< Bytes in a reply's payload: the same number. */
};

/** Get the limits of active messages.
 *
 * @param parameters Receives as much of the structure as fits.
 * @param sizeof_parameters_in The room at parameters.
 * @param sizeof_parameters_out Receives the number of bytes written.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_am_get_parameters(psm2_ep_t ep, struct psm2_am_parameters *parameters,
                                    size_t sizeof_parameters_in, size_t *sizeof_parameters_out);

/** Add handlers to an endpoint.
 *
 * Each takes the lowest free index, starting from 0, so processes that register in the same order
 * agree on the indices.
 *
 * @param num_handlers The length of both arrays.
 * @param handlers_idx Receives the index of each handler.
 *
 * Returns: PSM2_OK, or PSM2_EP_NO_RESOURCES if they do not all fit in the table.
 */
psm2_error_t psm2_am_register_handlers(psm2_ep_t ep, const psm2_am_handler_fn_t *handlers,
                                       int num_handlers, int *handlers_idx);

/** Add handlers to an endpoint, each with a pointer of the caller's.
 *
 * They share the table with those of psm2_am_register_handlers().
 *
 * @param num_handlers The length of each array.
 * @param hctx The pointer to pass to each handler.
 * @param handlers_idx Receives the index of each handler.
 *
 * Returns: PSM2_OK, or PSM2_EP_NO_RESOURCES if they do not all fit in the table.
 */
psm2_error_t psm2_am_register_handlers_2(psm2_ep_t ep, const psm2_am_handler_2_fn_t *handlers,
                                         int num_handlers, void **hctx, int *handlers_idx);

/** Remove all the handlers of an endpoint.
 *
 * Their indices become free.
 *
 * Returns: Nothing.
 */
void psm2_am_unregister_handlers(psm2_ep_t ep);

/** Run a handler in a peer.
 *
 * The arguments are copied before the call returns. So is the payload, without PSM2_AM_FLAG_ASYNC.
 *
 * @param handler The handler's index in the peer.
 * @param args The arguments; unused if nargs is 0.
 * @param nargs How many, up to max_nargs.
 * @param src The payload; unused if len is 0.
 * @param len Its length, up to max_request_short.
 * @param flags PSM2_AM_FLAG_NONE, or any of PSM2_AM_FLAG_ASYNC and PSM2_AM_FLAG_NOREPLY.
 * @param completion_fn Called here once the handler has run, or NULL.
 * @param completion_ctxt Passed to completion_fn.
 *
 * Returns: PSM2_OK, PSM2_NO_MEMORY, or PSM2_EPID_UNREACHABLE if the peer is gone.
 */
psm2_error_t psm2_am_request_short(psm2_epaddr_t epaddr, psm2_handler_t handler, psm2_amarg_t *args,
                                   int nargs, void *src, size_t len, int flags,
                                   psm2_am_completion_fn_t completion_fn, void *completion_ctxt);

/** Answer a request, from inside its handler.
 *
 * It never waits for room, and runs no other handler. The arguments are copied before the call
 * returns. So is the payload, without PSM2_AM_FLAG_ASYNC.
 *
 * @param token The token that the handler was given.
 * @param handler The handler's index in the requester.
 * @param args The arguments; unused if nargs is 0.
 * @param nargs How many, up to max_nargs.
 * @param src The payload; unused if len is 0.
 * @param len Its length, up to max_reply_short.
 * @param flags PSM2_AM_FLAG_NONE or PSM2_AM_FLAG_ASYNC.
 * @param completion_fn Called here once the requester's handler has run, or NULL.
 * @param completion_ctxt Passed to completion_fn.
 *
 * Returns: PSM2_OK, even if the requester is gone; PSM2_NO_MEMORY; or PSM2_AM_INVALID_REPLY for a
 * second reply, a reply to a reply, or a reply to a request with PSM2_AM_FLAG_NOREPLY.
 */
psm2_error_t psm2_am_reply_short(psm2_am_token_t token, psm2_handler_t handler, psm2_amarg_t *args,
                                 int nargs, void *src, size_t len, int flags,
                                 psm2_am_completion_fn_t completion_fn, void *completion_ctxt);

/** Find out who sent the message that a handler is running for.
 *
 * @param token The token that the handler was given.
 * @param epaddr_out Receives the sender's address.
 *
 * Returns: PSM2_OK.
 */
psm2_error_t psm2_am_get_source(psm2_am_token_t token, psm2_epaddr_t *epaddr_out);

#ifdef __cplusplus
}
#endif

#endif
