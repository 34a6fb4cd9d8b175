/* The calls for active messages. */
#include "core/names.h"
#include "core/post.h"
#include "psm2/error.h"

static const char limits[] =
    "a handler is 0 to 255, with at most 10 arguments and 8192 bytes, neither NULL";

static_assert(AM_MAX_HANDLERS == 256 && AM_MAX_ARGS == 10 && AM_MAX_PAYLOAD == 8192,
              "as `limits` says");

static bool is_within_limits(const struct am_call *call)
{
    return call->handler < AM_MAX_HANDLERS && call->nargs >= 0 && call->nargs <= AM_MAX_ARGS &&
           (call->args || !call->nargs) && call->length <= AM_MAX_PAYLOAD &&
           (call->payload || !call->length);
}

static void run_plain(struct am *am, const struct am_handler *handler, struct am_arrival arrival)
{
    ((psm2_am_handler_fn_t)handler->function)(am, arrival.args, arrival.nargs, arrival.payload,
                                              arrival.length);
}

static void run_with_context(struct am *am, const struct am_handler *handler,
                             struct am_arrival arrival)
{
    ((psm2_am_handler_2_fn_t)handler->function)(am, arrival.args, arrival.nargs, arrival.payload,
                                                arrival.length, handler->context);
}

/* One of @plain and @with_context is the array of handlers. */
static psm2_error_t register_handlers(psm2_ep_t ep, const psm2_am_handler_fn_t *plain,
                                      const psm2_am_handler_2_fn_t *with_context, void **contexts,
                                      int count, int *indexes)
{
    if (!ep || count < 0 || !(plain || with_context) || !indexes)
        return BAD_ARGUMENT(ep, "the endpoint or an array is NULL, or the count is negative");
    for (int i = 0; i < count; i++) {
        if (plain ? !plain[i] : !with_context[i])
            return BAD_ARGUMENT(ep, "a handler is NULL");
    }
    lock_visit(&ep->core.lock);
    bool fits = (unsigned)count <= am_count_free_handlers(&ep->core.am);

    for (int i = 0; fits && i < count; i++) {
        struct am_handler handler = { plain ? run_plain : run_with_context,
                                      plain ? (void (*)(void))plain[i]
                                            : (void (*)(void))with_context[i],
                                      contexts ? contexts[i] : NULL };

        indexes[i] = am_add_handler(&ep->core.am, handler);
    }
    lock_release(&ep->core.lock);
    return fits ? PSM2_OK
                : error_raise(ep, PSM2_EP_NO_RESOURCES, "an endpoint has at most %d handlers",
                              AM_MAX_HANDLERS);
}

psm2_error_t psm2_am_register_handlers(psm2_ep_t ep, const psm2_am_handler_fn_t *handlers,
                                       int num_handlers, int *handlers_idx)
{
    return register_handlers(ep, handlers, NULL, NULL, num_handlers, handlers_idx);
}

psm2_error_t psm2_am_register_handlers_2(psm2_ep_t ep, const psm2_am_handler_2_fn_t *handlers,
                                         int num_handlers, void **hctx, int *handlers_idx)
{
    return register_handlers(ep, NULL, handlers, hctx, num_handlers, handlers_idx);
}

void psm2_am_unregister_handlers(psm2_ep_t ep)
{
    if (!ep) {
        BAD_ARGUMENT(NULL, "the endpoint is NULL");
        return;
    }
    lock_visit(&ep->core.lock);
    am_remove_handlers(&ep->core.am);
    lock_release(&ep->core.lock);
}

psm2_error_t psm2_am_request_short(psm2_epaddr_t epaddr, psm2_handler_t handler, psm2_amarg_t *args,
                                   int nargs, void *src, size_t len, int flags,
                                   psm2_am_completion_fn_t completion_fn, void *completion_ctxt)
{
    struct am_call call = {
        handler, args, nargs, src, len, flags & PSM2_AM_FLAG_NOREPLY, completion_fn, completion_ctxt
    };
    char name[PEER_NAME_MAX];

    if (!epaddr)
        return BAD_ARGUMENT(NULL, "the address is NULL");
    struct peer *peer = from_epaddr(epaddr);
    psm2_ep_t ep = to_ep(ep_of_peer(peer));

    if (!is_within_limits(&call))
        return BAD_ARGUMENT(ep, limits);
    psm2_error_t error = to_error(ep_send_active(peer, &call));

    if (!error)
        return PSM2_OK;
    return error_raise(ep, error, "cannot send an active message to %s: %s", peer_name(peer, name),
                       psm2_error_get_string(error));
}

/* The endpoint whose handler this thread is running with @token, or NULL. */
static struct psm2_ep *ep_of_token(psm2_am_token_t token)
{
    struct psm2_ep *ep = token ? container_of(token, struct psm2_ep, core.am) : NULL;

    return ep && lock_is_held_by_me(&ep->core.lock) && ep->core.am.source ? ep : NULL;
}

psm2_error_t psm2_am_reply_short(psm2_am_token_t token, psm2_handler_t handler, psm2_amarg_t *args,
                                 int nargs, void *src, size_t len, int flags,
                                 psm2_am_completion_fn_t completion_fn, void *completion_ctxt)
{
    struct am_call call = {
        handler, args, nargs, src, len, flags & PSM2_AM_FLAG_NOREPLY, completion_fn, completion_ctxt
    };
    struct psm2_ep *ep = ep_of_token(token);

    if (!ep)
        return BAD_ARGUMENT(NULL, "the token is not that of a running handler");
    if (!is_within_limits(&call))
        return BAD_ARGUMENT(ep, limits);
    psm2_error_t error = to_error(am_reply(&ep->core.am, &call));

    return error ? error_raise(ep, error, "cannot reply: %s", psm2_error_get_string(error))
                 : PSM2_OK;
}

psm2_error_t psm2_am_get_source(psm2_am_token_t token, psm2_epaddr_t *epaddr_out)
{
    struct psm2_ep *ep = ep_of_token(token);

    if (!ep || !epaddr_out)
        return BAD_ARGUMENT(ep,
                            "the token is not that of a running handler, or the result is NULL");
    *epaddr_out = to_epaddr(ep->core.am.source);
    return PSM2_OK;
}

psm2_error_t psm2_am_get_parameters(psm2_ep_t ep, struct psm2_am_parameters *parameters,
                                    size_t sizeof_parameters_in, size_t *sizeof_parameters_out)
{
    static const struct psm2_am_parameters ours = { AM_MAX_HANDLERS, AM_MAX_ARGS, AM_MAX_PAYLOAD,
                                                    AM_MAX_PAYLOAD };

    if (!ep || !parameters || !sizeof_parameters_out)
        return BAD_ARGUMENT(ep, "the endpoint or a result is NULL");
    *sizeof_parameters_out = MIN(sizeof_parameters_in, sizeof(ours));
    memcpy(parameters, &ours, *sizeof_parameters_out);
    return PSM2_OK;
}
