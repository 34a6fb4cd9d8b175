#include "psm2/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct psm2_error_token {
    psm2_error_t code;
    bool is_printed;
    char text[PSM2_ERRSTRING_MAXLEN];
};

static _Atomic(psm2_ep_errhandler_t) global_handler = PSM2_ERRHANDLER_NO_HANDLER;

/* The codes that the core never returns. */
static const char *const own_meanings[PSM2_ERROR_LAST] = {
    [PSM2_INIT_NOT_INIT] = "The library is not initialised",
    [PSM2_INIT_BAD_API_VERSION] = "Unsupported API version",
    [PSM2_NO_AFFINITY] = "Cannot set the CPU affinity",
    [PSM2_OPT_READONLY] = "The option is read-only",
    [PSM2_TOO_MANY_ENDPOINTS] = "Too many endpoints",
    [PSM2_IS_FINALIZED] = "The library has been finalised",
    [PSM2_EP_INVALID_UUID_KEY] = "Invalid job key",
    [PSM2_EPID_INVALID_MTU] = "The peer's MTU is unusable",
    [PSM2_EPID_ALREADY_CONNECTED] = "The peer is already connected",
    [PSM2_EPID_INVALID_PKEY] = "The peer is in another partition",
    [PSM2_EPID_PATH_RESOLUTION] = "No path to the peer",
    [PSM2_MQ_NO_COMPLETIONS] = "The request is not complete",
    [PSM2_IQ_INVALID_QUERY] = "Invalid query",
};

const char *psm2_error_get_string(psm2_error_t error)
{
    bool is_own = (unsigned)error < ARRAY_SIZE(own_meanings) && own_meanings[error];

    return is_own ? own_meanings[error] : status_text((enum status)error);
}

psm2_ep_errhandler_t error_global_handler(void)
{
    return atomic_load(&global_handler);
}

static psm2_ep_errhandler_t handler_of(struct psm2_ep *ep)
{
    return ep ? atomic_load(&ep->error_handler) : error_global_handler();
}

psm2_error_t psm2_error_register_handler(psm2_ep_t ep, const psm2_ep_errhandler_t errhandler)
{
    if (!errhandler)
        return BAD_ARGUMENT(ep, "the handler is NULL");
    atomic_store(ep ? &ep->error_handler : &global_handler, errhandler);
    return PSM2_OK;
}

psm2_error_t psm2_error_defer(psm2_error_token_t err_token)
{
    if (!err_token)
        return BAD_ARGUMENT(NULL, "the token is NULL");
    if (!err_token->is_printed)
        log_warning("%s (error %d)", err_token->text, err_token->code);
    if (err_token->code == PSM2_INTERNAL_ERR)
        abort();
    exit(255);
}

static psm2_error_t call_handler(struct psm2_ep *ep, struct psm2_error_token *token)
{
    psm2_ep_errhandler_t handler = handler_of(ep);

    if (handler == PSM2_ERRHANDLER_NO_HANDLER)
        return token->code;
    if (handler == PSM2_ERRHANDLER_PSM_HANDLER)
        return psm2_error_defer(token);
    return handler(ep, token->code, token->text, token);
}

psm2_error_t error_raise(struct psm2_ep *ep, psm2_error_t code, const char *format, ...)
{
    struct psm2_error_token token = { .code = code };
    va_list args;

    va_start(args, format);
    vsnprintf(token.text, sizeof(token.text), format, args);
    va_end(args);
    return call_handler(ep, &token);
}

psm2_error_t error_explain(struct psm2_ep *ep, psm2_error_t code, const struct failure *why,
                           bool quiet)
{
    struct psm2_error_token token = { .code = code };

    snprintf(token.text, sizeof(token.text), "%s", why->text);
    token.is_printed = !quiet && handler_of(ep) != PSM2_ERRHANDLER_PSM_HANDLER;
    if (token.is_printed)
        log_warning("%s", token.text);
    return call_handler(ep, &token);
}
