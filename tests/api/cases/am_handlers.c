/* The handler table, the rules for replies, and what a handler may do. */
#include <string.h>

#include "am_rig.h"

static atomic_int calls, replies;

HANDLER(count_call)
{
    calls++;
    return 0;
}

static int count_in_context(psm2_am_token_t token, psm2_amarg_t *args, int nargs, void *payload,
                            uint32_t length, void *context)
{
    (void)token, (void)args, (void)nargs, (void)payload, (void)length;
    ++*(atomic_int *)context;
    calls++;
    return 0;
}

static void count_callback(void *context)
{
    EQUAL(context, NULL);
    replies++;
}

CASE(am_limits_are_as_stated, 1, 0)
{
    struct psm2_am_parameters limits;
    size_t size;

    OK(psm2_am_get_parameters(rank->ep, &limits, sizeof(limits), &size));
    EQUAL(size, sizeof(limits));
    EQUAL(limits.max_handlers, MAX_HANDLERS);
    EQUAL(limits.max_nargs, MAX_ARGS);
    CHECK(limits.max_request_short >= 4096);
    EQUAL(limits.max_reply_short, limits.max_request_short);

    memset(&limits, 0, sizeof(limits));
    OK(psm2_am_get_parameters(rank->ep, &limits, 2 * sizeof(uint32_t), &size));
    EQUAL(size, 2 * sizeof(uint32_t));
    EQUAL(limits.max_nargs, MAX_ARGS);
    EQUAL(limits.max_request_short, 0);
}

CASE(am_every_index_has_its_own_context, 2, 0)
{
    static atomic_int counters[MAX_HANDLERS];
    const psm2_am_handler_2_fn_t handler = count_in_context;

    for (int i = 0; rank->owns_endpoint && i < MAX_HANDLERS; i++) {
        void *context = &counters[i];
        int index;

        OK(psm2_am_register_handlers_2(rank->ep, &handler, 1, &context, &index));
        EQUAL(index, i);
    }
    barrier(rank);
    if (rank->index == 0) {
        for (int i = 0; i < MAX_HANDLERS * 3 / 2; i++)
            am_send_empty(rank, 1, i % MAX_HANDLERS, PSM2_AM_FLAG_NOREPLY);
        return;
    }
    await_count(rank, &calls, MAX_HANDLERS * 3 / 2);
    for (int i = 0; i < MAX_HANDLERS; i++)
        EQUAL(counters[i], i < MAX_HANDLERS / 2 ? 2 : 1);
}

CASE(am_full_table_refuses_more, 1, 0)
{
    const psm2_am_handler_2_fn_t pair[] = { count_in_context, count_in_context };
    psm2_am_handler_fn_t handlers[MAX_HANDLERS];
    void *contexts[] = { &replies, &replies };
    int indices[2];

    for (int i = 0; i < MAX_HANDLERS; i++)
        handlers[i] = count_call;
    am_register(rank, handlers, MAX_HANDLERS - 1);
    RETURNS(psm2_am_register_handlers_2(rank->ep, pair, 2, contexts, indices),
            PSM2_EP_NO_RESOURCES);
    OK(psm2_am_register_handlers_2(rank->ep, pair, 1, contexts, indices));
    EQUAL(indices[0], MAX_HANDLERS - 1);
    RETURNS(psm2_am_register_handlers(rank->ep, handlers, 1, indices), PSM2_EP_NO_RESOURCES);
    psm2_am_unregister_handlers(rank->ep);
    am_register(rank, handlers, MAX_HANDLERS);
}

HANDLER(must_not_run)
{
    FAIL("a handler ran after it was unregistered");
}

CASE(am_to_an_unregistered_handler_is_dropped, 2, 0)
{
    static const psm2_am_handler_fn_t old[] = { must_not_run, must_not_run },
                                      new[] = { count_call };

    am_register(rank, old, COUNT(old));
    if (rank->owns_endpoint)
        psm2_am_unregister_handlers(rank->ep);
    am_register(rank, new, COUNT(new));
    if (rank->index == 0) {
        am_send_empty(rank, 1, 1, PSM2_AM_FLAG_NONE);
        am_send_empty(rank, 1, MAX_HANDLERS - 1, PSM2_AM_FLAG_NONE);
        am_send_empty(rank, 1, 0, PSM2_AM_FLAG_NONE);
    } else {
        await_count(rank, &calls, 1);
    }
}

CASE(am_empty_message_has_a_callback, 2, 0)
{
    am_register(rank, (const psm2_am_handler_fn_t[]){ count_call }, 1);
    if (rank->index == 1) {
        await_count(rank, &calls, 1);
        barrier_away(rank);
        return;
    }
    OK(psm2_am_request_short(rank->peers[1], 0, NULL, 0, NULL, 0, PSM2_AM_FLAG_NONE, count_callback,
                             NULL));
    await_count(rank, &replies, 1);
    barrier_away(rank);
    linger(rank);
    EQUAL(replies, 1);
}

static psm2_error_t reply_to(psm2_am_token_t token)
{
    return psm2_am_reply_short(token, 0, NULL, 0, NULL, 0, PSM2_AM_FLAG_NONE, NULL, NULL);
}

HANDLER(may_not_reply)
{
    RETURNS(reply_to(token), PSM2_AM_INVALID_REPLY);
    board->counters[0]++;
    return 0;
}

HANDLER(replies_twice)
{
    OK(reply_to(token));
    RETURNS(reply_to(token), PSM2_AM_INVALID_REPLY);
    return 0;
}

CASE(am_allows_one_reply_to_a_request, 2, 0)
{
    am_register(rank, (const psm2_am_handler_fn_t[]){ may_not_reply, replies_twice }, 2);
    if (rank->index == 0) {
        am_send_empty(rank, 1, 0, PSM2_AM_FLAG_NOREPLY);
        am_send_empty(rank, 1, 1, PSM2_AM_FLAG_NONE);
    }
    await_count(rank, &board->counters[0], 2);
    linger(rank);
    EQUAL(board->counters[0], 2);
}

static uint32_t too_long;
static uint8_t bytes[MAX_PAYLOAD + 1];

HANDLER(replies_badly)
{
    psm2_amarg_t many[MAX_ARGS + 1] = { 0 };
    psm2_epaddr_t source;

    REFUSES(psm2_am_get_source(token, NULL));
    REFUSES(psm2_am_get_source(NULL, &source));
    REFUSES(psm2_am_reply_short(token, MAX_HANDLERS, NULL, 0, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_reply_short(token, 0, many, MAX_ARGS + 1, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_reply_short(token, 0, NULL, 0, bytes, too_long, 0, NULL, NULL));
    OK(reply_to(token));
    return 0;
}

CASE(bad_arguments_to_active_messages, 1, 0)
{
    const psm2_am_handler_fn_t handlers[] = { count_call, replies_badly };
    psm2_epaddr_t peer = rank->peers[0];
    psm2_amarg_t many[MAX_ARGS + 1] = { 0 };
    struct psm2_am_parameters limits = am_limits(rank);
    size_t size;
    int index;

    too_long = limits.max_request_short + 1;
    REFUSES(psm2_am_get_parameters(rank->ep, NULL, sizeof(limits), &size));
    REFUSES(psm2_am_register_handlers(NULL, handlers, 1, &index));
    REFUSES(psm2_am_register_handlers(rank->ep, NULL, 1, &index));
    REFUSES(psm2_am_register_handlers(rank->ep, handlers, -1, &index));
    REFUSES(psm2_am_register_handlers(rank->ep, handlers, 1, NULL));
    REFUSES(psm2_am_register_handlers_2(rank->ep, NULL, 1, (void *[]){ NULL }, &index));
    am_register(rank, handlers, COUNT(handlers));

    REFUSES(psm2_am_request_short(NULL, 0, NULL, 0, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, MAX_HANDLERS, NULL, 0, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, many, MAX_ARGS + 1, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, many, -1, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, NULL, 1, NULL, 0, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, NULL, 0, NULL, 1, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, NULL, 0, bytes, too_long, 0, NULL, NULL));
    REFUSES(psm2_am_request_short(peer, 0, NULL, 0, bytes, SIZE_MAX / 2 + 1, 0, NULL, NULL));
    REFUSES(reply_to(NULL));
    am_send_empty(rank, 0, 1, PSM2_AM_FLAG_NONE);
    await_count(rank, &calls, 1);
}

/* libfabric's long RMA: a request makes its handler start a tagged receive or send. */
static struct {
    struct rank *rank;
    struct message message;
    struct transfer *_Atomic transfer; /* set last, for whichever thread runs the handler */
} target;

HANDLER(start_transfer)
{
    const enum psm2_mq_fp_op operation = args[0].u32w0;
    struct transfer *transfer = target.transfer;
    psm2_mq_tag_t tag = target.message.tag, selector = ALL_BITS;
    psm2_epaddr_t source;

    OK(psm2_am_get_source(token, &source));
    OK(psm2_mq_fp_msg(target.rank->ep, target.rank->mq, source, &tag,
                      operation == PSM2_MQ_IRECV_FP ? &selector : NULL, 0, transfer->buffer.data,
                      transfer->buffer.length, transfer, operation, &transfer->req));
    calls++;
    return 0;
}

static void serve_transfer(struct rank *rank, enum psm2_mq_fp_op operation, struct message message)
{
    const bool sending = operation == PSM2_MQ_ISEND_FP;
    const int before = calls;

    target.rank = rank;
    target.message = message;
    target.transfer = sending ? new_send(rank->peers[0], message) : new_receive(message.length);
    barrier(rank);
    await_count(rank, &calls, before + 1);
    if (sending)
        finish_send(target.transfer);
    else
        finish_receive(rank, target.transfer, 0, message);
}

/* With @data_first, the tagged half is in place before the handler runs. */
static void ask_for_transfer(struct rank *rank, enum psm2_mq_fp_op operation,
                             struct message message, bool data_first)
{
    psm2_amarg_t argument = { .u64 = 0 };

    argument.u32w0 = operation;
    barrier(rank);
    if (!data_first)
        OK(psm2_am_request_short(rank->peers[1], 0, &argument, 1, NULL, 0, 0, NULL, NULL));
    struct transfer *transfer =
        operation == PSM2_MQ_IRECV_FP ? start_send(rank, 1, message) : post_for(rank, 1, message);

    if (data_first)
        OK(psm2_am_request_short(rank->peers[1], 0, &argument, 1, NULL, 0, 0, NULL, NULL));
    if (operation == PSM2_MQ_IRECV_FP)
        finish_send(transfer);
    else
        finish_receive(rank, transfer, 1, message);
}

static void transfer_from_handler(struct rank *rank, enum psm2_mq_fp_op operation)
{
    am_register(rank, (const psm2_am_handler_fn_t[]){ start_transfer }, 1);
    for (int i = 0; i < 2 * KINDS; i++) {
        struct message message = numbered(i, kind_lengths[i / 2]);

        note("message %d of %u bytes", i, message.length);
        if (rank->index == 0)
            ask_for_transfer(rank, operation, message, i % 2);
        else
            serve_transfer(rank, operation, message);
    }
}

CASE(am_handler_posts_a_receive, 2, DATA)
{
    transfer_from_handler(rank, PSM2_MQ_IRECV_FP);
}

CASE(am_handler_starts_a_send, 2, DATA)
{
    transfer_from_handler(rank, PSM2_MQ_ISEND_FP);
}

CASE(am_handler_receive_heeds_its_source, 2, APART)
{
    const struct message from_peer = tagged(TAG(1, 2, 3), 1, SMALL);
    const struct message from_self = tagged(from_peer.tag, 2, SMALL);

    am_register(rank, (const psm2_am_handler_fn_t[]){ start_transfer }, 1);
    if (rank->index == 0) {
        ask_for_transfer(rank, PSM2_MQ_IRECV_FP, from_peer, false);
        return;
    }
    send_blocking(rank, 1, from_self);
    serve_transfer(rank, PSM2_MQ_IRECV_FP, from_peer);
    receive_blocking(rank, 1, from_self);
}
