/* Errors on their way to the user's handler.  No lock is held, except where the failing call was
 * made by the handler of an active message. */
#pragma once

#include "core/registry.h"
#include "psm2/handles.h"

/* Passes an error to the handler of @ep, or to the global one if @ep is NULL, and returns the
 * handler's result. */
COLD PRINTF_LIKE(3, 4) psm2_error_t
    error_raise(struct psm2_ep *ep, psm2_error_t code, const char *format, ...);

/* The same for a failure whose cause the code alone would not tell: since a handler may discard the
 * text, it also goes to stderr, once, unless @quiet. */
psm2_error_t error_explain(struct psm2_ep *ep, psm2_error_t code, const struct failure *why,
                           bool quiet);

psm2_ep_errhandler_t error_global_handler(void);

#define BAD_ARGUMENT(ep, what) error_raise(ep, PSM2_PARAM_ERR, "%s: %s", __func__, what)
#define NOT_STARTED() \
    error_raise(NULL, PSM2_INIT_NOT_INIT, "%s: psm2_init has not been called", __func__)
